/* The nodes at the end of a network: the two softmaxes, and the loss. */
#import "nodes.h"

/* A forward class and its gradient class, which reads the forward result. */
// clang-format off
#define SOFT_MAX_NODES(Name, KIND) \
    @implementation Name##Node \
    MECHANICAL_##Name##Node \
    - (instancetype)initWithSource:(MPSNNImageNode *)source { \
        return [self initWithSource:source family:MPSNN_FAMILY_SOFT_MAX kind:KIND]; \
    } \
    - (MPSNNGradientFilterNode *)newGradientWithSource:(MPSNNImageNode *)gradient { \
        return [[Name##GradientNode alloc] initWithSourceGradient:gradient \
                                                      sourceImage:_resultImage \
                                                    gradientState:standin_state_of(self)]; \
    } \
    @end \
    @implementation Name##GradientNode \
    MECHANICAL_##Name##GradientNode \
    - (instancetype)initWithSourceGradient:(MPSNNImageNode *)gradient \
                               sourceImage:(MPSNNImageNode *)source \
                             gradientState:(MPSNNGradientStateNode *)state { \
        return [self initWithSourceGradient:gradient \
                                sourceImage:source \
                                      state:state \
                                     family:MPSNN_FAMILY_SOFT_MAX \
                                       kind:KIND]; \
    } \
    @end
// clang-format on

SOFT_MAX_NODES(MPSCNNSoftMax, MPSNN_SOFT_MAX_PLAIN);
SOFT_MAX_NODES(MPSCNNLogSoftMax, MPSNN_SOFT_MAX_LOG);

@implementation MPSCNNLossNode

MECHANICAL_MPSCNNLossNode;

- (instancetype)initWithSource:(MPSNNImageNode *)source lossDescriptor:(MPSCNNLossDescriptor *)descriptor {
    REQUIRE(descriptor, "the loss descriptor is nil");
    self = [self initWithSource:source family:MPSNN_FAMILY_LOSS kind:0];
    mpsnn_loss loss = {.type = descriptor.lossType,
                       .reduction = descriptor.reductionType,
                       .reduce_across_batch = descriptor.reduceAcrossBatch,
                       .weight = descriptor.weight,
                       .label_smoothing = descriptor.labelSmoothing,
                       .epsilon = descriptor.epsilon,
                       .delta = descriptor.delta,
                       .number_of_classes = descriptor.numberOfClasses};
    REQUIRE(loss.type <= MPSCNNLossTypeKullbackLeiblerDivergence &&
                loss.reduction <= MPSCNNReductionTypeSumByNonZeroWeights,
            "there is no such loss or reduction type");
    REQUIRE(loss.type != MPSCNNLossTypeCosineDistance || loss.reduction == MPSCNNReductionTypeSum,
            "the cosine distance can only be reduced by a sum");
    _op.parameters.loss = loss;
    _inputLabels = [ALLOC(MPSNNLabelsNode) init];
    return self;
}

@end
