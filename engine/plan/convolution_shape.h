// The sizes of one convolution.
#pragma once

#include "plan/ir.h"

namespace engine {

struct ConvolutionShape {
    size_t batch, groups;
    mpsnn_size source, result;
    mpsnn_geometry geometry;
    // It stands for a transposed convolution from its result to its source, whose weights have the outputs
    // and the inputs of a group exchanged, and the taps in reverse.
    bool is_transposed = false;

    size_t inputs() const { return source.channels / groups; } // of one group, as is the next
    size_t outputs() const { return result.channels / groups; }
    size_t taps() const { return geometry.window.kernel_height * geometry.window.kernel_width; }
    size_t patch() const { return taps() * inputs(); }
    size_t result_pixels() const { return batch * result.height * result.width; }
    // At a stride of 1, the convolution that gives the data gradient of this one.
    ConvolutionShape transposed() const;
    // Of an operation between these two sizes, which are those of its forward pass.
    static ConvolutionShape of(const Op &op, const LayerWeights &layer, const mpsnn_geometry &geometry,
                               size_t batch, const mpsnn_size &x, const mpsnn_size &y);

    // The output is counted over all groups, and the input within its group.
    size_t weight_index(size_t output, size_t tap, size_t input) const {
        if (!is_transposed)
            return output * patch() + tap * inputs() + input;
        return ((output / outputs() * inputs() + input) * taps() + taps() - 1 - tap) * outputs() +
               output % outputs();
    }
    size_t first_weight(size_t group) const { return weight_index(group * outputs(), 0, 0); }
};

} // namespace engine
