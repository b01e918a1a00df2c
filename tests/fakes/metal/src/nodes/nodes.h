/* Declares the private methods and macros that the node classes and the graph share. */
#pragma once

#import "data_source.h"

@interface MPSNNFilterNode (StandIn)
/* The designated initializers of all forward nodes. */
- (instancetype)initWithSource:(MPSNNImageNode *)source family:(mpsnn_family)family kind:(uint32_t)kind;
- (instancetype)initWithSources:(NSArray<MPSNNImageNode *> *)sources
                         family:(mpsnn_family)family
                           kind:(uint32_t)kind;
/* Makes the node a reader of a state, and returns the node that makes it. */
- (MPSNNFilterNode *)consume:(MPSNNStateNode *)state;
/* Copies values into the operation's next array. If `values` is null, that array stays absent. */
- (void)addArray:(const float *)values count:(NSUInteger)count;
/* Sent to a graph's clone of the node, which copies its properties into `_op`. `forward` is the node whose
 * state it reads. */
- (void)completeWithForward:(MPSNNFilterNode *)forward;
/* Returns a gradient node for each source that has a gradient, or nil if one cannot be made. */
- (NSArray<MPSNNGradientFilterNode *> *)derivedGradients:(NSArray<MPSNNImageNode *> *)gradients;
@end

@interface MPSNNGradientFilterNode (StandIn)
/* The designated initializers of all gradient nodes. */
- (instancetype)initWithSourceGradient:(MPSNNImageNode *)gradient
                           sourceImage:(MPSNNImageNode *)source
                                 state:(MPSNNStateNode *)state
                                family:(mpsnn_family)family
                                  kind:(uint32_t)kind;
- (instancetype)initWithSources:(NSArray<MPSNNImageNode *> *)sources
                          state:(MPSNNStateNode *)state
                         family:(mpsnn_family)family
                           kind:(uint32_t)kind;
@end

/* A forward node that has a gradient. */
@protocol StandInDifferentiable
/* Makes the gradient node for one source, by passing this node's settings to the gradient class's public
 * initializer. */
- (MPSNNGradientFilterNode *)newGradientWithSource:(MPSNNImageNode *)gradient operand:(uint32_t)operand;
@end

/* GRADIENT_FROM_STATE goes in a gradient class that takes all its settings from its forward node.
 * DIFFERENTIATED_BY goes in the forward class. */
// clang-format off
#define GRADIENT_FROM_STATE(FAMILY, KIND) \
    - (instancetype)initWithSourceGradient:(MPSNNImageNode *)gradient \
                               sourceImage:(MPSNNImageNode *)source \
                             gradientState:(MPSNNGradientStateNode *)state { \
        return [self initWithSourceGradient:gradient sourceImage:source state:state family:FAMILY kind:KIND]; \
    } \
    - (void)completeWithForward:(MPSNNFilterNode *)forward { \
        _op.parameters = forward->_op.parameters; \
    }
#define DIFFERENTIATED_BY(Gradient) \
    - (MPSNNGradientFilterNode *)newGradientWithSource:(MPSNNImageNode *)gradient operand:(uint32_t)operand { \
        Gradient *node = [[Gradient alloc] initWithSourceGradient:gradient \
                                                      sourceImage:[_sources objectAtIndex:operand] \
                                                    gradientState:standin_state_of(self)]; \
        if ([node respondsToSelector:@selector(setTrainingStyle:)]) \
            [(id<MPSNNTrainableNode>)node setTrainingStyle:[(id<MPSNNTrainableNode>)self trainingStyle]]; \
        return node; \
    }
// clang-format on

/* A subclass that adds nothing to its parent. */
#define PLAIN_CLASS(Name)                                                                                    \
    @implementation Name                                                                                     \
    @end

#pragma GCC visibility push(hidden)

/* Returns nil for an input of the graph. */
MPSNNFilterNode *standin_producer(StandInOrigin origin);

static inline MPSNNGradientStateNode *standin_state_of(MPSNNFilterNode *node) {
    return (MPSNNGradientStateNode *)node.resultState;
}

static inline BOOL standin_is_fully_connected(const mpsnn_op *op) {
    return op->kind == MPSNN_CONVOLUTION_FULLY_CONNECTED ||
           op->kind == MPSNN_CONVOLUTION_BINARY_FULLY_CONNECTED;
}

/* Returns the index of the first class in `classes` that the node belongs to. Null names are skipped. */
uint32_t standin_kind_of(MPSNNFilterNode *node, const char *const *classes, size_t count);
#define KIND_OF(node, classes) standin_kind_of(node, classes, sizeof classes / sizeof *classes)

/* Makes the gradient nodes from `last` back to the inputs, and returns the final ones. */
NSArray<MPSNNFilterNode *> *standin_training_graph(MPSNNFilterNode *last, MPSNNImageNode *gradient,
                                                   MPSGradientNodeBlock handler);

mpsnn_loss standin_loss(MPSCNNLossDescriptor *descriptor);
mpsnn_yolo standin_yolo(MPSCNNYOLOLossDescriptor *descriptor);
mpsnn_dropout standin_dropout(float keep, NSUInteger seed, MTLSize stride);

/* Asks a policy that has the Custom bit for the destination's descriptor. */
MPSImageDescriptor *standin_ask_policy(id<MPSNNPadding> policy, NSArray<MPSImage *> *sources,
                                       NSArray<MPSState *> *states, MPSKernel *kernel,
                                       MPSImageDescriptor *suggestion);
id<MPSNNPadding> standin_padding(MPSNNPaddingMethod method);
/* Returns where a window lies on its source. `size` holds the source's size on entry and the result's size on
 * return. The result may be empty. */
mpsnn_geometry standin_geometry(MPSNNPaddingMethod method, mpsnn_window window, mpsnn_size *size);

#pragma GCC visibility pop
