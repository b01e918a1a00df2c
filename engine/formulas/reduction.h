// Reductions: sum, mean, minimum, maximum and their indices, and the weighted reductions.
#pragma once

#include "formulas/range.h"

namespace engine {

// The pixels of a source that lie inside the node's source clip rectangle.
struct ReducedPart {
    ReducedPart(const mpsnn_reduction &settings, const mpsnn_size &source)
        : across(clip(settings.clip_rect_source[0], settings.clip_rect_source[3], source.width)),
          down(clip(settings.clip_rect_source[1], settings.clip_rect_source[4], source.height)) {}
    static Range clip(uint64_t origin, uint64_t length, uint64_t extent) {
        return {origin, origin + std::min(length, extent - origin)};
    }

    Range across, down;
};

// Whether x replaces the best so far. Ties keep the first value, and NaN wins (docs/fidelity.md, graph-20).
[[gnu::always_inline]] MPSNN_HOST_DEVICE inline bool replaces(bool wants_maximum, float x, float best) {
    return (wants_maximum ? x > best : x < best) || (x != x && best == best);
}

// Reduces `count` values that lie `step` apart. Only a sum applies the weight.
MPSNN_HOST_DEVICE inline float reduce_values(uint32_t operation, float weight, const float *x, size_t count,
                                             size_t step) {
    if (operation == MPSNN_REDUCE_SUM || operation == MPSNN_REDUCE_MEAN) {
        double total = 0;
        for (size_t i = 0; i < count; i++)
            total += x[i * step];
        return static_cast<float>(operation == MPSNN_REDUCE_SUM ? total * weight
                                                                : total / static_cast<double>(count));
    }
    const bool wants_maximum = operation == MPSNN_REDUCE_MAX || operation == MPSNN_REDUCE_ARGUMENT_MAX;
    size_t best = 0;
    for (size_t i = 1; i < count; i++)
        best = replaces(wants_maximum, x[i * step], x[best * step]) ? i : best;
    return operation >= MPSNN_REDUCE_ARGUMENT_MIN ? static_cast<float>(best) : x[best * step];
}

MPSNN_HOST_DEVICE inline float weighted_reduction(uint32_t kind, float dot_product, const float *weights,
                                                  size_t count) {
    if (kind == MPSNN_WEIGHTED_SUM)
        return dot_product;
    size_t divisor = 0;
    for (size_t c = 0; c < count; c++)
        divisor += kind == MPSNN_WEIGHTED_MEAN || weights[c] != 0;
    return divisor ? dot_product / static_cast<float>(divisor) : 0;
}

} // namespace engine
