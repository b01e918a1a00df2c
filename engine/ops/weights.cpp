// Loads a layer's weights from its data source, and updates them during training.
#include "ops/weights.h"

#include "base/memory_device.h"

namespace engine {
namespace {

// Writes the host copy. Biases and a normalization's values are never rounded (docs/fidelity.md, graph-6).
void load_part(const std::shared_ptr<Memory> &part, const float *values,
               uint32_t format = MPSNN_FORMAT_FLOAT32) {
    if (!part || !values)
        return;
    MemoryDevice::host().copy_rounded(values, reinterpret_cast<float *>(part->host_bytes()),
                                      part->float_count(), format);
    part->did_modify();
}

// Writes the device's copy, from a running command.
void update_part(const std::shared_ptr<Memory> &part, const float *values,
                 uint32_t format = MPSNN_FORMAT_FLOAT32) {
    if (part && values)
        MemoryDevice::current().copy_rounded(values, part->floats(), part->float_count(), format);
}

void load_normalization(LayerWeights &layer, const mpsnn_normalization &given, uint32_t update_kind) {
    if (update_kind & MPSNN_UPDATES_WEIGHTS) {
        load_part(layer.weights, given.gamma.values);
        load_part(layer.biases, given.beta.values);
    }
    if (update_kind & MPSNN_UPDATES_STATISTICS) {
        load_part(layer.mean, given.mean.values);
        load_part(layer.variance, given.variance.values);
    }
    layer.epsilon = given.epsilon;
}

void load_convolution(LayerWeights &layer, const mpsnn_layer_weights &given) {
    std::vector<float> signs(layer.has_signs ? layer.weights->float_count() : 0);
    std::transform(given.weights, given.weights + signs.size(), signs.begin(),
                   [](float bit) { return 2 * bit - 1; });
    load_part(layer.weights, layer.has_signs ? signs.data() : given.weights, layer.rounding());
    load_part(layer.biases, given.biases);
}

} // namespace

LayerWeights::LayerWeights(const mpsnn_layer_weights &given) {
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

void LayerWeights::load(const mpsnn_layer_weights &given, uint32_t update_kind) {
    mean ? load_normalization(*this, given.normalization, update_kind) : load_convolution(*this, given);
    version++;
}

void LayerWeights::update(uint32_t update_kind, const float *first, const float *second) {
    if (update_kind == MPSNN_UPDATES_STATISTICS) {
        update_part(mean, first);
        update_part(variance, second);
        return;
    }
    update_part(weights, first, rounding());
    update_part(biases, second);
    version++;
}

std::shared_ptr<PrepackedMatrix> PrepackedCopies::get(const Layout &layout, size_t floats) {
    std::shared_ptr<PrepackedMatrix> copy = copies_[layout].lock();
    if (!copy)
        copies_[layout] = copy = std::make_shared<PrepackedMatrix>(PrepackedMatrix{make_floats(floats)});
    return copy;
}

} // namespace engine
