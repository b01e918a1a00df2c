// Plain loops in place of engine/cuda/native/tiles.cuh.
#pragma once

#include "cuda/gemm/gemm.cuh"

namespace engine::cuda {

template <class Given>
void unfold(const Given &factor, uint32_t group, uint32_t index, std::vector<float>::iterator terms,
            uint32_t depth) {
    for (uint32_t term = 0; term < depth; term++)
        terms[term] = factor.at(group, index, term);
}

inline float dot_product(const float *a, const float *b, size_t count) {
    double sums[8] = {};
    size_t i = 0;
    for (; i + 8 <= count; i += 8)
        for (size_t lane = 0; lane < 8; lane++)
            sums[lane] += a[i + lane] * b[i + lane];
    for (; i < count; i++)
        sums[0] += a[i] * b[i];
    return float(sums[0] + sums[1] + sums[2] + sums[3] + sums[4] + sums[5] + sums[6] + sums[7]);
}

template <class A, class B>
void multiply_in_tiles(const Gemm &p, const A &a, const B &b) {
    for_each(p.groups, [=](size_t index) {
        const auto group = uint32_t(index);
        std::vector<float> left(p.depth), right(size_t{p.columns} * p.depth);
        for (uint32_t column = 0; column < p.columns; column++)
            unfold(b, group, column, right.begin() + ptrdiff_t{column} * p.depth, p.depth);
        for (uint32_t row = 0; row < p.rows; row++) {
            unfold(a, group, row, left.begin(), p.depth);
            for (uint32_t column = 0; column < p.columns; column++)
                p.store(group, row, column,
                        dot_product(left.data(), right.data() + size_t{column} * p.depth, p.depth));
        }
    });
}

} // namespace engine::cuda
