// Encoding the kernels that copy between matrices, and between matrices and images.
#include "matrix/matrix_kernel.h"
#include "pixel_formats.h"
#include "resources/image.h"
#include "runtime/trial.h"

#include <algorithm>
#include <forward_list>
#include <unordered_set>

using namespace core;

namespace {

// A permutation of the rows or the columns of each destination region.
struct Permutation {
    Permutation(MatrixRegion vector, uint64_t first, const char *first_name, uint64_t count)
        : indices(std::move(vector)), reach(count) {
        indices.require_type(MPSNN_DATA_TYPE_UINT32);
        indices.select_elements(first, count, first_name);
        const uint32_t *known = indices.known_indices();
        if (indices)
            reach = known ? uint64_t{*std::max_element(known, known + count)} + 1 : 1;
        is_known = !indices || known;
        // A true permutation stays below `count`, and so needs no slow set.
        std::vector<uint8_t> seen(known ? count : 0);
        std::unordered_set<uint32_t> seen_beyond;
        for (uint64_t i = 0; known && i < count; i++)
            require(known[i] < count ? seen[known[i]]++ == 0 : seen_beyond.insert(known[i]).second,
                    indices.name, " holds ", known[i], " twice; each index may appear once");
        fills_region = !indices || (known && reach == count);
    }

    void require_within(const MatrixRegion &destination, uint64_t origin, uint64_t size) const {
        require(!indices || origin >= size || origin + reach <= size, indices.name, " holds ", reach - 1,
                "; each index must be below ", size - origin, ", the space left in ", destination.name);
    }

