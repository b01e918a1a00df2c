/* The size rules of a graph's operations. */
#import "encoding.h"

static const mpsnn_window onePixel = {1, 1, 1, 1, 1, 1};

static void check_slopes(mpsnn_neuron neuron, NSUInteger channels) {
    REQUIRE(neuron.type != MPSCNNNeuronTypePReLU || neuron.slope_count >= channels,
            "a PReLU neuron has %zu slopes for %lu channels", neuron.slope_count, channels);
}

static void check_channels(NSUInteger channels, NSUInteger wanted) {
    REQUIRE(channels == wanted, "a source of %lu channels does not fit weights for %lu", channels, wanted);
}

/* An offset names a window's centre, and the engine wants its start. Each is this minus the other. */
static int64_t half_reach(uint64_t kernel, uint64_t dilation) { return ((kernel - 1) * dilation + 1) / 2; }

static int64_t floor_divide(int64_t value, int64_t divisor) {
    return value / divisor - (value % divisor < 0);
}

static MPSOffset offset_of(mpsnn_geometry geometry) {
    mpsnn_window window = geometry.window;
    return (MPSOffset){half_reach(window.kernel_width, window.dilation_x) - geometry.before_x,
                       half_reach(window.kernel_height, window.dilation_y) - geometry.before_y, 0};
}

static mpsnn_geometry geometry_at(MPSOffset offset, mpsnn_window window, MPSImageEdgeMode mode) {
    REQUIRE(mode <= MPSImageEdgeModeClamp, "only a pad node can have edge mode %lu", mode);
    return (mpsnn_geometry){.window = window,
                            .before_x = half_reach(window.kernel_width, window.dilation_x) - offset.x,
                            .before_y = half_reach(window.kernel_height, window.dilation_y) - offset.y,
                            .edge_mode = mode};
}

static mpsnn_size reduced(const mpsnn_op *op, mpsnn_size size) {
    const uint64_t *clip = op->parameters.reduction.clip_rect_source;
    REQUIRE(clip[0] < size.width && clip[1] < size.height && clip[3] && clip[4],
            "a reduction's clip rectangle leaves nothing");
    size.width = MIN(clip[3], size.width - clip[0]);
    size.height = MIN(clip[4], size.height - clip[1]);
    switch (op->kind & MPSNN_REDUCE_AXIS_MASK) {
    case MPSNN_REDUCE_ROW: return (mpsnn_size){1, size.height, size.channels};
    case MPSNN_REDUCE_COLUMN: return (mpsnn_size){size.width, 1, size.channels};
    case MPSNN_REDUCE_CHANNELS: return (mpsnn_size){size.width, size.height, 1};
    default: return (mpsnn_size){1, 1, size.channels};
    }
}

