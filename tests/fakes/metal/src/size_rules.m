/* The size rules that nodes and kernels share. They do not use the core's rules, so that the two check each
 * other. */
#import "size_rules.h"

void standin_check_slopes(mpsnn_neuron neuron, NSUInteger channels) {
    REQUIRE(neuron.type != MPSCNNNeuronTypePReLU || neuron.slope_count >= channels,
            "a PReLU neuron has %zu slopes for %lu channels", neuron.slope_count, channels);
}

/* Apple's offset is the position of a window's centre, and the engine wants the padding before its start. The
 * two add up to this value. */
static int64_t window_center(uint64_t kernel, uint64_t dilation) { return ((kernel - 1) * dilation + 1) / 2; }

static int64_t floor_divide(int64_t value, int64_t divisor) {
    return value / divisor - (value % divisor < 0);
}

MPSOffset standin_offset(mpsnn_geometry geometry) {
    mpsnn_window window = geometry.window;
    return (MPSOffset){window_center(window.kernel_width, window.dilation_x) - geometry.before_x,
                       window_center(window.kernel_height, window.dilation_y) - geometry.before_y, 0};
}

mpsnn_geometry standin_geometry_at(MPSOffset offset, mpsnn_window window, MPSImageEdgeMode mode) {
    REQUIRE(mode <= MPSImageEdgeModeClamp, "only a pad node can have edge mode %lu", mode);
    return (mpsnn_geometry){.window = window,
                            .before_x = window_center(window.kernel_width, window.dilation_x) - offset.x,
                            .before_y = window_center(window.kernel_height, window.dilation_y) - offset.y,
                            .edge_mode = mode};
}

static mpsnn_size clipped(mpsnn_size size, const uint64_t *clip) {
    REQUIRE(clip[0] < size.width && clip[1] < size.height && clip[3] && clip[4],
            "a reduction's clip rectangle leaves nothing");
    return (mpsnn_size){MIN(clip[3], size.width - clip[0]), MIN(clip[4], size.height - clip[1]),
                        size.channels};
}

static mpsnn_size paired(const mpsnn_op *op, const mpsnn_image_shape *shapes) {
    const mpsnn_pair *pair = &op->parameters.pair;
    mpsnn_size size = clipped(shapes[op->sources[0]].size, pair->clip_rect_source[0]);
    REQUIRE(standin_same_size(size, clipped(shapes[op->sources[1]].size, pair->clip_rect_source[1])),
            "the two sources of a %s differ in size", op->class_name);
    size.channels =
        op->family == MPSNN_FAMILY_CORRELATION ? (2 * pair->window_x + 1) * (2 * pair->window_y + 1) : 1;
    return size;
}

static mpsnn_size reduced(const mpsnn_op *op, mpsnn_size size) {
    size = clipped(size, op->parameters.reduction.clip_rect_source);
    switch (op->kind & MPSNN_REDUCE_AXIS_MASK) {
    case MPSNN_REDUCE_ROW: return (mpsnn_size){1, size.height, size.channels};
    case MPSNN_REDUCE_COLUMN: return (mpsnn_size){size.width, 1, size.channels};
    case MPSNN_REDUCE_CHANNELS: return (mpsnn_size){size.width, size.height, 1};
    default: return (mpsnn_size){1, 1, size.channels};
    }
}

mpsnn_size standin_loss_size(const mpsnn_op *op, uint32_t first, const mpsnn_image_shape *shapes) {
    mpsnn_size size = shapes[op->sources[first]].size;
    for (uint32_t i = first; i < op->source_count; i++)
        REQUIRE(standin_same_size(size, shapes[op->sources[i]].size), "a loss's images differ in size");
    return op->parameters.loss.reduction == MPSCNNReductionTypeNone ? size : (mpsnn_size){1, 1, 1};
}

static mpsnn_size concatenated(const mpsnn_op *op, const mpsnn_image_shape *shapes) {
    mpsnn_size joined = {UINT64_MAX, UINT64_MAX, 0};
    for (uint32_t i = 0; i < op->source_count; i++) {
        mpsnn_size size = shapes[op->sources[i]].size;
        joined = (mpsnn_size){MIN(joined.width, size.width), MIN(joined.height, size.height),
                              joined.channels + 4 * standin_slices(size.channels)};
    }
    return joined;
}

