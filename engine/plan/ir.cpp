// Copies the core's graph description into the IR, and allocates the weight gradients.
#include "plan/ir.h"

#include <numeric>

namespace engine {

GraphIR::GraphIR(const mpsnn_graph_description &d)
    : images(d.images, d.images + d.image_count), sources(d.sources, d.sources + d.source_count),
      outputs(d.outputs, d.outputs + d.output_count),
      first_result(d.results_needed[0] ? d.results[0] : MPSNN_NO_INDEX), state_count(d.state_count) {
    for (uint32_t i = 0; i < d.layer_count; i++)
        layers.emplace_back(d.layers[i]);
    for (uint32_t i = 0; i < d.op_count; i++) {
        add_op(d.ops[i]);
        if (d.ops[i].updates)
            prepare_updates(ops.back());
    }
}

GraphIR::GraphIR(mpsnn_op op, const LayerWeights *layer, bool result_is_read)
    : images(op.source_count + 1), sources(op.source_count), outputs(result_is_read, op.source_count),
      first_result(MPSNN_NO_INDEX), state_count(0) {
    std::iota(sources.begin(), sources.end(), 0);
    if (layer)
        layers.push_back(*layer);
    op.sources = sources.data();
    op.result = op.source_count;
    op.forward = op.is_gradient ? 0 : MPSNN_NO_INDEX;
    op.layer = layer ? 0 : MPSNN_NO_INDEX;
    op.labels = 0;
    add_op(op);
}

const float *GraphIR::keep(const float *values, size_t count) {
    return values && count ? float_lists_.emplace_back(values, values + count).data() : nullptr;
}

void GraphIR::add_op(const mpsnn_op &given) {
    Op &op = ops.emplace_back(Op{given, nullptr, nullptr});
    op.sources = source_lists_.emplace_back(op.sources, op.sources + op.source_count).data();
    op.class_name = op.label = nullptr;
    for (mpsnn_floats &array : op.arrays)
        array.values = keep(array.values, array.count);
    if (mpsnn_neuron &neuron = op.parameters.neuron; op.family == MPSNN_FAMILY_NEURON)
        neuron.slopes = keep(neuron.slopes, neuron.slope_count);
    mpsnn_neuron &fused = op.attributes.fused_neuron;
    fused.slopes = keep(fused.slopes, fused.slope_count);
    if (op.is_binary_convolution())
        layers[op.layer].has_signs = keeps_signs(op);
}

void GraphIR::prepare_updates(const Op &op) {
    Op &forward = ops[op.forward];
    LayerWeights &layer = layers[op.layer];
    layer.is_trained = layers[forward.layer].is_trained = forward.has_updates = true;
    if (op.family == MPSNN_FAMILY_CONVOLUTION) {
        forward.weight_gradient = make_floats(layer.weights->float_count());
        forward.bias_gradient = make_floats(layer.convolution.output_channels);
    }
}

} // namespace engine
