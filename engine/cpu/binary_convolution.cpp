// Binary convolution, as an ordinary one over signs or bits. Their sums are exact in float32, and a tap
// beyond a zero edge adds nothing.
#include "cpu/convolution.h"
#include "cpu/threads.h"

#include <cmath>

namespace engine::cpu {
namespace {

// A value for each channel: the node's own, or else `otherwise`.
std::vector<float> terms_of(const Op &op, size_t which, size_t channels, float otherwise) {
    const float *values = op.parameters.binary.has_terms ? op.arrays[which].values : nullptr;
    return values ? std::vector<float>(values, values + channels) : std::vector<float>(channels, otherwise);
}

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
          input_biases_(terms_of(site.op, MPSNN_INPUT_BIASES, x_.size.channels, 0)),
          input_scales_(terms_of(site.op, MPSNN_INPUT_SCALES, x_.size.channels, 1)) {
        const mpsnn_binary_convolution &settings = site.op.parameters.binary;
        const Layer &layer = site.model.layers[site.op.layer];
        scales_ =
            terms_of(site.op, MPSNN_OUTPUT_SCALES, y_.size.channels, settings.has_terms ? 1 : settings.scale);
        ending_ = {settings.has_terms ? site.op.arrays[MPSNN_OUTPUT_BIASES].values : layer.bias_values(),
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
                    y_.data[pixel * channels + c] *= scales_[c] * beta;
            }
            ending_.apply(y_.data + begin * channels, end - begin, channels);
        });
    }

private:
    void stage(size_t pixel, float *values) const {
        const size_t channels = x_.size.channels;
        const float *x = x_.data + pixel * channels;
        for (size_t c = 0; c < channels; c++)
            values[c] = (x[c] + input_biases_[c]) * input_scales_[c];
        if (beta_) {
            double total = 0;
            for (size_t c = 0; c < channels; c++)
                total += std::fabs(values[c]);
            beta_->magnitudes[pixel] = static_cast<float>(total / static_cast<double>(channels));
        }
        if (type_ == MPSNN_BINARY_CONVOLUTION_TYPE_BINARY_WEIGHTS)
            return;
        const float negative = type_ == MPSNN_BINARY_CONVOLUTION_TYPE_XNOR ? -1 : 0;
        for (size_t c = 0; c < channels; c++)
            values[c] = values[c] < 0 ? negative : 1;
    }

    Tensor x_, y_;
    uint32_t type_;
    const Scratch &scratch_;
    std::vector<float> input_biases_, input_scales_, scales_;
    Ending ending_;
    Pass convolve_;
    std::shared_ptr<Beta> beta_;
};

} // namespace

Kernel build_binary_convolution(const Site &site, const ConvolutionShape &shape) {
    return BinaryConvolution(site, shape);
}

} // namespace engine::cpu
