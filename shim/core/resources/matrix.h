// MPSMatrix and MPSVector. Both are views of a buffer, so a back end has no object for them.
#pragma once

#include "resources/resource.h"

namespace core {

std::string data_type_name(uint32_t data_type);
uint64_t element_bytes(uint32_t data_type);
// Returns `data_type` if it is FLOAT32 or FLOAT16. The error message is `lead` followed by the type's name.
uint32_t require_float_type(uint32_t data_type, const std::string &lead);

// A vector is stored as a matrix of one row, and its `vectors` as the number of matrices.
class Matrix final : public Resource {
public:
    static constexpr const char *expected_type = "an MPSMatrix or an MPSVector";

    Matrix(uint32_t object_kind, Ref<Buffer> its_buffer, uint64_t its_offset,
           const mpsnn_matrix_descriptor &given, Ref<ReadCount> its_read_count);
    Value get(mpsnn_property property) override;
    std::vector<Ref<Storage>> storages() const override { return buffer->storages(); }
    uint64_t resource_size() const override { return buffer->length; }
    void require_usable(const CommandBuffer &commands, const char *name) const override;
    void require_kind(uint32_t wanted, const char *name) const;
    void require_type(uint32_t data_type, const char *name) const;
    mpsnn_rows rows(uint64_t matrix = 0) const;

    const Ref<Buffer> buffer;
    const uint64_t offset;
    const mpsnn_matrix_descriptor descriptor;
};

} // namespace core
