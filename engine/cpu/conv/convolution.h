// The three passes of a convolution on the CPU: forward, backward data (the input gradient) and backward
// weights (the weight gradient). Each function picks an algorithm once, and returns a callable that runs it.
#pragma once

#include "cpu/program.h"
#include "cpu/simd/isa.h"
#include "plan/convolution_shape.h"

namespace engine::cpu {

// Whether the depthwise kernels apply. They also take groups so narrow that several fill a vector.
inline bool is_depthwise(const ConvolutionShape &s) {
    return s.groups > 1 && s.inputs() == s.outputs() && s.inputs() < isa().lanes &&
           isa().lanes % s.inputs() == 0;
}

// The epilogue: what is applied to a convolution's sums before they are stored.
struct Epilogue {
    const float *biases = nullptr;
    std::optional<mpsnn_neuron> neuron;
    uint32_t format = MPSNN_FORMAT_FLOAT32;
    // With a normalization or an addend, any neuron is a rectifier, and the format is a float.
    const Affine *normalization = nullptr;
    TensorPointer addend{}, result{};

    // The same epilogue in the form that the inner loops apply while storing, if it has one.
    std::optional<FusedEpilogue> fused() const;
    void apply(float *values, size_t pixels, size_t channels) const;
    void apply_in_parallel(float *values, size_t pixels, size_t channels) const;
};

// A forward or backward-data pass. It keeps a reference to the layer.
using DataPass = std::function<void(const float *from, float *to)>;
DataPass convolution_forward(const ConvolutionShape &shape, const LayerWeights &layer,
                             const Epilogue &epilogue, Workspace &workspace);
DataPass convolution_backward_data(const ConvolutionShape &shape, const LayerWeights &layer,
                                   const Epilogue &epilogue, Workspace &workspace);
using BackwardWeightsPass = std::function<void(const float *dy, const float *x, float *dw)>;
BackwardWeightsPass convolution_backward_weights(const ConvolutionShape &shape, Workspace &workspace);
BackwardWeightsPass gemm_backward_weights(const ConvolutionShape &shape, Workspace &workspace);

// The depthwise algorithms, which use no GEMM.
DataPass depthwise_forward(const ConvolutionShape &shape, const LayerWeights &layer, const Epilogue &epilogue,
                           Workspace &workspace);
DataPass depthwise_backward_data(const ConvolutionShape &shape, const LayerWeights &layer,
                                 Workspace &workspace);
BackwardWeightsPass depthwise_backward_weights(const ConvolutionShape &shape, Workspace &workspace);

// Plain loops in double precision, which the fast algorithms are tested against.
void reference_forward(const ConvolutionShape &shape, const float *x, const float *w, float *y);
void reference_backward_data(const ConvolutionShape &shape, const float *dy, const float *w, float *dx);
void reference_backward_weights(const ConvolutionShape &shape, const float *dy, const float *x, float *dw);

Kernel build_binary_convolution(const OpContext &context, const ConvolutionShape &shape);

} // namespace engine::cpu
