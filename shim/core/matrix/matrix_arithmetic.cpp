// Encoding the matrix kernels that do arithmetic: matmul, softmax, neuron, fully connected and sum.
#include "matrix/matrix_kernel.h"

#include <algorithm>

using namespace core;

namespace {

// N is the rows of the batch, I the input channels, and O the output channels.
enum Axis { N, I, O };

struct OperandAxes {
    const char *name; // null if the kernel has no such operand
    Axis down, across;
};

struct Signature {
    OperandAxes primary, secondary, result;
    bool has_bias, has_bias_gradient;

    bool is_matmul() const { return primary.across == O || result.across == O; }
};

Signature signature_of(uint32_t kind, bool for_weights) {
    constexpr OperandAxes none{}, x{"input_matrix", N, I}, y{"result_matrix", N, I},
        dy{"gradient_matrix", N, I}, dx{"result_gradient_for_data_matrix", N, I}, w{"weight_matrix", I, O},
        wide_dy{"gradient_matrix", N, O};
    switch (kind) {
    case MPSNN_MATRIX_MULTIPLICATION:
        return {{"left_matrix", N, I}, {"right_matrix", I, O}, {"result_matrix", N, O}, false, false};
    case MPSNN_MATRIX_SOFT_MAX:
    case MPSNN_MATRIX_LOG_SOFT_MAX: return {x, none, y, false, false};
    case MPSNN_MATRIX_NEURON: return {x, none, y, true, false};
    case MPSNN_MATRIX_NEURON_GRADIENT: return {dy, x, dx, true, true};
    case MPSNN_MATRIX_FULLY_CONNECTED: return {x, w, {"result_matrix", N, O}, true, false};
    case MPSNN_MATRIX_FULLY_CONNECTED_GRADIENT:
        return for_weights ? Signature{wide_dy, x, {"result_gradient_for_weight_matrix", I, O}, false, true}
                           : Signature{wide_dy, w, dx, false, false};
    default: return {dy, {"forward_output_matrix", N, I}, y, false, false};
    }
}

// An encode whose operands are those of mpsnn_matrix_operands.
class MatrixEncode {
public:
    MatrixEncode(const MatrixKernel &kernel, CommandBuffer &commands, const mpsnn_matrix_operands &given)
        : kernel_(kernel), commands_(commands),
          signature_(signature_of(kernel.parameters.kind, given.for_weights)),
          for_weights_(given.for_weights) {
        require_zeros(given.reserved);
        const auto refuse_unless = [](bool is_taken, uint64_t value, const char *field) {
            require(is_taken || !value, field, " is given; this encode takes none");
        };
        refuse_unless(signature_.secondary.name, given.secondary, "secondary");
        refuse_unless(signature_.has_bias, given.bias, "bias");
        refuse_unless(signature_.has_bias_gradient, given.bias_gradient, "bias_gradient");
        refuse_unless(kernel.parameters.kind == MPSNN_MATRIX_FULLY_CONNECTED_GRADIENT, given.for_weights,
                      "for_weights");
        primary_ = {given.primary, MPSNN_KIND_MATRIX, commands, signature_.primary.name};
        if (signature_.secondary.name)
            secondary_ = {given.secondary, MPSNN_KIND_MATRIX, commands, signature_.secondary.name};
        result_ = {given.result, MPSNN_KIND_MATRIX, commands, signature_.result.name};
        bias_ = MatrixRegion::optional(given.bias, MPSNN_KIND_VECTOR, commands, "bias_vector");
        bias_gradient_ = MatrixRegion::optional(given.bias_gradient, MPSNN_KIND_VECTOR, commands,
                                                "result_gradient_for_bias_vector");
    }

