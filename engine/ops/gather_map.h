// A gather map: which pixels and channels of an image an operation reads, and what it reads beyond the edges.
#pragma once

#include "backend.h"
#include "formulas/range.h"
#include "formulas/sampling.h"

#include <vector>

namespace engine {

// `count` positions on one axis, in runs of `run` consecutive positions. The runs start `step` apart.
struct GatherAxis {
    uint64_t extent; // the image's size on this axis
    int64_t start;
    uint64_t count;
    uint32_t edge_mode = MPSNN_EDGE_ZERO;
    uint64_t run = 1, step = 1;

    // Returns a position inside the image, or -1 for the fill value.
    MPSNN_HOST_DEVICE int64_t position(uint64_t index) const {
        return edge_position(edge_mode, start + static_cast<int64_t>(index / run * step + index % run),
                             static_cast<int64_t>(extent));
    }
    std::vector<int64_t> positions() const {
        std::vector<int64_t> all(count);
        for (size_t i = 0; i < count; i++)
            all[i] = position(i);
        return all;
    }
    // The smallest range that holds every position. It is never empty.
    Range bounds() const {
        Range all{SIZE_MAX, 0};
        for (size_t i = 0; i < count; i++)
            if (const int64_t at = position(i); at >= 0)
                all = {std::min(all.begin, size_t(at)), std::max(all.end, size_t(at) + 1)};
        return all.end ? all : Range{0, 1};
    }
    // Whether the positions are consecutive and all inside the image.
    bool is_inside() const {
        return (run == step || count <= run) && start >= 0 && static_cast<uint64_t>(start) + count <= extent;
    }
    bool is_whole() const { return is_inside() && count == extent; }
};

struct GatherMap {
    // A rectangle at (x, y), with the image's first `size.channels` channels.
    static GatherMap of(const mpsnn_size &image, int64_t x, int64_t y, const mpsnn_size &size,
                        uint32_t edge_mode = MPSNN_EDGE_ZERO) {
        return {{image.width, x, size.width, edge_mode},
                {image.height, y, size.height, edge_mode},
                {image.channels, 0, size.channels}};
    }
    static GatherMap whole(const mpsnn_size &image) { return of(image, 0, 0, image); }

    // The map of a pad node, which its gradient uses too.
    static GatherMap of(const mpsnn_pad &pad, const mpsnn_size &image, const mpsnn_size &padded) {
        GatherMap gather_map = of(image, -static_cast<int64_t>(pad.before.width),
                                  -static_cast<int64_t>(pad.before.height), padded, pad.edge_mode);
        gather_map.pad_channels(pad, pad.edge_mode, {});
        return gather_map;
    }

    // Only a pad reads beyond the channels, or has fill values.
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
    mpsnn_box bounds() const {
        const Range x = across.bounds(), y = down.bounds(), channels = deep.bounds();
        return {0, x.begin, y.begin, channels.begin, {x.size(), y.size(), channels.size()}};
    }
    bool is_inside() const { return across.is_inside() && down.is_inside() && deep.is_inside(); }
    bool is_whole() const { return across.is_whole() && down.is_whole() && deep.is_whole(); }

    // The x, y and channel axes.
    GatherAxis across, down, deep;
    std::vector<float> fills{}; // one fill value for each result channel; empty means zeros
};

} // namespace engine
