/* Pooling, the reductions, local correlation and the Gram matrix. */
#import "kernels/kernels.h"

static id init_pooling(MPSKernel *kernel, id<MTLDevice> device, mpsnn_window window, BOOL isDilated) {
    REQUIRE(window.kernel_width && window.kernel_height && window.stride_x && window.stride_y &&
                window.dilation_x && window.dilation_y,
            "a pooling kernel has a kernel size, stride or dilation of 0");
    REQUIRE(isDilated || ![kernel isKindOfClass:[MPSCNNDilatedPoolingMaxGradient class]],
            "the initializers of MPSCNNDilatedPoolingMaxGradient without a dilation are unavailable");
    return [kernel initWithDevice:device preparing:^(mpsnn_op *op) {
        op->parameters.pooling = window;
    }];
}

// clang-format off
#define POOLING_INITIALIZERS \
    - (instancetype)initWithDevice:(id<MTLDevice>)device kernelWidth:(NSUInteger)width kernelHeight:(NSUInteger)height { \
        return init_pooling(self, device, (mpsnn_window){width, height, 1, 1, 1, 1}, NO); \
    } \
    - (instancetype)initWithDevice:(id<MTLDevice>)device kernelWidth:(NSUInteger)width kernelHeight:(NSUInteger)height \
                   strideInPixelsX:(NSUInteger)x strideInPixelsY:(NSUInteger)y { \
        return init_pooling(self, device, (mpsnn_window){width, height, x, y, 1, 1}, NO); \
    }
#define DILATED_INITIALIZER \
    - (instancetype)initWithDevice:(id<MTLDevice>)device kernelWidth:(NSUInteger)width kernelHeight:(NSUInteger)height \
                     dilationRateX:(NSUInteger)rateX dilationRateY:(NSUInteger)rateY \
                   strideInPixelsX:(NSUInteger)x strideInPixelsY:(NSUInteger)y { \
        return init_pooling(self, device, (mpsnn_window){width, height, x, y, rateX, rateY}, YES); \
    }
#define AVERAGE_METHODS LINKS(LINK(_zeroPadSizeX, attributes.zero_pad_x), LINK(_zeroPadSizeY, attributes.zero_pad_y))

#define GRAM_METHODS \
    LINKS(LINK(_alpha, parameters.alpha)) \
    - (instancetype)initWithDevice:(id<MTLDevice>)device alpha:(float)alpha { \
        return [self initWithDevice:device preparing:^(mpsnn_op *op) { op->parameters.alpha = alpha; }]; \
    }
// clang-format on

KERNEL_CLASS(MPSCNNPooling, POOLING_INITIALIZERS);
KERNEL_CLASS(MPSCNNPoolingMax, );
KERNEL_CLASS(MPSCNNPoolingAverage, AVERAGE_METHODS);
KERNEL_CLASS(MPSCNNPoolingL2Norm, );

@implementation MPSCNNDilatedPoolingMax

@dynamic dilationRateX, dilationRateY;
DILATED_INITIALIZER;

@end

@implementation MPSCNNPoolingGradient

GENERATED_MPSCNNPoolingGradient;
POOLING_INITIALIZERS;

- (void)link:(mpsnn_op *)op toProperties:(BOOL)toProperties {
    if (toProperties)
        _sourceSize = MTLSizeMake(NSUIntegerMax, NSUIntegerMax, NSUIntegerMax);
    op->attributes.source_width = _sourceSize.width;
    op->attributes.source_height = _sourceSize.height;
}

@end

KERNEL_CLASS(MPSCNNPoolingMaxGradient, );
KERNEL_CLASS(MPSCNNPoolingAverageGradient, AVERAGE_METHODS);
KERNEL_CLASS(MPSCNNPoolingL2NormGradient, );
KERNEL_CLASS(MPSCNNDilatedPoolingMaxGradient, DILATED_INITIALIZER);

KERNEL_CLASS(MPSNNGramMatrixCalculation, GRAM_METHODS);
KERNEL_CLASS(MPSNNGramMatrixCalculationGradient, GRAM_METHODS);

KERNEL_CLASS(MPSNNReduceUnary, LINKS(LINK_REGION(_clipRectSource, parameters.reduction.clip_rect_source)));
KERNEL_CLASS(MPSNNReduceRowMin, );
KERNEL_CLASS(MPSNNReduceRowMax, );
KERNEL_CLASS(MPSNNReduceRowMean, );
KERNEL_CLASS(MPSNNReduceRowSum, );
KERNEL_CLASS(MPSNNReduceColumnMin, );
KERNEL_CLASS(MPSNNReduceColumnMax, );
KERNEL_CLASS(MPSNNReduceColumnMean, );
KERNEL_CLASS(MPSNNReduceColumnSum, );
KERNEL_CLASS(MPSNNReduceFeatureChannelsMin, );
KERNEL_CLASS(MPSNNReduceFeatureChannelsMax, );
KERNEL_CLASS(MPSNNReduceFeatureChannelsMean, );
KERNEL_CLASS(MPSNNReduceFeatureChannelsSum, LINKS(LINK(_weight, parameters.reduction.weight)));
KERNEL_CLASS(MPSNNReduceFeatureChannelsArgumentMin, );
KERNEL_CLASS(MPSNNReduceFeatureChannelsArgumentMax, );

KERNEL_CLASS(MPSNNReduceBinary,
             LINKS(LINK_REGION(_primarySourceClipRect, parameters.pair.clip_rect_source[0]),
                   LINK_REGION(_secondarySourceClipRect, parameters.pair.clip_rect_source[1])));
KERNEL_CLASS(MPSNNReduceFeatureChannelsAndWeightsMean, );

@implementation MPSNNReduceFeatureChannelsAndWeightsSum

GENERATED_MPSNNReduceFeatureChannelsAndWeightsSum;

- (instancetype)initWithDevice:(id<MTLDevice>)device doWeightedSumByNonZeroWeights:(bool)divides {
    return [self initWithDevice:device preparing:^(mpsnn_op *op) {
        _doWeightedSumByNonZeroWeights = divides;
        op->kind = divides ? MPSNN_WEIGHTED_SUM_BY_NONZERO_WEIGHTS : MPSNN_WEIGHTED_SUM;
    }];
}

@end

@implementation MPSNNLocalCorrelation

GENERATED_MPSNNLocalCorrelation;

- (instancetype)initWithDevice:(id<MTLDevice>)device
                     windowInX:(NSUInteger)windowX
                     windowInY:(NSUInteger)windowY
                     strideInX:(NSUInteger)strideX
                     strideInY:(NSUInteger)strideY {
    return [self initWithDevice:device preparing:^(mpsnn_op *op) {
        op->parameters.pair.window_x = windowX;
        op->parameters.pair.window_y = windowY;
        op->parameters.pair.stride_x = strideX;
        op->parameters.pair.stride_y = strideY;
    }];
}

- (void)link:(mpsnn_op *)op toProperties:(BOOL)toProperties {
    [super link:op toProperties:toProperties];
    LINK(_windowInX, parameters.pair.window_x);
    LINK(_windowInY, parameters.pair.window_y);
    LINK(_strideInX, parameters.pair.stride_x);
    LINK(_strideInY, parameters.pair.stride_y);
    REQUIRE(_strideInX > 0 && _strideInY > 0, "a local correlation has a stride of 0");
}

@end
