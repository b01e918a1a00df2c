/* The kernels of a graph, which have their properties and cannot be made or encoded by themselves. */
#import "plan.h"

#pragma clang diagnostic ignored "-Wincomplete-implementation"

// clang-format off
#define KERNEL_CLASS(Name) @implementation Name MECHANICAL_##Name @end
// clang-format on

KERNEL_CLASS(MPSCNNKernel);
KERNEL_CLASS(MPSCNNConvolution);
KERNEL_CLASS(MPSCNNConvolutionTranspose);
KERNEL_CLASS(MPSCNNBatchNormalization);
KERNEL_CLASS(MPSCNNInstanceNormalization);
KERNEL_CLASS(MPSCNNGroupNormalization);
KERNEL_CLASS(MPSCNNBinaryKernel);
KERNEL_CLASS(MPSCNNArithmetic);

static const MTLRegion noClip = {{0, 0, 0}, {NSUIntegerMax, NSUIntegerMax, NSUIntegerMax}};

static MPSKernel *arithmetic_kernel(MPSNNFilterNode *filter) {
    const mpsnn_arithmetic *given = &filter->_op.parameters.arithmetic;
    MPSCNNArithmetic *kernel = ALLOC(MPSCNNArithmetic);
    kernel->_primaryKernelWidth = kernel->_primaryKernelHeight = 1;
    kernel->_secondaryKernelWidth = kernel->_secondaryKernelHeight = 1;
    kernel->_primaryDilationRateX = kernel->_primaryDilationRateY = 1;
    kernel->_secondaryDilationRateX = kernel->_secondaryDilationRateY = 1;
    kernel.primaryStrideInPixelsX = given->primary_stride.width;
    kernel.primaryStrideInPixelsY = given->primary_stride.height;
    kernel.primaryStrideInFeatureChannels = given->primary_stride.channels;
    kernel.secondaryStrideInPixelsX = given->secondary_stride.width;
    kernel.secondaryStrideInPixelsY = given->secondary_stride.height;
    kernel.secondaryStrideInFeatureChannels = given->secondary_stride.channels;
    kernel.primaryScale = given->primary_scale;
    kernel.secondaryScale = given->secondary_scale;
    kernel.bias = given->bias;
    kernel.minimumValue = given->minimum_value;
    kernel.maximumValue = given->maximum_value;
    kernel.clipRect = noClip;
    kernel.padding = filter.paddingPolicy;
    return kernel;
}

/* For the two classes of convolution. */
#define WITH_WEIGHTS(Name)                                                                                   \
    Name *kernel = ALLOC(Name);                                                                              \
    kernel->_dataSource = [filter->_dataSource retain];                                                      \
    kernel->_inputFeatureChannels = convolution->input_channels;                                             \
    kernel->_outputFeatureChannels = convolution->output_channels;                                           \
    kernel->_groups = convolution->groups;                                                                   \
    kernel->_accumulatorPrecisionOption = filter->_op.accumulator_precision

static MPSCNNKernel *convolution_kernel(MPSNNFilterNode *filter, const mpsnn_convolution *convolution) {
    if (filter->_op.kind >= MPSNN_CONVOLUTION_BINARY)
        return ALLOC(MPSCNNKernel);
    if (filter->_op.kind == MPSNN_CONVOLUTION_TRANSPOSE) {
        WITH_WEIGHTS(MPSCNNConvolutionTranspose);
        return kernel;
    }
    WITH_WEIGHTS(MPSCNNConvolution);
    kernel->_subPixelScaleFactor = convolution->sub_pixel_scale_factor;
    kernel->_channelMultiplier = 1;
    return kernel;
}

#define WITH_EPSILON(Name)                                                                                   \
    Name *kernel = ALLOC(Name);                                                                              \
    kernel->_dataSource = [filter->_dataSource retain];                                                      \
    kernel->_epsilon = values->epsilon

static MPSCNNKernel *normalization_kernel(MPSNNFilterNode *filter, const mpsnn_normalization *values) {
    if (filter->_op.kind == MPSNN_NORMALIZATION_INSTANCE) {
        WITH_EPSILON(MPSCNNInstanceNormalization);
        return kernel;
    }
    if (filter->_op.kind == MPSNN_NORMALIZATION_GROUP) {
        WITH_EPSILON(MPSCNNGroupNormalization);
        return kernel;
    }
    WITH_EPSILON(MPSCNNBatchNormalization);
    kernel->_numberOfFeatureChannels = values->channels;
    return kernel;
}

/* Apple's two presets repeat edge pixels, and so do the pooling nodes (graph question 4). */
static MPSImageEdgeMode edge_mode(const mpsnn_op *op) {
    if (op->padding & MPSNNPaddingMethodCustom && !op->has_custom_padding)
        return MPSImageEdgeModeClamp;
    BOOL seesZeros = op->kind >= MPSNN_POOLING_L2_NORM && standin_switch("graph-4");
    return op->family == MPSNN_FAMILY_POOLING && !seesZeros ? MPSImageEdgeModeClamp : MPSImageEdgeModeZero;
}

static MPSKernel *unary_kernel(MPSNNFilterNode *filter, NSArray<StandInLayer *> *layers) {
    const mpsnn_op *op = &filter->_op;
    mpsnn_window window =
        op->family == MPSNN_FAMILY_POOLING ? op->parameters.pooling : (mpsnn_window){1, 1, 1, 1, 1, 1};
    const mpsnn_layer *layer =
        op->layer == MPSNN_NO_INDEX ? NULL : &[layers objectAtIndex:op->layer]->_values;
    MPSCNNKernel *kernel;
    if (op->family == MPSNN_FAMILY_CONVOLUTION) {
        kernel = convolution_kernel(filter, &layer->convolution);
        window = layer->convolution.window;
    } else {
        kernel = layer ? normalization_kernel(filter, &layer->normalization) : ALLOC(MPSCNNKernel);
    }
    kernel->_kernelWidth = window.kernel_width;
    kernel->_kernelHeight = window.kernel_height;
    kernel->_strideInPixelsX = window.stride_x;
    kernel->_strideInPixelsY = window.stride_y;
    kernel->_dilationRateX = window.dilation_x;
    kernel->_dilationRateY = window.dilation_y;
    kernel.edgeMode = edge_mode(op);
    kernel.clipRect = noClip;
    kernel.sourceFeatureChannelMaxCount = NSUIntegerMax;
    kernel.padding = filter.paddingPolicy;
    return kernel;
}

NSArray<MPSKernel *> *standin_kernels(StandInPlan *plan, NSArray<StandInLayer *> *layers,
                                      id<MTLDevice> device) {
    NSMutableArray *kernels = [NSMutableArray array];
    for (MPSNNFilterNode *filter in plan->_filters) {
        MPSKernel *kernel = filter->_op.family == MPSNN_FAMILY_ARITHMETIC ? arithmetic_kernel(filter)
                                                                          : unary_kernel(filter, layers);
        [kernels addObject:[[kernel initWithDevice:device] autorelease]];
        kernel.label = filter.label;
    }
    return kernels;
}
