// Convolution and both its gradients as matrix products over the patches of a frame:
//     y = patches w',    d(patches) += dy w,    dw = dy' patches.
#include "cpu/frame.h"
#include "cpu/kernels.h"

namespace engine::cpu {
namespace {

Layout transposed(Layout layout) { return {std::move(layout.columns), std::move(layout.rows)}; }

// One group's part of the result, pixels by outputs, and of the weights, outputs by patch.
Layout results(const ConvolutionShape &s) {
    return {{{s.result_pixels(), s.result.channels}}, {{s.outputs(), 1}}};
}
Layout weights(const ConvolutionShape &s) {
    if (!s.is_mirror)
        return {{{s.outputs(), s.patch()}}, {{s.patch(), 1}}};
    return {{{s.outputs(), 1}}, {{s.taps(), -s.outputs()}, {s.inputs(), s.taps() * s.outputs()}}};
}
size_t first_weight(const ConvolutionShape &s, size_t group) {
    return s.weight_index(group * s.outputs(), 0, 0);
}

std::vector<PackedCopy> copies_for(const Product &product, size_t groups) {
    std::vector<PackedCopy> copies(groups);
    std::generate(copies.begin(), copies.end(), [&] { return product.make_copy(); });
    return copies;
}

Pass scattered_sums(const ConvolutionShape &s, const Layer &layer, Scratch &scratch) {
    if (isa().uses_reference)
        return [=, &layer](const float *dy, float *dx) {
            reference_data_gradient(s, dy, layer.weights->floats(), dx);
        };
    if (s.is_depthwise())
        return depthwise_scattering(s, layer, scratch);

    const Frame frame(s, scratch);
    Product product(results(s), weights(s), frame.patches(), {!layer.is_trained, frame.overlap()}, scratch);
    std::vector<PackedCopy> copies = copies_for(product, s.groups);
    return [=, &layer, product = std::move(product)](const float *dy, float *dx) mutable {
        float *patches = frame.gradient_space(dx) + frame.origin();
        Epilogue epilogue;
        epilogue.adds = frame.overlap() > 0;
        for (size_t group = 0; group < s.groups; group++)
            product.run(dy + group * s.outputs(), layer.weights->floats() + first_weight(s, group),
                        patches + group * s.inputs(), epilogue, &copies[group], layer.version);
        frame.fold(dx);
    };
}

} // namespace

void Ending::apply(float *values, size_t pixels, size_t channels) const {
    const size_t count = pixels * channels;
    for (size_t at = 0; biases && at < count; at += channels)
        isa().add(biases, values + at, channels);
    if (neuron)
        isa().neuron(*neuron, values, values, count);
    round_in_place(values, count, format);
}

void Ending::apply_in_parallel(float *values, size_t pixels, size_t channels) const {
    if (biases || neuron || format != MPSNN_FORMAT_FLOAT32)
        parallel_ranges(pixels, channels, [&](size_t begin, size_t end) {
            apply(values + begin * channels, end - begin, channels);
        });
}

Pass gathering(const ConvolutionShape &s, const Layer &layer, const Ending &ending, Scratch &scratch) {
    if (isa().uses_reference)
        return [=, &layer](const float *x, float *y) {
            reference_convolution(s, x, layer.weights->floats(), y);
            ending.apply_in_parallel(y, s.result_pixels(), s.result.channels);
        };
    if (s.is_depthwise())
        return depthwise_gathering(s, layer, ending, scratch);

    const Frame frame(s, scratch);
    Product product(frame.patches(), transposed(weights(s)), results(s), {!layer.is_trained, 0}, scratch);
    std::vector<PackedCopy> copies = copies_for(product, s.groups);
    const bool in_product = product.takes_biases() &&
                            (!ending.neuron || ending.neuron->type == MPSNN_NEURON_RELU) &&
                            (ending.format == MPSNN_FORMAT_FLOAT32 || ending.format == MPSNN_FORMAT_FLOAT16);
    return [=, &layer, product = std::move(product)](const float *x, float *y) mutable {
        const float *patches = frame.surround(x) + frame.origin();
        for (size_t group = 0; group < s.groups; group++) {
            const size_t first = group * s.outputs();
            Epilogue epilogue;
            if (in_product)
                epilogue = {ending.biases ? ending.biases + first : nullptr, ending.neuron.has_value(),
                            ending.neuron ? ending.neuron->a : 0, ending.format == MPSNN_FORMAT_FLOAT16,
                            false};
            product.run(patches + group * s.inputs(), layer.weights->floats() + first_weight(s, group),
                        y + first, epilogue, &copies[group], layer.version);
        }
        if (!in_product)
            ending.apply_in_parallel(y, s.result_pixels(), s.result.channels);
    };
}

Pass scattering(const ConvolutionShape &s, const Layer &layer, const Ending &ending, Scratch &scratch) {
    return [=, sum = scattered_sums(s, layer, scratch)](const float *dy, float *dx) {
        sum(dy, dx);
        ending.apply_in_parallel(dx, s.batch * s.source.height * s.source.width, s.source.channels);
    };
}

WeightPass weighing(const ConvolutionShape &s, Scratch &scratch) {
    if (isa().uses_reference)
        return [=](const float *dy, const float *x, float *dw) { reference_weight_gradient(s, dy, x, dw); };
    if (s.is_depthwise())
        return depthwise_weighing(s, scratch);

    const Frame frame(s, scratch);
    Product product(transposed(results(s)), frame.patches(), weights(s), {}, scratch);
    return [=, product = std::move(product)](const float *dy, const float *x, float *dw) {
        const float *patches = frame.surround(x) + frame.origin();
        for (size_t group = 0; group < s.groups; group++)
            product.run(dy + group * s.outputs(), patches + group * s.inputs(), dw + first_weight(s, group),
                        {});
    };
}

} // namespace engine::cpu
