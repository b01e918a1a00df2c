#include "ops/kernel_classes.h"

#include "base/call.h"

namespace core {
namespace {

constexpr KernelClasses all[] = {
    {MPSNN_FAMILY_CONVOLUTION, MPSNN_CONVOLUTION_PLAIN, "MPSCNNConvolution", "MPSCNNConvolutionGradient"},
    {MPSNN_FAMILY_CONVOLUTION, MPSNN_CONVOLUTION_FULLY_CONNECTED, "MPSCNNFullyConnected",
     "MPSCNNFullyConnectedGradient"},
    {MPSNN_FAMILY_CONVOLUTION, MPSNN_CONVOLUTION_TRANSPOSE, "MPSCNNConvolutionTranspose",
     "MPSCNNConvolutionTransposeGradient"},
    {MPSNN_FAMILY_CONVOLUTION, MPSNN_CONVOLUTION_BINARY, "MPSCNNBinaryConvolution", nullptr},
    {MPSNN_FAMILY_CONVOLUTION, MPSNN_CONVOLUTION_BINARY_FULLY_CONNECTED, "MPSCNNBinaryFullyConnected",
     nullptr},
    {MPSNN_FAMILY_NEURON, 0, "MPSCNNNeuron", "MPSCNNNeuronGradient"},
    {MPSNN_FAMILY_POOLING, MPSNN_POOLING_MAX, "MPSCNNPoolingMax", "MPSCNNPoolingMaxGradient"},
    {MPSNN_FAMILY_POOLING, MPSNN_POOLING_AVERAGE, "MPSCNNPoolingAverage", "MPSCNNPoolingAverageGradient"},
    {MPSNN_FAMILY_POOLING, MPSNN_POOLING_L2_NORM, "MPSCNNPoolingL2Norm", "MPSCNNPoolingL2NormGradient"},
    {MPSNN_FAMILY_POOLING, MPSNN_POOLING_DILATED_MAX, "MPSCNNDilatedPoolingMax",
     "MPSCNNDilatedPoolingMaxGradient"},
    {MPSNN_FAMILY_DROPOUT, 0, "MPSCNNDropout", "MPSCNNDropoutGradient"},
    {MPSNN_FAMILY_SOFT_MAX, MPSNN_SOFT_MAX_PLAIN, "MPSCNNSoftMax", "MPSCNNSoftMaxGradient"},
    {MPSNN_FAMILY_SOFT_MAX, MPSNN_SOFT_MAX_LOG, "MPSCNNLogSoftMax", "MPSCNNLogSoftMaxGradient"},
    {MPSNN_FAMILY_LOSS, 0, "MPSCNNLoss", nullptr},
    {MPSNN_FAMILY_YOLO_LOSS, 0, "MPSCNNYOLOLoss", nullptr},
    {MPSNN_FAMILY_FORWARD_LOSS, 0, "MPSNNForwardLoss", "MPSNNLossGradient"},
    {MPSNN_FAMILY_INITIAL_GRADIENT, 0, "MPSNNInitialGradient", nullptr},
    {MPSNN_FAMILY_NORMALIZATION, MPSNN_NORMALIZATION_BATCH, "MPSCNNBatchNormalization",
     "MPSCNNBatchNormalizationGradient"},
    {MPSNN_FAMILY_NORMALIZATION, MPSNN_NORMALIZATION_INSTANCE, "MPSCNNInstanceNormalization",
     "MPSCNNInstanceNormalizationGradient"},
    {MPSNN_FAMILY_NORMALIZATION, MPSNN_NORMALIZATION_GROUP, "MPSCNNGroupNormalization",
     "MPSCNNGroupNormalizationGradient"},
    {MPSNN_FAMILY_LOCAL_NORMALIZATION, MPSNN_LOCAL_CROSS_CHANNEL, "MPSCNNCrossChannelNormalization",
     "MPSCNNCrossChannelNormalizationGradient"},
    {MPSNN_FAMILY_LOCAL_NORMALIZATION, MPSNN_LOCAL_SPATIAL, "MPSCNNSpatialNormalization",
     "MPSCNNSpatialNormalizationGradient"},
    {MPSNN_FAMILY_LOCAL_NORMALIZATION, MPSNN_LOCAL_CONTRAST, "MPSCNNLocalContrastNormalization",
     "MPSCNNLocalContrastNormalizationGradient"},
    {MPSNN_FAMILY_ARITHMETIC, MPSNN_ARITHMETIC_ADD, "MPSCNNAdd", "MPSCNNAddGradient"},
    {MPSNN_FAMILY_ARITHMETIC, MPSNN_ARITHMETIC_SUBTRACT, "MPSCNNSubtract", "MPSCNNSubtractGradient"},
    {MPSNN_FAMILY_ARITHMETIC, MPSNN_ARITHMETIC_MULTIPLY, "MPSCNNMultiply", "MPSCNNMultiplyGradient"},
    {MPSNN_FAMILY_ARITHMETIC, MPSNN_ARITHMETIC_DIVIDE, "MPSCNNDivide", nullptr},
    {MPSNN_FAMILY_ARITHMETIC, MPSNN_ARITHMETIC_COMPARE, "MPSNNCompare", nullptr},
    {MPSNN_FAMILY_RESHAPE, 0, "MPSNNReshape", "MPSNNReshapeGradient"},
    {MPSNN_FAMILY_PAD, 0, "MPSNNPad", "MPSNNPadGradient"},
    {MPSNN_FAMILY_UPSAMPLING, MPSNN_UPSAMPLING_NEAREST, "MPSCNNUpsamplingNearest",
     "MPSCNNUpsamplingNearestGradient"},
    {MPSNN_FAMILY_UPSAMPLING, MPSNN_UPSAMPLING_BILINEAR, "MPSCNNUpsamplingBilinear",
     "MPSCNNUpsamplingBilinearGradient"},
    {MPSNN_FAMILY_REDUCTION, MPSNN_REDUCE_MIN + MPSNN_REDUCE_ROW, "MPSNNReduceRowMin", nullptr},
    {MPSNN_FAMILY_REDUCTION, MPSNN_REDUCE_MIN + MPSNN_REDUCE_COLUMN, "MPSNNReduceColumnMin", nullptr},
    {MPSNN_FAMILY_REDUCTION, MPSNN_REDUCE_MIN + MPSNN_REDUCE_CHANNELS, "MPSNNReduceFeatureChannelsMin",
     nullptr},
    {MPSNN_FAMILY_REDUCTION, MPSNN_REDUCE_MAX + MPSNN_REDUCE_ROW, "MPSNNReduceRowMax", nullptr},
    {MPSNN_FAMILY_REDUCTION, MPSNN_REDUCE_MAX + MPSNN_REDUCE_COLUMN, "MPSNNReduceColumnMax", nullptr},
    {MPSNN_FAMILY_REDUCTION, MPSNN_REDUCE_MAX + MPSNN_REDUCE_CHANNELS, "MPSNNReduceFeatureChannelsMax",
     nullptr},
    {MPSNN_FAMILY_REDUCTION, MPSNN_REDUCE_MEAN + MPSNN_REDUCE_ROW, "MPSNNReduceRowMean", nullptr},
    {MPSNN_FAMILY_REDUCTION, MPSNN_REDUCE_MEAN + MPSNN_REDUCE_COLUMN, "MPSNNReduceColumnMean", nullptr},
    {MPSNN_FAMILY_REDUCTION, MPSNN_REDUCE_MEAN + MPSNN_REDUCE_CHANNELS, "MPSNNReduceFeatureChannelsMean",
     nullptr},
    {MPSNN_FAMILY_REDUCTION, MPSNN_REDUCE_SUM + MPSNN_REDUCE_ROW, "MPSNNReduceRowSum", nullptr},
    {MPSNN_FAMILY_REDUCTION, MPSNN_REDUCE_SUM + MPSNN_REDUCE_COLUMN, "MPSNNReduceColumnSum", nullptr},
    {MPSNN_FAMILY_REDUCTION, MPSNN_REDUCE_SUM + MPSNN_REDUCE_CHANNELS, "MPSNNReduceFeatureChannelsSum",
     nullptr},
    {MPSNN_FAMILY_REDUCTION, MPSNN_REDUCE_ARGUMENT_MIN + MPSNN_REDUCE_CHANNELS,
     "MPSNNReduceFeatureChannelsArgumentMin", nullptr},
    {MPSNN_FAMILY_REDUCTION, MPSNN_REDUCE_ARGUMENT_MAX + MPSNN_REDUCE_CHANNELS,
     "MPSNNReduceFeatureChannelsArgumentMax", nullptr},
    {MPSNN_FAMILY_GRAM_MATRIX, 0, "MPSNNGramMatrixCalculation", "MPSNNGramMatrixCalculationGradient"},
    {MPSNN_FAMILY_BASE, MPSNN_BASE_UNARY, "MPSCNNKernel", "MPSCNNGradientKernel"},
    {MPSNN_FAMILY_BASE, MPSNN_BASE_BINARY, "MPSCNNBinaryKernel", nullptr},
    {MPSNN_FAMILY_BASE, MPSNN_BASE_MULTIARY, "MPSCNNMultiaryKernel", nullptr},
    {MPSNN_FAMILY_BASE, MPSNN_BASE_POOLING, "MPSCNNPooling", "MPSCNNPoolingGradient"},
    {MPSNN_FAMILY_SLICE, 0, "MPSNNSlice", nullptr},
    {MPSNN_FAMILY_RESIZE, MPSNN_RESIZE_WHOLE, "MPSNNResizeBilinear", nullptr},
    {MPSNN_FAMILY_RESIZE, MPSNN_RESIZE_REGIONS, "MPSNNCropAndResizeBilinear", nullptr},
    {MPSNN_FAMILY_GRID_SAMPLE, 0, "MPSNNGridSample", nullptr},
    {MPSNN_FAMILY_WEIGHTED_REDUCTION, MPSNN_WEIGHTED_MEAN, "MPSNNReduceFeatureChannelsAndWeightsMean",
     nullptr},
    {MPSNN_FAMILY_WEIGHTED_REDUCTION, MPSNN_WEIGHTED_SUM, "MPSNNReduceFeatureChannelsAndWeightsSum", nullptr},
    {MPSNN_FAMILY_WEIGHTED_REDUCTION, MPSNN_WEIGHTED_SUM_BY_NONZERO_WEIGHTS,
     "MPSNNReduceFeatureChannelsAndWeightsSum", nullptr},
    {MPSNN_FAMILY_CORRELATION, 0, "MPSNNLocalCorrelation", nullptr},
    {MPSNN_FAMILY_STATISTICS, 0, "MPSCNNBatchNormalizationStatistics",
     "MPSCNNBatchNormalizationStatisticsGradient"},
};

// By the neuron's type.
constexpr const char *deprecated_neurons[] = {nullptr,
                                              "MPSCNNNeuronReLU",
                                              "MPSCNNNeuronLinear",
                                              "MPSCNNNeuronSigmoid",
                                              "MPSCNNNeuronHardSigmoid",
                                              "MPSCNNNeuronTanH",
                                              "MPSCNNNeuronAbsolute",
                                              "MPSCNNNeuronSoftPlus",
                                              "MPSCNNNeuronSoftSign",
                                              "MPSCNNNeuronELU",
                                              "MPSCNNNeuronPReLU",
                                              "MPSCNNNeuronReLUN",
                                              "MPSCNNNeuronPower",
                                              "MPSCNNNeuronExponential",
                                              "MPSCNNNeuronLogarithm"};

} // namespace

const KernelClasses &kernel_classes(mpsnn_family family, uint32_t kind) {
    for (const KernelClasses &each : all)
        if (each.family == family && (each.kind == kind || family == MPSNN_FAMILY_NEURON))
            return each;
    fail(MPSNN_ERROR_VALUE, "family is ", family, " and kind ", kind,
         "; they must name one of Apple's kernels");
}

const char *kernel_class(const mpsnn_image_kernel &description) {
    const mpsnn_node &d = description.operation;
    const KernelClasses &classes = kernel_classes(d.family, d.kind);
    const ErrorContext error_context(classes.forward);
    require(!d.is_gradient || classes.gradient,
            "a gradient kernel is asked for; this kind of kernel has none");
    if (!description.is_deprecated_class)
        return d.is_gradient ? classes.gradient : classes.forward;
    require(d.family == MPSNN_FAMILY_NEURON && !d.is_gradient && d.kind < std::size(deprecated_neurons) &&
                deprecated_neurons[d.kind],
            "is_deprecated_class is set; only forward neurons have such classes, and not NONE or GELU");
    return deprecated_neurons[d.kind];
}

} // namespace core
