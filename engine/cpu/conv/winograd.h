// Convolutions of stride 1 by Winograd's minimal filtering, which takes up to four times fewer
// multiplications. Its transforms mix the pixels of a tile, and subtract infinities, so whatever comes out
// not finite is computed again directly.
#pragma once

#include "cpu/conv/convolution.h"

namespace engine::cpu {

// Each gives an empty function where the plain product is likely to be faster.
Pass winograd_gathering(const ConvolutionShape &shape, const Layer &layer, const Ending &ending,
                        Scratch &scratch);
WeightPass winograd_weighing(const ConvolutionShape &shape, Scratch &scratch);

} // namespace engine::cpu
