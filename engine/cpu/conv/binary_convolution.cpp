// Binary convolution, computed as an ordinary convolution of signs or bits. The sums are exact in float32,
// and a tap outside a zero edge adds nothing.
#include "base/thread_pool.h"
#include "cpu/conv/convolution.h"
#include "formulas/binary.h"

#include <cmath>

namespace engine::cpu {
namespace {

// Beta scaling: the mean, over each window, of the mean magnitude of a pixel's channels.
struct Beta {
    Beta(ConvolutionShape shape, Workspace &workspace)
        : magnitudes(shape.batch * shape.source.height * shape.source.width), values(shape.result_pixels()) {
        shape.source.channels = shape.result.channels = 1;
        box.weights = make_floats(shape.taps());
        std::fill_n(box.weights->floats(), shape.taps(), 1 / static_cast<float>(shape.taps()));
        average = convolution_forward(shape, box, {}, workspace);
    }

    std::vector<float> magnitudes, values;
    LayerWeights box;
    DataPass average;
};

class BinaryConvolution {
public:
    BinaryConvolution(const OpContext &context, const ConvolutionShape &shape)
        : x_(context.sources[0]), y_(context.result), type_(context.op.parameters.binary.type),
          workspace_(context.workspace), terms_(context.op, x_.size.channels, y_.size.channels) {
        const mpsnn_binary_convolution &settings = context.op.parameters.binary;
        const LayerWeights &layer = context.ir.layers[context.op.layer];
        epilogue_ = {terms_.uses_layers_biases ? layer.bias_values()
                                               : context.op.arrays[MPSNN_OUTPUT_BIASES].values,
                     context.step.neuron, y_.format};
        convolve_ = convolution_forward(shape, layer, {}, context.workspace);
        if (settings.flags & MPSNN_BINARY_CONVOLUTION_FLAGS_USE_BETA_SCALING)
            beta_ = std::make_shared<Beta>(shape, context.workspace);
        context.workspace.reserve(Workspace::Staged, x_.count());
    }

    void operator()(const RunArgs &) const {
        float *staged = workspace_[Workspace::Staged];
        parallel_ranges(x_.pixels(), x_.size.channels, [&](size_t pixel, size_t end) {
            for (; pixel < end; pixel++)
                stage(pixel, staged + pixel * x_.size.channels);
        });
        convolve_(staged, y_.data);
        if (beta_)
            beta_->average(beta_->magnitudes.data(), beta_->values.data());
        const size_t channels = y_.size.channels;
        parallel_ranges(y_.pixels(), channels, [&](size_t begin, size_t end) {
            for (size_t pixel = begin; pixel < end; pixel++) {
                const float beta = beta_ ? beta_->values[pixel] : 1;
                for (size_t c = 0; c < channels; c++)
                    y_.data[pixel * channels + c] *= terms_.output_scales[c] * beta;
            }
            epilogue_.apply(y_.data + begin * channels, end - begin, channels);
        });
    }

private:
    void stage(size_t pixel, float *values) const {
        const size_t channels = x_.size.channels;
        const float *x = x_.data + pixel * channels;
        for (size_t c = 0; c < channels; c++)
            values[c] = (x[c] + terms_.input_biases[c]) * terms_.input_scales[c];
        if (beta_) {
            double total = 0;
            for (size_t c = 0; c < channels; c++)
                total += std::fabs(values[c]);
            beta_->magnitudes[pixel] = static_cast<float>(total / static_cast<double>(channels));
        }
        for (size_t c = 0; c < channels; c++)
            values[c] = binarized(type_, values[c]);
    }

    Tensor x_, y_;
    uint32_t type_;
    const Workspace &workspace_;
    BinaryTerms terms_;
    Epilogue epilogue_;
    DataPass convolve_;
    std::shared_ptr<Beta> beta_;
};

} // namespace

Kernel build_binary_convolution(const OpContext &context, const ConvolutionShape &shape) {
    return BinaryConvolution(context, shape);
}

} // namespace engine::cpu
