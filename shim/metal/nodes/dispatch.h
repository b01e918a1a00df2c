// Generated from spec/operations.toml by tools/generate.py. Do not edit.
// The code and Apple's class for each family of nodes.
// clang-format off
#pragma once

MPSNNFilterNode *PMNConvolutionNode(PMNInputs in);
MPSNNFilterNode *PMNNeuronNode(PMNInputs in);
MPSNNFilterNode *PMNPoolingNode(PMNInputs in);
MPSNNFilterNode *PMNDropoutNode(PMNInputs in);
MPSNNFilterNode *PMNSoftMaxNode(PMNInputs in);
MPSNNFilterNode *PMNLossNode(PMNInputs in);
MPSNNFilterNode *PMNYoloLossNode(PMNInputs in);
MPSNNFilterNode *PMNForwardLossNode(PMNInputs in);
MPSNNFilterNode *PMNInitialGradientNode(PMNInputs in);
MPSNNFilterNode *PMNNormalizationNode(PMNInputs in);
MPSNNFilterNode *PMNLocalNormalizationNode(PMNInputs in);
MPSNNFilterNode *PMNArithmeticNode(PMNInputs in);
MPSNNFilterNode *PMNConcatenationNode(PMNInputs in);
MPSNNFilterNode *PMNReshapeNode(PMNInputs in);
MPSNNFilterNode *PMNPadNode(PMNInputs in);
MPSNNFilterNode *PMNUpsamplingNode(PMNInputs in);
MPSNNFilterNode *PMNScaleNode(PMNInputs in);
MPSNNFilterNode *PMNReductionNode(PMNInputs in);
MPSNNFilterNode *PMNGramMatrixNode(PMNInputs in);

static inline MPSNNFilterNode *PMNFamilyNode(PMNInputs in) {
    switch (in.op->family) {
    case MPSNN_FAMILY_CONVOLUTION: return PMNConvolutionNode(in);
    case MPSNN_FAMILY_NEURON: return PMNNeuronNode(in);
    case MPSNN_FAMILY_POOLING: return PMNPoolingNode(in);
    case MPSNN_FAMILY_DROPOUT: return PMNDropoutNode(in);
    case MPSNN_FAMILY_SOFT_MAX: return PMNSoftMaxNode(in);
    case MPSNN_FAMILY_LOSS: return PMNLossNode(in);
    case MPSNN_FAMILY_YOLO_LOSS: return PMNYoloLossNode(in);
    case MPSNN_FAMILY_FORWARD_LOSS: return PMNForwardLossNode(in);
    case MPSNN_FAMILY_INITIAL_GRADIENT: return PMNInitialGradientNode(in);
    case MPSNN_FAMILY_NORMALIZATION: return PMNNormalizationNode(in);
    case MPSNN_FAMILY_LOCAL_NORMALIZATION: return PMNLocalNormalizationNode(in);
    case MPSNN_FAMILY_ARITHMETIC: return PMNArithmeticNode(in);
    case MPSNN_FAMILY_CONCATENATION: return PMNConcatenationNode(in);
    case MPSNN_FAMILY_RESHAPE: return PMNReshapeNode(in);
    case MPSNN_FAMILY_PAD: return PMNPadNode(in);
    case MPSNN_FAMILY_UPSAMPLING: return PMNUpsamplingNode(in);
    case MPSNN_FAMILY_SCALE: return PMNScaleNode(in);
    case MPSNN_FAMILY_REDUCTION: return PMNReductionNode(in);
    case MPSNN_FAMILY_GRAM_MATRIX: return PMNGramMatrixNode(in);
    default: return nil;
    }
}

