// Builds a convolution's forward or gradient kernel from its three passes, and computes the bias gradient.
#include "cpu/conv/convolution.h"

#include "cpu/kernels.h"
#include "cpu/simd/isa.h"

namespace engine::cpu {
namespace {

// Sums dy over the pixels in blocks, which is parallel and more accurate than one long sum.
class BiasGradient {
public:
    BiasGradient(const Tensor &dy, Workspace &workspace)
        : dy_(dy), workspace_(workspace), blocks_(std::clamp<size_t>(dy.pixels() / 256, 1, 64)) {
        workspace.reserve(Workspace::Partial, 2 * blocks_ * stride());
    }

    void operator()(float *db) const {
        const size_t channels = dy_.size.channels, pixels = dy_.pixels();
        auto *partial = reinterpret_cast<double *>(workspace_[Workspace::Partial]);
        parallel_tasks(blocks_, [&](size_t block, float *) {
            double *sums = partial + block * stride();
            std::fill_n(sums, channels, 0.0);
            const size_t end = pixels * (block + 1) / blocks_;
            for (size_t pixel = pixels * block / blocks_; pixel < end; pixel += band)
                isa().add_rows(dy_.data + pixel * channels, channels, std::min(band, end - pixel), sums,
                               channels);
        });
        for (size_t block = 1; block < blocks_; block++)
            for (size_t c = 0; c < channels; c++)
                partial[c] += partial[block * stride() + c];
        std::copy_n(partial, channels, db);
    }

private:
    static constexpr size_t band = 32;

    size_t stride() const { return round_up(dy_.size.channels, 32); } // avoids false sharing

    Tensor dy_;
    const Workspace &workspace_;
    size_t blocks_;
};

// The terms of a normalization that is fused into a convolution's epilogue. That normalization has no
// gradient, so only a reload changes them.
class StoredNormalization {
public:
    explicit StoredNormalization(const LayerWeights &layer)
        : layer_(layer), scales_(layer.weights->float_count()) {
        terms = {layer.mean->floats(), scales_.data(), layer.biases->floats(), nullptr, nullptr};
    }

    void refresh() {
        if (std::exchange(version_, layer_.version) != layer_.version)
            for (size_t c = 0; c < scales_.size(); c++)
                scales_[c] =
                    static_cast<float>(layer_.weights->floats()[c] *
                                       inverse_deviation(layer_.variance->floats()[c], layer_.epsilon));
    }

    Affine terms;

private:
    const LayerWeights &layer_;
    std::vector<float> scales_;
    uint64_t version_ = 0;
};

// A sub-pixel convolution (pixel shuffle): each pixel's channels become a square of pixels, in row order.
Kernel build_sub_pixel(const OpContext &context, ConvolutionShape s, const LayerWeights &layer,
                       const Epilogue &epilogue) {
    const Tensor y = context.result;
    const size_t side = layer.convolution.sub_pixel_scale_factor;
    s.result = {ceil_div(y.size.width, side), ceil_div(y.size.height, side),
                layer.convolution.output_channels};
    context.workspace.reserve(Workspace::Staged, s.batch * elements(s.result));
    return [=, x = context.sources[0].data, &workspace = context.workspace,
            convolve = convolution_forward(s, layer, epilogue, context.workspace)](const RunArgs &) {
        float *staged = workspace[Workspace::Staged];
        convolve(x, staged);
        const size_t row_floats = y.size.width * y.size.channels, run = side * y.size.channels;
        parallel_ranges(y.batch * y.size.height, row_floats, [&](size_t row, size_t end) {
            for (; row < end; row++) {
                const size_t image = row / y.size.height, down = row % y.size.height;
                const float *from = staged +
                                    (image * s.result.height + down / side) * s.result.width * side * run +
                                    down % side * run;
                for (size_t at = 0; at < row_floats; at += run, from += side * run)
                    std::copy_n(from, std::min(run, row_floats - at), y.data + row * row_floats + at);
            }
        });
    };
}

Kernel build_forward(const OpContext &context, const ConvolutionShape &shape, const LayerWeights &layer) {
    if (context.op.is_binary_convolution())
        return build_binary_convolution(context, shape);
    Epilogue epilogue{layer.bias_values(), context.step.neuron, context.result.format};
    if (layer.convolution.sub_pixel_scale_factor > 1)
        return build_sub_pixel(context, shape, layer, epilogue);
    epilogue.addend = context.addend;
    epilogue.result = context.result.data;
    const auto stored = context.step.normalization == MPSNN_NO_INDEX
                            ? nullptr
                            : std::make_shared<StoredNormalization>(
                                  context.ir.layers[context.ir.ops[context.step.normalization].layer]);
    epilogue.normalization = stored ? &stored->terms : nullptr;
    const auto pass = shape.is_transposed ? convolution_backward_data : convolution_forward;
    return [stored, x = context.sources[0].data, y = context.result.data,
            convolve = pass(shape, layer, epilogue, context.workspace)](const RunArgs &) {
        if (stored)
            stored->refresh();
        convolve(x, y);
    };
}

// Computes the input gradient if anything reads it, and the weight and bias gradients of a trained layer.
Kernel build_gradient(const OpContext &context, const ConvolutionShape &shape, const LayerWeights &layer) {
    DataPass backward_data;
    BackwardWeightsPass backward_weights;
    std::optional<BiasGradient> backward_bias;
    if (context.step.result_is_read)
        backward_data = (shape.is_transposed ? convolution_forward : convolution_backward_data)(
            shape, layer, {nullptr, std::nullopt, context.result.format}, context.workspace);
    if (context.op.updates) {
        backward_weights = convolution_backward_weights(shape, context.workspace);
        backward_bias.emplace(context.sources[0], context.workspace);
    }
    return
        [backward_data = std::move(backward_data), backward_weights = std::move(backward_weights),
         backward_bias, dy = context.sources[0].data, x = context.sources.back().data,
         dx = context.result.data, swaps = shape.is_transposed, saved = context.saved](const RunArgs &run) {
            if (backward_data)
                backward_data(dy, dx);
            if (!backward_weights)
                return;
            const StateParts &state = run.states.empty() ? saved->states[0] : run.states[0].parts;
            float *dw = state[MPSNN_PART_WEIGHT_GRADIENT]->floats_to_overwrite();
            swaps ? backward_weights(x, dy, dw) : backward_weights(dy, x, dw);
            (*backward_bias)(state[MPSNN_PART_BIAS_GRADIENT]->floats());
        };
}

} // namespace

Kernel build_convolution(const OpContext &context) {
    const LayerWeights &layer = context.ir.layers[context.op.layer];
    const Tensor &x = context.sources.back(),
                 &y = context.op.is_gradient ? context.sources[0] : context.result;
    const auto shape = ConvolutionShape::of(context.op, layer, context.geometry, x.batch, x.size, y.size);
    return (context.op.is_gradient ? build_gradient : build_forward)(context, shape, layer);
}

} // namespace engine::cpu
