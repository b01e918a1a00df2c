// The sizes of one convolution, and the three passes that every kind of convolution is made of.
#pragma once

#include "cpu/isa.h"
#include "cpu/program.h"

namespace engine::cpu {

inline size_t extent(size_t kernel, size_t dilation) { return checked_product({kernel - 1, dilation}) + 1; }

struct ConvolutionShape {
    size_t batch, groups;
    mpsnn_size source, result;
    mpsnn_geometry geometry;
    // It stands for a transposed convolution from its result to its source, whose weights have the outputs
    // and the inputs of a group exchanged, and the taps in reverse.
    bool is_mirror = false;

    size_t inputs() const { return source.channels / groups; } // of one group, as is the next
    size_t outputs() const { return result.channels / groups; }
    size_t taps() const { return geometry.window.kernel_height * geometry.window.kernel_width; }
    size_t patch() const { return taps() * inputs(); }
    size_t result_pixels() const { return batch * result.height * result.width; }
    // Depthwise, or in groups so narrow that several fill a vector.
    bool is_depthwise() const {
        return groups > 1 && inputs() == outputs() && inputs() < isa().lanes && isa().lanes % inputs() == 0;
    }
    // At a stride of 1, the convolution that gives the data gradient of this one.
    ConvolutionShape mirrored() const;

    // The output is counted over all groups, and the input within its group.
    size_t weight_index(size_t output, size_t tap, size_t input) const {
        if (!is_mirror)
            return output * patch() + tap * inputs() + input;
        return ((output / outputs() * inputs() + input) * taps() + taps() - 1 - tap) * outputs() +
               output % outputs();
    }
    size_t first_weight(size_t group) const { return weight_index(group * outputs(), 0, 0); }
};

// What happens to sums before they are stored.
struct Ending {
    const float *biases = nullptr;
    std::optional<mpsnn_neuron> neuron;
    uint32_t format = MPSNN_FORMAT_FLOAT32;
    // With either of these, the neuron is a ReLU and the format a float. See Epilogue.
    const Affine *normalization = nullptr;
    Place addend{}, result{};

    // If a product can do it all on its way out.
    std::optional<Epilogue> epilogue() const;
    void apply(float *values, size_t pixels, size_t channels) const;
    void apply_in_parallel(float *values, size_t pixels, size_t channels) const;
};

// From the source to the result, and back again. Each keeps a reference to the layer.
using Pass = std::function<void(const float *from, float *to)>;
Pass gathering(const ConvolutionShape &shape, const Layer &layer, const Ending &ending, Scratch &scratch);
Pass scattering(const ConvolutionShape &shape, const Layer &layer, const Ending &ending, Scratch &scratch);
using WeightPass = std::function<void(const float *dy, const float *x, float *dw)>;
WeightPass weighing(const ConvolutionShape &shape, Scratch &scratch);

// The same three without a matrix product. Of these, only the first has an ending.
Pass depthwise_gathering(const ConvolutionShape &shape, const Layer &layer, const Ending &ending,
                         Scratch &scratch);
Pass depthwise_scattering(const ConvolutionShape &shape, const Layer &layer, Scratch &scratch);
WeightPass depthwise_weighing(const ConvolutionShape &shape, Scratch &scratch);

// The plain loops that the fast ones are checked against.
void reference_convolution(const ConvolutionShape &shape, const float *x, const float *w, float *y);
void reference_data_gradient(const ConvolutionShape &shape, const float *dy, const float *w, float *dx);
void reference_weight_gradient(const ConvolutionShape &shape, const float *dy, const float *x, float *dw);

Kernel build_binary_convolution(const Site &site, const ConvolutionShape &shape);

} // namespace engine::cpu
