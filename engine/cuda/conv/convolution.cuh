// The three passes of a convolution: forward, backward data and backward weights (the weight gradient).
#pragma once

#include "cuda/gemm/gemm.cuh"
#include "cuda/runtime/libraries.h"

namespace engine::cuda {

// Tensors are dense NHWC. x is the source, y the result and w the weights; dx, dy and dw are their gradients.
void convolution_forward(const ConvolutionShape &shape, const float *x, const float *w, float *y,
                         const Epilogue &epilogue);
void convolution_backward_data(const ConvolutionShape &shape, const float *dy, const float *w, float *dx,
                               const Epilogue &epilogue);
void convolution_backward_weights(const ConvolutionShape &shape, const float *dy, const float *x, float *dw);

// Runs one pass with the engine's Winograd kernels. The operands are as in cudnn_convolution(). Returns false
// if the shape does not suit them: they need a square kernel of 3 or 5 and a stride of 1.
bool winograd_convolution(Direction pass, const ConvolutionShape &shape, const float *x, const float *w,
                          const float *y, const Epilogue &epilogue);
// Follows cuDNN's Winograd: recomputes the sums that are not finite, and applies the epilogue to all sums.
void finish_after_winograd(Direction pass, const ConvolutionShape &shape, const float *x, const float *w,
                           const float *y, const Epilogue &epilogue);

} // namespace engine::cuda
