// Convolution and both its gradients as matrix products over the patches of a frame:
//     y = patches w',    d(patches) += dy w,    dw = dy' patches.
#include "cpu/conv/padded_input.h"
#include "cpu/conv/winograd.h"
#include "cpu/kernels.h"

namespace engine::cpu {
namespace {

Layout transposed(Layout layout) { return {std::move(layout.columns), std::move(layout.rows)}; }

// One group's part of the result, pixels by outputs.
Layout results(const ConvolutionShape &s) {
    return {{{s.result_pixels(), s.result.channels}}, {{s.outputs(), 1}}};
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
    if (is_depthwise(s))
        return depthwise_scattering(s, layer, scratch);

    const Frame frame(s, scratch);
    Product product(results(s), weights_of(s), frame.patches(), {!layer.is_trained, frame.overlap()},
                    scratch);
    std::vector<PackedCopy> copies = copies_for(product, s.groups);
    return [=, &layer, product = std::move(product)](const float *dy, float *dx) mutable {
        float *patches = frame.gradient_space(dx) + frame.origin();
        Epilogue epilogue;
        if (frame.overlap() > 0)
            epilogue.addend = 0;
        for (size_t group = 0; group < s.groups; group++)
            product.run(dy + group * s.outputs(), layer.weights->floats() + s.first_weight(group),
                        patches + group * s.inputs(), epilogue, &copies[group], layer.version);
        frame.fold(dx);
    };
}

// Gathering needs no sums into memory, but it multiplies for every source pixel, and its vectors run over the
// inputs.
bool is_better_gathered(const ConvolutionShape &s) {
    const mpsnn_window &k = s.geometry.window;
    return !isa().uses_reference && k.stride_x * k.stride_y == 1 && s.geometry.edge_mode == MPSNN_EDGE_ZERO &&
           2 * s.source.width * s.source.height <= 3 * s.result.width * s.result.height &&
           (is_depthwise(s) || 2 * s.inputs() >= isa().lanes);
}

} // namespace

Layout weights_of(const ConvolutionShape &s) {
    if (!s.is_mirror)
        return {{{s.outputs(), s.patch()}}, {{s.patch(), 1}}};
    return {{{s.outputs(), 1}}, {{s.taps(), -s.outputs()}, {s.inputs(), s.taps() * s.outputs()}}};
}

std::optional<Epilogue> Ending::epilogue() const {
    if ((neuron && neuron->type != MPSNN_NEURON_RELU) || format < MPSNN_FORMAT_FLOAT16)
        return std::nullopt;
    return Epilogue{biases,
                    normalization,
                    addend ? std::optional(addend - result) : std::nullopt,
                    neuron.has_value(),
                    neuron ? neuron->a : 0,
                    format == MPSNN_FORMAT_FLOAT16};
}

void Ending::apply(float *values, size_t pixels, size_t channels) const {
    const size_t count = pixels * channels;
    if (const auto all = epilogue(); all && (all->needs_columns() || addend))
        return isa().finish(values, pixels, channels, *all);
    if (biases)
        isa().finish(values, pixels, channels, {biases});
    if (neuron)
        isa().neuron(*neuron, values, values, count);
    round_in_place(values, count, format);
}

void Ending::apply_in_parallel(float *values, size_t pixels, size_t channels) const {
    if (biases || neuron || normalization || addend || format != MPSNN_FORMAT_FLOAT32)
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
    if (is_depthwise(s))
        return depthwise_gathering(s, layer, ending, scratch);
    if (Pass pass = winograd_gathering(s, layer, ending, scratch))
        return pass;

    const Frame frame(s, scratch);
    Product product(frame.patches(), transposed(weights_of(s)), results(s), {!layer.is_trained, 0}, scratch);
    std::vector<PackedCopy> copies = copies_for(product, s.groups);
    return [=, &layer, product = std::move(product)](const float *x, float *y) mutable {
        const float *patches = frame.surround(x) + frame.origin();
        const auto epilogue = ending.epilogue();
        const bool in_product = epilogue && (product.keeps_columns() || !epilogue->needs_columns());
        for (size_t group = 0; group < s.groups; group++) {
            const size_t first = group * s.outputs();
            product.run(patches + group * s.inputs(), layer.weights->floats() + s.first_weight(group),
                        y + first, in_product ? epilogue->from_column(first) : Epilogue{}, &copies[group],
                        layer.version);
        }
        if (!in_product)
            ending.apply_in_parallel(y, s.result_pixels(), s.result.channels);
    };
}

Pass scattering(const ConvolutionShape &s, const Layer &layer, const Ending &ending, Scratch &scratch) {
    if (is_better_gathered(s))
        return gathering(s.mirrored(), layer, ending, scratch);
    return [=, sum = scattered_sums(s, layer, scratch)](const float *dy, float *dx) {
        sum(dy, dx);
        ending.apply_in_parallel(dx, s.batch * s.source.height * s.source.width, s.source.channels);
    };
}

WeightPass weighing(const ConvolutionShape &s, Scratch &scratch) {
    if (isa().uses_reference)
        return [=](const float *dy, const float *x, float *dw) { reference_weight_gradient(s, dy, x, dw); };
    if (is_depthwise(s))
        return depthwise_weighing(s, scratch);
    if (WeightPass pass = winograd_weighing(s, scratch))
        return pass;
    return direct_weighing(s, scratch);
}

WeightPass direct_weighing(const ConvolutionShape &s, Scratch &scratch) {
    const Frame frame(s, scratch);
    Product product(transposed(results(s)), frame.patches(), weights_of(s), {}, scratch);
    return [=, product = std::move(product)](const float *dy, const float *x, float *dw) {
        const float *patches = frame.surround(x) + frame.origin();
        for (size_t group = 0; group < s.groups; group++)
            product.run(dy + group * s.outputs(), patches + group * s.inputs(), dw + s.first_weight(group),
                        {});
    };
}

} // namespace engine::cpu
