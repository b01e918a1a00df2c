// Generated from spec/operations.toml by tools/generate.py. Do not edit.
// The code and Apple's class for each family of kernels.
// clang-format off
#pragma once

extern const PMNKernelFamily PMNConvolutionKernels;
extern const PMNKernelFamily PMNNeuronKernels;
extern const PMNKernelFamily PMNPoolingKernels;
extern const PMNKernelFamily PMNDropoutKernels;
extern const PMNKernelFamily PMNSoftMaxKernels;
extern const PMNKernelFamily PMNLossKernels;
extern const PMNKernelFamily PMNYoloLossKernels;
extern const PMNKernelFamily PMNForwardLossKernels;
extern const PMNKernelFamily PMNInitialGradientKernels;
extern const PMNKernelFamily PMNNormalizationKernels;
extern const PMNKernelFamily PMNLocalNormalizationKernels;
extern const PMNKernelFamily PMNArithmeticKernels;
extern const PMNKernelFamily PMNReshapeKernels;
extern const PMNKernelFamily PMNPadKernels;
extern const PMNKernelFamily PMNUpsamplingKernels;
extern const PMNKernelFamily PMNReductionKernels;
extern const PMNKernelFamily PMNGramMatrixKernels;
extern const PMNKernelFamily PMNSliceKernels;
extern const PMNKernelFamily PMNResizeKernels;
extern const PMNKernelFamily PMNGridSampleKernels;
extern const PMNKernelFamily PMNWeightedReductionKernels;
extern const PMNKernelFamily PMNCorrelationKernels;
extern const PMNKernelFamily PMNStatisticsKernels;

static inline const PMNKernelFamily *PMNKernelFamilyOf(mpsnn_family family) {
    switch (family) {
    case MPSNN_FAMILY_CONVOLUTION: return &PMNConvolutionKernels;
    case MPSNN_FAMILY_NEURON: return &PMNNeuronKernels;
    case MPSNN_FAMILY_POOLING: return &PMNPoolingKernels;
    case MPSNN_FAMILY_DROPOUT: return &PMNDropoutKernels;
    case MPSNN_FAMILY_SOFT_MAX: return &PMNSoftMaxKernels;
    case MPSNN_FAMILY_LOSS: return &PMNLossKernels;
    case MPSNN_FAMILY_YOLO_LOSS: return &PMNYoloLossKernels;
    case MPSNN_FAMILY_FORWARD_LOSS: return &PMNForwardLossKernels;
    case MPSNN_FAMILY_INITIAL_GRADIENT: return &PMNInitialGradientKernels;
    case MPSNN_FAMILY_NORMALIZATION: return &PMNNormalizationKernels;
    case MPSNN_FAMILY_LOCAL_NORMALIZATION: return &PMNLocalNormalizationKernels;
    case MPSNN_FAMILY_ARITHMETIC: return &PMNArithmeticKernels;
    case MPSNN_FAMILY_RESHAPE: return &PMNReshapeKernels;
    case MPSNN_FAMILY_PAD: return &PMNPadKernels;
    case MPSNN_FAMILY_UPSAMPLING: return &PMNUpsamplingKernels;
    case MPSNN_FAMILY_REDUCTION: return &PMNReductionKernels;
    case MPSNN_FAMILY_GRAM_MATRIX: return &PMNGramMatrixKernels;
    case MPSNN_FAMILY_SLICE: return &PMNSliceKernels;
    case MPSNN_FAMILY_RESIZE: return &PMNResizeKernels;
    case MPSNN_FAMILY_GRID_SAMPLE: return &PMNGridSampleKernels;
    case MPSNN_FAMILY_WEIGHTED_REDUCTION: return &PMNWeightedReductionKernels;
    case MPSNN_FAMILY_CORRELATION: return &PMNCorrelationKernels;
    case MPSNN_FAMILY_STATISTICS: return &PMNStatisticsKernels;
    default: return NULL;
    }
}

