// The sizes of one convolution, and the layout of its weights: [output][tap][input], or OHWI.
#pragma once

#include "plan/ir.h"

namespace engine {

struct ConvolutionShape {
    size_t batch, groups;
    mpsnn_size source, result;
    mpsnn_geometry geometry;
    // If true, the weights are those of the convolution from `result` to `source`. Each group's outputs and
    // inputs are then swapped, and the taps are reversed.
    bool is_transposed = false;

    size_t inputs() const { return source.channels / groups; } // per group, like outputs()
    size_t outputs() const { return result.channels / groups; }
    size_t taps() const { return geometry.window.kernel_height * geometry.window.kernel_width; }
    size_t patch() const { return taps() * inputs(); }
    size_t result_pixels() const { return batch * result.height * result.width; }
    // At a stride of 1, the forward convolution that computes this one's data gradient.
    ConvolutionShape transposed() const;
    // `x` and `y` are the source and the result of the operation's forward pass.
    static ConvolutionShape of(const Op &op, const LayerWeights &layer, const mpsnn_geometry &geometry,
                               size_t batch, const mpsnn_size &x, const mpsnn_size &y);

    // `output` counts across all groups, and `input` counts within its group.
    size_t weight_index(size_t output, size_t tap, size_t input) const {
        if (!is_transposed)
            return output * patch() + tap * inputs() + input;
        return ((output / outputs() * inputs() + input) * taps() + taps() - 1 - tap) * outputs() +
               output % outputs();
    }
    size_t first_weight(size_t group) const { return weight_index(group * outputs(), 0, 0); }
};

} // namespace engine
