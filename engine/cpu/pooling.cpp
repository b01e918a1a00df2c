#include "cpu/isa.h"
#include "cpu/kernels.h"
#include "cpu/threads.h"

namespace engine::cpu {

Kernel build_pooling(const Site &site) {
    const Tensor x = site.sources.back(), out = site.result;
    const Tensor pooled = site.op.is_gradient ? site.sources[0] : out;
    const PoolingShape shape{site.op.kind, site.geometry, x.size, pooled.size};
    const size_t rows = pooled.size.height, row = pooled.size.width * pooled.size.channels;
    const size_t row_cost = row * shape.geometry.window.kernel_width * shape.geometry.window.kernel_height;
    if (!site.op.is_gradient)
        return [=](const Run &) {
            parallel_ranges(x.batch * rows, row_cost, [&](size_t begin, size_t end) {
                for (size_t i = begin; i < end; i++)
                    isa().pool_row(shape, x.data + i / rows * x.per_image(), i % rows, out.data + i * row);
                round_in_place(out.data + begin * row, (end - begin) * row, out.format);
            });
        };
    // Windows may overlap, so one thread takes a whole image.
    return [=](const Run &) {
        parallel_ranges(x.batch, rows * row_cost, [&](size_t image, size_t end) {
            for (const size_t each = x.per_image(); image < end; image++) {
                float *gradient = out.data + image * each;
                std::fill_n(gradient, each, 0.0f);
                for (size_t y = 0; y < rows; y++)
                    isa().pool_gradient_row(shape, x.data + image * each, y,
                                            pooled.data + (image * rows + y) * row, gradient);
                round_in_place(gradient, each, out.format);
            }
        });
    };
}

} // namespace engine::cpu
