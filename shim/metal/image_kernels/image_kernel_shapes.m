// The kernels without weights that change an image's size, such as pooling, resizing and the reductions.
#import "image_kernels/image_kernel.h"

// ---- Pooling. A gradient class declares the same initializer and zero padding as its forward class ----

static id makePooling(PMNKernelSpec in) {
    Class kind = PMNKernelClass(in.op);
    const mpsnn_window *w = &in.op->parameters.pooling;
    if (in.op->kind == MPSNN_POOLING_DILATED_MAX)
        return PMNAutorelease([(MPSCNNDilatedPoolingMax *)[kind alloc] initWithDevice:in.device
                                                                          kernelWidth:w->kernel_width
                                                                         kernelHeight:w->kernel_height
                                                                        dilationRateX:w->dilation_x
                                                                        dilationRateY:w->dilation_y
                                                                      strideInPixelsX:w->stride_x
                                                                      strideInPixelsY:w->stride_y]);
    return PMNAutorelease([(MPSCNNPooling *)[kind alloc] initWithDevice:in.device kernelWidth:w->kernel_width
                                                           kernelHeight:w->kernel_height
                                                        strideInPixelsX:w->stride_x
                                                        strideInPixelsY:w->stride_y]);
}

static void setPooling(PMNKernelCall call) {
    const mpsnn_kernel_attributes *attributes = &call.op->attributes;
    if (call.op->kind == MPSNN_POOLING_AVERAGE) {
        ((MPSCNNPoolingAverage *)call.kernel).zeroPadSizeX = attributes->zero_pad_x;
        ((MPSCNNPoolingAverage *)call.kernel).zeroPadSizeY = attributes->zero_pad_y;
    }
    if (call.op->is_gradient)
        ((MPSCNNPoolingGradient *)call.kernel).sourceSize =
            MTLSizeMake(attributes->source_width, attributes->source_height, NSUIntegerMax);
}

const PMNKernelFamily PMNPoolingKernels = {makePooling, setPooling, NULL};

// ---- Rearranging ----

const PMNKernelFamily PMNReshapeKernels = {PMNPlainKernel, NULL, NULL};

static id makePad(PMNKernelSpec in) {
    if (in.op->is_gradient)
        return PMNPlainKernel(in);
    const mpsnn_pad *pad = &in.op->parameters.pad;
    return PMNAutorelease([[MPSNNPad alloc] initWithDevice:in.device
                                         paddingSizeBefore:PMNCoordinate(pad->before)
                                          paddingSizeAfter:PMNCoordinate(pad->after)
                                            fillValueArray:[in.wrapper keep:PMNFloatData(in.op->arrays[0])
                                                                         as:@"fill"]]);
}

static void setPad(PMNKernelCall call) {
    if (call.op->is_gradient)
        return;
    const mpsnn_pad *pad = &call.op->parameters.pad;
    MPSNNPad *kernel = call.kernel;
    kernel.paddingSizeBefore = PMNCoordinate(pad->before);
    kernel.paddingSizeAfter = PMNCoordinate(pad->after);
    kernel.fillValue = pad->fill_value;
}

const PMNKernelFamily PMNPadKernels = {makePad, setPad, NULL};

// ---- Sampling ----

// A gradient kernel has no alignCorners property, and is assumed to take that setting from the state.
static id makeUpsampling(PMNKernelSpec in) {
    const mpsnn_upsampling *u = &in.op->parameters.upsampling;
    const bool isNearest = in.op->kind == MPSNN_UPSAMPLING_NEAREST;
    if (!in.op->is_gradient && !isNearest)
        return PMNAutorelease([[MPSCNNUpsamplingBilinear alloc] initWithDevice:in.device
                                                           integerScaleFactorX:u->scale_factor_x
                                                           integerScaleFactorY:u->scale_factor_y
                                                                  alignCorners:u->align_corners != 0]);
    Class kind = PMNKernelClass(in.op);
    return PMNAutorelease([(MPSCNNUpsamplingNearest *)[kind alloc] initWithDevice:in.device
                                                              integerScaleFactorX:u->scale_factor_x
                                                              integerScaleFactorY:u->scale_factor_y]);
}

const PMNKernelFamily PMNUpsamplingKernels = {makeUpsampling, NULL, NULL};

