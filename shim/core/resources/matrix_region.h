// The rectangle of a matrix, or the range of a vector, that an encode uses.
#pragma once

#include "resources/aliasing.h"
#include "resources/matrix.h"

namespace core {

struct Origin {
    uint64_t row = 0, column = 0;
};

struct MatrixRegion {
    MatrixRegion() = default; // an absent operand
    // The whole of the first matrix or vector.
    MatrixRegion(Ref<Matrix> whole, const ArgumentName &its_name);
    // The same for an ABI argument, which must be of the given kind and usable in `commands`.
    MatrixRegion(mpsnn_handle handle, uint32_t kind, const CommandBuffer &commands,
                 const ArgumentName &its_name);
    static MatrixRegion optional(mpsnn_handle handle, uint32_t kind, const CommandBuffer &commands,
                                 const char *name);

    explicit operator bool() const { return matrix != nullptr; }
    const mpsnn_matrix_descriptor &shape() const { return matrix->descriptor; }
    void require_type(uint32_t data_type) const;
    // Returns the data type.
    uint32_t require_floats() const;
    void require_single() const;

    // Each of these functions fails unless the new region lies within the matrix.
    void select(Origin at, uint64_t row_count, uint64_t column_count);
    void select_rest(Origin at);
    void select_elements(uint64_t first, uint64_t count, const char *first_name = nullptr);
    void choose_matrix(uint64_t index, const char *index_name);

    mpsnn_matrix_view view() const;
    void add_to(MemoryAccesses &accesses, unsigned access) const;
    // The elements of a UINT32 vector, or null if the CPU cannot know them yet.
    const uint32_t *known_indices() const;

    Ref<Matrix> matrix;
    ArgumentName name;
    Origin origin;
    uint64_t rows = 0, columns = 0;
    uint64_t shift = 0; // in bytes, added to the matrix's own offset
};

// Identifies a matrix's contents. Two versions are equal if the same elements were not written in between.
struct MatrixVersion {
    std::weak_ptr<Storage> storage;
    uint64_t offset, version;

    bool operator==(const MatrixVersion &other) const;
};
using MatrixVersions = std::vector<MatrixVersion>;
MatrixVersion version_of(const MatrixRegion &region);
MatrixVersions versions_of(const std::vector<MatrixRegion> &regions);

} // namespace core
