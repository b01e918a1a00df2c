// Picks an image kernel's family, makes the kernel, and gathers the objects of a call.
#import "image_kernels/image_kernel.h"

@implementation PMNImageKernel
- (void)setLabel:(NSString *)label {
    ((MPSKernel *)kernel).label = label;
}
@end

static const PMNKernelFamily *const families[] = {
    [MPSNN_FAMILY_CONVOLUTION] = &PMNConvolutionKernels,
    [MPSNN_FAMILY_NEURON] = &PMNNeuronKernels,
    [MPSNN_FAMILY_POOLING] = &PMNPoolingKernels,
    [MPSNN_FAMILY_DROPOUT] = &PMNDropoutKernels,
    [MPSNN_FAMILY_SOFT_MAX] = &PMNSoftMaxKernels,
    [MPSNN_FAMILY_LOSS] = &PMNLossKernels,
    [MPSNN_FAMILY_YOLO_LOSS] = &PMNYoloLossKernels,
    [MPSNN_FAMILY_FORWARD_LOSS] = &PMNForwardLossKernels,
    [MPSNN_FAMILY_INITIAL_GRADIENT] = &PMNInitialGradientKernels,
    [MPSNN_FAMILY_NORMALIZATION] = &PMNNormalizationKernels,
    [MPSNN_FAMILY_LOCAL_NORMALIZATION] = &PMNLocalNormalizationKernels,
    [MPSNN_FAMILY_ARITHMETIC] = &PMNArithmeticKernels,
    [MPSNN_FAMILY_RESHAPE] = &PMNReshapeKernels,
    [MPSNN_FAMILY_PAD] = &PMNPadKernels,
    [MPSNN_FAMILY_UPSAMPLING] = &PMNUpsamplingKernels,
    [MPSNN_FAMILY_REDUCTION] = &PMNReductionKernels,
    [MPSNN_FAMILY_GRAM_MATRIX] = &PMNGramMatrixKernels,
    [MPSNN_FAMILY_SLICE] = &PMNSliceKernels,
    [MPSNN_FAMILY_RESIZE] = &PMNResizeKernels,
    [MPSNN_FAMILY_GRID_SAMPLE] = &PMNGridSampleKernels,
    [MPSNN_FAMILY_WEIGHTED_REDUCTION] = &PMNWeightedReductionKernels,
    [MPSNN_FAMILY_CORRELATION] = &PMNCorrelationKernels,
    [MPSNN_FAMILY_STATISTICS] = &PMNStatisticsKernels,
};

const PMNKernelFamily *PMNFamilyOf(PMNCall call) { return families[call.made->family]; }

static NSArray *batchOf(void *const *objects, NSUInteger count) {
    return objects ? [NSArray arrayWithObjects:(const id *)objects count:count] : nil;
}

MPSImageBatch *PMNSources(PMNCall call, uint32_t index) {
    const NSUInteger count = call.encoding->batch_size;
    return index < call.op->source_count ? batchOf(call.encoding->sources + index * count, count) : nil;
}

PMNCall PMNCallOf(PMNImageKernel *made, id<MTLCommandBuffer> commands, const mpsnn_kernel_encoding *e) {
    return (PMNCall){made,
                     made->kernel,
                     &e->invocation->op,
                     e,
                     commands,
                     batchOf(e->sources, e->batch_size),
                     batchOf(e->destinations, e->batch_size),
                     batchOf(e->source_states, e->batch_size),
                     batchOf(e->destination_states, e->batch_size)};
}

id PMNPlainKernel(Class kind, id<MTLDevice> device) {
    return PMNPooled([(MPSKernel *)[kind alloc] initWithDevice:device]);
}

static mpsnn_status kernelCreate(void *device, const mpsnn_op *op, const mpsnn_layer_weights *layer,
                                 void **out) {
    return PMNGuard(^{
        PMNImageKernel *made = PMNPooled([PMNImageKernel new]);
        made->family = op->family;
        made->layer = [made keep:layer ? PMNDataSource(layer, device) : nil as:@"layer"];
        // A binary kernel has the same two getters.
        MPSCNNKernel *kernel =
            PMNMade(families[op->family]->make((PMNKernelParts){device, op, made}), op->class_name, device);
        made->kernel = [made keep:kernel as:@"kernel"];
        made->ownOptions = kernel.options;
        made->noClip = kernel.clipRect;
        *out = PMNHandOver(made);
    });
}

void PMNAddImageKernels(mpsnn_backend_table *table) {
    table->kernel_create = kernelCreate;
    table->kernel_encode = PMNKernelEncode;
    table->kernel_states = PMNKernelStates;
    table->kernel_storage_size = PMNKernelStorageSize;
    table->kernel_reload = PMNKernelReload;
    table->kernel_import = PMNKernelImport;
    table->kernel_export = PMNKernelExport;
}
