// The live weights of a convolution or a normalization.
#pragma once

#include "base/memory.h"

#include <map>
#include <optional>
#include <tuple>

namespace engine {

// A copy of weights in a kernel's own layout, which is kept until they change.
struct PrepackedMatrix {
    std::shared_ptr<Memory> memory;
    uint64_t version = 0;
    std::optional<bool> is_finite{}; // known only to a GEMV, which may then skip the zeros of its row
};

// A layer's prepacked copies, which all the plans that need one layout share.
class PrepackedCopies {
public:
    enum Algorithm { Forward, BackwardData, Winograd };
    // The algorithm, whether the weights are transposed, and a number that the algorithm chooses.
    using Layout = std::tuple<Algorithm, bool, size_t>;

    PrepackedCopies() = default;
    PrepackedCopies(const PrepackedCopies &) {} // a copy of the layer counts its own versions
    PrepackedCopies &operator=(const PrepackedCopies &) { return copies_.clear(), *this; }

    std::shared_ptr<PrepackedMatrix> get(const Layout &layout, size_t floats);

private:
    std::map<Layout, std::weak_ptr<PrepackedMatrix>> copies_;
};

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
    mutable PrepackedCopies prepacked;

    std::shared_ptr<Memory> mean, variance; // only a normalization uses these four members
    size_t groups = 0;
    float epsilon = 0;
};

// The update's name in a profile.
inline const char *name_of_update(uint32_t update_kind) {
    return update_kind == MPSNN_UPDATES_WEIGHTS ? "update weights" : "update statistics";
}

} // namespace engine
