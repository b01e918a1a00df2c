/* A layer's values on their way from a data source to the engine. */
#pragma once

#import "mps_internal.h"

/* What one load of a data source gave. */
@interface StandInLayer : StandInObject {
    NSMutableData *_weights, *_biases;
    NSData *_slopes, *_original;
@public
    mpsnn_layer_weights _values; /* points into the four above */
    NSString *_label;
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
MPSNNNeuronDescriptor *standin_neuron_descriptor(mpsnn_neuron neuron);

/* In bytes, of an MPSNN_PART_. */
NSUInteger standin_part_length(int part, const mpsnn_layer_weights *layer);
/* Takes over one of the engine's permanent buffers. Nil if there is none. */
StandInBuffer *standin_adopt_part(const mpsnn_state_parts *parts, int part, const mpsnn_layer_weights *layer,
                                  id<MTLDevice> device, StandInReadCounter *counter);
/* Checks a state with new values for a layer, and counts its read. `what` is one MPSNN_UPDATES_ bit. */
mpsnn_weight_buffers standin_read_values(MPSState *state, uint32_t updateKind,
                                         const mpsnn_layer_weights *layer, StandInCommandBuffer *commands);

/* Sends messages to an object of the client's. What it autoreleases is gone when this returns. */
void standin_call_back(void (^messages)(void));
/* Calls `read` between a load and a purge, where the data source has those. False if the load fails. */
BOOL standin_while_loaded(id source, void (^read)(void));
/* A load and a purge whose values nobody wants. */
BOOL standin_load_and_purge(id source);
/* The same, at a time when the framework might do it, if "reload-often" is set. */
void standin_maybe_extra_load(id source);
void standin_count_update(void);

#pragma GCC visibility pop
