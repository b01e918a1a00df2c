// Normalization by a window around each element: across channels, or across pixels.
#include "formulas/local_normalization.h"

#include "cpu/kernels.h"
#include "cpu/threads.h"

namespace engine::cpu {
namespace {

// Windows in a batch. Each has `before` elements ahead of its own on an axis, and `after` behind it. What is
// outside the image counts as 0 (graph question 12).
struct Windows {
    mpsnn_size size;
    bool is_spatial;
    size_t before, after;

    double area() const {
        const auto side = static_cast<double>(before + after + 1);
        return is_spatial ? side * side : side;
    }
    // Around each element, the ones whose windows hold it.
    Windows mirrored() const { return {size, is_spatial, after, before}; }
    Range around(size_t index, size_t extent, bool spreads) const {
        return spreads ? Range{index - std::min(index, before), std::min(extent, index + after + 1)}
                       : Range{index, index + 1};
    }

    // Calls body(element, first mean, second mean) for each element of the batch, with the means of the two
    // numbers that `pair` gives for an element.
    template <class Pair, class Body>
    void average(size_t batch, const Pair &pair, const Body &body) const {
        const size_t cost = 32 + static_cast<size_t>(std::min(area(), 1e4));
        const double share = 1 / area();
        parallel_ranges(
            batch * size.height * size.width, cost * size.channels, [&](size_t pixel, size_t end) {
                for (; pixel < end; pixel++) {
                    const size_t row = pixel / size.width, top = row - row % size.height;
                    const Range down = around(row - top, size.height, is_spatial),
                                across = around(pixel % size.width, size.width, is_spatial);
                    for (size_t channel = 0; channel < size.channels; channel++) {
                        const Range deep = around(channel, size.channels, !is_spatial);
                        double first = 0, second = 0;
                        for (size_t c = deep.begin; c < deep.end; c++)
                            for (size_t y = top + down.begin; y < top + down.end; y++)
                                for (size_t x = across.begin; x < across.end; x++) {
                                    const auto [a, b] = pair((y * size.width + x) * size.channels + c);
                                    first += a;
                                    second += b;
                                }
                        body(pixel * size.channels + channel, first * share, second * share);
                    }
                }
            });
    }
};

} // namespace

Kernel build_local_normalization(const Site &site) {
    const Tensor out = site.result;
    const LocalFormula formula(site.op.kind, site.op.parameters.local);
    const size_t side = site.op.parameters.local.kernel_width;
    const Windows windows{out.size, site.op.kind != MPSNN_LOCAL_CROSS_CHANNEL, side / 2, (side - 1) / 2};
    const Place x = site.sources.back().data;
    const auto powers = [x](size_t i) { return WindowMeans{x[i], double{x[i]} * x[i]}; };
    if (!site.op.is_gradient)
        return [=](const Run &) {
            windows.average(out.batch, powers, [&](size_t i, double values, double squares) {
                out.data[i] = formula.value(x[i], {values, squares});
            });
            copy_rounded_in_parallel(out.data, out.data, out.count(), out.format);
        };

    site.scratch.reserve(Scratch::Padded, 2 * out.count());
    return [=, dy = site.sources[0].data, &scratch = site.scratch](const Run &) {
        // First each window's gradients for its two means, and then what each element gets from them.
        float *for_means = scratch[Scratch::Padded];
        windows.average(out.batch, powers, [&](size_t i, double values, double squares) {
            const LocalSlopes slopes = formula.slopes(x[i], {values, squares});
            out.data[i] = dy[i] * slopes.own;
            for_means[2 * i] = dy[i] * slopes.for_values;
            for_means[2 * i + 1] = dy[i] * slopes.for_squares;
        });
        windows.mirrored().average(
            out.batch, [&](size_t i) { return std::pair(for_means[2 * i], for_means[2 * i + 1]); },
            [&](size_t i, double for_values, double for_squares) {
                out.data[i] = static_cast<float>(out.data[i] + for_values + 2 * x[i] * for_squares);
            });
        copy_rounded_in_parallel(out.data, out.data, out.count(), out.format);
    };
}

} // namespace engine::cpu
