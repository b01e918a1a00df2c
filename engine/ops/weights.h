// The live weights of a convolution or a normalization.
#pragma once

#include "base/memory.h"

namespace engine {

// A normalization keeps gamma in `weights` and beta in `biases`. A copy shares the values, but not `version`.
struct LayerWeights {
    LayerWeights() = default;
    explicit LayerWeights(const mpsnn_layer_weights &given); // the values are zeros until load()

    // `update_kind` has MPSNN_UPDATES_* bits. update() takes exactly one bit, with the weights and biases or
    // the mean and variance. A null pointer leaves that part unchanged.
    void load(const mpsnn_layer_weights &given, uint32_t update_kind);
    void update(uint32_t update_kind, const float *first, const float *second);

    uint32_t rounding() const { return keeps_float32 ? MPSNN_FORMAT_FLOAT32 : MPSNN_FORMAT_FLOAT16; }
    const float *bias_values() const { return biases ? biases->floats() : nullptr; }

    mpsnn_convolution convolution{};
    std::shared_ptr<const std::vector<float>> slopes; // for a fused PReLU
    bool keeps_float32 = true;
    bool is_trained = false;
    bool has_signs = false;                  // binary weights 0 and 1 are stored as -1 and 1
    std::shared_ptr<Memory> weights, biases; // `biases` may be null
    uint64_t version = 1;                    // rises when the weights change, to invalidate prepacked copies

    std::shared_ptr<Memory> mean, variance; // only a normalization uses these four members
    size_t groups = 0;
    float epsilon = 0;
};

// The update's name in a profile.
inline const char *name_of_update(uint32_t update_kind) {
    return update_kind == MPSNN_UPDATES_WEIGHTS ? "update weights" : "update statistics";
}

} // namespace engine
