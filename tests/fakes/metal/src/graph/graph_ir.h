/* A graph's structure: clones of its nodes as they were at its init, numbered for the engine. */
#pragma once

#import "nodes/nodes.h"

typedef struct {
    uint32_t *at, count;
} StandInIndices;

@interface StandInGraphIR : StandInObject {
    NSMapTable *_imageIndices, *_filterIndices; /* by the address of the original */
    NSMutableData *_needed;
@public
    NSMutableArray<MPSNNImageNode *> *_images;   /* in the order of their first visits */
    NSMutableArray<MPSNNFilterNode *> *_filters; /* producers first; each one's `_op` is complete */
    NSMutableArray<MPSNNStateNode *> *_states;   /* in the order of an encode, as are the sources */
    NSMutableArray *_dataSources;                /* of each layer */
    NSMutableArray<MPSNNStateNode *> *_exportedStates;
    StandInIndices _sourceImages, _results, _intermediates;
    StandInIndices _outputs;   /* what the engine makes for an encode */
    StandInIndices _exporters; /* the filter of each exported state */
    BOOL _isFirstResultNeeded;
}
- (instancetype)initWithResults:(NSArray<MPSNNImageNode *> *)results needed:(const BOOL *)needed;
- (const mpsnn_op *)op:(uint32_t)index;
- (BOOL)isResult:(uint32_t)image;
/* Whether it is returned, or is a filter's source. */
- (BOOL)isRead:(uint32_t)image;
- (BOOL)isOutput:(uint32_t)image;
/* Nil if a data source fails to load. */
- (NSArray<StandInLayer *> *)loadLayers;
- (StandInEngineObject *)engineGraphWithLayers:(NSArray<StandInLayer *> *)layers;
@end

#pragma GCC visibility push(hidden)

/* The values of the layers, as the engine takes them. */
const mpsnn_layer_weights *standin_layer_values(NSArray<StandInLayer *> *layers);

/* The kernel objects that a graph shows to padding policies and allocators, and in its states. */
NSArray<MPSKernel *> *standin_kernels(StandInGraphIR *ir, NSArray<StandInLayer *> *layers,
                                      id<MTLDevice> device);

static inline BOOL standin_is_custom(id<MPSImageAllocator> allocator) {
    return allocator != [MPSImage defaultAllocator] && allocator != [MPSTemporaryImage defaultAllocator];
}

/* Returns the result, if it is needed, and appends to the last two, which may be nil. */
MPSImageBatch *standin_encode_graph(MPSNNGraph *graph, id<MTLCommandBuffer> commandBuffer,
                                    NSArray<MPSImageBatch *> *sources, NSArray<MPSStateBatch *> *states,
                                    NSMutableArray<MPSImageBatch *> *intermediates,
                                    NSMutableArray<MPSStateBatch *> *destinationStates);

/* Zeros that last as long as the current pool. */
#define SCRATCH(Type, count)                                                                                 \
    ((Type *)[[NSMutableData dataWithLength:((count) + 1) * sizeof(Type)] mutableBytes])

#pragma GCC visibility pop
