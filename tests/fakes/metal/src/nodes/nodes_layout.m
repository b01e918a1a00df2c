/* The nodes that move values: concatenation, reshape and pad. */
#import "nodes/nodes.h"

@implementation MPSNNConcatenationNode

GENERATED_MPSNNConcatenationNode;
DIFFERENTIATED_BY(MPSNNConcatenationGradientNode);

- (instancetype)initWithSources:(NSArray<MPSNNImageNode *> *)sources {
    return [self initWithSources:sources family:MPSNN_FAMILY_CONCATENATION kind:0];
}

@end

@implementation MPSNNConcatenationGradientNode

GENERATED_MPSNNConcatenationGradientNode;

/* If an image is concatenated twice, this initializer picks its first position. Gradient nodes that the
 * forward node makes have the right position. */
- (instancetype)initWithSourceGradient:(MPSNNImageNode *)gradient
                           sourceImage:(MPSNNImageNode *)source
                         gradientState:(MPSNNGradientStateNode *)state {
    self = [self initWithSourceGradient:gradient sourceImage:source state:state
                                 family:MPSNN_FAMILY_CONCATENATION
                                   kind:0];
    NSUInteger index = [standin_producer(state->_origin)->_sources indexOfObjectIdenticalTo:source];
    REQUIRE(index != NSNotFound, "a concatenation's gradient was given an image that it did not join");
    _op.operand = index;
    return self;
}

@end

@implementation MPSNNReshapeNode

GENERATED_MPSNNReshapeNode;
DIFFERENTIATED_BY(MPSNNReshapeGradientNode);

- (instancetype)initWithSource:(MPSNNImageNode *)source
                   resultWidth:(NSUInteger)width
                  resultHeight:(NSUInteger)height
         resultFeatureChannels:(NSUInteger)channels {
    self = [self initWithSource:source family:MPSNN_FAMILY_RESHAPE kind:0];
    _op.parameters.size = (mpsnn_size){width, height, channels};
    return self;
}

@end

@implementation MPSNNReshapeGradientNode

GENERATED_MPSNNReshapeGradientNode;
GRADIENT_FROM_STATE(MPSNN_FAMILY_RESHAPE, 0);

@end

@implementation MPSNNPadNode

GENERATED_MPSNNPadNode;
DIFFERENTIATED_BY(MPSNNPadGradientNode);

- (instancetype)initWithSource:(MPSNNImageNode *)source
             paddingSizeBefore:(MPSImageCoordinate)before
              paddingSizeAfter:(MPSImageCoordinate)after
                      edgeMode:(MPSImageEdgeMode)mode {
    REQUIRE(mode <= MPSImageEdgeModeConstant, "there is no edge mode %lu", mode);
    self = [self initWithSource:source family:MPSNN_FAMILY_PAD kind:0];
    _op.parameters.pad =
        (mpsnn_pad){{before.x, before.y, before.channel}, {after.x, after.y, after.channel}, mode, 0};
    return self;
}

- (void)completeWithForward:(MPSNNFilterNode *)forward {
    _op.parameters.pad.fill_value = _fillValue;
}

@end

@implementation MPSNNPadGradientNode

GENERATED_MPSNNPadGradientNode;
GRADIENT_FROM_STATE(MPSNN_FAMILY_PAD, 0);

@end
