/* What the node classes and the graph share. */
#pragma once

#import "data_source.h"

@interface MPSNNFilterNode (StandIn)
/* The initializers under those of all forward nodes. */
- (instancetype)initWithSource:(MPSNNImageNode *)source family:(mpsnn_family)family kind:(uint32_t)kind;
- (instancetype)initWithSources:(NSArray<MPSNNImageNode *> *)sources
                         family:(mpsnn_family)family
                           kind:(uint32_t)kind;
/* Makes the node a reader of a state, and returns the node that makes it. */
- (MPSNNFilterNode *)consume:(MPSNNStateNode *)state;
/* Copies values into the next of the operation's arrays. Null ones leave it absent. */
- (void)addArray:(const float *)values count:(NSUInteger)count;
/* Sent to a graph's clone, which puts its properties into `_op`. `forward` makes the state that it reads. */
- (void)completeWithForward:(MPSNNFilterNode *)forward;
/* One for each source that has a gradient. Nil if one cannot be made. */
- (NSArray<MPSNNGradientFilterNode *> *)derivedGradients:(NSArray<MPSNNImageNode *> *)gradients;
@end

@interface MPSNNGradientFilterNode (StandIn)
/* The initializers under those of all gradient nodes. */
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
/* The node for one of its sources that its family's explicit initializer makes from this one's settings. */
- (MPSNNGradientFilterNode *)newGradientWithSource:(MPSNNImageNode *)gradient operand:(uint32_t)operand;
@end

/* For a gradient class that takes all its settings from its forward node, and for that node's class. */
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

/* Nil for an input of the graph. */
MPSNNFilterNode *standin_producer(StandInOrigin origin);

static inline MPSNNGradientStateNode *standin_state_of(MPSNNFilterNode *node) {
    return (MPSNNGradientStateNode *)node.resultState;
}

static inline BOOL standin_is_fully_connected(const mpsnn_op *op) {
    return op->kind == MPSNN_CONVOLUTION_FULLY_CONNECTED ||
           op->kind == MPSNN_CONVOLUTION_BINARY_FULLY_CONNECTED;
}

/* The index of the first of `count` class names that the node belongs to. Null names are passed over. */
uint32_t standin_kind_of(MPSNNFilterNode *node, const char *const *classes, size_t count);
#define KIND_OF(node, classes) standin_kind_of(node, classes, sizeof classes / sizeof *classes)

/* Makes the gradient nodes from `last` back to the inputs, and returns the final ones. */
NSArray<MPSNNFilterNode *> *standin_training_graph(MPSNNFilterNode *last, MPSNNImageNode *gradient,
                                                   MPSGradientNodeBlock handler);

mpsnn_loss standin_loss(MPSCNNLossDescriptor *descriptor);
mpsnn_yolo standin_yolo(MPSCNNYOLOLossDescriptor *descriptor);
mpsnn_dropout standin_dropout(float keep, NSUInteger seed, MTLSize stride);

/* What a policy with the Custom bit makes of a suggestion. */
MPSImageDescriptor *standin_ask_policy(id<MPSNNPadding> policy, NSArray<MPSImage *> *sources,
                                       NSArray<MPSState *> *states, MPSKernel *kernel,
                                       MPSImageDescriptor *suggestion);
id<MPSNNPadding> standin_padding(MPSNNPaddingMethod method);
/* Where a window lies on its source. `size` goes in as the source's, and comes out as the result's, which may
 * be empty. */
mpsnn_geometry standin_geometry(MPSNNPaddingMethod method, mpsnn_window window, mpsnn_size *size);

#pragma GCC visibility pop
