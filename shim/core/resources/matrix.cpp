// Data types, and the creation and properties of matrices and vectors.
#include "resources/matrix.h"

namespace core {
namespace {

struct DataType {
    uint32_t value;
    const char *name;
};

constexpr DataType data_types[] = {
    {MPSNN_DATA_TYPE_FLOAT32, "FLOAT32"},
    {MPSNN_DATA_TYPE_FLOAT16, "FLOAT16"},
    {MPSNN_DATA_TYPE_INT8, "INT8"},
    {MPSNN_DATA_TYPE_INT16, "INT16"},
    {MPSNN_DATA_TYPE_INT32, "INT32"},
    {MPSNN_DATA_TYPE_INT64, "INT64"},
    {MPSNN_DATA_TYPE_UINT8, "UINT8"},
    {MPSNN_DATA_TYPE_UINT16, "UINT16"},
    {MPSNN_DATA_TYPE_UINT32, "UINT32"},
    {MPSNN_DATA_TYPE_UINT64, "UINT64"},
    {MPSNN_DATA_TYPE_BOOL, "BOOL"},
    {MPSNN_DATA_TYPE_UNORM8, "UNORM8"},
    {MPSNN_DATA_TYPE_COMPLEX_FLOAT32, "COMPLEX_FLOAT32"},
    {MPSNN_DATA_TYPE_COMPLEX_FLOAT16, "COMPLEX_FLOAT16"},
};

const char *known_name(uint32_t data_type) {
    for (const DataType &known : data_types)
        if (known.value == data_type)
            return known.name;
    return nullptr;
}

void require_stride(uint64_t stride, uint64_t unit, uint64_t least, const char *name) {
    require(stride >= least && stride % unit == 0, name, " is ", stride, "; it must be a multiple of ", unit,
            " and at least ", least);
    // With a single row or matrix, the buffer's length does not bound the stride, so this check does.
    require_range(stride, least, size_limit - 1, name);
}

Ref<Matrix> create_matrix(uint32_t kind, mpsnn_handle owner_handle, uint64_t offset,
                          const mpsnn_matrix_descriptor &d) {
    const uint64_t unit = element_bytes(d.data_type);
    if (const auto buffer = std::dynamic_pointer_cast<Buffer>(find_object(owner_handle, "owner"))) {
        require(offset % unit == 0, "offset is ", offset, "; it must be a multiple of ", unit);
        const uint64_t needed = saturating_sum({offset, saturating_product({d.matrices - 1, d.matrix_bytes}),
                                                saturating_product({d.rows - 1, d.row_bytes}),
                                                saturating_product({d.columns, unit})});
        require(needed <= buffer->length, "buffer has ", buffer->length,
                " bytes; the descriptor and offset need ", needed);
        return std::make_shared<Matrix>(kind, buffer, offset, d, nullptr);
    }
    const Owner owner(owner_handle);
    require(offset == 0, "offset is ", offset, "; without a buffer it must be 0");
    const Ref<ReadCount> read_count = owner.new_read_count();
    const uint64_t each = std::max(d.matrix_bytes, d.row_bytes); // a lone vector may have a stride of 0
    const auto buffer =
        Buffer::create(owner, saturating_product({d.matrices, each}), read_count, "the descriptor's size");
    return std::make_shared<Matrix>(kind, buffer, 0, d, read_count);
}

} // namespace

std::string data_type_name(uint32_t data_type) {
    return known_name(data_type) ? known_name(data_type) : text(Hex{data_type});
}

uint64_t element_bytes(uint32_t data_type) {
    require(known_name(data_type), "data_type is ", Hex{data_type},
            "; it must be a type of whole bytes, such as FLOAT32");
    return (data_type & 0xFFFF) / 8;
}

uint32_t require_float_type(uint32_t data_type, const std::string &lead) {
    if (data_type != MPSNN_DATA_TYPE_FLOAT32 && data_type != MPSNN_DATA_TYPE_FLOAT16)
        fail(MPSNN_ERROR_TYPE, lead, data_type_name(data_type), "; it must be FLOAT32 or FLOAT16");
    return data_type;
}

Matrix::Matrix(uint32_t object_kind, Ref<Buffer> its_buffer, uint64_t its_offset,
               const mpsnn_matrix_descriptor &given, Ref<ReadCount> its_read_count)
    : Resource(object_kind,
               object_kind == MPSNN_KIND_VECTOR ? (its_read_count ? "MPSTemporaryVector" : "MPSVector")
                                                : (its_read_count ? "MPSTemporaryMatrix" : "MPSMatrix"),
               its_buffer->device),
      buffer(std::move(its_buffer)), offset(its_offset), descriptor(given) {
    read_count = std::move(its_read_count);
}

Value Matrix::get(mpsnn_property property) {
    const bool is_vector = kind == MPSNN_KIND_VECTOR;
    switch (property) {
    case MPSNN_PROPERTY_ROWS: return only_if(!is_vector, descriptor.rows);
    case MPSNN_PROPERTY_COLUMNS: return only_if(!is_vector, descriptor.columns);
    case MPSNN_PROPERTY_MATRICES: return only_if(!is_vector, descriptor.matrices);
    case MPSNN_PROPERTY_ROW_BYTES: return only_if(!is_vector, descriptor.row_bytes);
    case MPSNN_PROPERTY_MATRIX_BYTES: return only_if(!is_vector, descriptor.matrix_bytes);
    case MPSNN_PROPERTY_LENGTH: return only_if(is_vector, descriptor.columns);
    case MPSNN_PROPERTY_VECTORS: return only_if(is_vector, descriptor.matrices);
    case MPSNN_PROPERTY_VECTOR_BYTES: return only_if(is_vector, descriptor.matrix_bytes);
    case MPSNN_PROPERTY_DATA_TYPE: return descriptor.data_type;
    case MPSNN_PROPERTY_OFFSET: return offset;
    case MPSNN_PROPERTY_DATA: return buffer;
    default: return Resource::get(property);
    }
}

void Matrix::require_usable(const CommandBuffer &commands, const char *name) const {
    buffer->require_usable(commands, name);
}

void Matrix::require_kind(uint32_t wanted, const char *name) const {
    if (kind != wanted)
        fail(MPSNN_ERROR_TYPE, name, " is an ", class_name, "; here it must be an ",
             wanted == MPSNN_KIND_VECTOR ? "MPSVector" : "MPSMatrix");
}

void Matrix::require_type(uint32_t data_type, const char *name) const {
    if (descriptor.data_type != data_type)
        fail(MPSNN_ERROR_TYPE, name, " has data_type ", data_type_name(descriptor.data_type),
             "; it must have ", data_type_name(data_type));
}

mpsnn_rows Matrix::rows(uint64_t matrix) const {
    return {buffer->storage->native.get(), offset + matrix * descriptor.matrix_bytes, descriptor.rows,
            descriptor.columns, descriptor.row_bytes};
}

} // namespace core

