// A window of a matrix, as encoded work holds it.
#pragma once

#include "base/memory.h"

namespace engine {

struct MatrixView {
    std::shared_ptr<Memory> memory; // null for an absent operand
    size_t offset = 0, rows = 0, columns = 0, row_bytes = 0;
    uint32_t data_type = MPSNN_DATA_TYPE_FLOAT32;

    // Zeros, with tight rows unless a step is given.
    static MatrixView create(size_t rows, size_t columns, Memory::When when = Memory::When::Now,
                             uint32_t data_type = MPSNN_DATA_TYPE_FLOAT32, size_t row_bytes = 0);
    static MatrixView of(const mpsnn_rows &rows);
    static MatrixView of_floats(void *buffer, size_t offset, size_t count = 0) {
        return of(mpsnn_rows{buffer, offset, 1, count, count * sizeof(float)});
    }
    // From the view's origin to the end of its first matrix.
    static MatrixView of(const mpsnn_matrix_view &view);

    explicit operator bool() const { return memory != nullptr; }
    size_t element_bytes() const { return (data_type & 0xFFFF) / 8; }
    size_t stride() const { return row_bytes / element_bytes(); }
    std::byte *address(size_t row, size_t column = 0) const {
        return memory ? memory->bytes() + offset + row * row_bytes + column * element_bytes() : nullptr;
    }
    float *at(size_t row, size_t column = 0) const { return reinterpret_cast<float *>(address(row, column)); }
    // A temporary gets its memory here. Call it before threads share the rows, where a failure can be
    // reported.
    const MatrixView &allocate() const { return address(0), *this; }

    MatrixView part(size_t row, size_t column, size_t row_count, size_t column_count) const;
    MatrixView top_left(size_t row_count, size_t column_count) const {
        return part(0, 0, row_count, column_count);
    }

    // One row of the CPU's copy, converted. Integers can only be loaded.
    void load(size_t row, float *values) const;
    void store(size_t row, const float *values) const;
    void add(size_t row, const float *values) const;
};

} // namespace engine
