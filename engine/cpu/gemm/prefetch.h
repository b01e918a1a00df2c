// A list of cache lines that later work will need. The GEMM microkernel prefetches them while it computes.
#pragma once

#include "cpu/simd/isa.h"

#include <array>

namespace engine::cpu {

class PrefetchList {
public:
    static constexpr size_t line_floats = 16;

    PrefetchList() { prefetches.next = lines_.data(); }
    PrefetchList(const PrefetchList &) = delete;

    // Call this only before any GEMM has used the list. Lines that do not fit are dropped.
    void add(const float *data, size_t floats) {
        const size_t first = prefetches.count,
                     count = std::min(ceil_div(floats, line_floats), lines_.size() - first);
        for (size_t i = 0; i < count; i++)
            lines_[first + i] = data + i * line_floats;
        prefetches.count += count;
    }

    Prefetches prefetches; // the lines that are not yet prefetched

private:
    std::array<const float *, 4096> lines_;
};

} // namespace engine::cpu
