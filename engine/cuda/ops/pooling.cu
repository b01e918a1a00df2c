// Pooling and its gradient. The gradient needs no atomics: one kernel computes a term for each window, and in
// a second each source pixel sums the terms of the windows that read it.
#include "formulas/pooling.h"

#include "cuda/ops/elementwise.cuh"

namespace engine::cuda {
namespace {

template <class Floats>
__device__ Floats rectified(Floats x, float floor) {
    for (size_t lane = 0; lane < x.size; lane++)
        x[lane] = x[lane] < floor ? floor : x[lane];
    return x;
}

// Pools one window. `source` points to a channel of the image's first pixel.
template <bool is_long, class Floats>
__device__ Floats pool(uint32_t kind, const PoolingWindow &window, const float *source, Floats out) {
    double totals[Floats::size] = {};
    unsigned summed = 0;
    for (size_t lane = 0; lane < out.size; lane++)
        out[lane] = kind == MPSNN_POOLING_MAX && !window.has_zero() ? -INFINITY : 0.0f;
    for (int64_t i = 0; i < window.rows(); i++)
        for (int64_t j = 0; j < window.columns(); j++) {
            const Floats x = rectified(out.load(source + window.at(i, j)), window.floor);
            for (size_t lane = 0; lane < out.size; lane++)
                if (kind != MPSNN_POOLING_MAX)
                    out[lane] += kind == MPSNN_POOLING_AVERAGE ? x[lane] : x[lane] * x[lane];
                else if (x[lane] != x[lane] || x[lane] > out[lane]) // NaN propagates
                    out[lane] = x[lane];
            if (is_long && ++summed % float_sum_terms == 0)
                for (size_t lane = 0; lane < out.size; lane++) {
                    totals[lane] += out[lane];
                    out[lane] = 0;
                }
        }
    if constexpr (is_long)
        for (size_t lane = 0; lane < out.size; lane++)
            out[lane] = float(totals[lane] + out[lane]);
    for (size_t lane = 0; kind != MPSNN_POOLING_MAX && lane < out.size; lane++)
        out[lane] = kind == MPSNN_POOLING_AVERAGE ? out[lane] * window.share() : std::sqrt(out[lane]);
    return out;
}

// Finds the pixel that gets a max pooling's gradient: the first maximum or NaN in row order. Each lane's bits
// hold that pixel's index plus 1, or 0 if a zero outside the image comes first.
template <class Floats>
__device__ Floats argmax(const PoolingWindow &window, const float *source, const Floats &pooled) {
    Floats found{};
    for (int64_t i = window.rows(); i-- > 0;) {
        for (int64_t j = window.columns(); j-- > 0;) {
            const Floats x = rectified(found.load(source + window.at(i, j)), window.floor);
            const auto number = uint32_t(window.down[i] * window.width + window.across[j] + 1);
            for (size_t lane = 0; lane < x.size; lane++)
                if (x[lane] == pooled[lane] || x[lane] != x[lane])
                    found[lane] = float_of(pooled[lane] == 0 && window.has_zero_before(i) ? 0 : number);
        }
    }
    return found;
}

// For each source position on one axis, lists the windows that read it and how many times each does.
AxisMap windows_of(const PoolingShape &s, bool is_down) {
    const mpsnn_window &k = s.geometry.window;
    const size_t extent = is_down ? s.source.height : s.source.width;
    AxisMap map;
    for (size_t index = 0; index < (is_down ? s.result.height : s.result.width); index++) {
        const Taps taps = is_down ? Taps(PoolingWindow::repeats_edge(s), index, k.kernel_height, k.stride_y,
                                         k.dilation_y, s.geometry.before_y, extent)
                                  : Taps(PoolingWindow::repeats_edge(s), index, k.kernel_width, k.stride_x,
                                         k.dilation_x, s.geometry.before_x, extent);
        for (int64_t tap = 0, next = 1; tap < taps.count; tap = next++) {
            while (next < taps.count && taps[next] == taps[tap])
                next++;
            map.add(taps[tap], float(next - tap));
        }
        map.next();
    }
    return map.transposed(extent);
}

struct DeviceAxisMap {
    explicit DeviceAxisMap(const AxisMap &map)
        : taps(recorder().constants(map.taps())), ends(recorder().constants(map.ends())) {}
    __device__ const AxisMap::Tap *begin(size_t position) const {
        return taps + (position ? ends[position - 1] : 0);
    }
    __device__ const AxisMap::Tap *end(size_t position) const { return taps + ends[position]; }

