// A row-major view of a matrix, which keeps the matrix's memory alive.
#pragma once

#include "base/memory.h"

namespace engine {

struct MatrixView {
    std::shared_ptr<Memory> memory; // null for an absent operand
    size_t offset = 0, rows = 0, columns = 0, row_bytes = 0;
    uint32_t data_type = MPSNN_DATA_TYPE_FLOAT32;

    // Makes a matrix of zeros. Its rows have no padding unless `row_bytes` asks for some.
    static MatrixView create(size_t rows, size_t columns, Memory::When when = Memory::When::Now,
                             uint32_t data_type = MPSNN_DATA_TYPE_FLOAT32, size_t row_bytes = 0);
    static MatrixView of(const mpsnn_rows &rows);
    static MatrixView of_floats(void *buffer, size_t offset, size_t count = 0) {
        return of(mpsnn_rows{buffer, offset, 1, count, count * sizeof(float)});
    }
    // Covers the view's first matrix, from the view's origin to the last row and column.
    static MatrixView of(const mpsnn_matrix_view &view);

    explicit operator bool() const { return memory != nullptr; }
    size_t element_bytes() const { return (data_type & 0xFFFF) / 8; }
    size_t stride() const { return row_bytes / element_bytes(); }
    std::byte *address(size_t row, size_t column = 0) const {
        return memory ? memory->bytes() + offset + row * row_bytes + column * element_bytes() : nullptr;
    }
    float *at(size_t row, size_t column = 0) const { return reinterpret_cast<float *>(address(row, column)); }
    // Allocates deferred memory. Call this before a parallel loop, because a task cannot report a failure.
    const MatrixView &allocate() const { return address(0), *this; }

    MatrixView part(size_t row, size_t column, size_t row_count, size_t column_count) const;
    MatrixView top_left(size_t row_count, size_t column_count) const {
        return part(0, 0, row_count, column_count);
    }

    // These convert one row of the host's copy. Integer types can only be loaded.
    void load(size_t row, float *values) const;
    void store(size_t row, const float *values) const;
    void add(size_t row, const float *values) const;
};

} // namespace engine
