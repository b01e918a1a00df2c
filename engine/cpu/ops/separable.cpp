// One sparse matrix multiplication for each axis of a separable map.
#include "cpu/ops/separable.h"

#include "cpu/kernels.h"
#include "formulas/sums.h"

#include <numeric>

namespace engine::cpu {
namespace {

using Extents = SeparableMap::Extents;

size_t product(const Extents &extents, size_t first, size_t end) {
    return std::accumulate(extents.begin() + first, extents.begin() + end, size_t{1}, std::multiplies<>());
}

// Whole rows are the cheapest to combine, so the vertical pass runs while the image is largest.
Extents order_of_passes(const Tensor &from, const Tensor &to) {
    using S = SeparableMap;
    return to.count() <= from.count() ? Extents{S::Down, S::Across, S::Channels}
                                      : Extents{S::Channels, S::Across, S::Down};
}

inline void add(const float *__restrict x, float weight, bool continues, float *__restrict sums,
                size_t count) {
    if (continues)
        for (size_t k = 0; k < count; k++)
            sums[k] += weight * x[k];
    else
        for (size_t k = 0; k < count; k++)
            sums[k] = weight * x[k];
}

void add_many(const AxisMap::Tap *taps, size_t count, const float *block, size_t inner, float *sums) {
    for (size_t at = 0; at < inner; at += max_sum_width) {
        const size_t width = std::min(max_sum_width, inner - at);
        sum_vectors(count, width, sums + at, [&](size_t i, bool continues) {
            add(block + taps[i].position * inner + at, taps[i].weight, continues, sums + at, width);
        });
    }
}

// `from` has the shape [outer][extent][inner], and `to` has [outer][map.size()][inner].
void apply(const AxisMap &map, const float *from, size_t outer, size_t extent, size_t inner, float *to,
           uint32_t format) {
    const size_t size = map.size();
    parallel_ranges(outer * size, (inner + 4) * ceil_div(extent, size), [&](size_t begin, size_t end) {
        const float *block = from + begin / size * extent * inner;
        for (size_t i = begin, index = begin % size; i < end; i++) {
            float *sums = to + i * inner;
            const AxisMap::Tap *first = map.begin(index), *last = map.end(index);
            if (first == last)
                std::fill_n(sums, inner, 0.0f);
            else if (const auto count = static_cast<size_t>(last - first); count > float_sum_terms)
                add_many(first, count, block, inner, sums);
            else
                for (const AxisMap::Tap *tap = first; tap != last; tap++)
                    add(block + tap->position * inner, tap->weight, tap != first, sums, inner);
            if (++index == size) {
                index = 0;
                block += extent * inner;
            }
        }
        round_in_place(to + begin * inner, (end - begin) * inner, format);
    });
}

} // namespace

size_t SeparableMap::space(const Tensor &from, const Tensor &to) {
    const Extents order = order_of_passes(from, to);
    Extents now = extents(from.size);
    size_t floats = 0;
    for (const size_t axis : {order[0], order[1]}) {
        now[axis] = extents(to.size)[axis];
        floats += from.batch * product(now, 0, AxisCount);
    }
    return floats;
}

void SeparableMap::run(const Tensor &from, const Tensor &to, float *space) const {
    auto passes = std::count_if(axes.begin(), axes.end(), [](const AxisMap &map) { return map.size() > 0; });
    if (passes == 0)
        return copy_rounded_in_parallel(from.data, to.data, to.count(), to.format);
    Extents now = extents(from.size);
    const float *source = from.data;
    for (const size_t axis : order_of_passes(from, to)) {
        if (axes[axis].size() == 0)
            continue;
        const bool is_last = --passes == 0;
        apply(axes[axis], source, from.batch * product(now, 0, axis), now[axis],
              product(now, axis + 1, AxisCount), is_last ? to.data : space,
              is_last ? to.format : MPSNN_FORMAT_FLOAT32);
        if (is_last)
            return;
        now[axis] = axes[axis].size();
        source = space;
        space += from.batch * product(now, 0, AxisCount);
    }
}

} // namespace engine::cpu
