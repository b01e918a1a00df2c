// Pooling and its gradient, split among threads by rows. The inner loops are in simd/isa_pooling.inc.
#include "cpu/kernels.h"
#include "cpu/simd/isa.h"

namespace engine::cpu {

Kernel build_pooling(const OpContext &context) {
    const Tensor x = context.sources.back(), out = context.result;
    const Tensor pooled = context.op.is_gradient ? context.sources[0] : out;
    const PoolingShape shape{context.op.kind, context.geometry, x.size, pooled.size,
                             context.step.fuses_source_relu};
    const size_t rows = pooled.size.height, row = pooled.size.width * pooled.size.channels;
    const size_t row_cost = row * shape.geometry.window.kernel_width * shape.geometry.window.kernel_height;
    if (!context.op.is_gradient)
        return [=](const RunArgs &) {
            parallel_ranges(x.batch * rows, row_cost, [&](size_t begin, size_t end) {
                for (size_t i = begin; i < end; i++)
                    isa().pool_row(shape, x.data + i / rows * x.per_image(), i % rows, out.data + i * row);
                round_in_place(out.data + begin * row, (end - begin) * row, out.format);
            });
        };
    // If windows share source rows, one thread takes a whole image, to avoid races. Each gradient row is
    // zeroed just before its first window.
    const mpsnn_window &k = shape.geometry.window;
    const size_t span = mpsnn_window_extent(k.kernel_height, k.dilation_y),
                 source_row = x.size.width * x.size.channels;
    const auto start_of = [=](size_t y, size_t further) {
        const int64_t top = static_cast<int64_t>(y * k.stride_y + further) - shape.geometry.before_y;
        return static_cast<size_t>(std::clamp<int64_t>(top, 0, static_cast<int64_t>(x.size.height)));
    };
    // A window wholly outside the image repeats the edge row, which it shares with another window.
    const bool are_apart =
        span <= k.stride_y && start_of(0, span) > 0 && start_of(rows - 1, 0) < x.size.height;
    const size_t band = are_apart ? std::min(rows, ceil_div(16384, row_cost)) : rows,
                 bands = ceil_div(rows, band);
    return [=](const RunArgs &) {
        parallel_ranges(x.batch * bands, band * row_cost, [&](size_t task, size_t end) {
            for (; task < end; task++) {
                const size_t image = task / bands;
                const Range own = chunk_range(task % bands, band, rows);
                const size_t top = own.begin == 0 ? 0 : start_of(own.begin, 0),
                             bottom = own.end == rows ? x.size.height : start_of(own.end, 0);
                float *gradient = out.data + image * x.per_image();
                for (size_t y = own.begin, cleared = top; y < own.end; y++) {
                    const size_t reach = y + 1 == own.end ? bottom : std::max<size_t>(1, start_of(y, span));
                    std::fill(gradient + cleared * source_row, gradient + reach * source_row, 0.0f);
                    cleared = reach;
                    isa().pool_gradient_row(shape, x.data + image * x.per_image(), y,
                                            pooled.data + (image * rows + y) * row, gradient);
                }
                round_in_place(gradient + top * source_row, (bottom - top) * source_row, out.format);
            }
        });
    };
}

} // namespace engine::cpu
