// Memory that later work will need, for a product to fetch meanwhile.
#pragma once

#include "cpu/simd/isa.h"

#include <array>

namespace engine::cpu {

class ErrandList {
public:
    static constexpr size_t line_floats = 16;

    ErrandList() { errands.next = lines_.data(); }
    ErrandList(const ErrandList &) = delete;

    // Only before any product has run. What does not fit is left out.
    void add(const float *data, size_t floats) {
        const size_t first = errands.count,
                     count = std::min(pieces(floats, line_floats), lines_.size() - first);
        for (size_t i = 0; i < count; i++)
            lines_[first + i] = data + i * line_floats;
        errands.count += count;
    }

    Errands errands; // those that are left

private:
    std::array<const float *, 4096> lines_;
};

} // namespace engine::cpu