static id makeResize(PMNKernelSpec in) {
    const mpsnn_resize *r = &in.op->parameters.resize;
    if (in.op->kind == MPSNN_RESIZE_WHOLE)
        return PMNAutorelease([[MPSNNResizeBilinear alloc] initWithDevice:in.device resizeWidth:r->width
                                                             resizeHeight:r->height
                                                             alignCorners:r->align_corners != 0]);
    // The wrapper keeps the regions, because Apple's header does not promise to copy them.
    const NSUInteger count = in.op->arrays[0].count / 4;
    NSMutableData *data = [in.wrapper keep:[NSMutableData dataWithLength:count * sizeof(MPSRegion)]
                                        as:@"regions"];
    MPSRegion *regions = data.mutableBytes;
    for (NSUInteger i = 0; i < count; i++) {
        const float *box = in.op->arrays[0].values + 4 * i;
        regions[i] = (MPSRegion){{box[0], box[1], 0}, {box[2], box[3], 1}};
    }
    return PMNAutorelease([[MPSNNCropAndResizeBilinear alloc] initWithDevice:in.device resizeWidth:r->width
                                                                resizeHeight:r->height
                                                             numberOfRegions:count
                                                                     regions:regions]);
}

const PMNKernelFamily PMNResizeKernels = {makeResize, NULL, NULL};

static void setGridSample(PMNKernelCall call) {
    ((MPSNNGridSample *)call.kernel).useGridValueAsInputCoordinate =
        call.op->parameters.flags == MPSNN_GRID_COORDINATES;
}

const PMNKernelFamily PMNGridSampleKernels = {PMNPlainKernel, setGridSample, NULL};

// ---- Reductions ----

// A source clip replaces the offset, so it also selects the first image.
static MTLRegion sourceClip(PMNKernelCall call, uint32_t source, const uint64_t clip[6]) {
    const uint64_t first = call.encoding->invocation->source_regions[source].first_image;
    if (first == 0 && !PMNClipsSource(clip))
        return call.wrapper->defaultClip;
    MTLRegion region = PMNSourceClip(clip);
    region.origin.z = first;
    return region;
}

static void setReduction(PMNKernelCall call) {
    const mpsnn_reduction *r = &call.op->parameters.reduction;
    ((MPSNNReduceUnary *)call.kernel).clipRectSource = sourceClip(call, 0, r->clip_rect_source);
    if (call.op->kind == MPSNN_REDUCE_SUM + MPSNN_REDUCE_CHANNELS)
        ((MPSNNReduceFeatureChannelsSum *)call.kernel).weight = r->weight;
}

const PMNKernelFamily PMNReductionKernels = {PMNPlainKernel, setReduction, NULL};

static id makeWeightedReduction(PMNKernelSpec in) {
    if (in.op->kind == MPSNN_WEIGHTED_MEAN)
        return PMNPlainKernel(in);
    return PMNAutorelease([[MPSNNReduceFeatureChannelsAndWeightsSum alloc]
                       initWithDevice:in.device
        doWeightedSumByNonZeroWeights:in.op->kind == MPSNN_WEIGHTED_SUM_BY_NONZERO_WEIGHTS]);
}

static void setSourceClips(PMNKernelCall call) {
    MPSNNReduceBinary *kernel = call.kernel;
    kernel.primarySourceClipRect = sourceClip(call, 0, call.op->parameters.pair.clip_rect_source[0]);
    kernel.secondarySourceClipRect = sourceClip(call, 1, call.op->parameters.pair.clip_rect_source[1]);
}

const PMNKernelFamily PMNWeightedReductionKernels = {makeWeightedReduction, setSourceClips, NULL};

static id makeCorrelation(PMNKernelSpec in) {
    const mpsnn_pair *p = &in.op->parameters.pair;
    return PMNAutorelease([[MPSNNLocalCorrelation alloc] initWithDevice:in.device windowInX:p->window_x
                                                              windowInY:p->window_y
                                                              strideInX:p->stride_x
                                                              strideInY:p->stride_y]);
}

static void setCorrelation(PMNKernelCall call) {
    const mpsnn_pair *p = &call.op->parameters.pair;
    MPSNNLocalCorrelation *kernel = call.kernel;
    kernel.windowInX = p->window_x;
    kernel.windowInY = p->window_y;
    kernel.strideInX = p->stride_x;
    kernel.strideInY = p->stride_y;
    setSourceClips(call);
}

const PMNKernelFamily PMNCorrelationKernels = {makeCorrelation, setCorrelation, NULL};
