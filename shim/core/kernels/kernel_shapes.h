// What an image kernel reads of its sources, and the result that its family's rule gives for that.
#pragma once

#include "kernels/kernel_operands.h"
#include "ops/padding.h"

#include <algorithm>

namespace core {

inline bool is_fully_connected(const KernelSettings &k) {
    return mpsnn_is_fully_connected(k.operation.family->id, k.operation.kind);
}

// What is left of `size` from `first` on, and at most `most`.
inline uint64_t remaining(uint64_t size, uint64_t first, uint64_t most) {
    return first < size ? std::min(most, size - first) : 0;
}

class KernelShapes {
public:
    // `k` is a copy of the kernel's settings. A gradient's are completed from its state.
    KernelShapes(KernelSettings &k, const Operands &o);
    // For a destination that is made.
    OutputShape infer_shape(uint64_t padding) const;
    // For one that is given. Of a kernel that fills any clip, only the channels count.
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
    const Operands &o_;
};

} // namespace core
