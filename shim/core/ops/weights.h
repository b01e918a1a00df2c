// The values of a convolution or a normalization, checked and copied from a data source.
#pragma once

#include "resources/descriptors.h"

namespace core {

// The shape and options of a layer's weights. A reload may change the values, but not the spec.
struct WeightsSpec {
    mpsnn_convolution convolution{};
    Floats slopes{};
    bool keeps_float32 = true, has_biases = true, is_binary = false;
    // "quantized weights" or the like, if the core transformed the source's weights.
    const char *transformed_by = nullptr;
    mpsnn_normalization normalization{}; // its arrays are null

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
    std::vector<float> weights, biases; // gamma and beta in a normalization
    std::vector<float> means, variances;
    std::vector<uint16_t> halves; // `halves` and `bits` are empty unless the source gave that format
    std::vector<uint32_t> bits;

private:
    void take_weights(const mpsnn_weights &given);
    void dequantize(const mpsnn_weights &given);
    void unpack_bits();
    void fold(const mpsnn_normalization &given);
};

} // namespace core