    const AxisMap::Tap *taps;
    const size_t *ends;
};

template <bool is_long>
void pooling_gradient(const OpContext &context, const PoolingShape shape) {
    const Tensor dy = context.sources[0], x = context.sources[1], out = context.result;
    const size_t channels = x.size.channels;
    const bool is_vectorized = can_vectorize(channels, dy.data, x.data, out.data),
               is_max = shape.kind == MPSNN_POOLING_MAX;
    const Workspace workspace(dy.count());
    float *window_terms = workspace;
    const Positions windows(dy.size), pixels(x.size);
    for_each_pack(dy.count(), is_vectorized, [=] __device__(size_t i, auto pack) {
        const Position at = windows[i];
        const PoolingWindow window(shape, at.x, at.y);
        const float *source = x.pixel(at.image, 0, 0) + at.channel;
        const auto pooled =
            shape.kind == MPSNN_POOLING_AVERAGE ? pack : pool<is_long>(shape.kind, window, source, pack);
        if (is_max)
            return argmax(window, source, pooled).store(window_terms + i);
        pack = pack.load(dy.data + i);
        for (size_t lane = 0; lane < pack.size; lane++)
            pack[lane] = shape.kind == MPSNN_POOLING_AVERAGE ? pack[lane] * window.share()
                         : pooled[lane] == 0                 ? 0
                                                             : pack[lane] / pooled[lane];
        pack.store(window_terms + i);
    });

    if (!context.maps)
        context.maps = AxisMaps{{windows_of(shape, true), windows_of(shape, false), {}}};
    const DeviceAxisMap down(context.maps->axes[AxisMaps::Down]),
        across(context.maps->axes[AxisMaps::Across]);
    const bool reads_source = shape.has_relu || shape.kind == MPSNN_POOLING_L2_NORM;
    for_each_pack(x.count(), is_vectorized, [=] __device__(size_t i, auto sums) {
        const Position at = pixels[i];
        const auto given = reads_source ? sums.load(x.data + i) : sums;
        const auto number = uint32_t(at.y * x.size.width + at.x + 1);
        for (const AxisMap::Tap *row = down.begin(at.y); row != down.end(at.y); row++)
            for (const AxisMap::Tap *column = across.begin(at.x); column != across.end(at.x); column++) {
                const size_t offset =
                    size_t(dy.pixel(at.image, column->position, row->position) - dy.data) + at.channel;
                const auto term = sums.load(window_terms + offset),
                           incoming = is_max ? sums.load(dy.data + offset) : term;
                for (size_t lane = 0; lane < sums.size; lane++)
                    sums[lane] += !is_max                         ? term[lane] * row->weight * column->weight
                                  : bits_of(term[lane]) == number ? incoming[lane]
                                                                  : 0;
            }
        for (size_t lane = 0; lane < sums.size; lane++) {
            const float factor = shape.has_relu && given[lane] < 0     ? 0
                                 : shape.kind == MPSNN_POOLING_L2_NORM ? given[lane]
                                                                       : 1;
            sums[lane] = stored_as(out.format, sums[lane] * factor);
        }
        sums.store(out.data + i);
    });
}

template <bool is_long>
void pooling(const OpContext &context, const PoolingShape shape) {
    if (context.op.is_gradient)
        return pooling_gradient<is_long>(context, shape);
    const Tensor x = context.sources.back(), out = context.result;
    const Positions positions(out.size);
    for_each_pack(out.count(), can_vectorize(x.size.channels, x.data, out.data),
                  [=] __device__(size_t i, auto pack) {
                      const Position at = positions[i];
                      pack = pool<is_long>(shape.kind, PoolingWindow(shape, at.x, at.y),
                                           x.pixel(at.image, 0, 0) + at.channel, pack);
                      for (size_t lane = 0; lane < pack.size; lane++)
                          pack[lane] = stored_as(out.format, pack[lane]);
                      pack.store(out.data + i);
                  });
}

} // namespace

void run_pooling(const OpContext &context) {
    const Tensor x = context.sources.back(), out = context.result;
    const uint32_t kind =
        context.op.kind == MPSNN_POOLING_DILATED_MAX ? uint32_t{MPSNN_POOLING_MAX} : context.op.kind;
    const PoolingShape shape{kind, context.geometry, x.size,
                             (context.op.is_gradient ? context.sources[0] : out).size,
                             context.step.fuses_source_relu};
    (shape.has_long_sums() ? pooling<true> : pooling<false>)(context, shape);
}

} // namespace engine::cuda
