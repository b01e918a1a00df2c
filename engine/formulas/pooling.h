// Which pixels a pooling window reads, and what it takes for those beyond the edge.
#pragma once

#include "backend.h"
#include "formulas/sums.h"

#include <cmath>

namespace engine {

// One image of a pooling operation.
struct PoolingShape {
    bool has_long_sums() const {
        return (kind == MPSNN_POOLING_AVERAGE || kind == MPSNN_POOLING_L2_NORM) &&
               geometry.window.kernel_width * geometry.window.kernel_height > 4 * float_sum_terms;
    }

    uint32_t kind;
    mpsnn_geometry geometry;
    mpsnn_size source, result;
    bool has_relu; // the source passes a ReLU first
};

// The taps of one window on one axis. Unless the edge is repeated, those outside the source are left out.
struct Taps {
    MPSNN_HOST_DEVICE Taps(bool repeats_edge, size_t index, uint64_t kernel, uint64_t stride,
                           uint64_t dilation, int64_t before, uint64_t extent)
        : start(static_cast<int64_t>(index * stride) - before), step(static_cast<int64_t>(dilation)),
          last(static_cast<int64_t>(extent) - 1), count(static_cast<int64_t>(kernel)) {
        if (repeats_edge || (start >= 0 && start + (count - 1) * step <= last))
            return;
        const int64_t first = start < 0 ? (step - 1 - start) / step : 0,
                      end = start > last ? 0 : std::min(count, (last - start) / step + 1);
        lost_first = first > 0;
        lost_last = end < count;
        start += first * step;
        count = std::max<int64_t>(0, end - first);
    }
    MPSNN_HOST_DEVICE size_t operator[](int64_t tap) const {
        return static_cast<size_t>(std::clamp<int64_t>(start + tap * step, 0, last));
    }

    int64_t start, step, last, count;
    bool lost_first = false, lost_last = false;
};

struct PoolingWindow {
    MPSNN_HOST_DEVICE PoolingWindow(const PoolingShape &s, size_t x, size_t y)
        : across(repeats_edge(s), x, s.geometry.window.kernel_width, s.geometry.window.stride_x,
                 s.geometry.window.dilation_x, s.geometry.before_x, s.source.width),
          down(repeats_edge(s), y, s.geometry.window.kernel_height, s.geometry.window.stride_y,
               s.geometry.window.dilation_y, s.geometry.before_y, s.source.height),
          width(s.source.width), channels(s.source.channels),
          area(s.geometry.edge_mode == MPSNN_EDGE_ZERO
                   ? s.geometry.window.kernel_width * s.geometry.window.kernel_height
                   : static_cast<size_t>(across.count * down.count)),
          floor(s.has_relu ? 0 : -INFINITY) {}
    // With clamped edges the average leaves out what is outside, and the others repeat (graph question 4).
    MPSNN_HOST_DEVICE static bool repeats_edge(const PoolingShape &s) {
        return s.geometry.edge_mode != MPSNN_EDGE_ZERO && s.kind != MPSNN_POOLING_AVERAGE;
    }
    MPSNN_HOST_DEVICE size_t at(int64_t i, int64_t j) const {
        return (down[i] * width + across[j]) * channels;
    }
    MPSNN_HOST_DEVICE float share() const { return 1.0f / static_cast<float>(std::max<size_t>(1, area)); }
    // Whether a zero outside the source comes before row `i` of the taps, or is anywhere in the window.
    MPSNN_HOST_DEVICE bool has_zero_before(int64_t i) const {
        return down.lost_first || across.lost_first || (i > 0 && across.lost_last);
    }
    MPSNN_HOST_DEVICE bool has_zero() const { return has_zero_before(1) || down.lost_last; }
    MPSNN_HOST_DEVICE int64_t rows() const { return down.count; }
    MPSNN_HOST_DEVICE int64_t columns() const { return across.count; }

    Taps across, down;
    size_t width, channels, area;
    float floor; // what any lower value of the source counts as
};

} // namespace engine
