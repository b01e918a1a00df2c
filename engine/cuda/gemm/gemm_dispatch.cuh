// Picks a kernel for the shape of a product. The two files that include it can be compiled side by side.
#pragma once

#include "cuda/gemm/gemm.cuh"
#include "tiles.cuh"

namespace engine::cuda {

// Narrow groups would leave a tile empty, so there neighbouring threads take neighbouring groups.
constexpr size_t widest_narrow_group = 4;

template <class A, class B>
void multiply_one_by_one(const Gemm p, const A a, const B b) {
    const Divisor columns(p.columns), groups(p.groups);
    for_each(size_t{p.rows} * p.groups * p.columns, [=] __device__(size_t row) {
        const auto column = uint32_t(columns.take(row)), group = uint32_t(groups.take(row));
        float sum = 0;
        for (uint32_t term = 0; term < p.depth; term++)
            sum += a.at(group, uint32_t(row), term) * b.at(group, column, term);
        p.store(group, uint32_t(row), column, sum);
    });
}

struct Entry {
    uint32_t group, row, column;
};

struct Entries {
    __device__ Entry operator()(size_t, size_t index) const {
        const auto row = uint32_t(rows.take(index)), group = uint32_t(groups.take(index));
        return {group, row, uint32_t(index)};
    }
    Divisor rows, groups;
};

// The same for few entries with many terms.
template <class A, class B>
void multiply_as_sums(const Gemm p, const A a, const B b) {
    const Entries entries{p.rows, p.groups};
    sum_columns(
        1, p.depth, size_t{p.rows} * p.groups * p.columns, entries,
        [=] __device__(const Entry &e, size_t term) {
            return Pair{a.at(e.group, e.row, uint32_t(term)) * b.at(e.group, e.column, uint32_t(term)), 0};
        },
        [=] __device__(size_t, size_t index, double sum, double) {
            const Entry e = entries(0, index);
            p.store(e.group, e.row, e.column, float(sum));
        });
}

template <class A, class B>
void multiply_any(const Gemm &p, const A &a, const B &b) {
    if constexpr (A::inner_is_summed) {
        if (p.groups > 1 && p.columns <= widest_narrow_group)
            return multiply_one_by_one(p, a, b);
    } else if (p.groups > 1 && p.rows <= widest_narrow_group)
        return multiply_as_sums(p, a, b);
    multiply_in_tiles(p, a, b);
}

} // namespace engine::cuda
