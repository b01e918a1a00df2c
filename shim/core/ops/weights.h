// The values of a convolution or a normalization, checked and copied from what a data source gives.
#pragma once

#include "base/call.h"

#include <vector>

namespace core {

using Floats = Ref<const std::vector<float>>;

void require_window(const mpsnn_window &window);
void require_neuron(const mpsnn_neuron &neuron);
void require_convolution(const mpsnn_convolution &convolution);
uint64_t weight_count(const mpsnn_convolution &convolution);
bool operator==(const mpsnn_window &a, const mpsnn_window &b);
bool operator==(const mpsnn_neuron &a, const mpsnn_neuron &b);

// Each points at a copy of its values, which lasts as long as the result does.
Floats own_floats(mpsnn_floats &array, const char *name);
Floats own_slopes(mpsnn_neuron &neuron);

// What stays the same when a layer's values change.
struct WeightsSpec {
    mpsnn_convolution convolution{};
    Floats slopes{};
    bool keeps_float32 = true, has_biases = true, is_binary = false;
    const char *derived_by = nullptr;    // what made its weights differ from the data source's, if anything
    mpsnn_normalization normalization{}; // without its arrays

    bool is_normalization() const { return normalization.channels > 0; }
    uint64_t outputs() const {
        return is_normalization() ? normalization.channels : convolution.output_channels;
    }
    uint64_t weights() const { return is_normalization() ? outputs() : weight_count(convolution); }
    uint64_t bias_count() const { return has_biases ? outputs() : 0; }
    bool operator==(const WeightsSpec &other) const;
    std::string describe() const;
};

struct LoadedWeights {
    explicit LoadedWeights(const mpsnn_weights &given);
    explicit LoadedWeights(const mpsnn_normalization &given);
    mpsnn_layer_weights for_backend() const;
    void describe(mpsnn_weights &values) const;
    void describe(mpsnn_normalization &values) const;

    WeightsSpec spec;
    std::vector<float> weights, biases; // or gamma and beta
    std::vector<float> means, variances;
    std::vector<uint16_t> halves; // these two are empty unless the weights came that way
    std::vector<uint32_t> bits;

private:
    void take_weights(const mpsnn_weights &given);
    void dequantize(const mpsnn_weights &given);
    void unpack_bits();
    void fold(const mpsnn_normalization &given);
};

} // namespace core