    void multiply() {
        const mpsnn_matrix_kernel &p = kernel_.parameters;
        require_matmul_types();
        const auto select = [&](MatrixRegion &region, mpsnn_property origin, uint64_t rows, uint64_t columns,
                                bool transposed) {
            region.select(kernel_.origin(origin), transposed ? columns : rows, transposed ? rows : columns);
        };
        select(primary_, MPSNN_PROPERTY_LEFT_MATRIX_ORIGIN, p.rows, p.interior_columns, p.transposes[0]);
        select(secondary_, MPSNN_PROPERTY_RIGHT_MATRIX_ORIGIN, p.interior_columns, p.columns,
               p.transposes[1]);
        select(result_, MPSNN_PROPERTY_RESULT_MATRIX_ORIGIN, p.rows, p.columns, false);
        // Like Apple's kernel, this checks the batch range and then multiplies every matrix or none.
        const auto [first, end] = batch();
        const uint64_t count = end > first ? matrices() : 0;
        record(0, count, 0);
        choose(0);
        mpsnn_matrix_view views[] = {primary_.view(), secondary_.view(), result_.view()};
        for (mpsnn_matrix_view &view : views)
            view.shape.matrices = count;
        if (count > 0)
            run(kernel_.encoding_for(p.rows, p.columns, p.interior_columns), views);
        count_reads({&primary_, &secondary_, p.beta != 0 ? &result_ : &primary_});
    }

    void compute() {
        const uint32_t type = primary_.require_floats();
        for (const MatrixRegion *region : {&secondary_, &result_, &bias_, &bias_gradient_})
            if (*region && region->shape().data_type != type)
                fail(MPSNN_ERROR_TYPE, region->name, " has data_type ",
                     data_type_name(region->shape().data_type), " and ", primary_.name, " ",
                     data_type_name(type), "; they must have the same");
        const mpsnn_matrix_encoding encoding = select_regions();
        const auto [first, end] = batch();
        require(!bias_gradient_ || end - first <= 1, "the batch has ", end - first, " matrices and ",
                bias_gradient_.name, " is given; set batch_size to 1, or leave the vector out");
        record(first, end, signature_.is_matmul() ? 0 : unsigned{MemoryAccesses::InPlace});
        for (uint64_t index = first; index < end; index++) {
            choose(index);
            const mpsnn_matrix_view views[] = {primary_.view(), secondary_.view(), result_.view()};
            run(encoding, views);
        }
        count_reads({&primary_, &secondary_, &bias_});
    }

private:
    void require_matmul_types() const {
        constexpr uint32_t single = MPSNN_DATA_TYPE_FLOAT32, half = MPSNN_DATA_TYPE_FLOAT16;
        const uint32_t a = primary_.shape().data_type, b = secondary_.shape().data_type,
                       c = result_.shape().data_type;
        const bool is_small = a == b && (a == half || a == MPSNN_DATA_TYPE_INT8);
        const bool is_large =
            (a == single && (b == single || b == half)) || (a == b && a == MPSNN_DATA_TYPE_INT16);
        if (!(c == single ? is_small || is_large : c == half && is_small))
            fail(MPSNN_ERROR_TYPE, "left_matrix, right_matrix and result_matrix have the data types ",
                 data_type_name(a), ", ", data_type_name(b), " and ", data_type_name(c),
                 "; two FLOAT16 or two INT8 factors give FLOAT16 or FLOAT32, and two FLOAT32, two INT16, or "
                 "FLOAT32 times FLOAT16 give FLOAT32");
    }

