// Which pixels a forward kernel reads, and which part of its result it writes. See docs/kernels.md.
#pragma once

#include "ops/gather_map.h"
#include "ops/weights.h"

namespace engine {

struct KernelMapping {
    std::vector<GatherMap> sources; // these cover only the channels that are read
    mpsnn_geometry geometry{};
    GatherMap result{}; // from the operation's result to the clip rectangle
};

// Only a convolution needs `layer`.
KernelMapping mapping_of(const mpsnn_kernel_invocation &call, const LayerWeights *layer);

} // namespace engine
