/* Where a kernel's settings have it read and write. */
#import "kernels/kernels.h"

/* The kernels that work on a whole source, or on a source clip, and have no use for an offset. */
static BOOL takes_whole_source(const mpsnn_op *op) {
    switch (op->family) {
    case MPSNN_FAMILY_CONVOLUTION: return standin_is_fully_connected(op);
    case MPSNN_FAMILY_REDUCTION:
    case MPSNN_FAMILY_WEIGHTED_REDUCTION:
    case MPSNN_FAMILY_CORRELATION:
    case MPSNN_FAMILY_GRAM_MATRIX:
    case MPSNN_FAMILY_RESIZE:
    case MPSNN_FAMILY_FORWARD_LOSS:
    case MPSNN_FAMILY_RESHAPE: return YES;
    default: return NO;
    }
}

static BOOL ignores_offset(const mpsnn_op *op) {
    return op->family == MPSNN_FAMILY_CONVOLUTION || op->family == MPSNN_FAMILY_REDUCTION ||
           op->family == MPSNN_FAMILY_WEIGHTED_REDUCTION || op->family == MPSNN_FAMILY_CORRELATION;
}

static mpsnn_source_region reading_of(MPSImage *image, StandInInput input, const mpsnn_op *op) {
    BOOL isPad = op->family == MPSNN_FAMILY_PAD;
    REQUIRE(isPad || input.firstChannel % 4 == 0, "the source channel offset %lu is no multiple of 4",
            input.firstChannel);
    REQUIRE(input.firstChannel < image.featureChannels && input.maxChannels > 0,
            "a %s has no source channels to read", op->class_name);
    REQUIRE(input.edgeMode <= (isPad ? MPSImageEdgeModeConstant : MPSImageEdgeModeClamp),
            "a %s cannot have edge mode %lu", op->class_name, input.edgeMode);
    REQUIRE(op->family != MPSNN_FAMILY_CONVOLUTION || op->kind < MPSNN_CONVOLUTION_TRANSPOSE ||
                input.edgeMode == MPSImageEdgeModeZero,
            "a %s that repeats edge pixels is not modelled", op->class_name);
    mpsnn_source_region reading = {.shape = standin_shape(image),
                                   .x = input.offset.x,
                                   .y = input.offset.y,
                                   .first_channel = input.firstChannel,
                                   .channels =
                                       MIN(input.maxChannels, image.featureChannels - input.firstChannel),
                                   .edge_mode = input.edgeMode};
    if (takes_whole_source(op) && !op->is_gradient) {
        REQUIRE(ignores_offset(op) || (!reading.x && !reading.y), "a %s supports no offset", op->class_name);
        reading.x = reading.y = 0;
    }
    return reading;
}

static void take_channels(mpsnn_source_region *reading, NSUInteger wanted) {
    REQUIRE(reading->channels >= wanted, "a source has too few channels: %lu in place of %lu",
            reading->channels, wanted);
    reading->channels = wanted;
}

/* Its width and height hold for a source that is read whole, by a kernel without a window. */
static mpsnn_size result_size(const mpsnn_kernel_invocation *use, StandInLayer *layer) {
    const mpsnn_op *op = &use->op;
    mpsnn_image_shape shapes[MPSNN_MAX_KERNEL_SOURCES] = {0};
    for (uint32_t i = 0; i < op->source_count; i++)
        shapes[i].size = standin_size_read(use->source_regions[i]);
    mpsnn_size size = shapes[0].size;
    if (op->family == MPSNN_FAMILY_ARITHMETIC)
        return standin_combined(size, op->parameters.arithmetic.primary_stride, shapes[1].size,
                                op->parameters.arithmetic.secondary_stride);
    if (op->family != MPSNN_FAMILY_CONVOLUTION)
        return op->family == MPSNN_FAMILY_RESHAPE ? size : standin_plain_size(op, shapes);
    const mpsnn_convolution *convolution = &layer->_values.convolution;
    size.channels = convolution->output_channels / convolution->sub_pixel_scale_factor /
                    convolution->sub_pixel_scale_factor;
    if (!standin_is_fully_connected(op))
        return size;
    REQUIRE(size.width == convolution->window.kernel_width &&
                size.height == convolution->window.kernel_height,
            "a fully connected layer's kernel must have its source's width and height");
    return (mpsnn_size){1, 1, size.channels};
}

/* The rules that need the channels of the result. */
static void check_terms(const mpsnn_kernel_invocation *use, StandInLayer *layer) {
    const mpsnn_op *op = &use->op;
    NSUInteger channels = use->clip.size.channels;
    standin_check_slopes(op->attributes.fused_neuron, channels);
    if (op->family == MPSNN_FAMILY_NEURON)
        standin_check_slopes(op->parameters.neuron, channels);
    if (op->family == MPSNN_FAMILY_CONVOLUTION && !op->is_gradient)
        standin_check_slopes(layer->_values.convolution.neuron, channels);
    REQUIRE(op->family != MPSNN_FAMILY_PAD || op->is_gradient || !op->arrays[0].values ||
                op->arrays[0].count >= channels,
            "a pad has %zu fill values for %lu channels", op->arrays[0].count, channels);
}

