// The three passes that every kind of convolution is made of.
#pragma once

#include "cpu/program.h"
#include "cpu/simd/isa.h"
#include "plan/convolution_shape.h"

namespace engine::cpu {

// Depthwise, or in groups so narrow that several fill a vector.
inline bool is_depthwise(const ConvolutionShape &s) {
    return s.groups > 1 && s.inputs() == s.outputs() && s.inputs() < isa().lanes &&
           isa().lanes % s.inputs() == 0;
}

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
WeightPass direct_weighing(const ConvolutionShape &shape, Scratch &scratch); // as one product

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
