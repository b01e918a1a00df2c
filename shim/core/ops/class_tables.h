// Generated from spec/operations.toml by tools/generate.py. Do not edit.
// Apple's classes for each family and kind.
// clang-format off
#pragma once

#include "ops/family.h"

#include <algorithm>

namespace core {

inline constexpr Classes node_class_table[] = {
    {MPSNN_FAMILY_CONVOLUTION, MPSNN_CONVOLUTION_PLAIN, "MPSCNNConvolutionNode", "MPSCNNConvolutionGradientNode", "MPSCNNConvolutionGradientStateNode"},
    {MPSNN_FAMILY_CONVOLUTION, MPSNN_CONVOLUTION_FULLY_CONNECTED, "MPSCNNFullyConnectedNode", "MPSCNNFullyConnectedGradientNode", "MPSCNNConvolutionGradientStateNode"},
    {MPSNN_FAMILY_CONVOLUTION, MPSNN_CONVOLUTION_TRANSPOSE, "MPSCNNConvolutionTransposeNode", "MPSCNNConvolutionTransposeGradientNode", "MPSCNNConvolutionTransposeGradientStateNode"},
    {MPSNN_FAMILY_CONVOLUTION, MPSNN_CONVOLUTION_BINARY, "MPSCNNBinaryConvolutionNode", nullptr, "MPSNNGradientStateNode"},
    {MPSNN_FAMILY_CONVOLUTION, MPSNN_CONVOLUTION_BINARY_FULLY_CONNECTED, "MPSCNNBinaryFullyConnectedNode", nullptr, "MPSNNGradientStateNode"},
    {MPSNN_FAMILY_NEURON, MPSNN_NEURON_NONE, "MPSCNNNeuronNode", "MPSCNNNeuronGradientNode", "MPSNNGradientStateNode"},
    {MPSNN_FAMILY_NEURON, MPSNN_NEURON_RELU, "MPSCNNNeuronReLUNode", "MPSCNNNeuronGradientNode", "MPSNNGradientStateNode"},
    {MPSNN_FAMILY_NEURON, MPSNN_NEURON_LINEAR, "MPSCNNNeuronLinearNode", "MPSCNNNeuronGradientNode", "MPSNNGradientStateNode"},
    {MPSNN_FAMILY_NEURON, MPSNN_NEURON_SIGMOID, "MPSCNNNeuronSigmoidNode", "MPSCNNNeuronGradientNode", "MPSNNGradientStateNode"},
    {MPSNN_FAMILY_NEURON, MPSNN_NEURON_HARD_SIGMOID, "MPSCNNNeuronHardSigmoidNode", "MPSCNNNeuronGradientNode", "MPSNNGradientStateNode"},
    {MPSNN_FAMILY_NEURON, MPSNN_NEURON_TANH, "MPSCNNNeuronTanHNode", "MPSCNNNeuronGradientNode", "MPSNNGradientStateNode"},
    {MPSNN_FAMILY_NEURON, MPSNN_NEURON_ABSOLUTE, "MPSCNNNeuronAbsoluteNode", "MPSCNNNeuronGradientNode", "MPSNNGradientStateNode"},
    {MPSNN_FAMILY_NEURON, MPSNN_NEURON_SOFT_PLUS, "MPSCNNNeuronSoftPlusNode", "MPSCNNNeuronGradientNode", "MPSNNGradientStateNode"},
    {MPSNN_FAMILY_NEURON, MPSNN_NEURON_SOFT_SIGN, "MPSCNNNeuronSoftSignNode", "MPSCNNNeuronGradientNode", "MPSNNGradientStateNode"},
    {MPSNN_FAMILY_NEURON, MPSNN_NEURON_ELU, "MPSCNNNeuronELUNode", "MPSCNNNeuronGradientNode", "MPSNNGradientStateNode"},
    {MPSNN_FAMILY_NEURON, MPSNN_NEURON_PRELU, "MPSCNNNeuronPReLUNode", "MPSCNNNeuronGradientNode", "MPSNNGradientStateNode"},
    {MPSNN_FAMILY_NEURON, MPSNN_NEURON_RELUN, "MPSCNNNeuronReLUNNode", "MPSCNNNeuronGradientNode", "MPSNNGradientStateNode"},
    {MPSNN_FAMILY_NEURON, MPSNN_NEURON_POWER, "MPSCNNNeuronPowerNode", "MPSCNNNeuronGradientNode", "MPSNNGradientStateNode"},
    {MPSNN_FAMILY_NEURON, MPSNN_NEURON_EXPONENTIAL, "MPSCNNNeuronExponentialNode", "MPSCNNNeuronGradientNode", "MPSNNGradientStateNode"},
    {MPSNN_FAMILY_NEURON, MPSNN_NEURON_LOGARITHM, "MPSCNNNeuronLogarithmNode", "MPSCNNNeuronGradientNode", "MPSNNGradientStateNode"},
    {MPSNN_FAMILY_NEURON, MPSNN_NEURON_GELU, "MPSCNNNeuronGeLUNode", "MPSCNNNeuronGradientNode", "MPSNNGradientStateNode"},
    {MPSNN_FAMILY_POOLING, MPSNN_POOLING_MAX, "MPSCNNPoolingMaxNode", "MPSCNNPoolingMaxGradientNode", "MPSNNGradientStateNode"},
    {MPSNN_FAMILY_POOLING, MPSNN_POOLING_AVERAGE, "MPSCNNPoolingAverageNode", "MPSCNNPoolingAverageGradientNode", "MPSNNGradientStateNode"},
    {MPSNN_FAMILY_POOLING, MPSNN_POOLING_L2_NORM, "MPSCNNPoolingL2NormNode", "MPSCNNPoolingL2NormGradientNode", "MPSNNGradientStateNode"},
    {MPSNN_FAMILY_POOLING, MPSNN_POOLING_DILATED_MAX, "MPSCNNDilatedPoolingMaxNode", "MPSCNNDilatedPoolingMaxGradientNode", "MPSNNGradientStateNode"},
    {MPSNN_FAMILY_DROPOUT, 0, "MPSCNNDropoutNode", "MPSCNNDropoutGradientNode", "MPSNNGradientStateNode"},
    {MPSNN_FAMILY_SOFT_MAX, MPSNN_SOFT_MAX_PLAIN, "MPSCNNSoftMaxNode", "MPSCNNSoftMaxGradientNode", "MPSNNGradientStateNode"},
    {MPSNN_FAMILY_SOFT_MAX, MPSNN_SOFT_MAX_LOG, "MPSCNNLogSoftMaxNode", "MPSCNNLogSoftMaxGradientNode", "MPSNNGradientStateNode"},
    {MPSNN_FAMILY_LOSS, 0, "MPSCNNLossNode", nullptr, "MPSNNLabelsNode"},
    {MPSNN_FAMILY_YOLO_LOSS, 0, "MPSCNNYOLOLossNode", nullptr, "MPSNNLabelsNode"},
    {MPSNN_FAMILY_FORWARD_LOSS, 0, "MPSNNForwardLossNode", "MPSNNLossGradientNode", "MPSNNGradientStateNode"},
    {MPSNN_FAMILY_INITIAL_GRADIENT, 0, "MPSNNInitialGradientNode", nullptr, "MPSNNGradientStateNode"},
    {MPSNN_FAMILY_NORMALIZATION, MPSNN_NORMALIZATION_BATCH, "MPSCNNBatchNormalizationNode", "MPSCNNBatchNormalizationGradientNode", "MPSNNGradientStateNode"},
    {MPSNN_FAMILY_NORMALIZATION, MPSNN_NORMALIZATION_INSTANCE, "MPSCNNInstanceNormalizationNode", "MPSCNNInstanceNormalizationGradientNode", "MPSNNGradientStateNode"},
    {MPSNN_FAMILY_NORMALIZATION, MPSNN_NORMALIZATION_GROUP, "MPSCNNGroupNormalizationNode", "MPSCNNGroupNormalizationGradientNode", "MPSNNGradientStateNode"},
    {MPSNN_FAMILY_LOCAL_NORMALIZATION, MPSNN_LOCAL_CROSS_CHANNEL, "MPSCNNCrossChannelNormalizationNode", "MPSCNNCrossChannelNormalizationGradientNode", "MPSNNGradientStateNode"},
    {MPSNN_FAMILY_LOCAL_NORMALIZATION, MPSNN_LOCAL_SPATIAL, "MPSCNNSpatialNormalizationNode", "MPSCNNSpatialNormalizationGradientNode", "MPSNNGradientStateNode"},
    {MPSNN_FAMILY_LOCAL_NORMALIZATION, MPSNN_LOCAL_CONTRAST, "MPSCNNLocalContrastNormalizationNode", "MPSCNNLocalContrastNormalizationGradientNode", "MPSNNGradientStateNode"},
    {MPSNN_FAMILY_ARITHMETIC, MPSNN_ARITHMETIC_ADD, "MPSNNAdditionNode", "MPSNNAdditionGradientNode", "MPSNNArithmeticGradientStateNode"},
    {MPSNN_FAMILY_ARITHMETIC, MPSNN_ARITHMETIC_SUBTRACT, "MPSNNSubtractionNode", "MPSNNSubtractionGradientNode", "MPSNNArithmeticGradientStateNode"},
    {MPSNN_FAMILY_ARITHMETIC, MPSNN_ARITHMETIC_MULTIPLY, "MPSNNMultiplicationNode", "MPSNNMultiplicationGradientNode", "MPSNNArithmeticGradientStateNode"},
    {MPSNN_FAMILY_ARITHMETIC, MPSNN_ARITHMETIC_DIVIDE, "MPSNNDivisionNode", nullptr, "MPSNNArithmeticGradientStateNode"},
    {MPSNN_FAMILY_ARITHMETIC, MPSNN_ARITHMETIC_COMPARE, "MPSNNComparisonNode", nullptr, "MPSNNArithmeticGradientStateNode"},
    {MPSNN_FAMILY_CONCATENATION, 0, "MPSNNConcatenationNode", "MPSNNConcatenationGradientNode", "MPSNNGradientStateNode"},
    {MPSNN_FAMILY_RESHAPE, 0, "MPSNNReshapeNode", "MPSNNReshapeGradientNode", "MPSNNGradientStateNode"},
    {MPSNN_FAMILY_PAD, 0, "MPSNNPadNode", "MPSNNPadGradientNode", "MPSNNGradientStateNode"},
    {MPSNN_FAMILY_UPSAMPLING, MPSNN_UPSAMPLING_NEAREST, "MPSCNNUpsamplingNearestNode", "MPSCNNUpsamplingNearestGradientNode", "MPSNNGradientStateNode"},
    {MPSNN_FAMILY_UPSAMPLING, MPSNN_UPSAMPLING_BILINEAR, "MPSCNNUpsamplingBilinearNode", "MPSCNNUpsamplingBilinearGradientNode", "MPSNNGradientStateNode"},
    {MPSNN_FAMILY_SCALE, MPSNN_SCALE_BILINEAR, "MPSNNBilinearScaleNode", nullptr, "MPSNNGradientStateNode"},
    {MPSNN_FAMILY_SCALE, MPSNN_SCALE_LANCZOS, "MPSNNLanczosScaleNode", nullptr, "MPSNNGradientStateNode"},
    {MPSNN_FAMILY_REDUCTION, MPSNN_REDUCE_MIN + MPSNN_REDUCE_ROW, "MPSNNReductionRowMinNode", nullptr, "MPSNNGradientStateNode"},
    {MPSNN_FAMILY_REDUCTION, MPSNN_REDUCE_MIN + MPSNN_REDUCE_COLUMN, "MPSNNReductionColumnMinNode", nullptr, "MPSNNGradientStateNode"},
    {MPSNN_FAMILY_REDUCTION, MPSNN_REDUCE_MIN + MPSNN_REDUCE_CHANNELS, "MPSNNReductionFeatureChannelsMinNode", nullptr, "MPSNNGradientStateNode"},
    {MPSNN_FAMILY_REDUCTION, MPSNN_REDUCE_MAX + MPSNN_REDUCE_ROW, "MPSNNReductionRowMaxNode", nullptr, "MPSNNGradientStateNode"},
    {MPSNN_FAMILY_REDUCTION, MPSNN_REDUCE_MAX + MPSNN_REDUCE_COLUMN, "MPSNNReductionColumnMaxNode", nullptr, "MPSNNGradientStateNode"},
    {MPSNN_FAMILY_REDUCTION, MPSNN_REDUCE_MAX + MPSNN_REDUCE_CHANNELS, "MPSNNReductionFeatureChannelsMaxNode", nullptr, "MPSNNGradientStateNode"},
    {MPSNN_FAMILY_REDUCTION, MPSNN_REDUCE_MEAN + MPSNN_REDUCE_ROW, "MPSNNReductionRowMeanNode", nullptr, "MPSNNGradientStateNode"},
    {MPSNN_FAMILY_REDUCTION, MPSNN_REDUCE_MEAN + MPSNN_REDUCE_COLUMN, "MPSNNReductionColumnMeanNode", nullptr, "MPSNNGradientStateNode"},
    {MPSNN_FAMILY_REDUCTION, MPSNN_REDUCE_MEAN + MPSNN_REDUCE_CHANNELS, "MPSNNReductionFeatureChannelsMeanNode", nullptr, "MPSNNGradientStateNode"},
    {MPSNN_FAMILY_REDUCTION, MPSNN_REDUCE_SUM + MPSNN_REDUCE_ROW, "MPSNNReductionRowSumNode", nullptr, "MPSNNGradientStateNode"},
    {MPSNN_FAMILY_REDUCTION, MPSNN_REDUCE_SUM + MPSNN_REDUCE_COLUMN, "MPSNNReductionColumnSumNode", nullptr, "MPSNNGradientStateNode"},
    {MPSNN_FAMILY_REDUCTION, MPSNN_REDUCE_SUM + MPSNN_REDUCE_CHANNELS, "MPSNNReductionFeatureChannelsSumNode", nullptr, "MPSNNGradientStateNode"},
    {MPSNN_FAMILY_REDUCTION, MPSNN_REDUCE_ARGUMENT_MIN + MPSNN_REDUCE_CHANNELS, "MPSNNReductionFeatureChannelsArgumentMinNode", nullptr, "MPSNNGradientStateNode"},
    {MPSNN_FAMILY_REDUCTION, MPSNN_REDUCE_ARGUMENT_MAX + MPSNN_REDUCE_CHANNELS, "MPSNNReductionFeatureChannelsArgumentMaxNode", nullptr, "MPSNNGradientStateNode"},
    {MPSNN_FAMILY_REDUCTION, MPSNN_REDUCE_MEAN + MPSNN_REDUCE_SPATIAL, "MPSNNReductionSpatialMeanNode", "MPSNNReductionSpatialMeanGradientNode", "MPSNNGradientStateNode"},
    {MPSNN_FAMILY_GRAM_MATRIX, 0, "MPSNNGramMatrixCalculationNode", "MPSNNGramMatrixCalculationGradientNode", "MPSNNGradientStateNode"},
};

inline constexpr Classes kernel_class_table[] = {
    {MPSNN_FAMILY_CONVOLUTION, MPSNN_CONVOLUTION_PLAIN, "MPSCNNConvolution", "MPSCNNConvolutionGradient", nullptr},
    {MPSNN_FAMILY_CONVOLUTION, MPSNN_CONVOLUTION_FULLY_CONNECTED, "MPSCNNFullyConnected", "MPSCNNFullyConnectedGradient", nullptr},
    {MPSNN_FAMILY_CONVOLUTION, MPSNN_CONVOLUTION_TRANSPOSE, "MPSCNNConvolutionTranspose", "MPSCNNConvolutionTransposeGradient", nullptr},
    {MPSNN_FAMILY_CONVOLUTION, MPSNN_CONVOLUTION_BINARY, "MPSCNNBinaryConvolution", nullptr, nullptr},
    {MPSNN_FAMILY_CONVOLUTION, MPSNN_CONVOLUTION_BINARY_FULLY_CONNECTED, "MPSCNNBinaryFullyConnected", nullptr, nullptr},
    {MPSNN_FAMILY_NEURON, 0, "MPSCNNNeuron", "MPSCNNNeuronGradient", nullptr},
    {MPSNN_FAMILY_POOLING, MPSNN_POOLING_MAX, "MPSCNNPoolingMax", "MPSCNNPoolingMaxGradient", nullptr},
    {MPSNN_FAMILY_POOLING, MPSNN_POOLING_AVERAGE, "MPSCNNPoolingAverage", "MPSCNNPoolingAverageGradient", nullptr},
    {MPSNN_FAMILY_POOLING, MPSNN_POOLING_L2_NORM, "MPSCNNPoolingL2Norm", "MPSCNNPoolingL2NormGradient", nullptr},
    {MPSNN_FAMILY_POOLING, MPSNN_POOLING_DILATED_MAX, "MPSCNNDilatedPoolingMax", "MPSCNNDilatedPoolingMaxGradient", nullptr},
    {MPSNN_FAMILY_DROPOUT, 0, "MPSCNNDropout", "MPSCNNDropoutGradient", nullptr},
    {MPSNN_FAMILY_SOFT_MAX, MPSNN_SOFT_MAX_PLAIN, "MPSCNNSoftMax", "MPSCNNSoftMaxGradient", nullptr},
    {MPSNN_FAMILY_SOFT_MAX, MPSNN_SOFT_MAX_LOG, "MPSCNNLogSoftMax", "MPSCNNLogSoftMaxGradient", nullptr},
    {MPSNN_FAMILY_LOSS, 0, "MPSCNNLoss", nullptr, nullptr},
    {MPSNN_FAMILY_YOLO_LOSS, 0, "MPSCNNYOLOLoss", nullptr, nullptr},
    {MPSNN_FAMILY_FORWARD_LOSS, 0, "MPSNNForwardLoss", "MPSNNLossGradient", nullptr},
    {MPSNN_FAMILY_INITIAL_GRADIENT, 0, "MPSNNInitialGradient", nullptr, nullptr},
    {MPSNN_FAMILY_NORMALIZATION, MPSNN_NORMALIZATION_BATCH, "MPSCNNBatchNormalization", "MPSCNNBatchNormalizationGradient", nullptr},
    {MPSNN_FAMILY_NORMALIZATION, MPSNN_NORMALIZATION_INSTANCE, "MPSCNNInstanceNormalization", "MPSCNNInstanceNormalizationGradient", nullptr},
    {MPSNN_FAMILY_NORMALIZATION, MPSNN_NORMALIZATION_GROUP, "MPSCNNGroupNormalization", "MPSCNNGroupNormalizationGradient", nullptr},
    {MPSNN_FAMILY_LOCAL_NORMALIZATION, MPSNN_LOCAL_CROSS_CHANNEL, "MPSCNNCrossChannelNormalization", "MPSCNNCrossChannelNormalizationGradient", nullptr},
    {MPSNN_FAMILY_LOCAL_NORMALIZATION, MPSNN_LOCAL_SPATIAL, "MPSCNNSpatialNormalization", "MPSCNNSpatialNormalizationGradient", nullptr},
    {MPSNN_FAMILY_LOCAL_NORMALIZATION, MPSNN_LOCAL_CONTRAST, "MPSCNNLocalContrastNormalization", "MPSCNNLocalContrastNormalizationGradient", nullptr},
    {MPSNN_FAMILY_ARITHMETIC, MPSNN_ARITHMETIC_ADD, "MPSCNNAdd", "MPSCNNAddGradient", nullptr},
    {MPSNN_FAMILY_ARITHMETIC, MPSNN_ARITHMETIC_SUBTRACT, "MPSCNNSubtract", "MPSCNNSubtractGradient", nullptr},
    {MPSNN_FAMILY_ARITHMETIC, MPSNN_ARITHMETIC_MULTIPLY, "MPSCNNMultiply", "MPSCNNMultiplyGradient", nullptr},
    {MPSNN_FAMILY_ARITHMETIC, MPSNN_ARITHMETIC_DIVIDE, "MPSCNNDivide", nullptr, nullptr},
    {MPSNN_FAMILY_ARITHMETIC, MPSNN_ARITHMETIC_COMPARE, "MPSNNCompare", nullptr, nullptr},
    {MPSNN_FAMILY_RESHAPE, 0, "MPSNNReshape", "MPSNNReshapeGradient", nullptr},
    {MPSNN_FAMILY_PAD, 0, "MPSNNPad", "MPSNNPadGradient", nullptr},
    {MPSNN_FAMILY_UPSAMPLING, MPSNN_UPSAMPLING_NEAREST, "MPSCNNUpsamplingNearest", "MPSCNNUpsamplingNearestGradient", nullptr},
    {MPSNN_FAMILY_UPSAMPLING, MPSNN_UPSAMPLING_BILINEAR, "MPSCNNUpsamplingBilinear", "MPSCNNUpsamplingBilinearGradient", nullptr},
    {MPSNN_FAMILY_REDUCTION, MPSNN_REDUCE_MIN + MPSNN_REDUCE_ROW, "MPSNNReduceRowMin", nullptr, nullptr},
    {MPSNN_FAMILY_REDUCTION, MPSNN_REDUCE_MIN + MPSNN_REDUCE_COLUMN, "MPSNNReduceColumnMin", nullptr, nullptr},
    {MPSNN_FAMILY_REDUCTION, MPSNN_REDUCE_MIN + MPSNN_REDUCE_CHANNELS, "MPSNNReduceFeatureChannelsMin", nullptr, nullptr},
    {MPSNN_FAMILY_REDUCTION, MPSNN_REDUCE_MAX + MPSNN_REDUCE_ROW, "MPSNNReduceRowMax", nullptr, nullptr},
    {MPSNN_FAMILY_REDUCTION, MPSNN_REDUCE_MAX + MPSNN_REDUCE_COLUMN, "MPSNNReduceColumnMax", nullptr, nullptr},
    {MPSNN_FAMILY_REDUCTION, MPSNN_REDUCE_MAX + MPSNN_REDUCE_CHANNELS, "MPSNNReduceFeatureChannelsMax", nullptr, nullptr},
    {MPSNN_FAMILY_REDUCTION, MPSNN_REDUCE_MEAN + MPSNN_REDUCE_ROW, "MPSNNReduceRowMean", nullptr, nullptr},
    {MPSNN_FAMILY_REDUCTION, MPSNN_REDUCE_MEAN + MPSNN_REDUCE_COLUMN, "MPSNNReduceColumnMean", nullptr, nullptr},
    {MPSNN_FAMILY_REDUCTION, MPSNN_REDUCE_MEAN + MPSNN_REDUCE_CHANNELS, "MPSNNReduceFeatureChannelsMean", nullptr, nullptr},
    {MPSNN_FAMILY_REDUCTION, MPSNN_REDUCE_SUM + MPSNN_REDUCE_ROW, "MPSNNReduceRowSum", nullptr, nullptr},
    {MPSNN_FAMILY_REDUCTION, MPSNN_REDUCE_SUM + MPSNN_REDUCE_COLUMN, "MPSNNReduceColumnSum", nullptr, nullptr},
    {MPSNN_FAMILY_REDUCTION, MPSNN_REDUCE_SUM + MPSNN_REDUCE_CHANNELS, "MPSNNReduceFeatureChannelsSum", nullptr, nullptr},
    {MPSNN_FAMILY_REDUCTION, MPSNN_REDUCE_ARGUMENT_MIN + MPSNN_REDUCE_CHANNELS, "MPSNNReduceFeatureChannelsArgumentMin", nullptr, nullptr},
    {MPSNN_FAMILY_REDUCTION, MPSNN_REDUCE_ARGUMENT_MAX + MPSNN_REDUCE_CHANNELS, "MPSNNReduceFeatureChannelsArgumentMax", nullptr, nullptr},
    {MPSNN_FAMILY_GRAM_MATRIX, 0, "MPSNNGramMatrixCalculation", "MPSNNGramMatrixCalculationGradient", nullptr},
    {MPSNN_FAMILY_BASE, MPSNN_BASE_UNARY, "MPSCNNKernel", "MPSCNNGradientKernel", nullptr},
    {MPSNN_FAMILY_BASE, MPSNN_BASE_BINARY, "MPSCNNBinaryKernel", nullptr, nullptr},
    {MPSNN_FAMILY_BASE, MPSNN_BASE_MULTIARY, "MPSCNNMultiaryKernel", nullptr, nullptr},
    {MPSNN_FAMILY_BASE, MPSNN_BASE_POOLING, "MPSCNNPooling", "MPSCNNPoolingGradient", nullptr},
    {MPSNN_FAMILY_SLICE, 0, "MPSNNSlice", nullptr, nullptr},
    {MPSNN_FAMILY_RESIZE, MPSNN_RESIZE_WHOLE, "MPSNNResizeBilinear", nullptr, nullptr},
    {MPSNN_FAMILY_RESIZE, MPSNN_RESIZE_REGIONS, "MPSNNCropAndResizeBilinear", nullptr, nullptr},
    {MPSNN_FAMILY_GRID_SAMPLE, 0, "MPSNNGridSample", nullptr, nullptr},
    {MPSNN_FAMILY_WEIGHTED_REDUCTION, MPSNN_WEIGHTED_MEAN, "MPSNNReduceFeatureChannelsAndWeightsMean", nullptr, nullptr},
    {MPSNN_FAMILY_WEIGHTED_REDUCTION, MPSNN_WEIGHTED_SUM, "MPSNNReduceFeatureChannelsAndWeightsSum", nullptr, nullptr},
    {MPSNN_FAMILY_WEIGHTED_REDUCTION, MPSNN_WEIGHTED_SUM_BY_NONZERO_WEIGHTS, "MPSNNReduceFeatureChannelsAndWeightsSum", nullptr, nullptr},
    {MPSNN_FAMILY_CORRELATION, 0, "MPSNNLocalCorrelation", nullptr, nullptr},
    {MPSNN_FAMILY_STATISTICS, 0, "MPSCNNBatchNormalizationStatistics", "MPSCNNBatchNormalizationStatisticsGradient", nullptr},
};

constexpr size_t parameter_bytes_of(mpsnn_family family) {
    switch (family) {
    case MPSNN_FAMILY_CONVOLUTION: return sizeof(mpsnn_node_parameters::binary);
    case MPSNN_FAMILY_NEURON: return sizeof(mpsnn_node_parameters::neuron);
    case MPSNN_FAMILY_POOLING: return sizeof(mpsnn_node_parameters::pooling);
    case MPSNN_FAMILY_DROPOUT: return sizeof(mpsnn_node_parameters::dropout);
    case MPSNN_FAMILY_LOSS: return sizeof(mpsnn_node_parameters::loss);
    case MPSNN_FAMILY_YOLO_LOSS: return sizeof(mpsnn_node_parameters::yolo);
    case MPSNN_FAMILY_FORWARD_LOSS: return sizeof(mpsnn_node_parameters::loss);
    case MPSNN_FAMILY_NORMALIZATION: return sizeof(mpsnn_node_parameters::flags);
    case MPSNN_FAMILY_LOCAL_NORMALIZATION: return sizeof(mpsnn_node_parameters::local);
    case MPSNN_FAMILY_ARITHMETIC: return sizeof(mpsnn_node_parameters::arithmetic);
    case MPSNN_FAMILY_RESHAPE: return sizeof(mpsnn_node_parameters::size);
    case MPSNN_FAMILY_PAD: return sizeof(mpsnn_node_parameters::pad);
    case MPSNN_FAMILY_UPSAMPLING: return sizeof(mpsnn_node_parameters::upsampling);
    case MPSNN_FAMILY_SCALE: return sizeof(mpsnn_node_parameters::size);
    case MPSNN_FAMILY_REDUCTION: return sizeof(mpsnn_node_parameters::reduction);
    case MPSNN_FAMILY_GRAM_MATRIX: return sizeof(mpsnn_node_parameters::alpha);
    case MPSNN_FAMILY_BASE: return std::max({sizeof(mpsnn_node_parameters::source_count), sizeof(mpsnn_node_parameters::pooling)});
    case MPSNN_FAMILY_RESIZE: return sizeof(mpsnn_node_parameters::resize);
    case MPSNN_FAMILY_GRID_SAMPLE: return sizeof(mpsnn_node_parameters::flags);
    case MPSNN_FAMILY_WEIGHTED_REDUCTION: return sizeof(mpsnn_node_parameters::pair);
    case MPSNN_FAMILY_CORRELATION: return sizeof(mpsnn_node_parameters::pair);
    default: return 0;
    }
}

} // namespace core
