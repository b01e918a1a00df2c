// What each family of forward kernels reads, and what its operation makes of it. See docs/kernels.md.
#pragma once

#include "ops/gather_map.h"
#include "ops/weights.h"

namespace engine {

struct KernelMapping {
    std::vector<GatherMap> sources; // of the channels that are read
    mpsnn_geometry geometry{};
    GatherMap result{}; // from the operation's result to the clip
};

// `layer` is needed for a convolution.
KernelMapping mapping_of(const mpsnn_kernel_invocation &call, const LayerWeights *layer);

} // namespace engine