mpsnn_size standin_windowless_size(const mpsnn_op *op, const mpsnn_image_shape *shapes) {
    const mpsnn_node_parameters *given = &op->parameters;
    mpsnn_size size = shapes[op->sources[0]].size;
    switch (op->family) {
    case MPSNN_FAMILY_CONCATENATION: return concatenated(op, shapes);
    case MPSNN_FAMILY_REDUCTION: return reduced(op, size);
    case MPSNN_FAMILY_WEIGHTED_REDUCTION:
    case MPSNN_FAMILY_CORRELATION: return paired(op, shapes);
    case MPSNN_FAMILY_RESIZE: return (mpsnn_size){given->resize.width, given->resize.height, size.channels};
    case MPSNN_FAMILY_GRID_SAMPLE: {
        mpsnn_size grid = shapes[op->sources[1]].size;
        REQUIRE(grid.channels >= 2, "a grid needs 2 channels");
        return (mpsnn_size){grid.width, grid.height, size.channels};
    }
    case MPSNN_FAMILY_FORWARD_LOSS: return standin_loss_size(op, 0, shapes);
    case MPSNN_FAMILY_GRAM_MATRIX: return (mpsnn_size){size.channels, 1, size.channels};
    case MPSNN_FAMILY_SCALE:
        REQUIRE(size.channels <= 4, "a scale node has more than 4 channels"); /* an assumed limit */
        return (mpsnn_size){given->size.width, given->size.height, size.channels};
    case MPSNN_FAMILY_UPSAMPLING:
        return (mpsnn_size){size.width * given->upsampling.scale_factor_x,
                            size.height * given->upsampling.scale_factor_y, size.channels};
    case MPSNN_FAMILY_PAD:
        return (mpsnn_size){given->pad.before.width + size.width + given->pad.after.width,
                            given->pad.before.height + size.height + given->pad.after.height,
                            given->pad.before.channels + size.channels + given->pad.after.channels};
    case MPSNN_FAMILY_RESHAPE:
        REQUIRE(standin_element_count(given->size) == standin_element_count(size),
                "a reshape changes the number of elements");
        return given->size;
    case MPSNN_FAMILY_YOLO_LOSS: {
        size_t anchors = op->arrays[0].count / 2;
        REQUIRE(size.channels % anchors == 0 && size.channels / anchors > 5,
                "%lu channels do not fit a YOLO loss with %zu anchors", size.channels, anchors);
        return size;
    }
    default: return size;
    }
}

mpsnn_size standin_broadcast(MPSCNNArithmetic *kernel, uint32_t operand, mpsnn_size size) {
    NSUInteger *x = operand ? &kernel->_secondaryStrideInPixelsX : &kernel->_primaryStrideInPixelsX;
    NSUInteger *y = operand ? &kernel->_secondaryStrideInPixelsY : &kernel->_primaryStrideInPixelsY;
    NSUInteger *c =
        operand ? &kernel->_secondaryStrideInFeatureChannels : &kernel->_primaryStrideInFeatureChannels;
    REQUIRE(*x <= 1 && *y <= 1 && *c <= 1, "an arithmetic stride is above 1");
    *x &= size.width > 1;
    *y &= size.height > 1;
    *c &= size.channels > 1;
    return (mpsnn_size){*x, *y, *c};
}

static uint64_t combined(uint64_t primary, uint64_t primaryStride, uint64_t secondary,
                         uint64_t secondaryStride) {
    return primaryStride ? primary : secondaryStride ? secondary : MAX(primary, secondary);
}

mpsnn_size standin_combined(mpsnn_size a, mpsnn_size s, mpsnn_size b, mpsnn_size t) {
    return (mpsnn_size){combined(a.width, s.width, b.width, t.width),
                        combined(a.height, s.height, b.height, t.height),
                        combined(a.channels, s.channels, b.channels, t.channels)};
}

/* Splits an offset in the zero-stuffed source between the kernel's two properties. */
static void split_offset(MPSCNNConvolutionTranspose *kernel, MPSOffset offset) {
    NSInteger x = kernel.strideInPixelsX, y = kernel.strideInPixelsY;
    kernel.offset = (MPSOffset){floor_divide(offset.x, x), floor_divide(offset.y, y), 0};
    kernel.kernelOffsetX = offset.x - kernel.offset.x * x;
    kernel.kernelOffsetY = offset.y - kernel.offset.y * y;
}

mpsnn_size standin_pad_transpose(MPSCNNConvolutionTranspose *kernel, MPSNNPaddingMethod method,
                                 mpsnn_window window, mpsnn_size size) {
    size.width = (size.width - 1) * window.stride_x + 1;
    size.height = (size.height - 1) * window.stride_y + 1;
    window.stride_x = window.stride_y = 1;
    split_offset(kernel, standin_offset(standin_geometry(method, window, &size)));
    return size;
}

void standin_match_convolution(MPSCNNConvolutionTranspose *kernel, mpsnn_window window, MPSOffset offset) {
    REQUIRE(window.kernel_width == kernel.kernelWidth && window.kernel_height == kernel.kernelHeight,
            "a transposed convolution's kernel size differs from that of its state");
    split_offset(kernel, (MPSOffset){!(window.kernel_width % 2) - offset.x,
                                     !(window.kernel_height % 2) - offset.y, 0});
}
