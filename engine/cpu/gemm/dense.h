// The matrix kernels, and the pieces of them that recurrent layers use too.
#pragma once

#include "cpu/gemm/scratch.h"
#include "ops/matrix_work.h"

namespace engine::cpu {

void run_matrix_kernel(const MatrixWork &work, Scratch &scratch);
void copy_matrices(const MatrixWork &work);
void copy_images(const MatrixWork &work);

// Between windows of one size. It converts, so one of the two must be float32 unless both have one type.
void copy_rows(const Rows &from, const Rows &to, bool adds = false);
// The rows themselves if they are float32, and else a copy that is.
Rows as_floats(const Rows &rows);
// One row with the sum of each column of `values`, times `factors` where there are any.
Rows column_sums(const Rows &values, const Rows &factors = {});

// Entry `index` of a vector of rows or columns, which the core cannot always check.
size_t index_at(const Rows &vector, size_t index, size_t highest);
// The window of `matrix` whose row and column are entries `index` and `index` + 1 of a vector.
Rows window_at(const Rows &matrix, const Rows &vector, size_t index, size_t rows, size_t columns);

} // namespace engine::cpu
