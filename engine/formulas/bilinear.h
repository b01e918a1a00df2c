// Bilinear sampling at arbitrary coordinates, for crop-and-resize and grid sample. Each function writes some
// channels of one result pixel, starting at `out`.
#pragma once

#include "backend.h"
#include "formulas/range.h"
#include "formulas/sampling.h"

namespace engine {

// The two pixels around a position on one axis, and their weights.
struct Neighbours {
    MPSNN_HOST_DEVICE Neighbours(double position, uint64_t extent, uint32_t edge_mode) {
        const auto length = static_cast<int64_t>(extent);
        // In both edge modes, every position further outside reads the same value.
        const double near = std::fmin(std::fmax(position, -1.0), static_cast<double>(length)),
                     first = std::floor(near);
        weights[1] = static_cast<float>(near - first);
        weights[0] = 1 - weights[1];
        for (int64_t i = 0; i < 2; i++)
            at[i] = weights[i] == 0 ? -1 : edge_position(edge_mode, static_cast<int64_t>(first) + i, length);
    }

    int64_t at[2]; // -1 skips the pixel, so that 0 * infinity cannot make a NaN
    float weights[2];
};

MPSNN_HOST_DEVICE inline void sample(const float *image, const mpsnn_size &size, uint32_t edge_mode, double x,
                                     double y, Range channels, float *out) {
    const bool is_nowhere = x != x || y != y;
    for (size_t c = 0; c < channels.size(); c++)
        out[c] = is_nowhere ? NAN : 0.0f;
    if (is_nowhere)
        return;
    const Neighbours across(x, size.width, edge_mode), down(y, size.height, edge_mode);
    for (size_t i = 0; i < 2; i++)
        for (size_t j = 0; j < 2; j++) {
            if (down.at[i] < 0 || across.at[j] < 0)
                continue;
            const float weight = down.weights[i] * across.weights[j];
            const float *pixel = image +
                                 (size_t(down.at[i]) * size.width + size_t(across.at[j])) * size.channels +
                                 channels.begin;
            for (size_t c = 0; c < channels.size(); c++)
                out[c] += weight * pixel[c];
        }
}

// The result stacks the regions' images vertically. Each is `width` by `height`.
MPSNN_HOST_DEVICE inline void crop_pixel(const float *image, const mpsnn_size &size, const float *regions,
                                         size_t width, size_t height, size_t column, size_t row,
                                         Range channels, float *out) {
    const float *region = regions + 4 * (row / height);
    sample(image, size, MPSNN_EDGE_ZERO, cropped_position(column, width, region[0], region[2], size.width),
           cropped_position(row % height, height, region[1], region[3], size.height), channels, out);
}

// `g` has the primary source's negated offset and its edge mode. `coordinates` points at the grid's pixel.
MPSNN_HOST_DEVICE inline void grid_pixel(const float *image, const mpsnn_size &size, const mpsnn_geometry &g,
                                         bool displaces, const float *coordinates, size_t column, size_t row,
                                         Range channels, float *out) {
    const auto moved = [&](float coordinate, size_t own, int64_t before) {
        return coordinate + static_cast<double>(static_cast<int64_t>(displaces ? own : 0) - before);
    };
    sample(image, size, g.edge_mode, moved(coordinates[0], column, g.before_x),
           moved(coordinates[1], row, g.before_y), channels, out);
}

} // namespace engine
