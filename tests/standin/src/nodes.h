/* What the node classes and the graph share. */
#pragma once

#import "weights.h"

@interface MPSNNFilterNode (StandIn)
/* The initializer under those of all forward nodes. */
- (instancetype)initWithSource:(MPSNNImageNode *)source family:(mpsnn_family)family kind:(uint32_t)kind;
@end

@interface MPSNNGradientFilterNode (StandIn)
/* The initializer under those of all gradient nodes. */
- (instancetype)initWithSourceGradient:(MPSNNImageNode *)gradient
                           sourceImage:(MPSNNImageNode *)source
                                 state:(MPSNNStateNode *)state
                                family:(mpsnn_family)family
                                  kind:(uint32_t)kind;
@end

/* A forward node that has a gradient. */
@protocol StandInDifferentiable
/* The node that its family's explicit initializer makes from this one's settings. */
- (MPSNNGradientFilterNode *)newGradientWithSource:(MPSNNImageNode *)gradient;
@end

#pragma GCC visibility push(hidden)

/* Nil for an input of the graph. */
MPSNNFilterNode *standin_producer(StandInOrigin origin);

static inline MPSNNGradientStateNode *standin_state_of(MPSNNFilterNode *node) {
    return (MPSNNGradientStateNode *)node.resultState;
}

id<MPSNNPadding> standin_padding(MPSNNPaddingMethod method);
/* The policy's bits. Of the custom policies, only Apple's two presets are modelled. */
MPSNNPaddingMethod standin_padding_method(id<MPSNNPadding> policy);
/* Where a window lies on its source. `size` goes in as the source's, and comes out as the result's. */
mpsnn_geometry standin_geometry(MPSNNPaddingMethod method, mpsnn_window window, mpsnn_size *size);

#pragma GCC visibility pop