    // Each size is the largest that fits both the kernel's limit and the sources.
    mpsnn_matrix_encoding select_regions() {
        const bool is_soft_max = kernel_.has(MPSNN_PROPERTY_SOURCE_ROWS);
        const mpsnn_property limits[] = {
            is_soft_max ? MPSNN_PROPERTY_SOURCE_ROWS : MPSNN_PROPERTY_SOURCE_NUMBER_OF_FEATURE_VECTORS,
            is_soft_max ? MPSNN_PROPERTY_SOURCE_COLUMNS : MPSNN_PROPERTY_SOURCE_INPUT_FEATURE_CHANNELS,
            MPSNN_PROPERTY_SOURCE_OUTPUT_FEATURE_CHANNELS};
        uint64_t sizes[3] = {};
        for (const Axis axis : {N, I, O})
            if (kernel_.has(limits[axis]))
                require_range(sizes[axis] = kernel_.setting(limits[axis]), 1, UINT64_MAX,
                              name_of_setting(limits[axis]));
        const auto narrow = [&](MatrixRegion &region, const OperandAxes &operand, mpsnn_property origin) {
            region.select_rest(kernel_.origin(origin));
            sizes[operand.down] = std::min(sizes[operand.down], region.rows);
            sizes[operand.across] = std::min(sizes[operand.across], region.columns);
        };
        narrow(primary_, signature_.primary,
               secondary_ ? MPSNN_PROPERTY_PRIMARY_SOURCE_MATRIX_ORIGIN
                          : MPSNN_PROPERTY_SOURCE_MATRIX_ORIGIN);
        if (secondary_) {
            narrow(secondary_, signature_.secondary, MPSNN_PROPERTY_SECONDARY_SOURCE_MATRIX_ORIGIN);
            secondary_.select(secondary_.origin, sizes[signature_.secondary.down],
                              sizes[signature_.secondary.across]);
        }
        primary_.select(primary_.origin, sizes[signature_.primary.down], sizes[signature_.primary.across]);
        result_.select(kernel_.origin(MPSNN_PROPERTY_RESULT_MATRIX_ORIGIN), sizes[signature_.result.down],
                       sizes[signature_.result.across]);
        const uint64_t columns = sizes[signature_.is_matmul() ? O : I];
        bias_.select_elements(0, columns);
        bias_gradient_.select_elements(0, columns);
        return kernel_.encoding_for(sizes[N], columns, signature_.is_matmul() ? sizes[I] : 0);
    }

    uint64_t matrices() const {
        const uint64_t count = std::min(primary_.shape().matrices, result_.shape().matrices);
        return secondary_ ? std::min(count, secondary_.shape().matrices) : count;
    }

    // The half-open range of matrices in the batch.
    std::pair<uint64_t, uint64_t> batch() {
        const uint64_t first = kernel_.setting(MPSNN_PROPERTY_BATCH_START);
        choose(first);
        return {first, first + std::min(kernel_.setting(MPSNN_PROPERTY_BATCH_SIZE), matrices() - first)};
    }

    void choose(uint64_t index) {
        for (MatrixRegion *region : {&primary_, &secondary_, &result_})
            if (*region)
                region->choose_matrix(index, "batch_start");
    }

    void record(uint64_t first, uint64_t end, unsigned in_place) {
        MemoryAccesses accesses;
        for (uint64_t index = first; index < end; index++) {
            choose(index);
            primary_.add_to(accesses, in_place);
            secondary_.add_to(accesses, in_place);
            result_.add_to(accesses, MemoryAccesses::Write | in_place);
        }
        bias_.add_to(accesses, MemoryAccesses::Read);
        bias_gradient_.add_to(accesses, MemoryAccesses::Write);
        accesses.require_no_overlap();
        accesses.record(commands_);
    }

    void run(mpsnn_matrix_encoding encoding, const mpsnn_matrix_view (&views)[3]) const {
        encoding.for_weights = for_weights_;
        encoding.sources = views;
        encoding.source_count = secondary_ ? 2 : 1;
        encoding.results = views + 2;
        encoding.bias = bias_.view();
        encoding.bias_gradient = bias_gradient_.view();
        kernel_.encode(commands_, encoding);
    }

