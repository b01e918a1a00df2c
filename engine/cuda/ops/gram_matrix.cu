// The Gram matrix, alpha X'X, where X is an image as a matrix of pixels by channels. For an incoming gradient
// G, the gradient of X is alpha X (G + G').
#include "cuda/gemm/gemm.cuh"

namespace engine::cuda {

namespace {

// A GEMM accumulates in float32, so a large image is multiplied in chunks, which are summed in double.
constexpr size_t chunk_pixels = 2048, max_unchunked_pixels = 8 * chunk_pixels;

void gram_in_chunks(const Tensor &x, float alpha, const Tensor out) {
    const size_t channels = x.size.channels, pixels = x.size.width * x.size.height, square = out.per_image();
    const size_t count = ceil_div(pixels, chunk_pixels), full_chunks = pixels / chunk_pixels;
    const Workspace workspace(checked_product({x.batch, count, square}));
    float *parts = workspace;
    const auto multiply_chunks = [&](size_t image, size_t first, size_t groups, size_t length) {
        const Strided operand =
            Strided::plain(x.data + image * x.per_image() + first * chunk_pixels * channels, channels,
                           chunk_pixels * channels);
        run_gemm({groups, channels, channels, length,
                  Strided::plain(parts + (image * count + first) * square, channels, square)},
                 operand, true, operand, false);
    };
    for (size_t image = 0; image < x.batch; image++) {
        multiply_chunks(image, 0, full_chunks, chunk_pixels);
        if (full_chunks < count)
            multiply_chunks(image, full_chunks, 1, pixels % chunk_pixels);
    }
    sum_columns(
        x.batch, count, square,
        [=] __device__(size_t image, size_t entry) { return parts + image * count * square + entry; },
        [=] __device__(const float *first, size_t part) {
            return Pair{first[part * square], 0};
        },
        [=] __device__(size_t image, size_t entry, double sum, double) {
            out.data[image * square + entry] = stored_as(out.format, alpha * float(sum));
        });
}

} // namespace

void run_gram_matrix(const OpContext &context) {
    const Tensor &x = context.sources.back(), &out = context.result;
    const size_t channels = x.size.channels, pixels = x.size.width * x.size.height;
    const Strided images = Strided::plain(x.data, channels, x.per_image()),
                  result = Strided::plain(out.data, channels, out.per_image());
    Epilogue epilogue;
    epilogue.alpha = context.run.factors[context.step.op];
    if (!context.op.is_gradient && pixels > max_unchunked_pixels)
        return gram_in_chunks(x, epilogue.alpha, out);
    if (!context.op.is_gradient)
        return with_neuron(std::nullopt, epilogue, out, [&](const Epilogue &fused) {
            run_gemm({x.batch, channels, channels, pixels, result, fused}, images, true, images, false);
        });
    const float *g = context.sources[0].data;
    const Workspace symmetric(x.batch * channels * channels);
    fill({symmetric, x.batch, {channels, 1, channels}, MPSNN_FORMAT_FLOAT32},
         [=] __device__(const Position &at) {
             const float *own = g + at.image * channels * channels;
             return own[at.x * channels + at.channel] + own[at.channel * channels + at.x];
         });
    with_neuron(std::nullopt, epilogue, out, [&](const Epilogue &fused) {
        run_gemm({x.batch, pixels, channels, channels, result, fused}, images, false,
                 Strided::plain(symmetric, channels, channels * channels), false);
    });
}

} // namespace engine::cuda
