// A graph's own copy of its description, and the weights in use.
#pragma once

#include "memory.h"

#include <vector>

namespace engine {

// A normalization's weights and biases are gamma and beta.
struct Layer {
    mpsnn_convolution convolution{};
    bool keeps_float32 = true;
    bool is_trained = false;
    bool has_signs = false;                  // its bits of 0 and 1 are kept as -1 and 1
    std::shared_ptr<Memory> weights, biases; // `biases` may be null
    uint64_t version = 1;                    // rises whenever the weights change

    std::shared_ptr<Memory> mean, variance; // these four are a normalization's alone
    size_t groups = 0;
    float epsilon = 0;

    const float *bias_values() const { return biases ? biases->floats() : nullptr; }
};

struct Op : mpsnn_op {
    // Of a forward convolution whose gradient updates.
    std::shared_ptr<Memory> weight_gradient, bias_gradient;
    bool has_updates = false; // a forward operation whose gradient updates

    bool is(mpsnn_family a_family, uint32_t a_kind) const { return family == a_family && kind == a_kind; }
    bool is_binary_convolution() const {
        return is(MPSNN_FAMILY_CONVOLUTION, MPSNN_CONVOLUTION_BINARY) ||
               is(MPSNN_FAMILY_CONVOLUTION, MPSNN_CONVOLUTION_BINARY_FULLY_CONNECTED);
    }
    bool uses_stored_statistics() const {
        return is(MPSNN_FAMILY_NORMALIZATION, MPSNN_NORMALIZATION_BATCH) &&
               (parameters.flags & MPSNN_BATCH_NORMALIZATION_FLAGS_CALCULATE_STATISTICS_MASK) ==
                   MPSNN_BATCH_NORMALIZATION_FLAGS_CALCULATE_STATISTICS_NEVER;
    }
    // How many different states a batch has.
    size_t state_count(size_t batch) const {
        const bool is_shared =
            family == MPSNN_FAMILY_CONVOLUTION || is(MPSNN_FAMILY_NORMALIZATION, MPSNN_NORMALIZATION_BATCH);
        return is_shared ? 1 : batch;
    }
};

class Model {
public:
    explicit Model(const mpsnn_graph_description &description);
    Model(const Model &) = delete;
    Model &operator=(const Model &) = delete;

    std::vector<Op> ops;
    std::vector<Layer> layers;
    std::vector<mpsnn_graph_image> images;
    std::vector<uint32_t> sources, outputs;
    uint32_t first_result; // MPSNN_NO_INDEX if it is not needed
    uint32_t state_count;

private:
    const float *keep(const float *values, size_t count);
    void add_layer(const mpsnn_layer &given);
    void add_op(const mpsnn_op &given);

    // What the pointers inside `ops` and `layers` refer to.
    std::vector<std::vector<uint32_t>> source_lists_;
    std::vector<std::vector<float>> float_lists_;
};

} // namespace engine