    MatrixRegion indices;
    uint64_t reach; // the largest index plus 1, as far as the CPU knows
    bool is_known, fills_region;
};

// Whether all the copies go from one matrix to another, each below the one before it, as in a gather.
bool goes_down(const mpsnn_matrix_copy *copies, size_t count, const uint32_t *offsets, uint64_t rows) {
    for (size_t i = 1; i < count; i++)
        if (copies[i].source != copies[0].source || copies[i].destination != copies[0].destination ||
            offsets[4 * i + 2] < offsets[4 * i - 2] + rows)
            return false;
    return true;
}

void encode_copies(const MatrixKernel &kernel, CommandBuffer &commands, const mpsnn_matrix_copy *copies,
                   size_t count, const mpsnn_copy_vectors &vectors) {
    const mpsnn_matrix_kernel &p = kernel.parameters;
    require_array(copies, count, "copies");
    require(count > 0, "there are 0 copy operations; there must be at least one");
    const auto vector = [&](mpsnn_vector handle, const char *name) {
        return MatrixRegion::optional(handle, MPSNN_KIND_VECTOR, commands, name);
    };
    MatrixRegion offsets = vector(vectors.offsets, "offset_vector");
    require(vectors.offsets_byte_offset % 16 == 0, "offset is ", vectors.offsets_byte_offset,
            "; it must be a multiple of 16");
    offsets.require_type(MPSNN_DATA_TYPE_UINT32);
    offsets.select_elements(vectors.offsets_byte_offset / 4, 4 * count, "offset");
    const uint32_t *known = offsets.known_indices();
    const Permutation down(vector(vectors.row_order, "row_permute_indices"), vectors.row_order_start,
                           "row_permute_offset", p.transposes[1] ? p.columns : p.rows);
    const Permutation across(vector(vectors.column_order, "column_permute_indices"),
                             vectors.column_order_start, "column_permute_offset",
                             p.transposes[1] ? p.rows : p.columns);

    MemoryAccesses accesses;
    std::vector<const MatrixRegion *> read{&offsets, &down.indices, &across.indices};
    for (const MatrixRegion *region : read)
        region->add_to(accesses, MemoryAccesses::Read);
    std::forward_list<MatrixRegion> sources; // one for each run of copies between the same two matrices
    std::vector<mpsnn_matrix_view> from, to;
    from.reserve(count);
    to.reserve(count);
    const unsigned access = offsets && !known ? unsigned{MemoryAccesses::Unknown} : 0;
    // Several copies may scatter into the gaps of each other's regions.
    const bool owns_region =
        count == 1 ? down.is_known && across.is_known : down.fills_region && across.fills_region;
    const bool is_gather = known && goes_down(copies, count, known, down.reach);
    bool reads_result = false;
    MatrixRegion source, destination;
    mpsnn_matrix_view whole[2]{};
    for (size_t i = 0; i < count; i++) {
        const mpsnn_matrix_copy &copy = copies[i];
        source.name = {"source_matrices", i};
        destination.name = {"destination_matrices", i};
        if (i == 0 || copy.source != copies[i - 1].source || copy.destination != copies[i - 1].destination) {
            source = {copy.source, MPSNN_KIND_MATRIX, commands, source.name};
            destination = {copy.destination, MPSNN_KIND_MATRIX, commands, destination.name};
            destination.require_type(source.shape().data_type);
            whole[0] = source.view();
            whole[1] = destination.view();
            read.push_back(&sources.emplace_front(source));
            const void *result = whole[1].buffer;
            reads_result = result == whole[0].buffer || result == offsets.view().buffer ||
                           result == down.indices.view().buffer || result == across.indices.view().buffer;
        }
        const uint32_t own[] = {copy.source_row, copy.source_column, copy.destination_row,
                                copy.destination_column},
                       zeros[4] = {},
                       *at = known     ? known + 4 * i
                             : offsets ? zeros
                                       : own;
        source.select({at[0], at[1]}, p.transposes[0] ? p.columns : p.rows,
                      p.transposes[0] ? p.rows : p.columns);
        down.require_within(destination, at[2], destination.rows);
        across.require_within(destination, at[3], destination.columns);
        destination.select({at[2], at[3]}, down.reach, across.reach);
        // A gather into a buffer that it does not read cannot overlap, so its first copy stands for all.
        if (i == 0 || !is_gather || reads_result) {
            source.add_to(accesses, access);
            destination.add_to(accesses,
                               MemoryAccesses::Write | (owns_region ? access : MemoryAccesses::Unknown));
        }
        from.push_back(offsets ? whole[0] : source.view());
        to.push_back(offsets ? whole[1] : destination.view());
    }
    accesses.require_no_overlap();
    accesses.record(commands);

    mpsnn_matrix_encoding encoding = kernel.encoding_for(p.rows, p.columns);
    encoding.sources = from.data();
    encoding.source_count = count;
    encoding.results = to.data();
    encoding.offsets = offsets.view();
    encoding.row_order = down.indices.view();
    encoding.column_order = across.indices.view();
    kernel.encode(commands, encoding);
    count_reads(read);
}

uint32_t format_of(uint32_t data_type) {
    switch (data_type) {
    case MPSNN_DATA_TYPE_FLOAT32: return MPSNN_FORMAT_FLOAT32;
    case MPSNN_DATA_TYPE_FLOAT16: return MPSNN_FORMAT_FLOAT16;
    case MPSNN_DATA_TYPE_UNORM8: return MPSNN_FORMAT_UNORM8;
    default: return MPSNN_FORMAT_NONE;
    }
}

void require_fit(const Image &image, const ArgumentName &name, const Image &first, size_t count,
                 const MatrixRegion &matrix) {
    const mpsnn_image_descriptor &d = image.descriptor;
    const uint32_t type = matrix.shape().data_type;
    if (d.format != format_of(type))
        fail(MPSNN_ERROR_TYPE, name, " is ", describe(d.size, d.format), " and ", matrix.name,
             " has data_type ", data_type_name(type), "; both must be FLOAT32, FLOAT16 or UNORM8");
    const mpsnn_pixel_info &pixels = *mpsnn_pixel_info_of(image.pixel_format);
    if (pixels.is_bgra || pixels.is_srgb)
        fail(MPSNN_ERROR_UNSUPPORTED, name,
             " has a BGRA or an sRGB pixel format; copy its bytes with a blit encoder instead");
    require(d.size == first.descriptor.size, name, " is ", d.size, "; it must have the size of the first, ",
            first.descriptor.size);
    require(count == 1 || d.number_of_images == 1, name, " has number_of_images ", d.number_of_images,
            "; in a batch each must have 1");
}

void encode_image_copy(const MatrixKernel &kernel, CommandBuffer &commands, const mpsnn_image *handles,
                       size_t count, mpsnn_matrix matrix_handle) {
    const bool to_images = kernel.parameters.kind == MPSNN_MATRIX_TO_IMAGE;
    const char *list = to_images ? "destination_images" : "source_images";
    const auto images = find_all<Image>(handles, count, list);
    require(count > 0, list, " has 0 entries; it must have at least one");
    MatrixRegion matrix(matrix_handle, MPSNN_KIND_MATRIX, commands,
                        to_images ? "source_matrix" : "destination_matrix");
    std::vector<void *> natives;
    std::unordered_set<const Image *> written;
    for (size_t i = 0; i < count; i++) {
        const ArgumentName name =
            count == 1 ? to_images ? "destination_image" : "source_image" : ArgumentName(list, i);
        require_fit(*images[i], name, *images[0], count, matrix);
        require(!to_images || written.insert(images[i].get()).second, name,
                " is listed twice; each row needs its own image");
        natives.push_back(images[i]->native.get());
    }
    const mpsnn_image_descriptor &d = images[0]->descriptor;
    if (d.format == MPSNN_FORMAT_UNORM8)
        require_check(*commands.device, "unorm8_copies", "a matrix of UNORM8");
    const mpsnn_property index =
        to_images ? MPSNN_PROPERTY_SOURCE_MATRIX_BATCH_INDEX : MPSNN_PROPERTY_DESTINATION_MATRIX_BATCH_INDEX;
    matrix.choose_matrix(kernel.setting(index), name_of_setting(index));
    matrix.select(kernel.origin(to_images ? MPSNN_PROPERTY_SOURCE_MATRIX_ORIGIN
                                          : MPSNN_PROPERTY_DESTINATION_MATRIX_ORIGIN),
                  count * d.number_of_images, element_count(d.size));
    for (const auto &image : images)
        to_images ? image->require_destination(commands, "a destination image")
                  : image->require_readable(commands, "a source image");

    MemoryAccesses accesses;
    matrix.add_to(accesses, to_images ? MemoryAccesses::Read : MemoryAccesses::Write);
    accesses.record(commands);
    std::vector<Resource *> read;
    for (const auto &image : images) {
        commands.keep(image->native);
        if (to_images)
            image->storage->written_by(commands);
        read.push_back(to_images ? static_cast<Resource *>(matrix.matrix.get()) : image.get());
    }
    const mpsnn_matrix_view view = matrix.view();
    mpsnn_matrix_encoding encoding = kernel.encoding_for(matrix.rows, matrix.columns);
    (to_images ? encoding.sources : encoding.results) = &view;
    encoding.source_count = to_images;
    encoding.images = natives.data();
    encoding.image_count = count;
    kernel.encode(commands, encoding);
    count_reads(std::move(read));
    for (const auto &image : images)
        if (!to_images && image->read_count)
            image->read_count->allow_extra_decrement();
}

} // namespace

mpsnn_status mpsnn_matrix_copy_encode(mpsnn_kernel handle, mpsnn_command_buffer commands_handle,
                                      const mpsnn_matrix_copy *copies, size_t count,
                                      const mpsnn_copy_vectors *vectors) {
    const auto body = [&](const MatrixKernel &kernel, CommandBuffer &commands) {
        encode_copies(kernel, commands, copies, count, vectors ? *vectors : mpsnn_copy_vectors{});
    };
    return encode_matrix_kernel(handle, kinds(MPSNN_MATRIX_COPY), commands_handle, body);
}

mpsnn_status mpsnn_image_copy_encode(mpsnn_kernel handle, mpsnn_command_buffer commands_handle,
                                     const mpsnn_image *images, size_t count, mpsnn_matrix matrix) {
    const auto body = [&](const MatrixKernel &kernel, CommandBuffer &commands) {
        encode_image_copy(kernel, commands, images, count, matrix);
    };
    return encode_matrix_kernel(handle, kinds(MPSNN_MATRIX_FROM_IMAGE, MPSNN_MATRIX_TO_IMAGE),
                                commands_handle, body);
}
