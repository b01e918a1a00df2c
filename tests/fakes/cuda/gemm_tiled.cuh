// Plain loops in place of engine/cuda/native/gemm_tiled.cuh.
#pragma once

#include "cuda/gemm/gemm.cuh"

namespace engine::cuda {

template <class Operand>
void load_along_k(const Operand &operand, uint32_t group, uint32_t index, std::vector<float>::iterator values,
                  uint32_t depth) {
    for (uint32_t k = 0; k < depth; k++)
        values[k] = operand.at(group, index, k);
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
void tiled_gemm(const Gemm &gemm, const A &a, const B &b) {
    for_each(gemm.groups, [=](size_t index) {
        const auto group = uint32_t(index);
        std::vector<float> left(gemm.depth), right(size_t{gemm.columns} * gemm.depth);
        for (uint32_t column = 0; column < gemm.columns; column++)
            load_along_k(b, group, column, right.begin() + ptrdiff_t{column} * gemm.depth, gemm.depth);
        for (uint32_t row = 0; row < gemm.rows; row++) {
            load_along_k(a, group, row, left.begin(), gemm.depth);
            for (uint32_t column = 0; column < gemm.columns; column++)
                gemm.store(group, row, column,
                           dot_product(left.data(), right.data() + size_t{column} * gemm.depth, gemm.depth));
        }
    });
}

} // namespace engine::cuda
