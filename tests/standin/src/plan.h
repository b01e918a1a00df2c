/* A graph's structure: clones of its nodes as they were at its init, numbered for the engine. */
#pragma once

#import "nodes.h"

typedef struct {
    uint32_t *at, count;
} StandInIndices;

@interface StandInPlan : StandInObject {
    NSMapTable *_imageIndices, *_filterIndices; /* by the address of the original */
    NSMutableData *_needed;
@public
    NSMutableArray<MPSNNImageNode *> *_images;   /* in the order of their first visits */
    NSMutableArray<MPSNNFilterNode *> *_filters; /* producers first; each one's `_op` is complete */
    NSMutableArray<MPSNNStateNode *> *_states;   /* in the order of an encode, as are the sources */
    NSMutableArray<id<MPSCNNConvolutionDataSource>> *_dataSources; /* of each layer */
    StandInIndices _sourceImages, _results, _intermediates;
    StandInIndices _outputs; /* what the engine makes for an encode */
    StandInIndices _links;   /* two source images for each filter */
    BOOL _isFirstResultNeeded;
}
- (instancetype)initWithResults:(NSArray<MPSNNImageNode *> *)results needed:(const BOOL *)needed;
- (const mpsnn_op *)op:(uint32_t)index;
/* Nil if a data source fails to load. */
- (NSArray<StandInLayer *> *)loadLayers;
- (StandInEngineObject *)engineGraphWithLayers:(NSArray<StandInLayer *> *)layers;
@end

#pragma GCC visibility push(hidden)

/* The values of the layers, as the engine takes them. */
const mpsnn_layer *standin_layer_values(NSArray<StandInLayer *> *layers);

/* Works out the shape of each image and the geometry of each operation, given the shapes of the sources. */
void standin_shapes(StandInPlan *plan, NSArray<StandInLayer *> *layers, MPSImageFeatureChannelFormat format,
                    mpsnn_image_shape *shapes, mpsnn_geometry *geometries);

/* Returns the result, if it is needed, and appends to `intermediates`. */
MPSImageBatch *standin_encode_graph(MPSNNGraph *graph, id<MTLCommandBuffer> commandBuffer,
                                    NSArray<MPSImageBatch *> *sources, NSArray<MPSStateBatch *> *states,
                                    NSMutableArray<MPSImageBatch *> *intermediates);

/* Zeros that last as long as the current pool. */
#define SCRATCH(Type, count)                                                                                 \
    ((Type *)[[NSMutableData dataWithLength:((count) + 1) * sizeof(Type)] mutableBytes])

#pragma GCC visibility pop
