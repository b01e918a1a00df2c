// Which values of an image an operation is given, and what stands for those beyond its edges.
#pragma once

#include "formulas/sampling.h"

#include <vector>

namespace engine {

// The positions on one axis: stretches of `run` neighbours, which start `step` apart.
struct Walk {
    uint64_t extent; // of the image
    int64_t start;
    uint64_t count;
    uint32_t edge_mode = MPSNN_EDGE_ZERO;
    uint64_t run = 1, step = 1;

    // Inside the image, or -1 for the fill value.
    int64_t position(uint64_t index) const {
        return edge_position(edge_mode, start + static_cast<int64_t>(index / run * step + index % run),
                             static_cast<int64_t>(extent));
    }
    // It is just some neighbours inside the image.
    bool is_inside() const {
        return (run == step || count <= run) && start >= 0 && static_cast<uint64_t>(start) + count <= extent;
    }
    bool is_whole() const { return is_inside() && count == extent; }
};

struct Cutout {
    // With the first channels.
    static Cutout of(const mpsnn_size &image, int64_t x, int64_t y, const mpsnn_size &size,
                     uint32_t edge_mode = MPSNN_EDGE_ZERO) {
        return {{image.width, x, size.width, edge_mode},
                {image.height, y, size.height, edge_mode},
                {image.channels, 0, size.channels}};
    }
    static Cutout whole(const mpsnn_size &image) { return of(image, 0, 0, image); }

    // Only a pad reaches beyond the channels, or has fill values.
    void pad_channels(const mpsnn_pad &pad, uint32_t edge_mode, const mpsnn_floats &by_channel) {
        deep.start = -static_cast<int64_t>(pad.before.channels);
        deep.edge_mode = edge_mode;
        if (edge_mode != MPSNN_EDGE_CONSTANT)
            return;
        fills.assign(by_channel.values, by_channel.values + (by_channel.values ? by_channel.count : 0));
        fills.resize(deep.count, pad.fill_value);
    }

    mpsnn_size extents() const { return {across.extent, down.extent, deep.extent}; }
    mpsnn_size size() const { return {across.count, down.count, deep.count}; }
    bool is_inside() const { return across.is_inside() && down.is_inside() && deep.is_inside(); }
    bool is_whole() const { return across.is_whole() && down.is_whole() && deep.is_whole(); }

    Walk across, down, deep;
    std::vector<float> fills{}; // for each of its channels; zeros if empty
};

} // namespace engine
