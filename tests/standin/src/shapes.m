/* The size rules of a graph's operations. */
#import "plan.h"

static void check_slopes(mpsnn_neuron neuron, NSUInteger channels) {
    REQUIRE(neuron.type != MPSCNNNeuronTypePReLU || neuron.slope_count >= channels,
            "a PReLU neuron has %zu slopes for %lu channels", neuron.slope_count, channels);
}

static mpsnn_geometry convolve(const mpsnn_op *op, const mpsnn_convolution *convolution, mpsnn_size *size) {
    mpsnn_window window = convolution->window;
    BOOL isPlain = op->kind == MPSNN_CONVOLUTION_PLAIN;
    REQUIRE(size->channels == convolution->input_channels,
            "a source of %lu channels does not fit weights for %lu", size->channels,
            convolution->input_channels);
    REQUIRE(isPlain || (size->width == window.kernel_width && size->height == window.kernel_height),
            "a fully connected layer's kernel must have its source's width and height");
    check_slopes(convolution->neuron, convolution->output_channels);
    mpsnn_geometry geometry = standin_geometry(op->padding, window, size);
    REQUIRE(isPlain || (size->width == 1 && size->height == 1),
            "a fully connected layer's padding must leave one pixel");
    size->channels = convolution->output_channels;
    return geometry;
}

static mpsnn_geometry pool(const mpsnn_op *op, mpsnn_size *size) {
    mpsnn_geometry geometry = standin_geometry(op->padding, op->parameters.pooling, size);
    geometry.edge_mode = MPSImageEdgeModeClamp;
    return geometry;
}

void standin_shapes(StandInPlan *plan, NSArray<StandInLayer *> *layers, MPSImageFeatureChannelFormat format,
                    mpsnn_image_shape *shapes, mpsnn_geometry *geometries) {
    for (uint32_t i = 0; i < plan->_filters.count; i++) {
        const mpsnn_op *op = [plan op:i];
        mpsnn_size size = shapes[op->sources[0]].size;
        if (op->forward != MPSNN_NO_INDEX) {
            const mpsnn_op *forward = [plan op:op->forward];
            REQUIRE(standin_same_size(size, shapes[forward->result].size),
                    "an incoming gradient does not have the size of the forward result");
            size = shapes[forward->sources[0]].size;
            REQUIRE(standin_same_size(size, shapes[op->sources[1]].size),
                    "a gradient node's source image does not have the size of the forward source");
            geometries[i] = geometries[op->forward];
        } else if (op->family == MPSNN_FAMILY_CONVOLUTION) {
            geometries[i] = convolve(op, &[layers objectAtIndex:op->layer]->_values.convolution, &size);
        } else if (op->family == MPSNN_FAMILY_POOLING) {
            geometries[i] = pool(op, &size);
        } else {
            geometries[i] = standin_geometry(op->padding, (mpsnn_window){1, 1, 1, 1, 1, 1}, &size);
        }
        if (op->family == MPSNN_FAMILY_NEURON)
            check_slopes(op->parameters.neuron, size.channels);
        MPSImageFeatureChannelFormat own = [plan->_images objectAtIndex:op->result].format;
        shapes[op->result] = (mpsnn_image_shape){size, own ? own : format};
    }
}
