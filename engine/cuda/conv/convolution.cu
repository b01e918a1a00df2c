// Convolution operations (ordinary, transposed, sub-pixel and binary) and their gradients, built from the
// three passes in convolution_passes.cu.
#include "cuda/conv/convolution.cuh"

#include "formulas/binary.h"

namespace engine::cuda {
namespace {

// A convolution and then a pixel shuffle: each pixel's channels become a square of pixels, in row order.
void run_sub_pixel(const OpContext &context, ConvolutionShape s, const LayerWeights &layer) {
    const Tensor &y = context.result;
    const Divisor side(layer.convolution.sub_pixel_scale_factor);
    s.result = {ceil_div(y.size.width, side.value), ceil_div(y.size.height, side.value),
                layer.convolution.output_channels};
    const Workspace workspace(s.batch * elements(s.result));
    const Tensor staged{workspace, s.batch, s.result, y.format};
    with_neuron(context.step.neuron, {layer.bias_values()}, staged, [&](const Epilogue &epilogue) {
        convolution_forward(s, context.sources[0].data, layer.weights->floats(), workspace, epilogue);
    });
    const size_t channels = y.size.channels;
    fill(y, [=] __device__(Position at) {
        const size_t across = side.divmod(at.x), down = side.divmod(at.y);
        return staged.pixel(at.image, at.x, at.y)[(down * side.value + across) * channels + at.channel];
    });
}

// Computes XNOR-Net's beta scale: the mean magnitude of the input over each window and all channels.
void find_beta(ConvolutionShape s, const float *x, const float *biases, const float *scales, float *beta) {
    const size_t channels = s.source.channels;
    s.source.channels = s.result.channels = s.groups = 1;
    const Workspace magnitudes(s.batch * elements(s.source));
    float *to = magnitudes;
    for_each(s.batch * elements(s.source), [=] __device__(size_t pixel) {
        double total = 0;
        for (size_t c = 0; c < channels; c++)
            total += std::fabs((x[pixel * channels + c] + biases[c]) * scales[c]);
        to[pixel] = float(total / double(channels));
    });
    convolution_forward(s, magnitudes,
                        recorder().constants(std::vector<float>(s.taps(), 1 / float(s.taps()))), beta, {});
}

// A binary convolution runs as a float32 convolution of the input's signs or bits.
void run_binary(const OpContext &context, const ConvolutionShape &s, const LayerWeights &layer) {
    const Tensor x = context.sources[0], y = context.result;
    const mpsnn_binary_convolution settings = context.op.parameters.binary;
    const BinaryTerms terms(context.op, x.size.channels, y.size.channels);
    const float *input_biases = recorder().constants(terms.input_biases),
                *input_scales = recorder().constants(terms.input_scales),
                *scales = recorder().constants(terms.output_scales);
    const float *biases =
        terms.uses_layers_biases
            ? layer.bias_values()
            : recorder().constants(context.op.arrays[MPSNN_OUTPUT_BIASES].values, y.size.channels);
    const Workspace staged(x.count()),
        betas(settings.flags & MPSNN_BINARY_CONVOLUTION_FLAGS_USE_BETA_SCALING ? y.pixels() : 0);
    fill({staged, x.batch, x.size, MPSNN_FORMAT_FLOAT32}, [=] __device__(const Position &at) {
        return binarized(settings.type,
                         (x.pixel(at.image, at.x, at.y)[at.channel] + input_biases[at.channel]) *
                             input_scales[at.channel]);
    });
    convolution_forward(s, staged, layer.weights->floats(), y.data, {});
    const float *beta = betas;
    if (beta)
        find_beta(s, x.data, input_biases, input_scales, betas);
    const Neuron neuron = context.step.neuron ? Neuron(*context.step.neuron) : Neuron();
    fill(y, [=] __device__(const Position &at) {
        const size_t pixel = (at.image * y.size.height + at.y) * y.size.width + at.x, c = at.channel;
        return neuron(y.data[pixel * y.size.channels + c] * (scales[c] * (beta ? beta[pixel] : 1)) +
                          (biases ? biases[c] : 0),
                      c)
            .first;
    });
}

void run_forward(const OpContext &context, const ConvolutionShape &s, const LayerWeights &layer) {
    if (context.op.is_binary_convolution())
        return run_binary(context, s, layer);
    if (layer.convolution.sub_pixel_scale_factor > 1)
        return run_sub_pixel(context, s, layer);
    Epilogue given{layer.bias_values()};
    given.addend = context.addend;
    if (context.step.normalization != MPSNN_NO_INDEX) {
        const LayerWeights &stored = context.ir.layers[context.ir.ops[context.step.normalization].layer];
        given = {given.biases,
                 stored.mean->floats(),
                 stored.variance->floats(),
                 stored.weights->floats(),
                 stored.biases->floats(),
                 given.addend,
                 1,
                 stored.epsilon};
    }
    with_neuron(context.step.neuron, given, context.result, [&](const Epilogue &epilogue) {
        (s.is_transposed ? convolution_backward_data : convolution_forward)(
            s, context.sources[0].data, layer.weights->floats(), context.result.data, epilogue);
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

// Computes the data gradient if it is read, and the weight gradient and bias gradient if the layer trains.
void run_gradient(const OpContext &context, const ConvolutionShape &s, const LayerWeights &layer) {
    if (context.step.result_is_read)
        with_neuron(std::nullopt, {}, context.result, [&](const Epilogue &epilogue) {
            (s.is_transposed ? convolution_forward : convolution_backward_data)(
                s, context.sources[0].data, layer.weights->floats(), context.result.data, epilogue);
        });
    if (!context.op.updates)
        return;
    const StateParts &state = context.run.states.empty() ? (*context.states)[0] : context.run.states[0].parts;
    convolution_backward_weights(s, context.sources[s.is_transposed].data,
                                 context.sources[!s.is_transposed].data,
                                 state[MPSNN_PART_WEIGHT_GRADIENT]->floats_to_overwrite());
    sum_for_biases(context.sources[0], state[MPSNN_PART_BIAS_GRADIENT]->floats_to_overwrite());
}

} // namespace

void run_convolution(const OpContext &context) {
    const LayerWeights &layer = context.ir.layers[context.op.layer];
    const Tensor &x = context.sources.back(),
                 &y = context.op.is_gradient ? context.sources[0] : context.result;
    (context.op.is_gradient ? run_gradient : run_forward)(
        context, ConvolutionShape::of(context.op, layer, context.geometry, x.batch, x.size, y.size), layer);
}

} // namespace engine::cuda
