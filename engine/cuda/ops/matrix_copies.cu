// Copies between matrices, and between matrices and images.
#include "cuda/ops/matrix_kernels.cuh"

namespace engine::cuda {
namespace {

bool are_same(const MatrixView &a, const MatrixView &b) {
    return a.memory == b.memory && a.offset == b.offset && a.rows == b.rows && a.columns == b.columns &&
           a.row_bytes == b.row_bytes && a.data_type == b.data_type;
}

} // namespace

MatrixView uninitialized_matrix(size_t rows, size_t columns) {
    return {uninitialized_floats(checked_product({rows, columns})), 0, rows, columns,
            columns * sizeof(float)};
}

void copy_rows(const MatrixView &source, const MatrixView &destination, bool adding) {
    const DeviceMatrix from(source), to(destination);
    const Divisor columns(to.columns);
    const size_t adds = adding;
    for_each(to.rows * to.columns, [=] __device__(size_t row) {
        const size_t column = columns.divmod(row);
        if (!adds && from.type == to.type)
            copy_element(from, row, column, to, row, column);
        else
            to.store(row, column,
                     adds ? to.load(row, column) + from.load(row, column) : from.load(row, column));
    });
}

// Offsets index a matrix as it is stored, not as it is transposed. A permutation (`row_order`,
// `column_order`) gives the destination of each row or column.
void copy_matrices(const MatrixWork &w) {
    const bool transposes_result = w.kernel.transposes[1];
    const size_t transposed = !!w.kernel.transposes[0] != transposes_result,
                 rows = transposes_result ? w.columns : w.rows,
                 columns = transposes_result ? w.rows : w.columns;
    const IndexVector offsets(w.offsets), row_order(w.row_order), column_order(w.column_order);
    const Divisor down(rows), across(columns);
    // One launch serves each run of copies between the same two matrices, such as all the rows of a gather.
    for (size_t first = 0, end = 0; first < w.sources.size(); first = end) {
        while (end < w.sources.size() && are_same(w.sources[end], w.sources[first]) &&
               are_same(w.results[end], w.results[first]))
            end++;
        const DeviceMatrix from(w.sources[first]), to(w.results[first]);
        for_each((end - first) * rows * columns, [=] __device__(size_t index) {
            const size_t j = across.divmod(index);
            const size_t i = down.divmod(index);
            const size_t n = first + index;
            const size_t top = offsets.at(4 * n + 2, to.rows - (row_order.entries ? 1 : rows)),
                         left = offsets.at(4 * n + 3, to.columns - (column_order.entries ? 1 : columns));
            copy_element(
                from, offsets.at(4 * n, from.rows - (transposed ? columns : rows)) + (transposed ? j : i),
                offsets.at(4 * n + 1, from.columns - (transposed ? rows : columns)) + (transposed ? i : j),
                to, top + row_order.at(i, to.rows - top - 1, i),
                left + column_order.at(j, to.columns - left - 1, j));
        });
    }
}

void copy_images(const MatrixWork &w) {
    const bool to_images = w.kernel.kind == MPSNN_MATRIX_TO_IMAGE, is_one = w.images.size() == 1;
    const bool channels_last = w.kernel.data_layout == MPSNN_DATA_LAYOUT_HEIGHT_X_WIDTH_X_FEATURE_CHANNELS;
    const DeviceMatrix matrix((to_images ? w.sources : w.results)[0]);
    const ImageView *views = views_of({w.images.data(), is_one ? 1 : w.rows, 0, is_one ? w.rows : 1});
    const mpsnn_size size = w.images[0].size;
    const Positions positions(size);
    for_each(w.rows * elements(size), [=] __device__(size_t i) {
        const Position at = positions[i];
        const size_t pixel = at.y * size.width + at.x;
        const size_t column = channels_last ? pixel * size.channels + at.channel
                                            : at.channel * size.width * size.height + pixel;
        if (matrix.type == MPSNN_DATA_TYPE_UNORM8) {
            uint8_t &in_image = views[at.image].element<uint8_t>(at.x, at.y, at.channel),
                    &in_matrix = matrix.element<uint8_t>(at.image, column);
            (to_images ? in_image : in_matrix) = to_images ? in_matrix : in_image;
        } else if (to_images)
            views[at.image].store(at.x, at.y, at.channel, matrix.load(at.image, column));
        else
            matrix.store(at.image, column, views[at.image].load(at.x, at.y, at.channel));
    });
}

} // namespace engine::cuda
