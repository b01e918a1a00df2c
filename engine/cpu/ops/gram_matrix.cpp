// The Gram matrix alpha X^T X, where X is an image as a matrix of pixels by channels.
#include "cpu/gemm/gemm.h"
#include "cpu/kernels.h"

namespace engine::cpu {
namespace {

Layout dense(size_t rows, size_t columns) { return {Axis{{rows, columns}}, Axis{{columns, 1}}}; }

// For an incoming gradient G, the source's gradient is X alpha (G + G^T).
Kernel build_gradient(const OpContext &context) {
    const Tensor dy = context.sources[0], x = context.sources[1], out = context.result;
    const size_t channels = x.size.channels, pixels = x.size.width * x.size.height;
    const Gemm gemm(dense(pixels, channels), dense(channels, channels), dense(pixels, channels), {},
                    context.workspace);
    context.workspace.reserve(Workspace::Padded, channels * channels);
    return [=, op = context.step.op, &workspace = context.workspace](const RunArgs &run) {
        float *symmetric = workspace[Workspace::Padded];
        const float alpha = run.factors[op];
        for (size_t image = 0; image < x.batch; image++) {
            const float *g = dy.data + image * dy.per_image();
            parallel_ranges(channels, 2 * channels, [&](size_t i, size_t end) {
                for (; i < end; i++)
                    for (size_t j = 0; j < channels; j++)
                        symmetric[i * channels + j] = alpha * (g[i * channels + j] + g[j * channels + i]);
            });
            gemm.run(x.data + image * x.per_image(), symmetric, out.data + image * x.per_image(), {});
        }
        round_in_parallel(out);
    };
}

} // namespace

Kernel build_gram_matrix(const OpContext &context) {
    if (context.op.is_gradient)
        return build_gradient(context);
    const Tensor x = context.sources[0], out = context.result;
    const size_t channels = x.size.channels, pixels = x.size.width * x.size.height;
    const Layout matrix = dense(pixels, channels);
    const Gemm gemm({matrix.columns, matrix.rows}, matrix, dense(channels, channels), {}, context.workspace);
    return [=, op = context.step.op](const RunArgs &run) {
        for (size_t image = 0; image < x.batch; image++) {
            const float *values = x.data + image * x.per_image();
            gemm.run(values, values, out.data + image * out.per_image(), {});
        }
        parallel_ranges(out.count(), 1, [&, alpha = run.factors[op]](size_t begin, size_t end) {
            for (size_t i = begin; i < end; i++)
                out.data[i] *= alpha;
            round_in_place(out.data + begin, end - begin, out.format);
        });
    };
}

} // namespace engine::cpu
