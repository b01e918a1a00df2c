// Picks the algorithm for forward, backward data and backward weights (the weight gradient): reference,
// depthwise, Winograd or implicit GEMM. Implicit GEMM is implemented here. It reads the matrix of patches
// through offset tables, so there is no im2col buffer:
//     y = patches w^T,    d(patches) += dy w,    dw = dy^T patches.
#include "cpu/conv/padded_input.h"
#include "cpu/conv/winograd.h"
#include "cpu/kernels.h"

namespace engine::cpu {
namespace {

Layout transposed(Layout layout) { return {std::move(layout.columns), std::move(layout.rows)}; }

// The layout of one group's part of the result: a row for each pixel and a column for each output.
Layout results(const ConvolutionShape &s) {
    return {{{s.result_pixels(), s.result.channels}}, {{s.outputs(), 1}}};
}

// Weights are worth prepacking only if training does not change them at every step.
Gemm::Traits traits_of(const LayerWeights &layer, size_t overlap = 0) { return {!layer.is_trained, overlap}; }

// A copy for each group, or nulls.
auto prepacked_for(const Gemm &gemm, PrepackedCopies::Algorithm algorithm, const ConvolutionShape &s,
                   const LayerWeights &layer) {
    std::vector<std::shared_ptr<PrepackedMatrix>> prepacked(s.groups);
    for (size_t group = 0; gemm.prepacked_floats() && group < s.groups; group++)
        prepacked[group] = layer.prepacked.get({algorithm, s.is_transposed, group}, gemm.prepacked_floats());
    return prepacked;
}

DataPass backward_data_by_col2im(const ConvolutionShape &s, const LayerWeights &layer, Workspace &workspace) {
    if (isa().uses_reference)
        return [=, &layer](const float *dy, float *dx) {
            reference_backward_data(s, dy, layer.weights->floats(), dx);
        };
    if (is_depthwise(s))
        return depthwise_backward_data(s, layer, workspace);

    const PaddedInput padded(s, workspace);
    Gemm gemm(results(s), weights_of(s), padded.patches(), traits_of(layer, padded.overlap()), workspace);
    const auto prepacked = prepacked_for(gemm, PrepackedCopies::BackwardData, s, layer);
    return [=, &layer, gemm = std::move(gemm)](const float *dy, float *dx) {
        float *patches = padded.gradient_buffer(dx) + padded.origin();
        FusedEpilogue fused;
        if (padded.overlap() > 0)
            fused.addend = 0; // patches overlap, so each result is added to what is already there
        for (size_t group = 0; group < s.groups; group++)
            gemm.run(dy + group * s.outputs(), layer.weights->floats() + s.first_weight(group),
                     patches + group * s.inputs(), fused, prepacked[group].get(), layer.version);
        padded.unpad_gradient(dx);
    };
}

// Whether backward data should run as a forward convolution with transposed weights. That form needs no
// accumulation in memory, but it computes every source pixel, and it vectorizes over the input channels.
bool prefers_forward_form(const ConvolutionShape &s) {
    const mpsnn_window &k = s.geometry.window;
    return !isa().uses_reference && k.stride_x * k.stride_y == 1 && s.geometry.edge_mode == MPSNN_EDGE_ZERO &&
           2 * s.source.width * s.source.height <= 3 * s.result.width * s.result.height &&
           (is_depthwise(s) || 2 * s.inputs() >= isa().lanes);
}

} // namespace

Layout weights_of(const ConvolutionShape &s) {
    if (!s.is_transposed)
        return {{{s.outputs(), s.patch()}}, {{s.patch(), 1}}};
    return {{{s.outputs(), 1}}, {{s.taps(), -s.outputs()}, {s.inputs(), s.taps() * s.outputs()}}};
}

std::optional<FusedEpilogue> Epilogue::fused() const {
    if ((neuron && !is_rectifier(*neuron)) || format < MPSNN_FORMAT_FLOAT16)
        return std::nullopt;
    return FusedEpilogue{biases,
                         normalization,
                         addend ? std::optional(addend - result) : std::nullopt,
                         neuron.has_value(),
                         neuron ? neuron->a : 0,
                         neuron ? ceiling_of(*neuron) : INFINITY,
                         format == MPSNN_FORMAT_FLOAT16};
}

void Epilogue::apply(float *values, size_t pixels, size_t channels) const {
    const size_t count = pixels * channels;
    if (const auto all = fused(); all && (all->needs_columns() || addend))
        return isa().apply_epilogue(values, pixels, channels, *all);
    if (biases)
        isa().apply_epilogue(values, pixels, channels, {biases});
    if (neuron)
        isa().neuron(*neuron, values, values, count);
    round_in_place(values, count, format);
}

void Epilogue::apply_in_parallel(float *values, size_t pixels, size_t channels) const {
    if (biases || neuron || normalization || addend || format != MPSNN_FORMAT_FLOAT32)
        parallel_ranges(pixels, channels, [&](size_t begin, size_t end) {
            apply(values + begin * channels, end - begin, channels);
        });
}

DataPass convolution_forward(const ConvolutionShape &s, const LayerWeights &layer, const Epilogue &epilogue,
                             Workspace &workspace) {
    if (isa().uses_reference)
        return [=, &layer](const float *x, float *y) {
            reference_forward(s, x, layer.weights->floats(), y);
            epilogue.apply_in_parallel(y, s.result_pixels(), s.result.channels);
        };
    if (is_depthwise(s))
        return depthwise_forward(s, layer, epilogue, workspace);
    if (DataPass pass = winograd_forward(s, layer, epilogue, workspace))
        return pass;

    const PaddedInput padded(s, workspace);
    Gemm gemm(padded.patches(), transposed(weights_of(s)), results(s), traits_of(layer), workspace);
    const auto prepacked = prepacked_for(gemm, PrepackedCopies::Forward, s, layer);
    return [=, &layer, gemm = std::move(gemm)](const float *x, float *y) {
        const float *patches = padded.pad(x) + padded.origin();
        const auto fused = epilogue.fused();
        const bool is_fused = fused && (gemm.keeps_columns() || !fused->needs_columns());
        for (size_t group = 0; group < s.groups; group++) {
            const size_t first = group * s.outputs();
            gemm.run(patches + group * s.inputs(), layer.weights->floats() + s.first_weight(group), y + first,
                     is_fused ? fused->from_column(first) : FusedEpilogue{}, prepacked[group].get(),
                     layer.version);
        }
        if (!is_fused)
            epilogue.apply_in_parallel(y, s.result_pixels(), s.result.channels);
    };
}

DataPass convolution_backward_data(const ConvolutionShape &s, const LayerWeights &layer,
                                   const Epilogue &epilogue, Workspace &workspace) {
    if (prefers_forward_form(s))
        return convolution_forward(s.transposed(), layer, epilogue, workspace);
    return [=, sum = backward_data_by_col2im(s, layer, workspace)](const float *dy, float *dx) {
        sum(dy, dx);
        epilogue.apply_in_parallel(dx, s.batch * s.source.height * s.source.width, s.source.channels);
    };
}

BackwardWeightsPass convolution_backward_weights(const ConvolutionShape &s, Workspace &workspace) {
    if (isa().uses_reference)
        return [=](const float *dy, const float *x, float *dw) { reference_backward_weights(s, dy, x, dw); };
    if (is_depthwise(s))
        return depthwise_backward_weights(s, workspace);
    if (BackwardWeightsPass pass = winograd_backward_weights(s, workspace))
        return pass;
    return gemm_backward_weights(s, workspace);
}

BackwardWeightsPass gemm_backward_weights(const ConvolutionShape &s, Workspace &workspace) {
    const PaddedInput padded(s, workspace);
    Gemm gemm(transposed(results(s)), padded.patches(), weights_of(s), {}, workspace);
    return [=, gemm = std::move(gemm)](const float *dy, const float *x, float *dw) {
        const float *patches = padded.pad(x) + padded.origin();
        for (size_t group = 0; group < s.groups; group++)
            gemm.run(dy + group * s.outputs(), patches + group * s.inputs(), dw + s.first_weight(group), {});
    };
}

} // namespace engine::cpu
