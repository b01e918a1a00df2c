// The source coordinates that padding, upsampling, scaling, cropping and correlation read, on one axis.
#pragma once

#include "formats.h"

#include <cmath>

namespace engine {

// Maps a position into [0, extent) by the edge mode. Returns -1 if it reads the fill value.
MPSNN_HOST_DEVICE inline int64_t edge_position(uint32_t edge_mode, int64_t position, int64_t extent) {
    if (position >= 0 && position < extent)
        return position;
    if (edge_mode == MPSNN_EDGE_ZERO || edge_mode == MPSNN_EDGE_CONSTANT)
        return -1;
    if (edge_mode == MPSNN_EDGE_CLAMP || extent == 1)
        return position < 0 ? 0 : extent - 1;
    const int64_t repeats = edge_mode == MPSNN_EDGE_MIRROR_WITH_EDGE, period = 2 * (extent - 1 + repeats);
    const int64_t phase = (position % period + period) % period;
    return phase < extent ? phase : period - repeats - phase;
}

// A source pixel, and the fraction of the distance to the next one.
struct Sample {
    uint64_t position;
    float fraction;
};

// Bilinear upsampling does not use half-pixel centres (docs/fidelity.md, graph-19).
MPSNN_HOST_DEVICE inline Sample upsampled_position(uint64_t index, uint64_t from, uint64_t to,
                                                   bool align_corners) {
    const uint64_t scaled = index * (from - align_corners), unit = to - align_corners;
    if (unit == 0)
        return {0, 0};
    return {scaled / unit, static_cast<float>(scaled % unit) / static_cast<float>(unit)};
}

// The scale nodes use half-pixel centres.
MPSNN_HOST_DEVICE inline double scaled_position(uint64_t index, double scale, double translation) {
    return (static_cast<double>(index) + 0.5 - translation) / scale - 0.5;
}

// A region's first and last samples lie on its ends. 0 and 1 are the centres of the source's first and last
// pixels. Returns -1 outside the source, with some slack for an end that float32 rounds to just above 1.
MPSNN_HOST_DEVICE inline double cropped_position(uint64_t index, uint64_t count, double start, double length,
                                                 uint64_t extent) {
    const double along = count > 1 ? static_cast<double>(index) / static_cast<double>(count - 1) : 0.5;
    const double fraction = start + along * length, slack = 2e-7, last = static_cast<double>(extent - 1);
    const double position = fraction * last;
    return position >= -slack * last && position <= last + slack * last
               ? std::fmin(std::fmax(position, 0), last)
               : -1;
}

// The position in the secondary source that a correlation's tap reads, or -1 for a zero.
MPSNN_HOST_DEVICE inline int64_t correlated_position(uint32_t edge_mode, size_t own, uint64_t tap,
                                                     uint64_t window, uint64_t stride, uint64_t extent) {
    return edge_position(edge_mode, static_cast<int64_t>(own + (tap - window) * stride),
                         static_cast<int64_t>(extent));
}

MPSNN_HOST_DEVICE inline double filter_radius(uint32_t kind) { return kind == MPSNN_SCALE_LANCZOS ? 3 : 1; }

MPSNN_HOST_DEVICE inline double filter_weight(uint32_t kind, double distance) {
    const double d = std::fabs(distance), lobes = filter_radius(kind), angle = 3.14159265358979323846 * d;
    if (d >= lobes)
        return 0;
    // At integer distances Lanczos equals the linear filter, but the computed sine would not be exactly 0.
    if (kind != MPSNN_SCALE_LANCZOS || d == std::floor(d))
        return std::fmax(1 - d, 0.0);
    return lobes * std::sin(angle) * std::sin(angle / lobes) / (angle * angle);
}

} // namespace engine
