#include "model.h"

namespace engine {

Model::Model(const mpsnn_graph_description &d)
    : images(d.images, d.images + d.image_count), sources(d.sources, d.sources + d.source_count),
      outputs(d.outputs, d.outputs + d.output_count),
      first_result(d.results_needed[0] ? d.results[0] : MPSNN_NO_INDEX), state_count(d.state_count) {
    for (uint32_t i = 0; i < d.layer_count; i++)
        add_layer(d.layers[i]);
    for (uint32_t i = 0; i < d.op_count; i++)
        add_op(d.ops[i]);
}

const float *Model::keep(const float *values, size_t count) {
    return values && count ? float_lists_.emplace_back(values, values + count).data() : nullptr;
}

void Model::add_layer(const mpsnn_layer &given) {
    Layer &layer = layers.emplace_back();
    if (const size_t channels = given.normalization.channels) {
        for (auto *part : {&layer.weights, &layer.biases, &layer.mean, &layer.variance})
            *part = make_floats(channels);
        layer.groups = given.normalization.groups;
        return;
    }
    layer.convolution = given.convolution;
    mpsnn_neuron &neuron = layer.convolution.neuron;
    neuron.slopes = keep(neuron.slopes, neuron.slope_count);
    layer.keeps_float32 = given.keeps_float32;
    layer.weights = make_floats(given.weight_count);
    layer.biases = given.biases ? make_floats(given.convolution.output_channels) : nullptr;
}

void Model::add_op(const mpsnn_op &given) {
    Op &op = ops.emplace_back(Op{given, nullptr, nullptr});
    op.sources = source_lists_.emplace_back(op.sources, op.sources + op.source_count).data();
    op.class_name = op.label = nullptr;
    for (mpsnn_floats &array : op.arrays)
        array.values = keep(array.values, array.count);
    if (mpsnn_neuron &neuron = op.parameters.neuron; op.family == MPSNN_FAMILY_NEURON)
        neuron.slopes = keep(neuron.slopes, neuron.slope_count);
    if (op.is_binary_convolution())
        layers[op.layer].has_signs = op.parameters.binary.type != MPSNN_BINARY_CONVOLUTION_TYPE_AND;
    if (!op.updates)
        return;
    Op &forward = ops[op.forward];
    Layer &layer = layers[op.layer];
    layer.is_trained = layers[forward.layer].is_trained = forward.has_updates = true;
    if (op.family == MPSNN_FAMILY_CONVOLUTION) {
        forward.weight_gradient = make_floats(layer.weights->float_count());
        forward.bias_gradient = make_floats(layer.convolution.output_channels);
    }
}

} // namespace engine
