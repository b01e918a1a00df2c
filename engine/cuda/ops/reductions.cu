// Reductions along an axis, weighted reductions, correlation and local normalization.
#include "cuda/ops/elementwise.cuh"
#include "formulas/local_normalization.h"
#include "formulas/reduction.h"
#include "formulas/sampling.h"

namespace engine::cuda {
namespace {

__device__ float dot(const float *a, const float *b, size_t count) {
    return sum_of(count, [&](size_t i) { return a[i] * b[i]; });
}

void spatial_mean(const Tensor x, const ReducedPart part, const Tensor out) {
    const Divisor across(part.across.size());
    const size_t area = part.across.size() * part.down.size();
    sum_columns(
        x.batch, area, x.size.channels,
        [=] __device__(size_t image, size_t channel) {
            return x.pixel(image, part.across.begin, part.down.begin) + channel;
        },
        [=] __device__(const float *corner, size_t pixel) {
            const size_t column = across.divmod(pixel);
            return Pair{corner[(pixel * x.size.width + column) * x.size.channels], 0};
        },
        [=] __device__(size_t image, size_t channel, double sum, double) {
            out.pixel(image, 0, 0)[channel] = stored_as(out.format, float(sum / double(area)));
        });
}

void spatial_mean_gradient(const float *dy, const ReducedPart part, const Tensor &out) {
    const auto area = float(part.across.size() * part.down.size());
    const size_t channels = out.size.channels;
    fill(out, [=] __device__(const Position &at) {
        const bool is_inside =
            at.x - part.across.begin < part.across.size() && at.y - part.down.begin < part.down.size();
        return is_inside ? dy[at.image * channels + at.channel] / area : 0.0f;
    });
}

struct Powers {
    __device__ WindowMeans operator()(size_t i) const { return {x[i], double{x[i]} * x[i]}; }
    const float *x;
};

struct Pairs {
    __device__ WindowMeans operator()(size_t i) const { return {values[2 * i], values[2 * i + 1]}; }
    const float *values;
};

} // namespace

void run_reduction(const OpContext &context) {
    const Tensor x = context.sources[0], &out = context.result;
    const mpsnn_reduction &settings = context.op.parameters.reduction;
    if (context.op.is_gradient)
        return spatial_mean_gradient(x.data, {settings, out.size}, out);
    const ReducedPart part(settings, x.size);
    const uint32_t axis = context.op.kind & MPSNN_REDUCE_AXIS_MASK, operation = context.op.kind - axis;
    if (axis == MPSNN_REDUCE_SPATIAL)
        return spatial_mean(x, part, out);
    const size_t count = axis == MPSNN_REDUCE_ROW      ? part.across.size()
                         : axis == MPSNN_REDUCE_COLUMN ? part.down.size()
                                                       : x.size.channels;
    const size_t step = axis == MPSNN_REDUCE_ROW      ? x.size.channels
                        : axis == MPSNN_REDUCE_COLUMN ? x.size.width * x.size.channels
                                                      : 1;
    const float weight = axis == MPSNN_REDUCE_CHANNELS ? settings.weight : 1;
    fill(out, [=] __device__(const Position &at) {
        return reduce_values(operation, weight,
                             x.pixel(at.image, part.across.begin + at.x, part.down.begin + at.y) + at.channel,
                             count, step);
    });
}

void run_weighted_reduction(const OpContext &context) {
    const Tensor a = context.sources[0], b = context.sources[1];
    const uint32_t kind = context.op.kind;
    fill(context.result, [=] __device__(const Position &at) {
        const float *weights = b.pixel(at.image, at.x, at.y);
        return weighted_reduction(kind, dot(a.pixel(at.image, at.x, at.y), weights, a.size.channels), weights,
                                  a.size.channels);
    });
}

void run_correlation(const OpContext &context) {
    const Tensor a = context.sources[0], b = context.sources[1];
    const mpsnn_pair pair = context.op.parameters.pair;
    const uint32_t edge_mode = context.geometry.edge_mode;
    const Divisor taps(2 * pair.window_x + 1);
    fill(context.result, [=] __device__(const Position &at) {
        size_t down = at.channel;
        const size_t across = taps.divmod(down);
        const int64_t x = correlated_position(edge_mode, at.x, across, pair.window_x, pair.stride_x,
                                              b.size.width),
                      y = correlated_position(edge_mode, at.y, down, pair.window_y, pair.stride_y,
                                              b.size.height);
        return x < 0 || y < 0 ? 0.0f
                              : dot(a.pixel(at.image, at.x, at.y), b.pixel(at.image, size_t(x), size_t(y)),
                                    a.size.channels);
    });
}

void run_local_normalization(const OpContext &context) {
    const Tensor x = context.sources.back(), out = context.result;
    const LocalFormula formula(context.op.kind, context.op.parameters.local);
    const LocalWindows windows = LocalWindows::of(context.op.kind, context.op.parameters.local, out.size),
                       mirrored = windows.mirrored();
    if (!context.op.is_gradient)
        return fill(out, [=] __device__(const Position &at) {
            return formula.value(x.pixel(at.image, at.x, at.y)[at.channel],
                                 windows.means(at.image, at.x, at.y, at.channel, Powers{x.data}));
        });
    // The first kernel computes the gradients of each window's two means. The second passes them on to the
    // elements that the window read.
    const Workspace workspace(2 * out.count());
    float *for_means = workspace;
    const float *dy = context.sources[0].data;
    const Positions positions(out.size);
    for_each(out.count(), [=] __device__(size_t i) {
        const Position at = positions[i];
        const LocalDerivatives derivatives =
            formula.derivatives(x.data[i], windows.means(at.image, at.x, at.y, at.channel, Powers{x.data}));
        out.data[i] = dy[i] * derivatives.own;
        for_means[2 * i] = dy[i] * derivatives.for_values;
        for_means[2 * i + 1] = dy[i] * derivatives.for_squares;
    });
    for_each(out.count(), [=] __device__(size_t i) {
        const Position at = positions[i];
        const WindowMeans given = mirrored.means(at.image, at.x, at.y, at.channel, Pairs{for_means});
        out.data[i] =
            stored_as(out.format, float(out.data[i] + given.of_values + 2 * x.data[i] * given.of_squares));
    });
}

} // namespace engine::cuda