static inline Class PMNKernelClass(const mpsnn_op *op) {
    if (op->family == MPSNN_FAMILY_CONVOLUTION && op->kind == MPSNN_CONVOLUTION_PLAIN)
        return op->is_gradient ? [MPSCNNConvolutionGradient class] : [MPSCNNConvolution class];
    if (op->family == MPSNN_FAMILY_CONVOLUTION && op->kind == MPSNN_CONVOLUTION_FULLY_CONNECTED)
        return op->is_gradient ? [MPSCNNFullyConnectedGradient class] : [MPSCNNFullyConnected class];
    if (op->family == MPSNN_FAMILY_CONVOLUTION && op->kind == MPSNN_CONVOLUTION_TRANSPOSE)
        return op->is_gradient ? [MPSCNNConvolutionTransposeGradient class] : [MPSCNNConvolutionTranspose class];
    if (op->family == MPSNN_FAMILY_CONVOLUTION && op->kind == MPSNN_CONVOLUTION_BINARY)
        return op->is_gradient ? Nil : [MPSCNNBinaryConvolution class];
    if (op->family == MPSNN_FAMILY_CONVOLUTION && op->kind == MPSNN_CONVOLUTION_BINARY_FULLY_CONNECTED)
        return op->is_gradient ? Nil : [MPSCNNBinaryFullyConnected class];
    if (op->family == MPSNN_FAMILY_NEURON)
        return op->is_gradient ? [MPSCNNNeuronGradient class] : [MPSCNNNeuron class];
    if (op->family == MPSNN_FAMILY_POOLING && op->kind == MPSNN_POOLING_MAX)
        return op->is_gradient ? [MPSCNNPoolingMaxGradient class] : [MPSCNNPoolingMax class];
    if (op->family == MPSNN_FAMILY_POOLING && op->kind == MPSNN_POOLING_AVERAGE)
        return op->is_gradient ? [MPSCNNPoolingAverageGradient class] : [MPSCNNPoolingAverage class];
    if (op->family == MPSNN_FAMILY_POOLING && op->kind == MPSNN_POOLING_L2_NORM)
        return op->is_gradient ? [MPSCNNPoolingL2NormGradient class] : [MPSCNNPoolingL2Norm class];
    if (op->family == MPSNN_FAMILY_POOLING && op->kind == MPSNN_POOLING_DILATED_MAX)
        return op->is_gradient ? [MPSCNNDilatedPoolingMaxGradient class] : [MPSCNNDilatedPoolingMax class];
    if (op->family == MPSNN_FAMILY_DROPOUT)
        return op->is_gradient ? [MPSCNNDropoutGradient class] : [MPSCNNDropout class];
    if (op->family == MPSNN_FAMILY_SOFT_MAX && op->kind == MPSNN_SOFT_MAX_PLAIN)
        return op->is_gradient ? [MPSCNNSoftMaxGradient class] : [MPSCNNSoftMax class];
    if (op->family == MPSNN_FAMILY_SOFT_MAX && op->kind == MPSNN_SOFT_MAX_LOG)
        return op->is_gradient ? [MPSCNNLogSoftMaxGradient class] : [MPSCNNLogSoftMax class];
    if (op->family == MPSNN_FAMILY_LOSS)
        return op->is_gradient ? Nil : [MPSCNNLoss class];
    if (op->family == MPSNN_FAMILY_YOLO_LOSS)
        return op->is_gradient ? Nil : [MPSCNNYOLOLoss class];
    if (op->family == MPSNN_FAMILY_FORWARD_LOSS)
        return op->is_gradient ? [MPSNNLossGradient class] : [MPSNNForwardLoss class];
    if (op->family == MPSNN_FAMILY_INITIAL_GRADIENT)
        return op->is_gradient ? Nil : [MPSNNInitialGradient class];
    if (op->family == MPSNN_FAMILY_NORMALIZATION && op->kind == MPSNN_NORMALIZATION_BATCH)
        return op->is_gradient ? [MPSCNNBatchNormalizationGradient class] : [MPSCNNBatchNormalization class];
    if (op->family == MPSNN_FAMILY_NORMALIZATION && op->kind == MPSNN_NORMALIZATION_INSTANCE)
        return op->is_gradient ? [MPSCNNInstanceNormalizationGradient class] : [MPSCNNInstanceNormalization class];
    if (op->family == MPSNN_FAMILY_NORMALIZATION && op->kind == MPSNN_NORMALIZATION_GROUP)
        return op->is_gradient ? [MPSCNNGroupNormalizationGradient class] : [MPSCNNGroupNormalization class];
    if (op->family == MPSNN_FAMILY_LOCAL_NORMALIZATION && op->kind == MPSNN_LOCAL_CROSS_CHANNEL)
        return op->is_gradient ? [MPSCNNCrossChannelNormalizationGradient class] : [MPSCNNCrossChannelNormalization class];
    if (op->family == MPSNN_FAMILY_LOCAL_NORMALIZATION && op->kind == MPSNN_LOCAL_SPATIAL)
        return op->is_gradient ? [MPSCNNSpatialNormalizationGradient class] : [MPSCNNSpatialNormalization class];
    if (op->family == MPSNN_FAMILY_LOCAL_NORMALIZATION && op->kind == MPSNN_LOCAL_CONTRAST)
        return op->is_gradient ? [MPSCNNLocalContrastNormalizationGradient class] : [MPSCNNLocalContrastNormalization class];
    if (op->family == MPSNN_FAMILY_ARITHMETIC && op->kind == MPSNN_ARITHMETIC_ADD)
        return op->is_gradient ? [MPSCNNAddGradient class] : [MPSCNNAdd class];
    if (op->family == MPSNN_FAMILY_ARITHMETIC && op->kind == MPSNN_ARITHMETIC_SUBTRACT)
        return op->is_gradient ? [MPSCNNSubtractGradient class] : [MPSCNNSubtract class];
    if (op->family == MPSNN_FAMILY_ARITHMETIC && op->kind == MPSNN_ARITHMETIC_MULTIPLY)
        return op->is_gradient ? [MPSCNNMultiplyGradient class] : [MPSCNNMultiply class];
    if (op->family == MPSNN_FAMILY_ARITHMETIC && op->kind == MPSNN_ARITHMETIC_DIVIDE)
        return op->is_gradient ? Nil : [MPSCNNDivide class];
    if (op->family == MPSNN_FAMILY_ARITHMETIC && op->kind == MPSNN_ARITHMETIC_COMPARE)
        return op->is_gradient ? Nil : [MPSNNCompare class];
    if (op->family == MPSNN_FAMILY_RESHAPE)
        return op->is_gradient ? [MPSNNReshapeGradient class] : [MPSNNReshape class];
    if (op->family == MPSNN_FAMILY_PAD)
        return op->is_gradient ? [MPSNNPadGradient class] : [MPSNNPad class];
    if (op->family == MPSNN_FAMILY_UPSAMPLING && op->kind == MPSNN_UPSAMPLING_NEAREST)
        return op->is_gradient ? [MPSCNNUpsamplingNearestGradient class] : [MPSCNNUpsamplingNearest class];
    if (op->family == MPSNN_FAMILY_UPSAMPLING && op->kind == MPSNN_UPSAMPLING_BILINEAR)
        return op->is_gradient ? [MPSCNNUpsamplingBilinearGradient class] : [MPSCNNUpsamplingBilinear class];
    if (op->family == MPSNN_FAMILY_REDUCTION && op->kind == MPSNN_REDUCE_MIN + MPSNN_REDUCE_ROW)
        return op->is_gradient ? Nil : [MPSNNReduceRowMin class];
    if (op->family == MPSNN_FAMILY_REDUCTION && op->kind == MPSNN_REDUCE_MIN + MPSNN_REDUCE_COLUMN)
        return op->is_gradient ? Nil : [MPSNNReduceColumnMin class];
    if (op->family == MPSNN_FAMILY_REDUCTION && op->kind == MPSNN_REDUCE_MIN + MPSNN_REDUCE_CHANNELS)
        return op->is_gradient ? Nil : [MPSNNReduceFeatureChannelsMin class];
    if (op->family == MPSNN_FAMILY_REDUCTION && op->kind == MPSNN_REDUCE_MAX + MPSNN_REDUCE_ROW)
        return op->is_gradient ? Nil : [MPSNNReduceRowMax class];
    if (op->family == MPSNN_FAMILY_REDUCTION && op->kind == MPSNN_REDUCE_MAX + MPSNN_REDUCE_COLUMN)
        return op->is_gradient ? Nil : [MPSNNReduceColumnMax class];
    if (op->family == MPSNN_FAMILY_REDUCTION && op->kind == MPSNN_REDUCE_MAX + MPSNN_REDUCE_CHANNELS)
        return op->is_gradient ? Nil : [MPSNNReduceFeatureChannelsMax class];
    if (op->family == MPSNN_FAMILY_REDUCTION && op->kind == MPSNN_REDUCE_MEAN + MPSNN_REDUCE_ROW)
        return op->is_gradient ? Nil : [MPSNNReduceRowMean class];
    if (op->family == MPSNN_FAMILY_REDUCTION && op->kind == MPSNN_REDUCE_MEAN + MPSNN_REDUCE_COLUMN)
        return op->is_gradient ? Nil : [MPSNNReduceColumnMean class];
    if (op->family == MPSNN_FAMILY_REDUCTION && op->kind == MPSNN_REDUCE_MEAN + MPSNN_REDUCE_CHANNELS)
        return op->is_gradient ? Nil : [MPSNNReduceFeatureChannelsMean class];
    if (op->family == MPSNN_FAMILY_REDUCTION && op->kind == MPSNN_REDUCE_SUM + MPSNN_REDUCE_ROW)
        return op->is_gradient ? Nil : [MPSNNReduceRowSum class];
    if (op->family == MPSNN_FAMILY_REDUCTION && op->kind == MPSNN_REDUCE_SUM + MPSNN_REDUCE_COLUMN)
        return op->is_gradient ? Nil : [MPSNNReduceColumnSum class];
    if (op->family == MPSNN_FAMILY_REDUCTION && op->kind == MPSNN_REDUCE_SUM + MPSNN_REDUCE_CHANNELS)
        return op->is_gradient ? Nil : [MPSNNReduceFeatureChannelsSum class];
    if (op->family == MPSNN_FAMILY_REDUCTION && op->kind == MPSNN_REDUCE_ARGUMENT_MIN + MPSNN_REDUCE_CHANNELS)
        return op->is_gradient ? Nil : [MPSNNReduceFeatureChannelsArgumentMin class];
    if (op->family == MPSNN_FAMILY_REDUCTION && op->kind == MPSNN_REDUCE_ARGUMENT_MAX + MPSNN_REDUCE_CHANNELS)
        return op->is_gradient ? Nil : [MPSNNReduceFeatureChannelsArgumentMax class];
    if (op->family == MPSNN_FAMILY_GRAM_MATRIX)
        return op->is_gradient ? [MPSNNGramMatrixCalculationGradient class] : [MPSNNGramMatrixCalculation class];
    if (op->family == MPSNN_FAMILY_SLICE)
        return op->is_gradient ? Nil : [MPSNNSlice class];
    if (op->family == MPSNN_FAMILY_RESIZE && op->kind == MPSNN_RESIZE_WHOLE)
        return op->is_gradient ? Nil : [MPSNNResizeBilinear class];
    if (op->family == MPSNN_FAMILY_RESIZE && op->kind == MPSNN_RESIZE_REGIONS)
        return op->is_gradient ? Nil : [MPSNNCropAndResizeBilinear class];
    if (op->family == MPSNN_FAMILY_GRID_SAMPLE)
        return op->is_gradient ? Nil : [MPSNNGridSample class];
    if (op->family == MPSNN_FAMILY_WEIGHTED_REDUCTION && op->kind == MPSNN_WEIGHTED_MEAN)
        return op->is_gradient ? Nil : [MPSNNReduceFeatureChannelsAndWeightsMean class];
    if (op->family == MPSNN_FAMILY_WEIGHTED_REDUCTION && op->kind == MPSNN_WEIGHTED_SUM)
        return op->is_gradient ? Nil : [MPSNNReduceFeatureChannelsAndWeightsSum class];
    if (op->family == MPSNN_FAMILY_WEIGHTED_REDUCTION && op->kind == MPSNN_WEIGHTED_SUM_BY_NONZERO_WEIGHTS)
        return op->is_gradient ? Nil : [MPSNNReduceFeatureChannelsAndWeightsSum class];
    if (op->family == MPSNN_FAMILY_CORRELATION)
        return op->is_gradient ? Nil : [MPSNNLocalCorrelation class];
    if (op->family == MPSNN_FAMILY_STATISTICS)
        return op->is_gradient ? [MPSCNNBatchNormalizationStatisticsGradient class] : [MPSCNNBatchNormalizationStatistics class];
    return Nil;
}
