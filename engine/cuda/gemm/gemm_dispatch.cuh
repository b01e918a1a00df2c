// Picks one of the engine's kernels for the shape of a GEMM. gemm_dense.cu and gemm_implicit.cu instantiate
// these templates separately, so that they compile in parallel.
#pragma once

#include "cuda/gemm/gemm.cuh"
#include "gemm_tiled.cuh"

namespace engine::cuda {

// A group this narrow (as in a depthwise convolution) would leave most of a tile empty, so the two kernels
// below give adjacent groups to adjacent threads instead.
constexpr size_t max_narrow_group = 4;

template <class A, class B>
void thread_per_entry_gemm(const Gemm gemm, const A a, const B b) {
    const Divisor columns(gemm.columns), groups(gemm.groups);
    for_each(size_t{gemm.rows} * gemm.groups * gemm.columns, [=] __device__(size_t row) {
        const auto column = uint32_t(columns.divmod(row)), group = uint32_t(groups.divmod(row));
        float sum = 0;
        for (uint32_t k = 0; k < gemm.depth; k++)
            sum += a.at(group, uint32_t(row), k) * b.at(group, column, k);
        gemm.store(group, uint32_t(row), column, sum);
    });
}

struct Entry {
    uint32_t group, row, column;
};

struct EntryIndexer {
    __device__ Entry operator()(size_t, size_t index) const {
        const auto row = uint32_t(rows.divmod(index)), group = uint32_t(groups.divmod(index));
        return {group, row, uint32_t(index)};
    }
    Divisor rows, groups;
};

// For few entries with a long K, as in a depthwise weight gradient. Many threads share each entry's sum.
template <class A, class B>
void column_sum_gemm(const Gemm gemm, const A a, const B b) {
    const EntryIndexer entries{gemm.rows, gemm.groups};
    sum_columns(
        1, gemm.depth, size_t{gemm.rows} * gemm.groups * gemm.columns, entries,
        [=] __device__(const Entry &e, size_t k) {
            return Pair{a.at(e.group, e.row, uint32_t(k)) * b.at(e.group, e.column, uint32_t(k)), 0};
        },
        [=] __device__(size_t, size_t index, double sum, double) {
            const Entry e = entries(0, index);
            gemm.store(e.group, e.row, e.column, float(sum));
        });
}

template <class A, class B>
void dispatch_gemm(const Gemm &gemm, const A &a, const B &b) {
    if constexpr (A::is_k_major) {
        if (gemm.groups > 1 && gemm.columns <= max_narrow_group)
            return thread_per_entry_gemm(gemm, a, b);
    } else if (gemm.groups > 1 && gemm.rows <= max_narrow_group)
        return column_sum_gemm(gemm, a, b);
    tiled_gemm(gemm, a, b);
}

} // namespace engine::cuda
