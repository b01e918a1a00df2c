// Linear maps of an image that treat each axis by itself. Upsampling and scaling are such maps, and
// their gradients are the transposed ones.
#pragma once

#include "cpu/program.h"

#include <array>

namespace engine::cpu {

// For each position of the result on one axis, the positions of the source that it sums.
class AxisMap {
public:
    struct Tap {
        size_t position;
        float weight;
    };

    // Starts again, in the same memory.
    void clear();
    // Adds to the position that is being described. A weight of 0 reads nothing, so that no infinity spreads.
    void add(size_t position, float weight);
    void next() { ends_.push_back(taps_.size()); }

    size_t size() const { return ends_.size(); }
    const Tap *begin(size_t index) const { return taps_.data() + (index ? ends_[index - 1] : 0); }
    const Tap *end(size_t index) const { return taps_.data() + ends_[index]; }
    AxisMap transposed(size_t source_extent) const;

private:
    std::vector<Tap> taps_;
    std::vector<size_t> ends_;
};

class SeparableMap {
public:
    enum AxisName { Down, Across, Channels, AxisCount };
    using Extents = std::array<size_t, AxisCount>;
    static Extents extents(const mpsnn_size &size) { return {size.height, size.width, size.channels}; }

    // The floats that run() needs between its passes, whatever the axes hold.
    static size_t space(const Tensor &from, const Tensor &to);
    void run(const Tensor &from, const Tensor &to, float *space) const;

    std::array<AxisMap, AxisCount> axes; // an empty one leaves its axis as it is
};

} // namespace engine::cpu
