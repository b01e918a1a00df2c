/* The reductions, and the Gram matrix. */
#import "nodes/nodes.h"

static const char *const classes[] = {
    [MPSNN_REDUCE_ROW + MPSNN_REDUCE_MIN] = "MPSNNReductionRowMinNode",
    [MPSNN_REDUCE_COLUMN + MPSNN_REDUCE_MIN] = "MPSNNReductionColumnMinNode",
    [MPSNN_REDUCE_CHANNELS + MPSNN_REDUCE_MIN] = "MPSNNReductionFeatureChannelsMinNode",
    [MPSNN_REDUCE_ROW + MPSNN_REDUCE_MAX] = "MPSNNReductionRowMaxNode",
    [MPSNN_REDUCE_COLUMN + MPSNN_REDUCE_MAX] = "MPSNNReductionColumnMaxNode",
    [MPSNN_REDUCE_CHANNELS + MPSNN_REDUCE_MAX] = "MPSNNReductionFeatureChannelsMaxNode",
    [MPSNN_REDUCE_ROW + MPSNN_REDUCE_MEAN] = "MPSNNReductionRowMeanNode",
    [MPSNN_REDUCE_COLUMN + MPSNN_REDUCE_MEAN] = "MPSNNReductionColumnMeanNode",
    [MPSNN_REDUCE_CHANNELS + MPSNN_REDUCE_MEAN] = "MPSNNReductionFeatureChannelsMeanNode",
    [MPSNN_REDUCE_SPATIAL + MPSNN_REDUCE_MEAN] = "MPSNNReductionSpatialMeanNode",
    [MPSNN_REDUCE_ROW + MPSNN_REDUCE_SUM] = "MPSNNReductionRowSumNode",
    [MPSNN_REDUCE_COLUMN + MPSNN_REDUCE_SUM] = "MPSNNReductionColumnSumNode",
    [MPSNN_REDUCE_CHANNELS + MPSNN_REDUCE_SUM] = "MPSNNReductionFeatureChannelsSumNode",
    [MPSNN_REDUCE_CHANNELS + MPSNN_REDUCE_ARGUMENT_MIN] = "MPSNNReductionFeatureChannelsArgumentMinNode",
    [MPSNN_REDUCE_CHANNELS + MPSNN_REDUCE_ARGUMENT_MAX] = "MPSNNReductionFeatureChannelsArgumentMaxNode",
};

@implementation MPSNNUnaryReductionNode

GENERATED_MPSNNUnaryReductionNode;

- (instancetype)initWithSource:(MPSNNImageNode *)source {
    _clipRectSource = MTLRegionMake3D(0, 0, 0, NSUIntegerMax, NSUIntegerMax, NSUIntegerMax);
    return [self initWithSource:source family:MPSNN_FAMILY_REDUCTION kind:KIND_OF(self, classes)];
}

- (void)completeWithForward:(MPSNNFilterNode *)forward {
    MTLOrigin origin = _clipRectSource.origin;
    MTLSize size = _clipRectSource.size;
    _op.parameters.reduction =
        (mpsnn_reduction){{origin.x, origin.y, origin.z, size.width, size.height, size.depth}, 1};
}

@end

PLAIN_CLASS(MPSNNReductionRowMinNode);
PLAIN_CLASS(MPSNNReductionColumnMinNode);
PLAIN_CLASS(MPSNNReductionFeatureChannelsMinNode);
PLAIN_CLASS(MPSNNReductionRowMaxNode);
PLAIN_CLASS(MPSNNReductionColumnMaxNode);
PLAIN_CLASS(MPSNNReductionFeatureChannelsMaxNode);
PLAIN_CLASS(MPSNNReductionRowMeanNode);
PLAIN_CLASS(MPSNNReductionColumnMeanNode);
PLAIN_CLASS(MPSNNReductionFeatureChannelsMeanNode);
PLAIN_CLASS(MPSNNReductionRowSumNode);
PLAIN_CLASS(MPSNNReductionColumnSumNode);
PLAIN_CLASS(MPSNNReductionFeatureChannelsArgumentMinNode);
PLAIN_CLASS(MPSNNReductionFeatureChannelsArgumentMaxNode);

@implementation MPSNNReductionFeatureChannelsSumNode

GENERATED_MPSNNReductionFeatureChannelsSumNode;

- (instancetype)initWithSource:(MPSNNImageNode *)source {
    _weight = 1;
    return [super initWithSource:source];
}

- (void)completeWithForward:(MPSNNFilterNode *)forward {
    [super completeWithForward:forward];
    _op.parameters.reduction.weight = _weight;
}

@end

@implementation MPSNNReductionSpatialMeanNode

DIFFERENTIATED_BY(MPSNNReductionSpatialMeanGradientNode);

@end

@implementation MPSNNReductionSpatialMeanGradientNode

GENERATED_MPSNNReductionSpatialMeanGradientNode;
GRADIENT_FROM_STATE(MPSNN_FAMILY_REDUCTION, MPSNN_REDUCE_SPATIAL + MPSNN_REDUCE_MEAN);

@end

@implementation MPSNNGramMatrixCalculationNode

GENERATED_MPSNNGramMatrixCalculationNode;

- (instancetype)initWithSource:(MPSNNImageNode *)source {
    return [self initWithSource:source alpha:1];
}

- (instancetype)initWithSource:(MPSNNImageNode *)source alpha:(float)alpha {
    self = [self initWithSource:source family:MPSNN_FAMILY_GRAM_MATRIX kind:0];
    _op.parameters.alpha = _alpha = alpha;
    return self;
}

- (void)completeWithForward:(MPSNNFilterNode *)forward {
    _callback = [_propertyCallBack retain];
    _op.has_callback = _callback != nil;
}

- (MPSNNGradientFilterNode *)newGradientWithSource:(MPSNNImageNode *)gradient operand:(uint32_t)operand {
    return [[MPSNNGramMatrixCalculationGradientNode alloc] initWithSourceGradient:gradient
                                                                      sourceImage:_sources.firstObject
                                                                    gradientState:standin_state_of(self)
                                                                            alpha:_alpha];
}

@end

@implementation MPSNNGramMatrixCalculationGradientNode

GENERATED_MPSNNGramMatrixCalculationGradientNode;

- (instancetype)initWithSourceGradient:(MPSNNImageNode *)gradient
                           sourceImage:(MPSNNImageNode *)source
                         gradientState:(MPSNNGradientStateNode *)state {
    return [self initWithSourceGradient:gradient sourceImage:source gradientState:state alpha:1];
}

- (instancetype)initWithSourceGradient:(MPSNNImageNode *)gradient
                           sourceImage:(MPSNNImageNode *)source
                         gradientState:(MPSNNGradientStateNode *)state
                                 alpha:(float)alpha {
    self = [self initWithSourceGradient:gradient sourceImage:source state:state
                                 family:MPSNN_FAMILY_GRAM_MATRIX
                                   kind:0];
    _alpha = alpha;
    return self;
}

/* According to Apple's header for the gradient kernel, the state's alpha replaces the gradient's own. */
- (void)completeWithForward:(MPSNNFilterNode *)forward {
    _op.parameters = forward->_op.parameters;
    _op.has_callback = forward->_op.has_callback;
}

@end
