// Winograd convolution for a stride of 1, which needs up to four times fewer multiplications. Its transforms
// mix a tile's pixels and can subtract infinities, so any non-finite result is recomputed directly.
#pragma once

#include "cpu/conv/convolution.h"

namespace engine::cpu {

// Each returns an empty function if implicit GEMM is likely to be faster.
DataPass winograd_forward(const ConvolutionShape &shape, const LayerWeights &layer, const Epilogue &epilogue,
                          Workspace &workspace);
BackwardWeightsPass winograd_backward_weights(const ConvolutionShape &shape, Workspace &workspace);

} // namespace engine::cpu
