// A step is an operation plus those that are fused into it. choose_steps() drops unused operations and fuses.
#pragma once

#include "formulas/statistics.h"
#include "plan/ir.h"

#include <optional>

namespace engine {

struct Step {
    uint32_t op;
    std::vector<uint32_t> sources; // the operation's sources, unless a fusion bypassed one
    uint32_t result;               // the result of the last fused operation
    bool result_is_read;           // if false, the step runs only for its side effect

    // A convolution's epilogue, in this order.
    uint32_t normalization = MPSNN_NO_INDEX; // the index of an operation with stored statistics
    uint32_t addend = MPSNN_NO_INDEX;        // the index of an image to add
    // The neuron is applied before the result is rounded. A normalization may have one too.
    std::optional<mpsnn_neuron> neuron{};
    // A normalization's gradient first applies the next ReLU's gradient, and recomputes that ReLU's input.
    std::optional<ReluRange> relu_gradient{};
    // A pooling applies the preceding ReLU itself, and a pooling gradient applies that ReLU's gradient.
    bool fuses_source_relu = false;

    std::vector<uint32_t> reads() const;
};

std::vector<Step> choose_steps(const GraphIR &ir, const std::vector<mpsnn_image_shape> &shapes,
                               const std::vector<mpsnn_geometry> &geometries);

} // namespace engine
