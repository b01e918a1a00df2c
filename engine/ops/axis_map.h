// Linear maps of an image that treat each axis by itself. Upsampling and scaling are such maps, and their
// gradients are the transposed ones.
#pragma once

#include "backend.h"

#include <array>
#include <vector>

namespace engine {

// For each position of the result on one axis, the positions of the source that it sums.
class AxisMap {
public:
    struct Tap {
        size_t position;
        float weight;
    };

    // Adds to the position that is being described. A weight of 0 reads nothing, so that no infinity spreads.
    void add(size_t position, float weight);
    void next() { ends_.push_back(taps_.size()); }

    size_t size() const { return ends_.size(); }
    const Tap *begin(size_t index) const { return taps_.data() + (index ? ends_[index - 1] : 0); }
    const Tap *end(size_t index) const { return taps_.data() + ends_[index]; }
    const std::vector<Tap> &taps() const { return taps_; }
    const std::vector<size_t> &ends() const { return ends_; }
    AxisMap transposed(size_t source_extent) const;

private:
    std::vector<Tap> taps_;
    std::vector<size_t> ends_;
};

struct AxisMaps {
    enum AxisName { Down, Across, Channels, AxisCount };
    using Extents = std::array<size_t, AxisCount>;
    static Extents extents(const mpsnn_size &size) { return {size.height, size.width, size.channels}; }

    // Each leads from the first size to the second.
    static AxisMaps upsampling(const mpsnn_op &op, const mpsnn_size &from,
                               const mpsnn_size &to); // or its gradient
    // Without a transform, the whole source fills the result.
    static AxisMaps scaling(uint32_t kind, const mpsnn_transform *transform, const mpsnn_size &from,
                            const mpsnn_size &to);
    static AxisMaps summing(const mpsnn_size &from, const mpsnn_size &to); // along the axes that shrink to 1

    std::array<AxisMap, AxisCount> axes; // an empty one leaves its axis as it is
};

} // namespace engine
