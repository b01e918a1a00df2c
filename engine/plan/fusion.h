// Which operations of a graph run, and which of them are fused into one step.
#pragma once

#include "plan/ir.h"

#include <optional>

namespace engine {

struct Step {
    uint32_t op;
    std::vector<uint32_t> sources; // the operation's, unless it has taken in the step that made one
    uint32_t result;               // that of the last operation that is fused
    bool result_is_read;           // if not, only the side effect is wanted

    // What follows a convolution, in this order.
    uint32_t normalization = MPSNN_NO_INDEX; // an operation with stored statistics
    uint32_t addend = MPSNN_NO_INDEX;        // an image
    // This may follow a normalization too. It comes before the result is rounded.
    std::optional<mpsnn_neuron> neuron{};
    // The gradient of a normalization starts with that of the ReLU after it, whose source it works out again.
    bool fuses_relu_gradient = false;
    // A pooling, or its gradient, applies the ReLU before it, or that one's gradient, by itself.
    bool fuses_source_relu = false;

    std::vector<uint32_t> reads() const;
};

std::vector<Step> choose_steps(const GraphIR &ir, const std::vector<mpsnn_image_shape> &shapes,
                               const std::vector<mpsnn_geometry> &geometries);

} // namespace engine