    const MatrixKernel &kernel_;
    CommandBuffer &commands_;
    const Signature signature_;
    const bool for_weights_;
    MatrixRegion primary_, secondary_, result_, bias_, bias_gradient_;
};

void encode_sum(const MatrixKernel &kernel, CommandBuffer &commands, const mpsnn_matrix *handles,
                size_t count, const mpsnn_sum_vectors &vectors, mpsnn_matrix result_handle) {
    const mpsnn_matrix_kernel &p = kernel.parameters;
    const bool is_transposed = p.transposes[0];
    require_array(handles, count, "source_matrices");
    require(count == p.count, "source_matrices has ", count, " entries; it must have the kernel's count, ",
            p.count);
    MatrixRegion result(result_handle, MPSNN_KIND_MATRIX, commands, "result_matrix");
    const uint32_t type = result.require_floats();
    result.select(kernel.origin(MPSNN_PROPERTY_RESULT_MATRIX_ORIGIN), is_transposed ? p.columns : p.rows,
                  is_transposed ? p.rows : p.columns);

    MemoryAccesses accesses;
    const auto vector = [&](mpsnn_vector handle, const char *name, uint32_t its_type, uint64_t first,
                            uint64_t length) {
        MatrixRegion region = MatrixRegion::optional(handle, MPSNN_KIND_VECTOR, commands, name);
        region.require_type(its_type);
        region.select_elements(first, length, "start_index");
        region.add_to(accesses, MemoryAccesses::Read);
        return region;
    };
    const uint64_t start = vectors.start_index;
    const MatrixRegion scales = vector(vectors.scales, "scale_vector", MPSNN_DATA_TYPE_FLOAT32, start, count),
                       offsets = vector(vectors.offsets, "offset_vector", MPSNN_DATA_TYPE_UINT32,
                                        saturating_product({2, start}), 2 * count),
                       bias = vector(vectors.bias, "bias_vector", type, 0, result.columns);

    const uint32_t *known = offsets.known_indices();
    const unsigned in_place = is_transposed ? 0 : unsigned{MemoryAccesses::InPlace};
    std::vector<MatrixRegion> sources;
    std::vector<mpsnn_matrix_view> views;
    for (size_t i = 0; i < count; i++) {
        MatrixRegion &source =
            sources.emplace_back(handles[i], MPSNN_KIND_MATRIX, commands, ArgumentName("source_matrices", i));
        source.require_type(type);
        views.push_back(source.view());
        source.select(known ? Origin{known[2 * i], known[2 * i + 1]} : Origin{}, p.rows, p.columns);
        source.add_to(accesses, offsets && !known ? unsigned{MemoryAccesses::Unknown} : in_place);
    }
    result.add_to(accesses, MemoryAccesses::Write | in_place);
    accesses.require_no_overlap();
    accesses.record(commands);

    const mpsnn_matrix_view total = result.view();
    mpsnn_matrix_encoding encoding = kernel.encoding_for(p.rows, p.columns);
    encoding.sources = views.data();
    encoding.source_count = count;
    encoding.results = &total;
    encoding.bias = bias.view();
    encoding.scales = scales.view();
    encoding.offsets = offsets.view();
    kernel.encode(commands, encoding);
    std::vector<const MatrixRegion *> read{&scales, &offsets, &bias};
    for (const MatrixRegion &source : sources)
        read.push_back(&source);
    count_reads(read);
}

} // namespace

mpsnn_status mpsnn_matrix_kernel_encode(mpsnn_kernel handle, mpsnn_command_buffer commands_handle,
                                        const mpsnn_matrix_operands *operands) {
    const auto body = [&](const MatrixKernel &kernel, CommandBuffer &commands) {
        MatrixEncode encode(kernel, commands, pointee(operands, "operands"));
        kernel.parameters.kind == MPSNN_MATRIX_MULTIPLICATION ? encode.multiply() : encode.compute();
    };
    return encode_matrix_kernel(handle, 0, MPSNN_MATRIX_FULLY_CONNECTED_GRADIENT, commands_handle, body);
}

mpsnn_status mpsnn_matrix_sum_encode(mpsnn_kernel handle, mpsnn_command_buffer commands_handle,
                                     const mpsnn_matrix *sources, size_t count,
                                     const mpsnn_sum_vectors *vectors, mpsnn_matrix result) {
    const auto body = [&](const MatrixKernel &kernel, CommandBuffer &commands) {
        encode_sum(kernel, commands, sources, count, vectors ? *vectors : mpsnn_sum_vectors{}, result);
    };
    return encode_matrix_kernel(handle, MPSNN_MATRIX_SUM, MPSNN_MATRIX_SUM, commands_handle, body);
}
