// What an image kernel reads of its sources, and the result that its family's rule gives for that.
#pragma once

#include "kernels/kernel_operands.h"
#include "ops/padding.h"

#include <algorithm>

namespace core {

inline bool is_full(const KernelSettings &k) {
    return k.is(MPSNN_FAMILY_CONVOLUTION) && is_fully_connected(k.operation.kind);
}

// What is left of `size` from `first` on, and at most `most`.
inline uint64_t rest(uint64_t size, uint64_t first, uint64_t most) {
    return first < size ? std::min(most, size - first) : 0;
}

class Layout {
public:
    // `k` is a copy of the kernel's settings. A gradient's are completed from its state.
    Layout(KernelSettings &k, const Operands &o);
    // For a destination that is made.
    Placement place(uint64_t padding) const;
    // For one that is given. Of a kernel that fills any clip, only the channels count.
    mpsnn_size result() const;

    std::vector<mpsnn_source_region> source_regions;

private:
    void inherit(const Use &forward);
    uint64_t channels_needed(size_t source) const;
    mpsnn_source_region read(size_t source) const;
    Arrival arrival_from(size_t first, uint64_t padding) const;
    Placement apply(const Arrival &arrival) const;
    void require_size(size_t source, const mpsnn_size &wanted, bool with_channels, const char *whose) const;
    mpsnn_size gradient_size() const;

    KernelSettings &k_;
    NodeSettings &s_;
    const Operands &o_;
};

} // namespace core
