// The graph IR: the engine's own copy of a graph's operations, images and weights.
#pragma once

#include "ops/weights.h"

#include <algorithm>
#include <array>
#include <vector>

namespace engine {

inline bool is_binary_convolution(const mpsnn_op &op) {
    return op.family == MPSNN_FAMILY_CONVOLUTION && op.kind >= MPSNN_CONVOLUTION_BINARY;
}

// See LayerWeights::has_signs.
inline bool keeps_signs(const mpsnn_op &op) {
    return is_binary_convolution(op) && op.parameters.binary.type != MPSNN_BINARY_CONVOLUTION_TYPE_AND;
}

// A PReLU may have spare slopes, but the kernels take `slope_count` as the number of channels.
inline mpsnn_neuron neuron_for(mpsnn_neuron neuron, const mpsnn_size &size) {
    neuron.slope_count = std::min<size_t>(neuron.slope_count, size.channels);
    return neuron;
}

// How many different gradient states an operation has for a batch.
inline size_t state_count(const mpsnn_op &op, size_t batch) {
    return mpsnn_has_batch_state(op.family, op.kind) ? 1 : batch;
}

struct Op : mpsnn_op {
    // Only a forward convolution with `has_updates` has these.
    std::shared_ptr<Memory> weight_gradient, bias_gradient;
    bool has_updates = false; // this is a forward operation whose gradient updates the weights or statistics

    bool is(mpsnn_family a_family, uint32_t a_kind) const { return family == a_family && kind == a_kind; }
    bool is_binary_convolution() const { return engine::is_binary_convolution(*this); }
    bool uses_stored_statistics() const {
        return is(MPSNN_FAMILY_NORMALIZATION, MPSNN_NORMALIZATION_BATCH) &&
               (parameters.flags & MPSNN_BATCH_NORMALIZATION_FLAGS_CALCULATE_STATISTICS_MASK) ==
                   MPSNN_BATCH_NORMALIZATION_FLAGS_CALCULATE_STATISTICS_NEVER;
    }
};

class GraphIR {
public:
    explicit GraphIR(const mpsnn_graph_description &description);
    // The IR of a stand-alone kernel. Its images are the sources and then the result, and a gradient is its
    // own forward operation. The IR shares the values of `layer`, which may be null.
    GraphIR(mpsnn_op op, const LayerWeights *layer, bool result_is_read);
    GraphIR(const GraphIR &) = delete;
    GraphIR &operator=(const GraphIR &) = delete;
    // The layers that a gradient's update changes: its own, and the forward operation's or else null.
    std::array<LayerWeights *, 2> updated_layers(uint32_t gradient) {
        const uint32_t own = ops[gradient].layer, forward = ops[ops[gradient].forward].layer;
        return {&layers[own], forward == own ? nullptr : &layers[forward]};
    }

    std::vector<Op> ops;
    std::vector<LayerWeights> layers;
    std::vector<mpsnn_graph_image> images;
    std::vector<uint32_t> sources, outputs;
    uint32_t first_result; // MPSNN_NO_INDEX if the caller does not need the result
    uint32_t state_count;

private:
    const float *keep(const float *values, size_t count);
    void add_op(const mpsnn_op &given);
    void prepare_updates(const Op &op); // `op` is a gradient

    // The storage that the pointers in `ops` refer to.
    std::vector<std::vector<uint32_t>> source_lists_;
    std::vector<std::vector<float>> float_lists_;
};

} // namespace engine
