// Bounds checks on regions of matrices, and their conversion to the back end's views.
#include "resources/matrix_region.h"

namespace core {

MatrixRegion::MatrixRegion(Ref<Matrix> whole, const ArgumentName &its_name)
    : matrix(std::move(whole)), name(its_name), rows(shape().rows), columns(shape().columns) {}

MatrixRegion::MatrixRegion(mpsnn_handle handle, uint32_t kind, const CommandBuffer &commands,
                           const ArgumentName &its_name)
    : MatrixRegion(find<Matrix>(handle, its_name.c_str()), its_name) {
    matrix->require_kind(kind, name.c_str());
    matrix->require_usable(commands, name.c_str());
}

MatrixRegion MatrixRegion::optional(mpsnn_handle handle, uint32_t kind, const CommandBuffer &commands,
                                    const char *name) {
    return handle ? MatrixRegion(handle, kind, commands, name) : MatrixRegion();
}

void MatrixRegion::require_type(uint32_t data_type) const {
    if (matrix)
        matrix->require_type(data_type, name.c_str());
}

uint32_t MatrixRegion::require_floats() const {
    return require_float_type(shape().data_type, text(name, " has data_type "));
}

void MatrixRegion::require_single() const {
    require(shape().matrices == 1, name, " holds ", shape().matrices, " matrices; it must hold 1");
}

void MatrixRegion::select(Origin at, uint64_t row_count, uint64_t column_count) {
    require(saturating_sum({at.row, row_count}) <= shape().rows &&
                saturating_sum({at.column, column_count}) <= shape().columns,
            name, " is ", shape().rows, "x", shape().columns, "; it must hold ", row_count, "x", column_count,
            " elements from row ", at.row, " and column ", at.column, " on");
    origin = at;
    rows = row_count;
    columns = column_count;
}

void MatrixRegion::select_rest(Origin at) {
    require(at.row < shape().rows && at.column < shape().columns, "the origin in ", name, " is row ", at.row,
            " and column ", at.column, "; it must lie within the matrix, which is ", shape().rows, "x",
            shape().columns);
    select(at, shape().rows - at.row, shape().columns - at.column);
}

void MatrixRegion::select_elements(uint64_t first, uint64_t count, const char *first_name) {
    if (!matrix)
        return;
    if (saturating_sum({first, count}) > shape().columns)
        fail(MPSNN_ERROR_VALUE, name, " has length ", shape().columns, "; it must hold ", count, " elements",
             first ? text(" after the ", first, " that ", first_name, " skips") : "");
    select({0, first}, 1, count);
}

void MatrixRegion::choose_matrix(uint64_t index, const char *index_name) {
    require(index < shape().matrices, index_name, " is ", index, "; it must be below the ", shape().matrices,
            " matrices of ", name);
    shift = index * shape().matrix_bytes;
}

mpsnn_matrix_view MatrixRegion::view() const {
    if (!matrix)
        return {};
    mpsnn_matrix_view view{matrix->buffer->storage->native.get(), matrix->offset + shift, shape(), origin.row,
                           origin.column};
    view.shape.matrices = 1;
    return view;
}

void MatrixRegion::add_to(MemoryAccesses &accesses, unsigned access) const {
    if (!matrix)
        return;
    const uint64_t unit = element_bytes(shape().data_type), stride = shape().row_bytes;
    const uint64_t start = matrix->offset + shift + origin.row * stride + origin.column * unit;
    accesses.add(*matrix->buffer, {start, rows, columns * unit, stride}, name, access);
}

const uint32_t *MatrixRegion::known_indices() const {
    if (!matrix || !matrix->buffer->contents || !matrix->buffer->storage->is_host_current())
        return nullptr;
    return static_cast<const uint32_t *>(matrix->buffer->bytes()) + matrix->offset / 4 + origin.column;
}

bool MatrixVersion::operator==(const MatrixVersion &other) const {
    return !storage.owner_before(other.storage) && !other.storage.owner_before(storage) &&
           offset == other.offset && version == other.version;
}

MatrixVersion version_of(const MatrixRegion &region) {
    const Ref<Storage> &storage = region.matrix->buffer->storage;
    return {storage, region.matrix->offset + region.shift, storage->declared_writes()};
}

MatrixVersions versions_of(const std::vector<MatrixRegion> &regions) {
    MatrixVersions versions;
    versions.reserve(regions.size());
    for (const MatrixRegion &each : regions)
        versions.push_back(version_of(each));
    return versions;
}

} // namespace core
