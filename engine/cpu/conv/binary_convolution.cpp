// Binary convolution, as an ordinary one over signs or bits. Their sums are exact in float32, and a tap
// beyond a zero edge adds nothing.
#include "base/thread_pool.h"
#include "cpu/conv/convolution.h"
#include "formulas/binary.h"

#include <cmath>

namespace engine::cpu {
namespace {

// The mean, over each window, of the mean magnitude of a pixel's channels.
struct Beta {
    Beta(ConvolutionShape shape, Scratch &scratch)
        : magnitudes(shape.batch * shape.source.height * shape.source.width), values(shape.result_pixels()) {
        shape.source.channels = shape.result.channels = 1;
        box.weights = make_floats(shape.taps());
        std::fill_n(box.weights->floats(), shape.taps(), 1 / static_cast<float>(shape.taps()));
        average = gathering(shape, box, {}, scratch);
    }

    std::vector<float> magnitudes, values;
    Layer box;
    Pass average;
};

class BinaryConvolution {
public:
    BinaryConvolution(const Site &site, const ConvolutionShape &shape)
        : x_(site.sources[0]), y_(site.result), type_(site.op.parameters.binary.type), scratch_(site.scratch),
          terms_(site.op, x_.size.channels, y_.size.channels) {
        const mpsnn_binary_convolution &settings = site.op.parameters.binary;
        const Layer &layer = site.model.layers[site.op.layer];
        ending_ = {terms_.uses_layers_biases ? layer.bias_values()
                                             : site.op.arrays[MPSNN_OUTPUT_BIASES].values,
                   site.step.neuron, y_.format};
        convolve_ = gathering(shape, layer, {}, site.scratch);
        if (settings.flags & MPSNN_BINARY_CONVOLUTION_FLAGS_USE_BETA_SCALING)
            beta_ = std::make_shared<Beta>(shape, site.scratch);
        site.scratch.reserve(Scratch::Staged, x_.count());
    }

    void operator()(const Run &) const {
        float *staged = scratch_[Scratch::Staged];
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
            ending_.apply(y_.data + begin * channels, end - begin, channels);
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
    const Scratch &scratch_;
    BinaryTerms terms_;
    Ending ending_;
    Pass convolve_;
    std::shared_ptr<Beta> beta_;
};

} // namespace

Kernel build_binary_convolution(const Site &site, const ConvolutionShape &shape) {
    return BinaryConvolution(site, shape);
}

} // namespace engine::cpu
