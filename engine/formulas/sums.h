// Blocked summation. A long float32 sum drifts, because each term is rounded to the total's last place.
#pragma once

#include "formulas/range.h"

namespace engine {

// This many terms are summed in float32 before the sum is added to a double-precision total.
constexpr size_t float_sum_terms = 64;

// Sums term(i) for each i below `count`.
template <class Term>
MPSNN_HOST_DEVICE float sum_of(size_t count, const Term &term) {
    const auto part = [&](size_t begin, size_t end) {
        float sum = 0;
        for (size_t i = begin; i < end; i++)
            sum += term(i);
        return sum;
    };
    if (count <= float_sum_terms)
        return part(0, count);
    double total = 0;
    for (size_t begin = 0; begin < count; begin += float_sum_terms)
        total += part(begin, begin + float_sum_terms < count ? begin + float_sum_terms : count);
    return static_cast<float>(total);
}

constexpr size_t max_sum_width = 256;

// Computes `width` sums at once. add(i, continues) writes term i to `sums`, or adds it if `continues`.
template <class Add>
void sum_vectors(size_t count, size_t width, float *sums, const Add &add) {
    double totals[max_sum_width];
    for (size_t begin = 0; begin < count; begin += float_sum_terms) {
        for (size_t i = begin; i < std::min(count, begin + float_sum_terms); i++)
            add(i, i > begin);
        for (size_t k = 0; count > float_sum_terms && k < width; k++)
            sums[k] = static_cast<float>(totals[k] = (begin > 0 ? totals[k] : 0) + sums[k]);
    }
}

} // namespace engine
