// Dot products between the pixels of two images: the weighted reductions and the local correlation.
#include "cpu/kernels.h"
#include "cpu/simd/isa.h"
#include "formulas/reduction.h"
#include "formulas/sampling.h"

namespace engine::cpu {

Kernel build_weighted_reduction(const OpContext &context) {
    return [kind = context.op.kind, a = context.sources[0], b = context.sources[1],
            out = context.result](const RunArgs &) {
        const size_t channels = a.size.channels;
        for_result_pixels(out, channels, [&](size_t image, size_t x, size_t y, float *result) {
            const float *weights = b.pixel(image, x, y);
            *result = weighted_reduction(kind, isa().dot(a.pixel(image, x, y), weights, channels), weights,
                                         channels);
        });
    };
}

// The geometry holds the secondary source's edge mode.
Kernel build_correlation(const OpContext &context) {
    return [pair = context.op.parameters.pair, edge_mode = context.geometry.edge_mode, a = context.sources[0],
            b = context.sources[1], out = context.result](const RunArgs &) {
        const size_t channels = a.size.channels;
        for_result_pixels(out, channels, [&](size_t image, size_t x, size_t y, float *result) {
            for (size_t n = 0; n <= 2 * pair.window_y; n++)
                for (size_t m = 0; m <= 2 * pair.window_x; m++) {
                    const int64_t column = correlated_position(edge_mode, x, m, pair.window_x, pair.stride_x,
                                                               b.size.width),
                                  row = correlated_position(edge_mode, y, n, pair.window_y, pair.stride_y,
                                                            b.size.height);
                    *result++ = column < 0 || row < 0
                                    ? 0
                                    : isa().dot(a.pixel(image, x, y),
                                                b.pixel(image, size_t(column), size_t(row)), channels);
                }
        });
    };
}

} // namespace engine::cpu
