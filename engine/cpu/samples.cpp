// Bilinear samples at any places: those of a crop's regions, and those that a grid names.
#include "cpu/kernels.h"
#include "cpu/threads.h"
#include "formulas/sampling.h"

namespace engine::cpu {
namespace {

// The two neighbours of a position on one axis.
struct Neighbours {
    Neighbours(double position, uint64_t extent, uint32_t edge_mode) {
        const auto length = static_cast<int64_t>(extent);
        // Further out, both edge modes read the same.
        const double near = std::clamp(position, -1.0, static_cast<double>(length)), first = std::floor(near);
        weights[1] = static_cast<float>(near - first);
        weights[0] = 1 - weights[1];
        for (int64_t i : {0, 1})
            at[i] = weights[i] == 0 ? -1 : edge_position(edge_mode, static_cast<int64_t>(first) + i, length);
    }

    int64_t at[2]; // -1 reads nothing, so that no infinity spreads
    float weights[2];
};

void sample(const float *image, const mpsnn_size &size, uint32_t edge_mode, double x, double y, float *out) {
    const bool is_nowhere = std::isnan(x) || std::isnan(y);
    std::fill_n(out, size.channels, is_nowhere ? NAN : 0.0f);
    if (is_nowhere)
        return;
    const Neighbours across(x, size.width, edge_mode), down(y, size.height, edge_mode);
    for (size_t i : {0, 1})
        for (size_t j : {0, 1}) {
            if (down.at[i] < 0 || across.at[j] < 0)
                continue;
            const float weight = down.weights[i] * across.weights[j];
            const float *pixel =
                image + (size_t(down.at[i]) * size.width + size_t(across.at[j])) * size.channels;
            for (size_t c = 0; c < size.channels; c++)
                out[c] += weight * pixel[c];
        }
}

} // namespace

Kernel build_crop(const Site &site) {
    return [regions = site.op.arrays[0].values, height = site.op.parameters.resize.height,
            in = site.sources[0], out = site.result](const Run &) {
        for_result_pixels(out, 4, [&](size_t image, size_t column, size_t row, float *pixel) {
            const float *region = regions + 4 * (row / height);
            const double x = cropped_position(column, out.size.width, region[0], region[2], in.size.width),
                         y = cropped_position(row % height, height, region[1], region[3], in.size.height);
            sample(in.data + image * in.per_image(), in.size, MPSNN_EDGE_ZERO, x, y, pixel);
        });
    };
}

// The geometry has the primary's offset, negated, and its edge mode.
Kernel build_grid_sample(const Site &site) {
    return [displaces = site.op.parameters.flags == MPSNN_GRID_DISPLACEMENTS, g = site.geometry,
            in = site.sources[0], grid = site.sources[1], out = site.result](const Run &) {
        for_result_pixels(out, 4, [&](size_t image, size_t column, size_t row, float *pixel) {
            const float *place = grid.pixel(image, column, row);
            const auto moved = [&](float coordinate, size_t own, int64_t before) {
                return coordinate + static_cast<double>(static_cast<int64_t>(displaces ? own : 0) - before);
            };
            sample(in.data + image * in.per_image(), in.size, g.edge_mode,
                   moved(place[0], column, g.before_x), moved(place[1], row, g.before_y), pixel);
        });
    };
}

} // namespace engine::cpu