/* The result of a forward loss, whose images start at source `first`. */
static mpsnn_size loss_size(const mpsnn_op *op, uint32_t first, const mpsnn_image_shape *shapes) {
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

/* For the forward operations that have neither a window nor strides. */
static mpsnn_size plain_size(const mpsnn_op *op, const mpsnn_image_shape *shapes) {
    const mpsnn_node_parameters *given = &op->parameters;
    mpsnn_size size = shapes[op->sources[0]].size;
    switch (op->family) {
    case MPSNN_FAMILY_CONCATENATION: return concatenated(op, shapes);
    case MPSNN_FAMILY_REDUCTION: return reduced(op, size);
    case MPSNN_FAMILY_FORWARD_LOSS: return loss_size(op, 0, shapes);
    case MPSNN_FAMILY_GRAM_MATRIX: return (mpsnn_size){size.channels, 1, size.channels};
    case MPSNN_FAMILY_SCALE:
        REQUIRE(size.channels <= 4, "a scale node has more than 4 channels"); /* graph question 19 */
        return (mpsnn_size){given->size.width, given->size.height, size.channels};
    case MPSNN_FAMILY_UPSAMPLING:
        return (mpsnn_size){size.width * given->upsampling.scale_factor_x,
                            size.height * given->upsampling.scale_factor_y, size.channels};
    case MPSNN_FAMILY_PAD:
        return (mpsnn_size){given->pad.before.width + size.width + given->pad.after.width,
                            given->pad.before.height + size.height + given->pad.after.height,
                            given->pad.before.channels + size.channels + given->pad.after.channels};
    case MPSNN_FAMILY_RESHAPE:
        REQUIRE(standin_volume(given->size) == standin_volume(size),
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

/* Apple's slip: the kernel keeps the stride of 0 that an axis of size 1 gives it. */
static mpsnn_size broadcast(MPSCNNArithmetic *kernel, uint32_t operand, mpsnn_size size) {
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

/* Whether two sizes agree on the axes that `strides` selects: those with a stride of 1. */
static BOOL agree(mpsnn_size a, mpsnn_size b, mpsnn_size strides) {
    return (!strides.width || a.width == b.width) && (!strides.height || a.height == b.height) &&
           (!strides.channels || a.channels == b.channels);
}

@implementation StandInEncoding (Shapes)

- (mpsnn_size)sizeOfSource:(uint32_t)source of:(uint32_t)index {
    return _shapes[[_plan op:index]->sources[source]].size;
}

- (mpsnn_image_shape)shapeArithmetic:(uint32_t)index format:(uint32_t)format {
    MPSCNNArithmetic *kernel = (MPSCNNArithmetic *)[_graph->_kernels objectAtIndex:index];
    mpsnn_size a = [self sizeOfSource:0 of:index], b = [self sizeOfSource:1 of:index];
    mpsnn_size s = broadcast(kernel, 0, a), t = broadcast(kernel, 1, b);
    mpsnn_size size = {combined(a.width, s.width, b.width, t.width),
                       combined(a.height, s.height, b.height, t.height),
                       combined(a.channels, s.channels, b.channels, t.channels)};
    mpsnn_image_shape shape = [self askPolicyOf:index suggesting:(mpsnn_image_shape){size, format}];
    s = _geometries[index].strides[0] = broadcast(kernel, 0, a);
    t = _geometries[index].strides[1] = broadcast(kernel, 1, b);
    REQUIRE(agree(a, shape.size, s), "a padding policy that resizes an arithmetic node is not modelled");
    /* The primary's size wins (graph question 14). */
    if (!agree(b, shape.size, t))
        [self fitSource:[_plan op : index] -> sources[1] to:(mpsnn_size) {
            t.width ? shape.size.width : b.width, t.height ? shape.size.height : b.height,
                t.channels ? shape.size.channels : b.channels
        }];
    return shape;
}

/* Puts the offset in the zero-stuffed source into the kernel's two properties, and returns the size. */
- (mpsnn_size)suggestTranspose:(uint32_t)index window:(mpsnn_window)window {
    const mpsnn_op *op = [_plan op:index];
    mpsnn_size size = [self sizeOfSource:0 of:index];
    MPSOffset offset;
    if (op->forward == MPSNN_NO_INDEX) {
        mpsnn_window dense = window;
        dense.stride_x = dense.stride_y = 1;
        size.width = (size.width - 1) * window.stride_x + 1;
        size.height = (size.height - 1) * window.stride_y + 1;
        offset = offset_of(standin_geometry(op->padding, dense, &size));
    } else {
        mpsnn_geometry undone = _geometries[op->forward];
        REQUIRE(undone.window.kernel_width == window.kernel_width &&
                    undone.window.kernel_height == window.kernel_height,
                "a transposed convolution's kernel size differs from that of its state");
        size = [self sizeOfSource:0 of:op->forward];
        offset = (MPSOffset){!(window.kernel_width % 2) - offset_of(undone).x,
                             !(window.kernel_height % 2) - offset_of(undone).y, 0};
    }
    MPSCNNConvolutionTranspose *kernel = (MPSCNNConvolutionTranspose *)[_graph->_kernels objectAtIndex:index];
    kernel.offset =
        (MPSOffset){floor_divide(offset.x, window.stride_x), floor_divide(offset.y, window.stride_y), 0};
    kernel.kernelOffsetX = offset.x - kernel.offset.x * window.stride_x;
    kernel.kernelOffsetY = offset.y - kernel.offset.y * window.stride_y;
    return size;
}

- (mpsnn_image_shape)shapeConvolution:(uint32_t)index format:(uint32_t)format {
    const mpsnn_op *op = [_plan op:index];
    const mpsnn_convolution *convolution = &[_graph->_layers objectAtIndex:op->layer]->_values.convolution;
    MPSCNNKernel *kernel = (MPSCNNKernel *)[_graph->_kernels objectAtIndex:index];
    mpsnn_window window = convolution->window;
    mpsnn_size size = [self sizeOfSource:0 of:index];
    BOOL isFullyConnected = standin_is_fully_connected(op),
         isTranspose = op->kind == MPSNN_CONVOLUTION_TRANSPOSE;
    check_channels(size.channels, convolution->input_channels);
    check_slopes(convolution->neuron, convolution->output_channels / convolution->sub_pixel_scale_factor /
                                          convolution->sub_pixel_scale_factor);
    REQUIRE(!isFullyConnected || (size.width == window.kernel_width && size.height == window.kernel_height),
            "a fully connected layer's kernel must have its source's width and height");
    if (isTranspose)
        size = [self suggestTranspose:index window:window];
    else
        kernel.offset = offset_of(standin_geometry(op->padding, window, &size));
    uint64_t spread = convolution->sub_pixel_scale_factor;
    size = (mpsnn_size){size.width * spread, size.height * spread,
                        convolution->output_channels / spread / spread};

    mpsnn_image_shape shape = [self askPolicyOf:index suggesting:(mpsnn_image_shape){size, format}];
    REQUIRE(shape.size.width % spread == 0 && shape.size.height % spread == 0,
            "a sub-pixel result that ends within a block is not modelled");
    REQUIRE(!isFullyConnected || (shape.size.width == 1 && shape.size.height == 1),
            "a fully connected layer's padding must leave one pixel");
    MPSOffset offset = kernel.offset;
    if (isTranspose) {
        offset.x = offset.x * window.stride_x + ((MPSCNNConvolutionTranspose *)kernel).kernelOffsetX;
        offset.y = offset.y * window.stride_y + ((MPSCNNConvolutionTranspose *)kernel).kernelOffsetY;
    }
    _geometries[index] = geometry_at(offset, window, isTranspose ? MPSImageEdgeModeZero : kernel.edgeMode);
    return shape;
}

- (mpsnn_image_shape)shapePooling:(uint32_t)index format:(uint32_t)format {
    const mpsnn_op *op = [_plan op:index];
    MPSCNNKernel *kernel = (MPSCNNKernel *)[_graph->_kernels objectAtIndex:index];
    mpsnn_size size = [self sizeOfSource:0 of:index];
    kernel.offset = offset_of(standin_geometry(op->padding, op->parameters.pooling, &size));
    mpsnn_image_shape shape = [self askPolicyOf:index suggesting:(mpsnn_image_shape){size, format}];
    _geometries[index] = geometry_at(kernel.offset, op->parameters.pooling, kernel.edgeMode);
    return shape;
}

- (mpsnn_image_shape)shapePlain:(uint32_t)index format:(uint32_t)format {
    const mpsnn_op *op = [_plan op:index];
    MPSCNNKernel *kernel = (MPSCNNKernel *)[_graph->_kernels objectAtIndex:index];
    mpsnn_size size = plain_size(op, _shapes);
    if (op->family == MPSNN_FAMILY_NORMALIZATION)
        check_channels(size.channels,
                       [_graph->_layers objectAtIndex:op->layer]->_values.normalization.channels);
    mpsnn_image_shape shape = [self askPolicyOf:index suggesting:(mpsnn_image_shape){size, format}];
    REQUIRE(standin_same_size(size, shape.size) && !kernel.offset.x && !kernel.offset.y,
            "a padding policy that moves or resizes a %s is not modelled", op->class_name);
    return shape;
}

- (mpsnn_size)sizeOfGradient:(uint32_t)index {
    const mpsnn_op *op = [_plan op:index];
    BOOL isLoss = op->family == MPSNN_FAMILY_FORWARD_LOSS;
    mpsnn_size wanted = isLoss ? loss_size(op, 1, _shapes) : _shapes[[_plan op:op->forward]->result].size;
    REQUIRE(standin_same_size([self sizeOfSource:0 of:index], wanted),
            "an incoming gradient does not have the size of the forward result");
    if (isLoss)
        return [self sizeOfSource:1 of:index];
    BOOL isArithmetic = op->family == MPSNN_FAMILY_ARITHMETIC;
    uint32_t read = isArithmetic && op->kind == MPSNN_ARITHMETIC_MULTIPLY ? !op->operand : op->operand;
    REQUIRE(standin_same_size([self sizeOfSource:1 of:index], [self sizeOfSource:read of:op->forward]),
            "a gradient node's source image does not have the size of the forward source");
    _geometries[index] = _geometries[op->forward];
    mpsnn_size size = [self sizeOfSource:op->operand of:op->forward],
               strides = _geometries[index].strides[op->operand % 2];
    REQUIRE(!isArithmetic || agree(size, (mpsnn_size){1, 1, 1},
                                   (mpsnn_size){!strides.width, !strides.height, !strides.channels}),
            "the gradient of an operand with a stride of 0 on a longer axis is not modelled");
    return size;
}

- (void)shapeOperation:(uint32_t)index {
    const mpsnn_op *op = [_plan op:index];
    MPSImageFeatureChannelFormat own = [_plan->_images objectAtIndex:op->result].format;
    mpsnn_image_shape shape = {.format = own ? own : _format};
    _geometries[index].window = onePixel;
    if (op->is_gradient)
        shape.size = [self sizeOfGradient:index];
    else if (op->family == MPSNN_FAMILY_CONVOLUTION)
        shape = [self shapeConvolution:index format:shape.format];
    else if (op->family == MPSNN_FAMILY_POOLING)
        shape = [self shapePooling:index format:shape.format];
    else if (op->family == MPSNN_FAMILY_ARITHMETIC)
        shape = [self shapeArithmetic:index format:shape.format];
    else
        shape = [self shapePlain:index format:shape.format];
    REQUIRE(standin_volume(shape.size) > 0, "a node's result has a size of 0");
    if (op->family == MPSNN_FAMILY_NEURON)
        check_slopes(op->parameters.neuron, shape.size.channels);
    _shapes[op->result] = shape;
}

@end
