#include "model.h"

namespace engine {

Model::Model(const mpsnn_graph_description &d)
    : images(d.images, d.images + d.image_count), sources(d.sources, d.sources + d.source_count),
      outputs(d.outputs, d.outputs + d.output_count), first_result(d.results[0]), state_count(d.state_count) {
    const auto keep_slopes = [&](mpsnn_neuron &neuron) {
        neuron.slopes = slope_lists_.emplace_back(neuron.slopes, neuron.slopes + neuron.slope_count).data();
    };
    for (uint32_t i = 0; i < d.layer_count; i++) {
        const mpsnn_layer &given = d.layers[i];
        layers.push_back({given.convolution, given.keeps_float32, false, given.weight_count,
                          make_floats(given.weight_count),
                          given.biases ? make_floats(given.convolution.output_channels) : nullptr});
        keep_slopes(layers.back().convolution.neuron);
    }
    for (uint32_t i = 0; i < d.op_count; i++) {
        Op &op = ops.emplace_back(Op{d.ops[i], nullptr, nullptr});
        op.sources = source_lists_.emplace_back(op.sources, op.sources + op.source_count).data();
        op.label = nullptr;
        if (op.family == MPSNN_FAMILY_NEURON)
            keep_slopes(op.parameters.neuron);
        if (op.updates) {
            Layer &layer = layers[op.layer];
            layer.is_trained = layers[ops[op.forward].layer].is_trained = true;
            op.weight_gradient = make_floats(layer.weight_count);
            op.bias_gradient = make_floats(layer.convolution.output_channels);
        }
    }
}

} // namespace engine
