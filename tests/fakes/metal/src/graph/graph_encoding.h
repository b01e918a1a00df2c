/* One encode of a graph, while it lasts. */
#pragma once

#import "gradient_states.h"
#import "graph/graph_ir.h"

@interface StandInGraphEncoding : StandInObject {
@public
    MPSNNGraph *_graph;
    StandInGraphIR *_ir;
    id<MTLCommandBuffer> _commandBuffer; /* as the client gave it */
    StandInCommandBuffer *_commands;
    NSMutableDictionary<NSNumber *, MPSImageBatch *> *_batches; /* of the sources and outputs, by image */
    NSMutableDictionary<NSNumber *, MPSStateBatch *> *_resultStates; /* by operation, each state once */
    NSMutableArray<StandInTask *> *_laterSteps;
    NSUInteger _batchSize;
    MPSImageFeatureChannelFormat _format;
    void **_sourcePointers; /* the engine's images */
    mpsnn_image_shape *_shapes;
    mpsnn_geometry *_geometries;
    mpsnn_op_inputs *_inputs;
}
- (MPSImageBatch *)batchOf:(uint32_t)image;
/* Gives the engine copies of a source that are cut, or filled with zeros, to a size. */
- (void)fitSource:(uint32_t)image to:(mpsnn_size)size;
@end

@interface StandInGraphEncoding (Shapes)
/* Works out the result's shape and the geometry, given those of the operations before. */
- (void)shapeOperation:(uint32_t)index;
@end

@interface StandInGraphEncoding (Callbacks)
/* Lets the operation's padding policy change its kernel, and the shape that is suggested. */
- (mpsnn_image_shape)askPolicyOf:(uint32_t)index suggesting:(mpsnn_image_shape)shape;
- (void)askForInputsOf:(uint32_t)index;
/* A gradient's policy may look at its kernel, but the state has decided the rest. */
- (void)askPolicyOfGradient:(uint32_t)index shape:(mpsnn_image_shape)shape;
@end

@interface StandInGraphEncoding (Reloads)
- (void)addReloadsTo:(mpsnn_graph_encoding *)encoding;
@end

@interface StandInGraphEncoding (States)
/* The work of the engine's update hook. */
- (mpsnn_weight_buffers)update:(uint32_t)updateKind
                            at:(uint32_t)index
                         parts:(const mpsnn_state_parts *)parts
                         count:(size_t)count;
/* Takes over the engine's `output_states`. */
- (void)adoptStates:(void *const *)pointers;
/* Drops them if `destinations` is nil. */
- (void)exportStatesTo:(NSMutableArray<MPSStateBatch *> *)destinations
          sourceStates:(NSArray<MPSStateBatch *> *)sources;
@end