static inline Class PMNNodeClass(const mpsnn_op *op) {
    if (op->family == MPSNN_FAMILY_CONVOLUTION && op->kind == MPSNN_CONVOLUTION_PLAIN)
        return op->is_gradient ? [MPSCNNConvolutionGradientNode class] : [MPSCNNConvolutionNode class];
    if (op->family == MPSNN_FAMILY_CONVOLUTION && op->kind == MPSNN_CONVOLUTION_FULLY_CONNECTED)
        return op->is_gradient ? [MPSCNNFullyConnectedGradientNode class] : [MPSCNNFullyConnectedNode class];
    if (op->family == MPSNN_FAMILY_CONVOLUTION && op->kind == MPSNN_CONVOLUTION_TRANSPOSE)
        return op->is_gradient ? [MPSCNNConvolutionTransposeGradientNode class] : [MPSCNNConvolutionTransposeNode class];
    if (op->family == MPSNN_FAMILY_CONVOLUTION && op->kind == MPSNN_CONVOLUTION_BINARY)
        return op->is_gradient ? Nil : [MPSCNNBinaryConvolutionNode class];
    if (op->family == MPSNN_FAMILY_CONVOLUTION && op->kind == MPSNN_CONVOLUTION_BINARY_FULLY_CONNECTED)
        return op->is_gradient ? Nil : [MPSCNNBinaryFullyConnectedNode class];
    if (op->family == MPSNN_FAMILY_NEURON && op->kind == MPSNN_NEURON_NONE)
        return op->is_gradient ? [MPSCNNNeuronGradientNode class] : [MPSCNNNeuronNode class];
    if (op->family == MPSNN_FAMILY_NEURON && op->kind == MPSNN_NEURON_RELU)
        return op->is_gradient ? [MPSCNNNeuronGradientNode class] : [MPSCNNNeuronReLUNode class];
    if (op->family == MPSNN_FAMILY_NEURON && op->kind == MPSNN_NEURON_LINEAR)
        return op->is_gradient ? [MPSCNNNeuronGradientNode class] : [MPSCNNNeuronLinearNode class];
    if (op->family == MPSNN_FAMILY_NEURON && op->kind == MPSNN_NEURON_SIGMOID)
        return op->is_gradient ? [MPSCNNNeuronGradientNode class] : [MPSCNNNeuronSigmoidNode class];
    if (op->family == MPSNN_FAMILY_NEURON && op->kind == MPSNN_NEURON_HARD_SIGMOID)
        return op->is_gradient ? [MPSCNNNeuronGradientNode class] : [MPSCNNNeuronHardSigmoidNode class];
    if (op->family == MPSNN_FAMILY_NEURON && op->kind == MPSNN_NEURON_TANH)
        return op->is_gradient ? [MPSCNNNeuronGradientNode class] : [MPSCNNNeuronTanHNode class];
    if (op->family == MPSNN_FAMILY_NEURON && op->kind == MPSNN_NEURON_ABSOLUTE)
        return op->is_gradient ? [MPSCNNNeuronGradientNode class] : [MPSCNNNeuronAbsoluteNode class];
    if (op->family == MPSNN_FAMILY_NEURON && op->kind == MPSNN_NEURON_SOFT_PLUS)
        return op->is_gradient ? [MPSCNNNeuronGradientNode class] : [MPSCNNNeuronSoftPlusNode class];
    if (op->family == MPSNN_FAMILY_NEURON && op->kind == MPSNN_NEURON_SOFT_SIGN)
        return op->is_gradient ? [MPSCNNNeuronGradientNode class] : [MPSCNNNeuronSoftSignNode class];
    if (op->family == MPSNN_FAMILY_NEURON && op->kind == MPSNN_NEURON_ELU)
        return op->is_gradient ? [MPSCNNNeuronGradientNode class] : [MPSCNNNeuronELUNode class];
    if (op->family == MPSNN_FAMILY_NEURON && op->kind == MPSNN_NEURON_PRELU)
        return op->is_gradient ? [MPSCNNNeuronGradientNode class] : [MPSCNNNeuronPReLUNode class];
    if (op->family == MPSNN_FAMILY_NEURON && op->kind == MPSNN_NEURON_RELUN)
        return op->is_gradient ? [MPSCNNNeuronGradientNode class] : [MPSCNNNeuronReLUNNode class];
    if (op->family == MPSNN_FAMILY_NEURON && op->kind == MPSNN_NEURON_POWER)
        return op->is_gradient ? [MPSCNNNeuronGradientNode class] : [MPSCNNNeuronPowerNode class];
    if (op->family == MPSNN_FAMILY_NEURON && op->kind == MPSNN_NEURON_EXPONENTIAL)
        return op->is_gradient ? [MPSCNNNeuronGradientNode class] : [MPSCNNNeuronExponentialNode class];
    if (op->family == MPSNN_FAMILY_NEURON && op->kind == MPSNN_NEURON_LOGARITHM)
        return op->is_gradient ? [MPSCNNNeuronGradientNode class] : [MPSCNNNeuronLogarithmNode class];
    if (op->family == MPSNN_FAMILY_NEURON && op->kind == MPSNN_NEURON_GELU)
        return op->is_gradient ? [MPSCNNNeuronGradientNode class] : [MPSCNNNeuronGeLUNode class];
    if (op->family == MPSNN_FAMILY_POOLING && op->kind == MPSNN_POOLING_MAX)
        return op->is_gradient ? [MPSCNNPoolingMaxGradientNode class] : [MPSCNNPoolingMaxNode class];
    if (op->family == MPSNN_FAMILY_POOLING && op->kind == MPSNN_POOLING_AVERAGE)
        return op->is_gradient ? [MPSCNNPoolingAverageGradientNode class] : [MPSCNNPoolingAverageNode class];
    if (op->family == MPSNN_FAMILY_POOLING && op->kind == MPSNN_POOLING_L2_NORM)
        return op->is_gradient ? [MPSCNNPoolingL2NormGradientNode class] : [MPSCNNPoolingL2NormNode class];
    if (op->family == MPSNN_FAMILY_POOLING && op->kind == MPSNN_POOLING_DILATED_MAX)
        return op->is_gradient ? [MPSCNNDilatedPoolingMaxGradientNode class] : [MPSCNNDilatedPoolingMaxNode class];
    if (op->family == MPSNN_FAMILY_DROPOUT)
        return op->is_gradient ? [MPSCNNDropoutGradientNode class] : [MPSCNNDropoutNode class];
    if (op->family == MPSNN_FAMILY_SOFT_MAX && op->kind == MPSNN_SOFT_MAX_PLAIN)
        return op->is_gradient ? [MPSCNNSoftMaxGradientNode class] : [MPSCNNSoftMaxNode class];
    if (op->family == MPSNN_FAMILY_SOFT_MAX && op->kind == MPSNN_SOFT_MAX_LOG)
        return op->is_gradient ? [MPSCNNLogSoftMaxGradientNode class] : [MPSCNNLogSoftMaxNode class];
    if (op->family == MPSNN_FAMILY_LOSS)
        return op->is_gradient ? Nil : [MPSCNNLossNode class];
    if (op->family == MPSNN_FAMILY_YOLO_LOSS)
        return op->is_gradient ? Nil : [MPSCNNYOLOLossNode class];
    if (op->family == MPSNN_FAMILY_FORWARD_LOSS)
        return op->is_gradient ? [MPSNNLossGradientNode class] : [MPSNNForwardLossNode class];
    if (op->family == MPSNN_FAMILY_INITIAL_GRADIENT)
        return op->is_gradient ? Nil : [MPSNNInitialGradientNode class];
    if (op->family == MPSNN_FAMILY_NORMALIZATION && op->kind == MPSNN_NORMALIZATION_BATCH)
        return op->is_gradient ? [MPSCNNBatchNormalizationGradientNode class] : [MPSCNNBatchNormalizationNode class];
    if (op->family == MPSNN_FAMILY_NORMALIZATION && op->kind == MPSNN_NORMALIZATION_INSTANCE)
        return op->is_gradient ? [MPSCNNInstanceNormalizationGradientNode class] : [MPSCNNInstanceNormalizationNode class];
    if (op->family == MPSNN_FAMILY_NORMALIZATION && op->kind == MPSNN_NORMALIZATION_GROUP)
        return op->is_gradient ? [MPSCNNGroupNormalizationGradientNode class] : [MPSCNNGroupNormalizationNode class];
    if (op->family == MPSNN_FAMILY_LOCAL_NORMALIZATION && op->kind == MPSNN_LOCAL_CROSS_CHANNEL)
        return op->is_gradient ? [MPSCNNCrossChannelNormalizationGradientNode class] : [MPSCNNCrossChannelNormalizationNode class];
    if (op->family == MPSNN_FAMILY_LOCAL_NORMALIZATION && op->kind == MPSNN_LOCAL_SPATIAL)
        return op->is_gradient ? [MPSCNNSpatialNormalizationGradientNode class] : [MPSCNNSpatialNormalizationNode class];
    if (op->family == MPSNN_FAMILY_LOCAL_NORMALIZATION && op->kind == MPSNN_LOCAL_CONTRAST)
        return op->is_gradient ? [MPSCNNLocalContrastNormalizationGradientNode class] : [MPSCNNLocalContrastNormalizationNode class];
    if (op->family == MPSNN_FAMILY_ARITHMETIC && op->kind == MPSNN_ARITHMETIC_ADD)
        return op->is_gradient ? [MPSNNAdditionGradientNode class] : [MPSNNAdditionNode class];
    if (op->family == MPSNN_FAMILY_ARITHMETIC && op->kind == MPSNN_ARITHMETIC_SUBTRACT)
        return op->is_gradient ? [MPSNNSubtractionGradientNode class] : [MPSNNSubtractionNode class];
    if (op->family == MPSNN_FAMILY_ARITHMETIC && op->kind == MPSNN_ARITHMETIC_MULTIPLY)
        return op->is_gradient ? [MPSNNMultiplicationGradientNode class] : [MPSNNMultiplicationNode class];
    if (op->family == MPSNN_FAMILY_ARITHMETIC && op->kind == MPSNN_ARITHMETIC_DIVIDE)
        return op->is_gradient ? Nil : [MPSNNDivisionNode class];
    if (op->family == MPSNN_FAMILY_ARITHMETIC && op->kind == MPSNN_ARITHMETIC_COMPARE)
        return op->is_gradient ? Nil : [MPSNNComparisonNode class];
    if (op->family == MPSNN_FAMILY_CONCATENATION)
        return op->is_gradient ? [MPSNNConcatenationGradientNode class] : [MPSNNConcatenationNode class];
    if (op->family == MPSNN_FAMILY_RESHAPE)
        return op->is_gradient ? [MPSNNReshapeGradientNode class] : [MPSNNReshapeNode class];
    if (op->family == MPSNN_FAMILY_PAD)
        return op->is_gradient ? [MPSNNPadGradientNode class] : [MPSNNPadNode class];
    if (op->family == MPSNN_FAMILY_UPSAMPLING && op->kind == MPSNN_UPSAMPLING_NEAREST)
        return op->is_gradient ? [MPSCNNUpsamplingNearestGradientNode class] : [MPSCNNUpsamplingNearestNode class];
    if (op->family == MPSNN_FAMILY_UPSAMPLING && op->kind == MPSNN_UPSAMPLING_BILINEAR)
        return op->is_gradient ? [MPSCNNUpsamplingBilinearGradientNode class] : [MPSCNNUpsamplingBilinearNode class];
    if (op->family == MPSNN_FAMILY_SCALE && op->kind == MPSNN_SCALE_BILINEAR)
        return op->is_gradient ? Nil : [MPSNNBilinearScaleNode class];
    if (op->family == MPSNN_FAMILY_SCALE && op->kind == MPSNN_SCALE_LANCZOS)
        return op->is_gradient ? Nil : [MPSNNLanczosScaleNode class];
    if (op->family == MPSNN_FAMILY_REDUCTION && op->kind == MPSNN_REDUCE_MIN + MPSNN_REDUCE_ROW)
        return op->is_gradient ? Nil : [MPSNNReductionRowMinNode class];
    if (op->family == MPSNN_FAMILY_REDUCTION && op->kind == MPSNN_REDUCE_MIN + MPSNN_REDUCE_COLUMN)
        return op->is_gradient ? Nil : [MPSNNReductionColumnMinNode class];
    if (op->family == MPSNN_FAMILY_REDUCTION && op->kind == MPSNN_REDUCE_MIN + MPSNN_REDUCE_CHANNELS)
        return op->is_gradient ? Nil : [MPSNNReductionFeatureChannelsMinNode class];
    if (op->family == MPSNN_FAMILY_REDUCTION && op->kind == MPSNN_REDUCE_MAX + MPSNN_REDUCE_ROW)
        return op->is_gradient ? Nil : [MPSNNReductionRowMaxNode class];
    if (op->family == MPSNN_FAMILY_REDUCTION && op->kind == MPSNN_REDUCE_MAX + MPSNN_REDUCE_COLUMN)
        return op->is_gradient ? Nil : [MPSNNReductionColumnMaxNode class];
    if (op->family == MPSNN_FAMILY_REDUCTION && op->kind == MPSNN_REDUCE_MAX + MPSNN_REDUCE_CHANNELS)
        return op->is_gradient ? Nil : [MPSNNReductionFeatureChannelsMaxNode class];
    if (op->family == MPSNN_FAMILY_REDUCTION && op->kind == MPSNN_REDUCE_MEAN + MPSNN_REDUCE_ROW)
        return op->is_gradient ? Nil : [MPSNNReductionRowMeanNode class];
    if (op->family == MPSNN_FAMILY_REDUCTION && op->kind == MPSNN_REDUCE_MEAN + MPSNN_REDUCE_COLUMN)
        return op->is_gradient ? Nil : [MPSNNReductionColumnMeanNode class];
    if (op->family == MPSNN_FAMILY_REDUCTION && op->kind == MPSNN_REDUCE_MEAN + MPSNN_REDUCE_CHANNELS)
        return op->is_gradient ? Nil : [MPSNNReductionFeatureChannelsMeanNode class];
    if (op->family == MPSNN_FAMILY_REDUCTION && op->kind == MPSNN_REDUCE_SUM + MPSNN_REDUCE_ROW)
        return op->is_gradient ? Nil : [MPSNNReductionRowSumNode class];
    if (op->family == MPSNN_FAMILY_REDUCTION && op->kind == MPSNN_REDUCE_SUM + MPSNN_REDUCE_COLUMN)
        return op->is_gradient ? Nil : [MPSNNReductionColumnSumNode class];
    if (op->family == MPSNN_FAMILY_REDUCTION && op->kind == MPSNN_REDUCE_SUM + MPSNN_REDUCE_CHANNELS)
        return op->is_gradient ? Nil : [MPSNNReductionFeatureChannelsSumNode class];
    if (op->family == MPSNN_FAMILY_REDUCTION && op->kind == MPSNN_REDUCE_ARGUMENT_MIN + MPSNN_REDUCE_CHANNELS)
        return op->is_gradient ? Nil : [MPSNNReductionFeatureChannelsArgumentMinNode class];
    if (op->family == MPSNN_FAMILY_REDUCTION && op->kind == MPSNN_REDUCE_ARGUMENT_MAX + MPSNN_REDUCE_CHANNELS)
        return op->is_gradient ? Nil : [MPSNNReductionFeatureChannelsArgumentMaxNode class];
    if (op->family == MPSNN_FAMILY_REDUCTION && op->kind == MPSNN_REDUCE_MEAN + MPSNN_REDUCE_SPATIAL)
        return op->is_gradient ? [MPSNNReductionSpatialMeanGradientNode class] : [MPSNNReductionSpatialMeanNode class];
    if (op->family == MPSNN_FAMILY_GRAM_MATRIX)
        return op->is_gradient ? [MPSNNGramMatrixCalculationGradientNode class] : [MPSNNGramMatrixCalculationNode class];
    return Nil;
}
