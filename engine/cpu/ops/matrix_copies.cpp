// Copies between matrices, and between matrices and images.
#include "base/command.h"
#include "base/thread_pool.h"
#include "cpu/ops/matrix_kernels.h"

#include <cstring>

namespace engine::cpu {
namespace {

void copy_element(const std::byte *from, std::byte *to, size_t bytes) {
    // With a constant length, each memmove compiles to a single move.
    bytes == 4   ? std::memmove(to, from, 4)
    : bytes == 2 ? std::memmove(to, from, 2)
    : bytes == 1 ? std::memmove(to, from, 1)
                 : std::memmove(to, from, 8);
}

// Empty if there is no vector.
std::vector<size_t> order_of(const MatrixView &vector, size_t count, size_t available) {
    std::vector<size_t> order(vector ? count : 0);
    for (size_t i = 0; i < order.size(); i++)
        order[i] = index_at(vector, i, available - 1);
    return order;
}

void transpose(const std::byte *from, std::byte *to, size_t rows, size_t columns, size_t bytes) {
    for (size_t i = 0; i < rows; i++)
        for (size_t j = 0; j < columns; j++)
            copy_element(from + (i * columns + j) * bytes, to + (j * rows + i) * bytes, bytes);
}

} // namespace

size_t index_at(const MatrixView &vector, size_t index, size_t highest) {
    const size_t value = reinterpret_cast<const uint32_t *>(vector.address(0))[index];
    if (value > highest)
        throw ValueError{index_outside};
    return value;
}

MatrixView window_at(const MatrixView &matrix, const MatrixView &vector, size_t index, size_t rows,
                     size_t columns) {
    if (!vector)
        return matrix;
    const size_t row = index_at(vector, index, matrix.rows - rows),
                 column = index_at(vector, index + 1, matrix.columns - columns);
    return matrix.part(row, column, matrix.rows - row, matrix.columns - column);
}

void copy_rows(const MatrixView &from, const MatrixView &to, bool adds) {
    from.allocate();
    to.allocate();
    parallel_ranges(to.rows, to.columns / 4, [&](size_t row, size_t end) {
        for (; row < end; row++)
            if (adds)
                to.add(row, from.at(row));
            else if (from.data_type == to.data_type)
                std::memcpy(to.address(row), from.address(row), to.columns * to.element_bytes());
            else if (from.data_type == MPSNN_DATA_TYPE_FLOAT32)
                to.store(row, from.at(row));
            else
                from.load(row, to.at(row));
    });
}

MatrixView as_floats(const MatrixView &rows) {
    if (!rows || rows.data_type == MPSNN_DATA_TYPE_FLOAT32)
        return rows.allocate();
    const MatrixView floats = MatrixView::create(rows.rows, rows.columns);
    copy_rows(rows, floats);
    return floats;
}

// Offsets and permutations index the matrices as stored, before any transpose. A permutation gives the
// destination of each row or column (docs/fidelity.md, recurrent-18).
void copy_matrices(const MatrixWork &w) {
    const bool transposes_source = w.kernel.transposes[0], transposes_result = w.kernel.transposes[1];
    const bool transposes = transposes_source != transposes_result;
    const size_t rows = transposes_result ? w.columns : w.rows,
                 columns = transposes_result ? w.rows : w.columns;
    const auto offset = [&](size_t index, size_t highest) {
        return w.offsets ? index_at(w.offsets, index, highest) : 0;
    };
    // A gather has a copy for each row, so a copy allocates nothing unless it permutes.
    for (size_t n = 0; n < w.sources.size(); n++) {
        const MatrixView &from = w.sources[n], &to = w.results[n];
        const std::byte *first =
            from.address(offset(4 * n, from.rows - (transposes ? columns : rows)),
                         offset(4 * n + 1, from.columns - (transposes ? rows : columns)));
        const size_t top = offset(4 * n + 2, to.rows - (w.row_order ? 1 : rows)),
                     left = offset(4 * n + 3, to.columns - (w.column_order ? 1 : columns));
        std::byte *corner = to.address(top, left);
        const auto down = order_of(w.row_order, rows, to.rows - top),
                   across = order_of(w.column_order, columns, to.columns - left);
        const size_t bytes = to.element_bytes(), step = transposes ? from.row_bytes : bytes;
        const auto copy = [&](size_t i, size_t end) {
            for (; i < end; i++) {
                const std::byte *source = first + i * (transposes ? bytes : from.row_bytes);
                std::byte *result = corner + (w.row_order ? down[i] : i) * to.row_bytes;
                if (!transposes && !w.column_order)
                    std::memmove(result, source, columns * bytes);
                else
                    for (size_t j = 0; j < columns; j++)
                        copy_element(source + j * step, result + (w.column_order ? across[j] : j) * bytes,
                                     bytes);
            }
        };
        // A permutation may name a row twice, and threads would then race for that row.
        w.row_order || rows == 1 ? copy(0, rows) : parallel_ranges(rows, columns, copy);
    }
}

void copy_images(const MatrixWork &w) {
    const bool to_images = w.kernel.kind == MPSNN_MATRIX_TO_IMAGE;
    const MatrixView &matrix = (to_images ? w.sources : w.results)[0].allocate();
    const mpsnn_size size = w.images[0].size;
    const size_t pixels = size.width * size.height, bytes = matrix.element_bytes();
    const bool channels_last = w.kernel.data_layout == MPSNN_DATA_LAYOUT_HEIGHT_X_WIDTH_X_FEATURE_CHANNELS;
    std::vector<std::byte> transposed(channels_last ? 0 : w.columns * bytes);
    for (size_t row = 0; row < w.rows; row++) {
        const Image &image = w.images[w.images.size() == 1 ? 0 : row];
        const mpsnn_box box{w.images.size() == 1 ? row : 0, 0, 0, 0, size};
        std::byte *dense = channels_last ? matrix.address(row) : transposed.data();
        if (to_images && !channels_last)
            transpose(matrix.address(row), dense, size.channels, pixels, bytes);
        to_images ? image.write(box, dense) : image.read(box, dense);
        if (!to_images && !channels_last)
            transpose(dense, matrix.address(row), pixels, size.channels, bytes);
    }
}

} // namespace engine::cpu
