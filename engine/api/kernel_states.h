// Gradient states of stand-alone kernels.
#pragma once

#include "plan/program.h"

namespace engine {

// Makes the states for a forward encode. Most hold no memory, since the core records the settings.
std::vector<State> make_states(const mpsnn_kernel_encoding &encoding, const LayerWeights *layer,
                               Memory::When when);

// Adds the encode's labels, or its states if they hold values, to `run`. `size` is the result's size.
void bind_states(RunArgs &run, const mpsnn_kernel_encoding &encoding, const mpsnn_op &op,
                 const mpsnn_size &size, const LayerWeights *layer);

} // namespace engine
