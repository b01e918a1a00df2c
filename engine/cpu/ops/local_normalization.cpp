// Normalization over a window around each element, across channels (LRN) or across pixels.
#include "formulas/local_normalization.h"

#include "cpu/kernels.h"

namespace engine::cpu {
namespace {

// Calls body(element index, its window's means) for each element of the batch.
template <class Pair, class Body>
void average(const LocalWindows &windows, size_t batch, const Pair &pair, const Body &body) {
    const mpsnn_size &size = windows.size;
    const size_t cost = 32 + static_cast<size_t>(std::min(windows.area(), 1e4));
    parallel_ranges(batch * size.height * size.width, cost * size.channels, [&](size_t pixel, size_t end) {
        for (; pixel < end; pixel++) {
            const size_t row = pixel / size.width;
            for (size_t channel = 0; channel < size.channels; channel++)
                body(pixel * size.channels + channel,
                     windows.means(row / size.height, pixel % size.width, row % size.height, channel, pair));
        }
    });
}

} // namespace

Kernel build_local_normalization(const OpContext &context) {
    const Tensor out = context.result;
    const LocalFormula formula(context.op.kind, context.op.parameters.local);
    const LocalWindows windows = LocalWindows::of(context.op.kind, context.op.parameters.local, out.size);
    const TensorPointer x = context.sources.back().data;
    const auto powers = [x](size_t i) { return WindowMeans{x[i], double{x[i]} * x[i]}; };
    if (!context.op.is_gradient)
        return [=](const RunArgs &) {
            average(windows, out.batch, powers,
                    [&](size_t i, WindowMeans means) { out.data[i] = formula.value(x[i], means); });
            round_in_parallel(out);
        };

    context.workspace.reserve(Workspace::Padded, 2 * out.count());
    return [=, dy = context.sources[0].data, &workspace = context.workspace](const RunArgs &) {
        // First compute the gradients of each window's two means. Then sum them back into the elements.
        float *for_means = workspace[Workspace::Padded];
        average(windows, out.batch, powers, [&](size_t i, WindowMeans means) {
            const LocalDerivatives derivatives = formula.derivatives(x[i], means);
            out.data[i] = dy[i] * derivatives.own;
            for_means[2 * i] = dy[i] * derivatives.for_values;
            for_means[2 * i + 1] = dy[i] * derivatives.for_squares;
        });
        average(
            windows.mirrored(), out.batch,
            [&](size_t i) {
                return WindowMeans{for_means[2 * i], for_means[2 * i + 1]};
            },
            [&](size_t i, WindowMeans given) {
                out.data[i] = static_cast<float>(out.data[i] + given.of_values + 2 * x[i] * given.of_squares);
            });
        round_in_parallel(out);
    };
}

} // namespace engine::cpu
