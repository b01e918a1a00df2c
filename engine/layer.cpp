#include "layer.h"

#include "cpu/kernels.h"

namespace engine {
namespace {

// Biases are never rounded (graph question 6), nor is anything of a normalization.
void set_exactly(const std::shared_ptr<Memory> &part, const float *values) {
    if (part && values)
        cpu::copy_rounded(values, part->floats(), part->float_count(), MPSNN_FORMAT_FLOAT32);
}

void load_normalization(Layer &layer, const mpsnn_normalization &given, uint32_t what) {
    if (what & MPSNN_UPDATES_WEIGHTS) {
        set_exactly(layer.weights, given.gamma.values);
        set_exactly(layer.biases, given.beta.values);
    }
    if (what & MPSNN_UPDATES_STATISTICS) {
        set_exactly(layer.mean, given.mean.values);
        set_exactly(layer.variance, given.variance.values);
    }
    layer.epsilon = given.epsilon;
}

void load_convolution(Layer &layer, const mpsnn_layer &given) {
    const size_t count = layer.weights->float_count();
    if (layer.has_signs)
        std::transform(given.weights, given.weights + count, layer.weights->floats(),
                       [](float bit) { return 2 * bit - 1; });
    else
        cpu::copy_rounded(given.weights, layer.weights->floats(), count, layer.rounding());
    set_exactly(layer.biases, given.biases);
}

} // namespace

Layer::Layer(const mpsnn_layer &given) {
    if (const size_t channels = given.normalization.channels) {
        for (auto *part : {&weights, &biases, &mean, &variance})
            *part = make_floats(channels);
        groups = given.normalization.groups;
        return;
    }
    convolution = given.convolution;
    if (mpsnn_neuron &neuron = convolution.neuron; neuron.slopes) {
        slopes = std::make_shared<std::vector<float>>(neuron.slopes, neuron.slopes + neuron.slope_count);
        neuron.slopes = slopes->data();
    }
    keeps_float32 = given.keeps_float32;
    weights = make_floats(given.weight_count);
    biases = given.biases ? make_floats(given.convolution.output_channels) : nullptr;
}

void Layer::load(const mpsnn_layer &given, uint32_t what) {
    mean ? load_normalization(*this, given.normalization, what) : load_convolution(*this, given);
    version++;
}

void Layer::update(uint32_t what, const float *first, const float *second) {
    if (what == MPSNN_UPDATES_STATISTICS) {
        set_exactly(mean, first);
        set_exactly(variance, second);
        return;
    }
    if (first)
        cpu::copy_rounded_in_parallel(first, weights->floats(), weights->float_count(), rounding());
    set_exactly(biases, second);
    version++;
}

} // namespace engine
