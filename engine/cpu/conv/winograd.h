// Convolutions of stride 1 by Winograd's minimal filtering, which takes up to four times fewer
// multiplications. Its transforms mix the pixels of a tile, and subtract infinities, so whatever comes out
// not finite is computed again directly.
#pragma once

#include "cpu/conv/convolution.h"

namespace engine::cpu {

// Each gives an empty function where the plain product is likely to be faster.
DataPass winograd_forward(const ConvolutionShape &shape, const LayerWeights &layer, const Epilogue &epilogue,
                          Workspace &workspace);
BackwardWeightsPass winograd_backward_weights(const ConvolutionShape &shape, Workspace &workspace);

} // namespace engine::cpu
