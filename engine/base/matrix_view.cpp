// Creates matrix views, and converts their rows to and from float32 on the host.
#include "base/matrix_view.h"

#include "formulas/storage.h"

namespace engine {
namespace {

std::byte *on_host(const MatrixView &r, size_t row) {
    return r.memory->host_bytes() + r.offset + row * r.row_bytes;
}

} // namespace

MatrixView MatrixView::create(size_t rows, size_t columns, Memory::When when, uint32_t data_type,
                              size_t row_bytes) {
    MatrixView made{nullptr, 0, rows, columns, row_bytes, data_type};
    made.row_bytes = std::max(row_bytes, columns * made.element_bytes());
    made.memory = std::make_shared<Memory>(rows * made.row_bytes, when);
    return made;
}

MatrixView MatrixView::of(const mpsnn_rows &r) {
    return {r.buffer ? as<Buffer>(r.buffer).memory : nullptr, r.offset, r.rows, r.columns, r.row_bytes};
}

MatrixView MatrixView::of(const mpsnn_matrix_view &view) {
    const mpsnn_matrix_descriptor &shape = view.shape;
    MatrixView whole = of(mpsnn_rows{view.buffer, view.offset, shape.rows, shape.columns, shape.row_bytes});
    whole.data_type = shape.data_type;
    return whole.part(view.row, view.column, shape.rows - view.row, shape.columns - view.column);
}

MatrixView MatrixView::part(size_t row, size_t column, size_t row_count, size_t column_count) const {
    return {memory,   offset + row * row_bytes + column * element_bytes(), row_count, column_count, row_bytes,
            data_type};
}

void MatrixView::load(size_t row, float *values) const {
    const std::byte *from = on_host(*this, row);
    switch (data_type) {
    case MPSNN_DATA_TYPE_FLOAT16: {
        const auto *halves = reinterpret_cast<const uint16_t *>(from);
        std::transform(halves, halves + columns, values, [](uint16_t half) { return mpsnn_from_half(half); });
        break;
    }
    case MPSNN_DATA_TYPE_INT8: std::copy_n(reinterpret_cast<const int8_t *>(from), columns, values); break;
    case MPSNN_DATA_TYPE_INT16: std::copy_n(reinterpret_cast<const int16_t *>(from), columns, values); break;
    default: std::memmove(values, from, columns * sizeof(float));
    }
}

void MatrixView::store(size_t row, const float *values) const {
    if (data_type == MPSNN_DATA_TYPE_FLOAT16)
        std::transform(values, values + columns, reinterpret_cast<uint16_t *>(on_host(*this, row)),
                       [](float value) { return to_half(value); });
    else
        std::memmove(on_host(*this, row), values, columns * sizeof(float));
}

void MatrixView::add(size_t row, const float *values) const {
    if (data_type == MPSNN_DATA_TYPE_FLOAT16) {
        auto *halves = reinterpret_cast<uint16_t *>(on_host(*this, row));
        std::transform(halves, halves + columns, values, halves,
                       [](uint16_t half, float value) { return to_half(mpsnn_from_half(half) + value); });
    } else {
        auto *sums = reinterpret_cast<float *>(on_host(*this, row));
        std::transform(values, values + columns, sums, sums, std::plus<>());
    }
}

} // namespace engine
