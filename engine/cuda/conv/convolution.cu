// Each kind of convolution and of its gradient, put together from the three passes.
#include "cuda/conv/convolution.cuh"

#include "formulas/binary.h"

namespace engine::cuda {
namespace {

// The channels of each pixel become a square of pixels, in row order.
void run_sub_pixel(const Site &site, ConvolutionShape s, const Layer &layer) {
    const Tensor &y = site.result;
    const Divisor side(layer.convolution.sub_pixel_scale_factor);
    s.result = {pieces(y.size.width, side.value), pieces(y.size.height, side.value),
                layer.convolution.output_channels};
    const Scratch space(s.batch * elements(s.result));
    const Tensor staged{space, s.batch, s.result, y.format};
    with_neuron(site.step.neuron, {layer.bias_values()}, staged, [&](const Ending &ending) {
        gather(s, site.sources[0].data, layer.weights->floats(), space, ending);
    });
    const size_t channels = y.size.channels;
    fill(y, [=] __device__(Position at) {
        const size_t across = side.take(at.x), down = side.take(at.y);
        return staged.pixel(at.image, at.x, at.y)[(down * side.value + across) * channels + at.channel];
    });
}

// The mean, over each window, of the mean magnitude of a pixel's channels.
void find_beta(ConvolutionShape s, const float *x, const float *biases, const float *scales, float *beta) {
    const size_t channels = s.source.channels;
    s.source.channels = s.result.channels = s.groups = 1;
    const Scratch magnitudes(s.batch * elements(s.source));
    float *to = magnitudes;
    for_each(s.batch * elements(s.source), [=] __device__(size_t pixel) {
        double total = 0;
        for (size_t c = 0; c < channels; c++)
            total += std::fabs((x[pixel * channels + c] + biases[c]) * scales[c]);
        to[pixel] = float(total / double(channels));
    });
    gather(s, magnitudes, recorder().constants(std::vector<float>(s.taps(), 1 / float(s.taps()))), beta, {});
}

// An ordinary convolution over signs or bits.
void run_binary(const Site &site, const ConvolutionShape &s, const Layer &layer) {
    const Tensor x = site.sources[0], y = site.result;
    const mpsnn_binary_convolution settings = site.op.parameters.binary;
    const BinaryTerms terms(site.op, x.size.channels, y.size.channels);
    const float *input_biases = recorder().constants(terms.input_biases),
                *input_scales = recorder().constants(terms.input_scales),
                *scales = recorder().constants(terms.output_scales);
    const float *biases =
        terms.uses_layers_biases
            ? layer.bias_values()
            : recorder().constants(site.op.arrays[MPSNN_OUTPUT_BIASES].values, y.size.channels);
    const Scratch staged(x.count()),
        betas(settings.flags & MPSNN_BINARY_CONVOLUTION_FLAGS_USE_BETA_SCALING ? y.pixels() : 0);
    fill({staged, x.batch, x.size, MPSNN_FORMAT_FLOAT32}, [=] __device__(const Position &at) {
        return binarized(settings.type,
                         (x.pixel(at.image, at.x, at.y)[at.channel] + input_biases[at.channel]) *
                             input_scales[at.channel]);
    });
    gather(s, staged, layer.weights->floats(), y.data, {});
    const float *beta = betas;
    if (beta)
        find_beta(s, x.data, input_biases, input_scales, betas);
    const Neuron neuron = site.step.neuron ? Neuron(*site.step.neuron) : Neuron();
    fill(y, [=] __device__(const Position &at) {
        const size_t pixel = (at.image * y.size.height + at.y) * y.size.width + at.x, c = at.channel;
        return neuron(y.data[pixel * y.size.channels + c] * (scales[c] * (beta ? beta[pixel] : 1)) +
                          (biases ? biases[c] : 0),
                      c)
            .first;
    });
}

void run_forward(const Site &site, const ConvolutionShape &s, const Layer &layer) {
    if (site.op.is_binary_convolution())
        return run_binary(site, s, layer);
    if (layer.convolution.sub_pixel_scale_factor > 1)
        return run_sub_pixel(site, s, layer);
    Ending given{layer.bias_values()};
    given.addend = site.addend;
    if (site.step.normalization != MPSNN_NO_INDEX) {
        const Layer &stored = site.model.layers[site.model.ops[site.step.normalization].layer];
        given = {given.biases,
                 stored.mean->floats(),
                 stored.variance->floats(),
                 stored.weights->floats(),
                 stored.biases->floats(),
                 given.addend,
                 1,
                 stored.epsilon};
    }
    with_neuron(site.step.neuron, given, site.result, [&](const Ending &ending) {
        (s.is_mirror ? scatter : gather)(s, site.sources[0].data, layer.weights->floats(), site.result.data,
                                         ending);
    });
}

void sum_for_biases(const Tensor dy, float *sums) {
    sum_columns(
        1, dy.pixels(), dy.size.channels,
        [=] __device__(size_t, size_t channel) { return dy.data + channel; },
        [=] __device__(const float *first, size_t pixel) {
            return Pair{first[pixel * dy.size.channels], 0};
        },
        [=] __device__(size_t, size_t channel, double sum, double) { sums[channel] = float(sum); });
}

void run_gradient(const Site &site, const ConvolutionShape &s, const Layer &layer) {
    if (site.step.result_is_read)
        with_neuron(std::nullopt, {}, site.result, [&](const Ending &ending) {
            (s.is_mirror ? gather : scatter)(s, site.sources[0].data, layer.weights->floats(),
                                             site.result.data, ending);
        });
    if (!site.op.updates)
        return;
    const Parts &state = site.run.states.empty() ? (*site.states)[0] : site.run.states[0].parts;
    weigh(s, site.sources[s.is_mirror].data, site.sources[!s.is_mirror].data,
          state[MPSNN_PART_WEIGHT_GRADIENT]->floats_to_overwrite());
    sum_for_biases(site.sources[0], state[MPSNN_PART_BIAS_GRADIENT]->floats_to_overwrite());
}

} // namespace

void run_convolution(const Site &site) {
    const Layer &layer = site.model.layers[site.op.layer];
    const Tensor &x = site.sources.back(), &y = site.op.is_gradient ? site.sources[0] : site.result;
    (site.op.is_gradient ? run_gradient : run_forward)(
        site, ConvolutionShape::of(site.op, layer, site.geometry, x.batch, x.size, y.size), layer);
}

} // namespace engine::cuda
