// With an image as a matrix X of pixels by channels, it is alpha X'X. For an incoming G the gradient is X
// times alpha (G + G').
#include "cuda/product.cuh"

namespace engine::cuda {

void run_gram_matrix(const Site &site) {
    const Tensor &x = site.sources.back(), &out = site.result;
    const size_t channels = x.size.channels, pixels = x.size.width * x.size.height;
    const Strided images = Strided::plain(x.data, channels, x.per_image()),
                  result = Strided::plain(out.data, channels, out.per_image());
    Ending ending;
    ending.alpha = site.run.factors[site.step.op];
    if (!site.op.is_gradient)
        return with_neuron(std::nullopt, ending, out, [&](const Ending &all) {
            multiply({x.batch, channels, channels, pixels, result, all}, images, true, images, false);
        });
    const float *g = site.sources[0].data;
    const Scratch symmetric(x.batch * channels * channels);
    fill({symmetric, x.batch, {channels, 1, channels}, MPSNN_FORMAT_FLOAT32},
         [=] __device__(const Position &at) {
             const float *own = g + at.image * channels * channels;
             return own[at.x * channels + at.channel] + own[at.channel * channels + at.x];
         });
    with_neuron(std::nullopt, ending, out, [&](const Ending &all) {
        multiply({x.batch, pixels, channels, channels, result, all}, images, false,
                 Strided::plain(symmetric, channels, channels * channels), false);
    });
}

} // namespace engine::cuda
