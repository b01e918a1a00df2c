// The regions that an image kernel reads from its sources, and the size of its result.
#pragma once

#include "kernels/kernel_operands.h"

#include <algorithm>

namespace core {

inline bool is_fully_connected(const KernelSettings &k) {
    return mpsnn_is_fully_connected(k.operation.family->id, k.operation.kind);
}

// The length of the range that starts at `first`, ends by `size`, and has at most `most` elements.
inline uint64_t remaining(uint64_t size, uint64_t first, uint64_t most) {
    return first < size ? std::min(most, size - first) : 0;
}

class KernelShapes {
public:
    // `k` must be a copy of the kernel's settings, because a gradient's are completed from its state.
    KernelShapes(KernelSettings &k, const KernelOperands &o);
    // The shape of a destination that the kernel creates.
    OutputShape infer_shape(uint64_t padding) const;
    // The result size for a given destination. If the kernel can fill any clip, only the channels matter.
    mpsnn_size result() const;

    std::vector<mpsnn_source_region> source_regions;

private:
    void inherit(const KernelInvocation &forward);
    uint64_t channels_needed(size_t source) const;
    mpsnn_source_region source_region(size_t source) const;
    InputShapes input_shapes_from(size_t first, uint64_t padding) const;
    OutputShape run_shape_rule(const InputShapes &inputs) const;
    void require_size(size_t source, const mpsnn_size &wanted, bool with_channels, const char *whose) const;
    mpsnn_size gradient_size() const;

    KernelSettings &k_;
    NodeSettings &s_;
    const KernelOperands &o_;
};

} // namespace core
