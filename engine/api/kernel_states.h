// The states that image kernels make, and those that an encode works on.
#pragma once

#include "plan/program.h"

namespace engine {

// For an encode of a forward kernel. Most are empty, since the core records the settings.
std::vector<State> make_states(const mpsnn_kernel_encoding &encoding, const LayerWeights *layer,
                               Memory::When when);

// Gives the run the labels, or the states that hold values, for an operation whose result has this size.
void bind_states(RunArgs &run, const mpsnn_kernel_encoding &encoding, const mpsnn_op &op,
                 const mpsnn_size &size, const LayerWeights *layer);

} // namespace engine