using namespace core;

mpsnn_status mpsnn_matrix_create(mpsnn_handle owner, uint64_t offset,
                                 const mpsnn_matrix_descriptor *descriptor, mpsnn_matrix *matrix) {
    return create("MPSMatrix", matrix, [&] {
        const mpsnn_matrix_descriptor &d = pointee(descriptor, "descriptor");
        const uint64_t unit = element_bytes(d.data_type);
        require_range(d.rows, 1, UINT32_MAX, "rows");
        require_range(d.columns, 1, UINT32_MAX, "columns");
        require_range(d.matrices, 1, UINT32_MAX, "matrices");
        require_stride(d.row_bytes, unit, d.columns * unit, "row_bytes");
        require_stride(d.matrix_bytes, d.row_bytes, saturating_product({d.rows, d.row_bytes}),
                       "matrix_bytes");
        return create_matrix(MPSNN_KIND_MATRIX, owner, offset, d);
    });
}

mpsnn_status mpsnn_vector_create(mpsnn_handle owner, uint64_t offset,
                                 const mpsnn_vector_descriptor *descriptor, mpsnn_vector *vector) {
    return create("MPSVector", vector, [&] {
        const mpsnn_vector_descriptor &d = pointee(descriptor, "descriptor");
        const uint64_t unit = element_bytes(d.data_type);
        require_range(d.length, 1, UINT32_MAX, "length");
        require_range(d.vectors, 1, UINT32_MAX, "vectors");
        require_stride(d.vector_bytes, unit, d.vectors > 1 ? d.length * unit : 0, "vector_bytes");
        return create_matrix(MPSNN_KIND_VECTOR, owner, offset,
                             {1, d.length, d.vectors, d.length * unit, d.vector_bytes, d.data_type});
    });
}

mpsnn_status mpsnn_row_bytes(uint64_t columns, uint32_t data_type, uint64_t *element, uint64_t *row_bytes) {
    return call("MPSMatrixDescriptor or MPSVectorDescriptor", [&] {
        require_range(columns, 0, UINT32_MAX, "columns or length");
        pointee(row_bytes, "row_bytes");
        const uint64_t unit = pointee(element, "element_bytes") = element_bytes(data_type);
        const uint64_t multiple = columns == 1 ? 1 : data_type == MPSNN_DATA_TYPE_FLOAT16 ? 8 : 4;
        *row_bytes = (columns + multiple - 1) / multiple * multiple * unit;
    });
}
