// The three passes that every kind of convolution is made of.
#pragma once

#include "cuda/gemm/gemm.cuh"
#include "cuda/runtime/libraries.h"

namespace engine::cuda {

// From the source to the result, back again, and from both to the weights.
void convolution_forward(const ConvolutionShape &shape, const float *x, const float *w, float *y,
                         const Epilogue &epilogue);
void convolution_backward_data(const ConvolutionShape &shape, const float *dy, const float *w, float *dx,
                               const Epilogue &epilogue);
void convolution_backward_weights(const ConvolutionShape &shape, const float *dy, const float *x, float *dw);

// As convolve_with_cudnn(), but with an ending. It takes square kernels of 3 and 5 at a stride of 1.
bool winograd_convolution(Direction pass, const ConvolutionShape &shape, const float *x, const float *w,
                          const float *y, const Epilogue &epilogue);
// After cuDNN's Winograd: it computes again the sums that are not finite, and applies the ending to all.
void finish_after_winograd(Direction pass, const ConvolutionShape &shape, const float *x, const float *w,
                           const float *y, const Epilogue &epilogue);

} // namespace engine::cuda
