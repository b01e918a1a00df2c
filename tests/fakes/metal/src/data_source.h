/* Declares how a layer's weights travel from a data source or a state to the engine. */
#pragma once

#import "mps_internal.h"

/* The values that one load of a data source gave. */
@interface StandInLayer : StandInObject {
    NSMutableData *_weights, *_biases;
    NSData *_slopes, *_original;
@public
    mpsnn_layer_weights _values; /* points into the four NSData objects above */
    NSString *_label;
    BOOL _hasFusedWork;
}
/* Returns nil if the data source fails to load. */
+ (instancetype)layerFrom:(id<MPSCNNConvolutionDataSource>)source;
+ (instancetype)normalizationFrom:(id)source kind:(uint32_t)kind;
/* Loads a gate of a recurrent layer. A `count` above 0 replaces the descriptor's number of weights. */
+ (instancetype)gateFrom:(id<MPSCNNConvolutionDataSource>)source count:(NSUInteger)count;
/* Whether the two layers differ only in their values. */
- (BOOL)isShapedLike:(StandInLayer *)other;
@end

@interface MPSCNNConvolutionDescriptor (StandIn)
/* Checks the descriptor, and counts the weights that it asks for. */
- (NSUInteger)weightCount;
@end

#pragma GCC visibility push(hidden)

/* The returned PReLU slopes point into `descriptor.data`. */
mpsnn_neuron standin_neuron(MPSNNNeuronDescriptor *descriptor);
MPSNNNeuronDescriptor *standin_neuron_descriptor(mpsnn_neuron neuron);

/* Returns the length in bytes of one MPSNN_PART_ buffer of a state. */
NSUInteger standin_part_length(int part, const mpsnn_layer_weights *layer);
/* Takes ownership of one of the engine's permanent buffers. Returns nil if the state lacks that part. */
StandInBuffer *standin_adopt_part(const mpsnn_state_parts *parts, int part, const mpsnn_layer_weights *layer,
                                  id<MTLDevice> device, StandInReadCounter *counter);
/* Checks a state that holds new values for a layer, counts one read of it, and returns its buffers.
 * `updateKind` is one MPSNN_UPDATES_ bit. */
mpsnn_weight_buffers standin_read_values(MPSState *state, uint32_t updateKind,
                                         const mpsnn_layer_weights *layer, StandInCommandBuffer *commands);

/* Runs a block that calls into client code, in an autorelease pool of its own. */
void standin_call_back(void (^messages)(void));
/* Calls `read` between `load` and `purge`, if the data source has them. Returns NO if the load fails. */
BOOL standin_while_loaded(id source, void (^read)(void));
/* Sends `load` and `purge`, and reads no weights. */
BOOL standin_load_and_purge(id source);
/* Does the same only if the switch "reload-often" is set. Called where Apple's framework might load. */
void standin_maybe_extra_load(id source);
void standin_count_update(void);

#pragma GCC visibility pop
