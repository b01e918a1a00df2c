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
struct Epilogue {
    const float *biases = nullptr;
    std::optional<mpsnn_neuron> neuron;
    uint32_t format = MPSNN_FORMAT_FLOAT32;
    // With either of these, the neuron is a ReLU and the format a float. See Epilogue.
    const Affine *normalization = nullptr;
    TensorPointer addend{}, result{};

    // If a product can do it all on its way out.
    std::optional<FusedEpilogue> fused() const;
    void apply(float *values, size_t pixels, size_t channels) const;
    void apply_in_parallel(float *values, size_t pixels, size_t channels) const;
};

// From the source to the result, and back again. Each keeps a reference to the layer.
using DataPass = std::function<void(const float *from, float *to)>;
DataPass convolution_forward(const ConvolutionShape &shape, const LayerWeights &layer,
                             const Epilogue &epilogue, Workspace &workspace);
DataPass convolution_backward_data(const ConvolutionShape &shape, const LayerWeights &layer,
                                   const Epilogue &epilogue, Workspace &workspace);
using BackwardWeightsPass = std::function<void(const float *dy, const float *x, float *dw)>;
BackwardWeightsPass convolution_backward_weights(const ConvolutionShape &shape, Workspace &workspace);
BackwardWeightsPass gemm_backward_weights(const ConvolutionShape &shape,
                                          Workspace &workspace); // as one product

// The same three without a matrix product. Of these, only the first has an ending.
DataPass depthwise_forward(const ConvolutionShape &shape, const LayerWeights &layer, const Epilogue &epilogue,
                           Workspace &workspace);
DataPass depthwise_backward_data(const ConvolutionShape &shape, const LayerWeights &layer,
                                 Workspace &workspace);
BackwardWeightsPass depthwise_backward_weights(const ConvolutionShape &shape, Workspace &workspace);

// The plain loops that the fast ones are checked against.
void reference_forward(const ConvolutionShape &shape, const float *x, const float *w, float *y);
void reference_backward_data(const ConvolutionShape &shape, const float *dy, const float *w, float *dx);
void reference_backward_weights(const ConvolutionShape &shape, const float *dy, const float *x, float *dw);

Kernel build_binary_convolution(const OpContext &context, const ConvolutionShape &shape);

} // namespace engine::cpu
