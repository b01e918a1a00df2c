#include "resources/matrix_window.h"

namespace core {

Window::Window(Ref<Matrix> whole, const Name &its_name)
    : matrix(std::move(whole)), name(its_name), rows(shape().rows), columns(shape().columns) {}

Window::Window(mpsnn_handle handle, uint32_t kind, const Commands &commands, const Name &its_name)
    : Window(find<Matrix>(handle, its_name.c_str()), its_name) {
    if (matrix->kind != kind)
        fail(MPSNN_ERROR_TYPE, name, " is an ", matrix->class_name, "; here it must be an ",
             kind == MPSNN_KIND_VECTOR ? "MPSVector" : "MPSMatrix");
    matrix->require_usable(commands, name.c_str());
}

Window Window::optional(mpsnn_handle handle, uint32_t kind, const Commands &commands, const char *name) {
    return handle ? Window(handle, kind, commands, name) : Window();
}

void Window::require_type(uint32_t data_type) const {
    if (matrix)
        matrix->require_type(data_type, name.c_str());
}

uint32_t Window::require_floats() const {
    return require_float_type(shape().data_type, text(name, " has data_type "));
}

void Window::require_single() const {
    require(shape().matrices == 1, name, " holds ", shape().matrices, " matrices; it must hold 1");
}

void Window::place(Origin at, uint64_t row_count, uint64_t column_count) {
    require(sum({at.row, row_count}) <= shape().rows && sum({at.column, column_count}) <= shape().columns,
            name, " is ", shape().rows, "x", shape().columns, "; it must hold ", row_count, "x", column_count,
            " elements from row ", at.row, " and column ", at.column, " on");
    origin = at;
    rows = row_count;
    columns = column_count;
}

void Window::place_rest(Origin at) {
    require(at.row < shape().rows && at.column < shape().columns, "the origin in ", name, " is row ", at.row,
            " and column ", at.column, "; it must lie within the matrix, which is ", shape().rows, "x",
            shape().columns);
    place(at, shape().rows - at.row, shape().columns - at.column);
}

void Window::place_elements(uint64_t first, uint64_t count, const char *first_name) {
    if (!matrix)
        return;
    if (sum({first, count}) > shape().columns)
        fail(MPSNN_ERROR_VALUE, name, " has length ", shape().columns, "; it must hold ", count, " elements",
             first ? text(" after the ", first, " that ", first_name, " skips") : "");
    place({0, first}, 1, count);
}

void Window::choose_matrix(uint64_t index, const char *index_name) {
    require(index < shape().matrices, index_name, " is ", index, "; it must be below the ", shape().matrices,
            " matrices of ", name);
    shift = index * shape().matrix_bytes;
}

mpsnn_matrix_view Window::view() const {
    if (!matrix)
        return {};
    mpsnn_matrix_view view{matrix->buffer->storage->native.get(), matrix->offset + shift, shape(), origin.row,
                           origin.column};
    view.shape.matrices = 1;
    return view;
}

void Window::add_to(Footprint &footprint, unsigned use) const {
    if (!matrix)
        return;
    const uint64_t unit = element_bytes(shape().data_type), stride = shape().row_bytes;
    const uint64_t start = matrix->offset + shift + origin.row * stride + origin.column * unit;
    footprint.add(*matrix->buffer, {start, rows, columns * unit, stride}, name, use);
}

const uint32_t *Window::known_indices() const {
    if (!matrix || !matrix->buffer->contents || !matrix->buffer->storage->is_settled())
        return nullptr;
    return static_cast<const uint32_t *>(matrix->buffer->bytes()) + matrix->offset / 4 + origin.column;
}

bool Mark::operator==(const Mark &other) const {
    return !storage.owner_before(other.storage) && !other.storage.owner_before(storage) &&
           offset == other.offset && version == other.version;
}

Mark mark_of(const Window &window) {
    const Ref<Storage> &storage = window.matrix->buffer->storage;
    return {storage, window.matrix->offset + window.shift, storage->declared_writes()};
}

Marks marks_of(const std::vector<Window> &windows) {
    Marks marks;
    marks.reserve(windows.size());
    for (const Window &each : windows)
        marks.push_back(mark_of(each));
    return marks;
}

} // namespace core
