/* A convolution's weights on their way from a data source to the engine. */
#pragma once

#import "resources.h"

/* What one load of a data source gave. */
@interface StandInLayer : StandInObject {
    NSMutableData *_weights, *_biases;
    NSData *_slopes, *_halves;
@public
    mpsnn_layer _values; /* points into the four above */
    BOOL _hasFusedWork;
}
/* Nil if the data source fails to load. */
+ (instancetype)layerFrom:(id<MPSCNNConvolutionDataSource>)source;
/* For a recurrent layer. A `count` above 0 replaces the descriptor's number of weights. */
+ (instancetype)gateFrom:(id<MPSCNNConvolutionDataSource>)source count:(NSUInteger)count;
/* Whether the two differ in nothing but their values. */
- (BOOL)isShapedLike:(StandInLayer *)other;
@end

@interface MPSCNNConvolutionDescriptor (StandIn)
/* Checks the descriptor, and counts the weights that it asks for. */
- (NSUInteger)weightCount;
@end

#pragma GCC visibility push(hidden)

/* The slopes point into `descriptor.data`. */
mpsnn_neuron standin_neuron(MPSNNNeuronDescriptor *descriptor);

/* A load and a purge whose values nobody wants. */
BOOL standin_touch(id<MPSCNNConvolutionDataSource> source);
/* The same, at a time when the framework might do it, if "reload-often" is set. */
void standin_maybe_touch(id<MPSCNNConvolutionDataSource> source);

/* The work of the engine's update hook, for a data source that has the GPU's update method. */
void standin_update(id<MPSCNNConvolutionDataSource> source, StandInLayer *layer, mpsnn_size sourceSize,
                    id<MTLCommandBuffer> commandBuffer, const mpsnn_layer_buffers *gradient,
                    const mpsnn_layer_buffers *inUse, mpsnn_layer_buffers *result);

#pragma GCC visibility pop
