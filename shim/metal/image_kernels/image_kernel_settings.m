// Where a kernel reads and writes. What an encode has no use for gets Apple's default, which clients have
// tried.
#import "image_kernels/image_kernel.h"

bool PMNGoesByImage(PMNCall call) {
    const mpsnn_op *op = call.op;
    if (op->family == MPSNN_FAMILY_FORWARD_LOSS) // it has no other forms
        return false;
    // A crop's destination holds several images, which no batch may. Dropout's forms for a batch of states
    // disagree on whether there is one state or many.
    return call.encoding->batch_size == 1 || op->family == MPSNN_FAMILY_DROPOUT ||
           (op->family == MPSNN_FAMILY_RESIZE && op->kind == MPSNN_RESIZE_REGIONS);
}

static MTLRegion clipOf(PMNCall call) {
    const mpsnn_kernel_encoding *e = call.encoding;
    const mpsnn_box clip = e->invocation->clip;
    const mpsnn_size whole = call.op->family == MPSNN_FAMILY_STATISTICS
                                 ? e->invocation->source_regions[0].shape.size
                                 : e->invocation->destination.size;
    MPSImage *destination = [call.destinations objectAtIndex:0];
    if (clip.size.width == whole.width && clip.size.height == whole.height &&
        destination.numberOfImages <= e->images)
        return call.made->noClip;
    return MTLRegionMake3D(clip.x, clip.y, clip.image, clip.size.width, clip.size.height,
                           PMNGoesByImage(call) ? e->images : e->batch_size);
}

static MPSOffset offsetOf(PMNCall call, const mpsnn_source_region *reading) {
    const mpsnn_size size = reading->shape.size;
    // A fully connected kernel ignores it, but its state may pass it on to the gradient.
    if (PMNIsFullyConnected(call.op) && !call.op->is_gradient)
        return (MPSOffset){(NSInteger)size.width / 2, (NSInteger)size.height / 2,
                           (NSInteger)reading->first_image};
    return (MPSOffset){reading->x, reading->y, (NSInteger)reading->first_image};
}

static NSUInteger mostChannels(const mpsnn_source_region *reading) {
    return reading->first_channel + reading->channels < reading->shape.size.channels ? reading->channels
                                                                                     : NSUIntegerMax;
}

static void placeUnary(PMNCall call) {
    MPSCNNKernel *kernel = call.kernel;
    const mpsnn_kernel_invocation *use = call.encoding->invocation;
    const mpsnn_source_region *source = &use->source_regions[0];
    if (call.op->family != MPSNN_FAMILY_REDUCTION) // there it is deprecated, as for the two below
        kernel.offset = offsetOf(call, source);
    kernel.edgeMode = (MPSImageEdgeMode)source->edge_mode;
    kernel.sourceFeatureChannelOffset = source->first_channel;
    kernel.sourceFeatureChannelMaxCount = mostChannels(source);
    kernel.clipRect = clipOf(call);
    kernel.destinationFeatureChannelOffset = use->clip.first_channel;
}

static void placeWindows(PMNCall call) {
    MPSCNNBinaryKernel *kernel = call.kernel;
    const mpsnn_source_region *source_regions = call.encoding->invocation->source_regions;
    if (call.op->family != MPSNN_FAMILY_WEIGHTED_REDUCTION && call.op->family != MPSNN_FAMILY_CORRELATION) {
        kernel.primaryOffset = offsetOf(call, &source_regions[0]);
        kernel.secondaryOffset = offsetOf(call, &source_regions[1]);
    }
    kernel.primaryEdgeMode = (MPSImageEdgeMode)source_regions[0].edge_mode;
    kernel.secondaryEdgeMode = (MPSImageEdgeMode)source_regions[1].edge_mode;
}

static void placeChannelsAndClip(PMNCall call) {
    MPSCNNBinaryKernel *kernel = call.kernel;
    const mpsnn_kernel_invocation *use = call.encoding->invocation;
    kernel.primarySourceFeatureChannelOffset = use->source_regions[0].first_channel;
    kernel.primarySourceFeatureChannelMaxCount = mostChannels(&use->source_regions[0]);
    // Only a pad's gradient has another offset. The setter may refuse that, so it is left to the state.
    if (use->source_regions[1].first_channel % 4 == 0) {
        kernel.secondarySourceFeatureChannelOffset = use->source_regions[1].first_channel;
        kernel.secondarySourceFeatureChannelMaxCount = mostChannels(&use->source_regions[1]);
    }
    kernel.clipRect = clipOf(call);
    kernel.destinationFeatureChannelOffset = use->clip.first_channel;
}

// Apple's states configure a gradient kernel when it is asked for a descriptor. How they share the forward
// offset among its three is left to them, since the headers give several formulas.
static void followForward(PMNCall call) {
    MPSCNNGradientKernel *kernel = call.kernel;
    const mpsnn_kernel_encoding *e = call.encoding;
    kernel.kernelOffsetX = kernel.kernelOffsetY = 0;
    // Turi Create asks a batch normalization's state for nothing.
    const mpsnn_source_region *read = &e->forward->source_regions[0];
    if (PMNIsBatchNormalization(&e->forward->op) && read->x == 0 && read->y == 0)
        return;
    NSArray<MPSImage *> *images = [NSArray
        arrayWithObjects:[call.primaries objectAtIndex:0], [PMNSources(call, 1) objectAtIndex:0], nil];
    [kernel destinationImageDescriptorForSourceImages:images
                                         sourceStates:[NSArray arrayWithObject:[call.sourceStates
                                                                                   objectAtIndex:0]]];
    // A state may expect the incoming gradient where the forward clip was.
    if (e->forward->clip.x > 0 || e->forward->clip.y > 0)
        kernel.primaryOffset = offsetOf(call, &e->invocation->source_regions[0]);
    // A state has the place of the forward source, and this one reads the forward result.
    if (call.op->family == MPSNN_FAMILY_SOFT_MAX)
        kernel.secondaryOffset = offsetOf(call, &e->invocation->source_regions[1]);
    placeChannelsAndClip(call);
}

void PMNConfigure(PMNCall call) {
    ((MPSKernel *)call.kernel).options = call.made->ownOptions | (MPSKernelOptions)call.encoding->options;
    if (!PMNIsBinary(call))
        placeUnary(call);
    else {
        placeWindows(call);
        placeChannelsAndClip(call);
    }
    if (call.encoding->forward && [call.kernel isKindOfClass:[MPSCNNGradientKernel class]])
        followForward(call);
    if (PMNKernelFamilyOf(call.made->family)->set)
        PMNKernelFamilyOf(call.made->family)->set(call);
}
