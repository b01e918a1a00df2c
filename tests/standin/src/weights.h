/* A layer's values on their way from a data source to the engine. */
#pragma once

#import "resources.h"

/* What one load of a data source gave. */
@interface StandInLayer : StandInObject {
    NSMutableData *_weights, *_biases;
    NSData *_slopes, *_original;
@public
    mpsnn_layer _values; /* points into the four above */
    BOOL _hasFusedWork;
}
/* Nil if the data source fails to load. */
+ (instancetype)layerFrom:(id<MPSCNNConvolutionDataSource>)source;
+ (instancetype)normalizationFrom:(id)source kind:(uint32_t)kind;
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

/* Sends messages to an object of the client's. What it autoreleases is gone when this returns. */
void standin_call_back(void (^messages)(void));
/* Calls `read` between a load and a purge, where the data source has those. False if the load fails. */
BOOL standin_while_loaded(id source, void (^read)(void));
/* A load and a purge whose values nobody wants. */
BOOL standin_touch(id source);
/* The same, at a time when the framework might do it, if "reload-often" is set. */
void standin_maybe_touch(id source);
void standin_count_update(void);

#pragma GCC visibility pop
