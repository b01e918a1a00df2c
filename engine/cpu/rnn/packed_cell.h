// An RNN cell's weight matrices, prepacked once for the many small GEMMs of a sequence.
#pragma once

#include "cpu/gemm/prefetch.h"
#include "ops/cell.h"

namespace engine::cpu {

// Chunks that keep a GEMM in cache. The column count is a multiple of every instruction set's panel width.
constexpr size_t chunk_rows = 48, chunk_columns = 256;

class PackedCell {
public:
    // The matrices are packed transposed for the forward pass, and as stored for the backward pass.
    PackedCell(const Cell &cell, const CellWeights &weights, bool for_gradient, Recycler &recycler);

    // sums += a * the gate's matrix, if it exists. `sums` points at the first of `columns`, and is padded to
    // whole vectors. `columns` must start on a panel, and end on one or at the matrix's edge.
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