static uint64_t overlap(NSUInteger origin, NSUInteger length, uint64_t limit) {
    return origin < limit ? MIN(length, limit - origin) : 0;
}

static void cut_to_result(mpsnn_box *clip, mpsnn_size result, const mpsnn_op *op) {
    REQUIRE(op->family != MPSNN_FAMILY_CONVOLUTION || op->is_gradient ||
                clip->size.width * clip->size.height <= 1,
            "a fully connected kernel's clip must be 1 x 1");
    clip->size.width = MIN(clip->size.width, result.width);
    clip->size.height = MIN(clip->size.height, result.height);
    REQUIRE((op->family != MPSNN_FAMILY_GRAM_MATRIX && op->family != MPSNN_FAMILY_FORWARD_LOSS) ||
                (!clip->x && !clip->y && standin_same_size(clip->size, result)),
            "a %s supports no clip, and no smaller destination", op->class_name);
}

@implementation MPSKernel (StandInUse)

- (mpsnn_kernel_invocation)useOf:(NSArray<MPSImage *> *)sources state:(MPSState *)state {
    mpsnn_kernel_invocation use = {.op = self.operation};
    REQUIRE(sources.count == _op.source_count ||
                (_op.family == MPSNN_FAMILY_FORWARD_LOSS && sources.count == _op.source_count + 1),
            "a %s was given %lu source images", _op.class_name, sources.count);
    use.op.source_count = sources.count;
    for (NSUInteger i = 0; i < sources.count; i++)
        use.source_regions[i] = reading_of([sources objectAtIndex:i], [self inputAt:i], &_op);
    if (_op.is_gradient) {
        [self completeGradient:&use from:[self forwardIn:state]];
        return use;
    }
    StandInLayer *layer =
        _op.family == MPSNN_FAMILY_STATISTICS && state ? state->_record->_maker->_layer : _layer;
    if (layer)
        take_channels(use.source_regions,
                      layer->_values.normalization.channels ?: layer->_values.convolution.input_channels);
    if (_op.family == MPSNN_FAMILY_ARITHMETIC) {
        const mpsnn_arithmetic *terms = &use.op.parameters.arithmetic;
        NSUInteger channels = result_size(&use, nil).channels;
        if (terms->primary_stride.channels && terms->secondary_stride.channels)
            take_channels(use.source_regions + 1, channels);
    }
    if (_op.family == MPSNN_FAMILY_PAD)
        use.op.parameters.pad.edge_mode = use.source_regions[0].edge_mode;
    if (standin_is(&_op, MPSNN_FAMILY_NORMALIZATION, MPSNN_NORMALIZATION_BATCH))
        use.op.parameters.flags = state ? MPSCNNBatchNormalizationFlagsCalculateStatisticsAlways
                                        : MPSCNNBatchNormalizationFlagsCalculateStatisticsNever;
    if (standin_is(&_op, MPSNN_FAMILY_CONVOLUTION, MPSNN_CONVOLUTION_TRANSPOSE)) {
        use.kernel_offset_x = ((MPSCNNConvolutionTranspose *)self).kernelOffsetX;
        use.kernel_offset_y = ((MPSCNNConvolutionTranspose *)self).kernelOffsetY;
    }
    return use;
}

- (void)aim:(mpsnn_kernel_invocation *)use at:(mpsnn_image_shape)destination state:(MPSState *)state {
    MTLRegion region = self.clipRect;
    NSUInteger first = self.destinationFeatureChannelOffset, room = destination.size.channels;
    mpsnn_size result =
        _op.is_gradient ? [self sizeOfGradient:use from:[self forwardIn:state]] : result_size(use, _layer);
    mpsnn_box clip = {.x = region.origin.x,
                      .y = region.origin.y,
                      .first_channel = first,
                      .size = {overlap(region.origin.x, region.size.width, destination.size.width),
                               overlap(region.origin.y, region.size.height, destination.size.height),
                               result.channels}};
    REQUIRE(first % 4 == 0, "the destination channel offset %lu is no multiple of 4", first);
    if (_op.family == MPSNN_FAMILY_RESHAPE && !_op.is_gradient) {
        clip.size.channels = overlap(first, NSUIntegerMax, room);
        REQUIRE(standin_volume(clip.size) == standin_volume(result),
                "a reshape changes the number of elements");
        use->op.parameters.size = clip.size;
    } else if (_op.is_gradient || takes_whole_source(&_op)) {
        cut_to_result(&clip, result, &_op);
    }
    REQUIRE(overlap(first, clip.size.channels, room) == clip.size.channels,
            "a destination has too few channels: %lu for %lu from channel %lu on", room, clip.size.channels,
            first);
    use->destination = destination;
    use->clip = clip;
    check_terms(use, _layer);
}

