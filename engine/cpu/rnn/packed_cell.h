// A cell's matrices, packed once for the many small products of a sequence.
#pragma once

#include "cpu/gemm/prefetch.h"
#include "ops/cell.h"

namespace engine::cpu {

// Pieces of rows and columns that keep a product in cache. Columns start on a panel of any instruction set.
constexpr size_t chunk_rows = 48, chunk_columns = 256;

class PackedCell {
public:
    // Forward, a row of inputs gives one of units. For the gradient the same matrices are used the other way.
    PackedCell(const Cell &cell, const CellWeights &weights, bool for_gradient, Recycler &recycler);

    // sums += a times one of the matrices, unless that is absent. `sums` is the first of the columns, and has
    // room for whole vectors. The columns start on a panel, and end on one or at the matrix's edge.
    void add_gemm(size_t gate, size_t part, const float *a, size_t a_stride, size_t rows, Range columns,
                  float *sums, size_t stride, Prefetches &prefetches) const;

    const float *biases[4] = {}, *diagonals[4] = {};

private:
    struct Matrix {
        float *panels = nullptr;
        size_t depth = 0;
    };
    Matrix matrices_[4][MPSNN_GATE_SOURCE_COUNT];
    std::shared_ptr<Memory> memory_;
    CellWeights weights_;
};

} // namespace engine::cpu
