// How a reduction picks its minimum or maximum, and what a weighted one divides by.
#pragma once

#include "mpsnn.h"

namespace engine {

// The first of equals stays (graph question 20). A NaN wins, so that it shows in the result.
[[gnu::always_inline]] inline bool replaces(bool wants_maximum, float x, float best) {
    return (wants_maximum ? x > best : x < best) || (x != x && best == best);
}

inline float weighted_reduction(uint32_t kind, float dot_product, const float *weights, size_t count) {
    if (kind == MPSNN_WEIGHTED_SUM)
        return dot_product;
    size_t divisor = 0;
    for (size_t c = 0; c < count; c++)
        divisor += kind == MPSNN_WEIGHTED_MEAN || weights[c] != 0;
    return divisor ? dot_product / static_cast<float>(divisor) : 0;
}

} // namespace engine