/* Sets a forward kernel's offsets by its padding, and gives the size of its result. */
- (mpsnn_size)placeOver:(NSArray<MPSImage *> *)sources state:(MPSState *)state {
    for (NSUInteger i = 0; i < MIN(sources.count, 2u); i++) {
        StandInInput input = [self inputAt:i];
        input.offset = (MPSOffset){0, 0, 0};
        [self setInput:input at:i];
        if (_op.family == MPSNN_FAMILY_ARITHMETIC)
            standin_broadcast((MPSCNNArithmetic *)self, i,
                              standin_size_read(reading_of([sources objectAtIndex:i], input, &_op)));
    }
    /* The size of a forward loss is its prediction's business. */
    if (_op.family == MPSNN_FAMILY_FORWARD_LOSS && sources.count == 1)
        sources = [sources arrayByAddingObjectsFromArray:sources];
    mpsnn_kernel_invocation use = [self useOf:sources state:nil];
    mpsnn_size size = result_size(&use, _layer);
    if (![self isKindOfClass:[MPSCNNKernel class]] || takes_whole_source(&_op))
        return size;
    MPSCNNKernel *kernel = (MPSCNNKernel *)self;
    MPSNNPaddingMethod method = [self.padding paddingMethod];
    if (_op.family == MPSNN_FAMILY_PAD) {
        kernel.offset =
            (MPSOffset){-use.op.parameters.pad.before.width, -use.op.parameters.pad.before.height, 0};
        kernel.clipRect = MTLRegionMake3D(0, 0, 0, size.width, size.height, NSUIntegerMax);
    } else if (!kernel.isBackwards) {
        kernel.offset = standin_offset(standin_geometry(method, self.window, &size));
    } else if (!state) {
        size = standin_place_transpose((id)self, method, self.window, size);
    } else {
        REQUIRE([state isMemberOfClass:[MPSCNNConvolutionGradientState class]] && state->_record,
                "a transposed convolution needs the state of a convolution kernel, not a %s",
                object_getClassName(state));
        mpsnn_source_region undone = state->_record->_use.source_regions[0];
        standin_undo_convolution((id)self, state->_record->_maker.window, (MPSOffset){undone.x, undone.y, 0});
        size = (mpsnn_size){undone.shape.size.width, undone.shape.size.height, size.channels};
    }
    uint64_t spread =
        _op.family == MPSNN_FAMILY_CONVOLUTION ? _layer->_values.convolution.sub_pixel_scale_factor : 1;
    return (mpsnn_size){size.width * spread, size.height * spread, size.channels};
}

- (MPSImageDescriptor *)descriptorFor:(NSArray<MPSImage *> *)sources
                               states:(NSArray<MPSState *> *)states
                             reshaped:(mpsnn_size)reshaped {
    REQUIRE(_op.attributes.is_standalone, "the destination of a graph's kernel is not modelled");
    REQUIRE(sources.count > 0, "a %s was given no source images", _op.class_name);
    mpsnn_image_shape shape = standin_shape(sources.firstObject);
    if (_op.is_gradient && _op.family == MPSNN_FAMILY_FORWARD_LOSS && sources.count == 2)
        sources = [sources arrayByAddingObject:sources.lastObject];
    if (_op.is_gradient) {
        const mpsnn_kernel_invocation *forward = [self forwardIn:states.firstObject];
        [self configureFrom:forward];
        mpsnn_kernel_invocation use = [self useOf:sources state:states.firstObject];
        shape.size = [self sizeOfGradient:&use from:forward];
    } else {
        shape.size = [self placeOver:sources state:states.firstObject];
    }
    if (standin_volume(reshaped))
        shape.size = reshaped;
    shape.size.channels += self.destinationFeatureChannelOffset;
    MPSImageDescriptor *descriptor = standin_descriptor(shape);
    if (standin_is(&_op, MPSNN_FAMILY_RESIZE, MPSNN_RESIZE_REGIONS))
        descriptor.numberOfImages = _op.arrays[0].count / 4;
    if (!([self.padding paddingMethod] & MPSNNPaddingMethodCustom))
        return descriptor;
    if (![self.padding isKindOfClass:[MPSNNDefaultPadding class]])
        return standin_ask_policy(self.padding, sources, states, self, descriptor);
    if ([self isKindOfClass:[MPSCNNKernel class]])
        ((MPSCNNKernel *)self).edgeMode = MPSImageEdgeModeClamp;
    return descriptor;
}

@end
