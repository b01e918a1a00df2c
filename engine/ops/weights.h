// The values of a convolution or a normalization that are in use.
#pragma once

#include "base/memory.h"

namespace engine {

// A normalization's weights and biases are gamma and beta. A copy shares the values, but not the version.
struct LayerWeights {
    LayerWeights() = default;
    explicit LayerWeights(const mpsnn_layer_weights &given); // its values are zeros until they are loaded

    // In both, `what` has MPSNN_UPDATES_ bits. An update has one, and its null values stay as they are.
    void load(const mpsnn_layer_weights &given, uint32_t update_kind);
    void update(uint32_t update_kind, const float *first, const float *second);

    uint32_t rounding() const { return keeps_float32 ? MPSNN_FORMAT_FLOAT32 : MPSNN_FORMAT_FLOAT16; }
    const float *bias_values() const { return biases ? biases->floats() : nullptr; }

    mpsnn_convolution convolution{};
    std::shared_ptr<const std::vector<float>> slopes; // of its neuron
    bool keeps_float32 = true;
    bool is_trained = false;
    bool has_signs = false;                  // its bits of 0 and 1 are kept as -1 and 1
    std::shared_ptr<Memory> weights, biases; // `biases` may be null
    uint64_t version = 1;                    // rises whenever the weights change

    std::shared_ptr<Memory> mean, variance; // these four are a normalization's alone
    size_t groups = 0;
    float epsilon = 0;
};

// For a profile.
inline const char *name_of_update(uint32_t update_kind) {
    return update_kind == MPSNN_UPDATES_WEIGHTS ? "update weights" : "update statistics";
}

} // namespace engine
