// The matrix kernels, and the pieces of them that recurrent layers use too.
#pragma once

#include "cpu/workspace.h"
#include "ops/matrix_work.h"

namespace engine::cpu {

void run_matrix_kernel(const MatrixWork &work, Workspace &workspace);
void copy_matrices(const MatrixWork &work);
void copy_images(const MatrixWork &work);

// Between windows of one size. It converts, so one of the two must be float32 unless both have one type.
void copy_rows(const MatrixView &from, const MatrixView &to, bool adds = false);
// The rows themselves if they are float32, and else a copy that is.
MatrixView as_floats(const MatrixView &rows);
// One row with the sum of each column of `values`, times `factors` where there are any.
MatrixView column_sums(const MatrixView &values, const MatrixView &factors = {});

// Entry `index` of a vector of rows or columns, which the core cannot always check.
size_t index_at(const MatrixView &vector, size_t index, size_t highest);
// The window of `matrix` whose row and column are entries `index` and `index` + 1 of a vector.
MatrixView window_at(const MatrixView &matrix, const MatrixView &vector, size_t index, size_t rows,
                     size_t columns);

} // namespace engine::cpu
