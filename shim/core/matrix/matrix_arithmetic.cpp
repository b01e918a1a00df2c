// The encodes of the matrix kernels that compute.
#include "matrix/matrix_kernel.h"

#include <algorithm>

using namespace core;

namespace {

// The rows of a batch, its input channels and its output channels.
enum Axis { N, I, O };

struct Operand {
    const char *name; // null if the form has none
    Axis down, across;
};

struct Form {
    Operand primary, secondary, result;
    bool has_bias, has_bias_gradient;

    bool is_product() const { return primary.across == O || result.across == O; }
};

Form form_of(uint32_t kind, bool for_weights) {
    constexpr Operand none{}, x{"input_matrix", N, I}, y{"result_matrix", N, I}, dy{"gradient_matrix", N, I},
        dx{"result_gradient_for_data_matrix", N, I}, w{"weight_matrix", I, O},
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
        return for_weights ? Form{wide_dy, x, {"result_gradient_for_weight_matrix", I, O}, false, true}
                           : Form{wide_dy, w, dx, false, false};
    default: return {dy, {"forward_output_matrix", N, I}, y, false, false};
    }
}

// An encode whose operands are those of mpsnn_matrix_operands.
class Encode {
public:
    Encode(const MatrixKernel &kernel, Commands &commands, const mpsnn_matrix_operands &given)
        : kernel_(kernel), commands_(commands), form_(form_of(kernel.parameters.kind, given.for_weights)),
          for_weights_(given.for_weights) {
        require_zeros(given.reserved);
        const auto refuse_unless = [](bool is_taken, uint64_t value, const char *field) {
            require(is_taken || !value, field, " is given; this encode takes none");
        };
        refuse_unless(form_.secondary.name, given.secondary, "secondary");
        refuse_unless(form_.has_bias, given.bias, "bias");
        refuse_unless(form_.has_bias_gradient, given.bias_gradient, "bias_gradient");
        refuse_unless(kernel.parameters.kind == MPSNN_MATRIX_FULLY_CONNECTED_GRADIENT, given.for_weights,
                      "for_weights");
        primary_ = {given.primary, MPSNN_KIND_MATRIX, commands, form_.primary.name};
        if (form_.secondary.name)
            secondary_ = {given.secondary, MPSNN_KIND_MATRIX, commands, form_.secondary.name};
        result_ = {given.result, MPSNN_KIND_MATRIX, commands, form_.result.name};
        bias_ = Window::optional(given.bias, MPSNN_KIND_VECTOR, commands, "bias_vector");
        bias_gradient_ = Window::optional(given.bias_gradient, MPSNN_KIND_VECTOR, commands,
                                          "result_gradient_for_bias_vector");
    }

    void multiply() {
        const mpsnn_matrix_kernel &p = kernel_.parameters;
        require_product_types();
        const auto place = [&](Window &window, mpsnn_property origin, uint64_t rows, uint64_t columns,
                               bool turned) {
            window.place(kernel_.origin(origin), turned ? columns : rows, turned ? rows : columns);
        };
        place(primary_, MPSNN_PROPERTY_LEFT_MATRIX_ORIGIN, p.rows, p.interior_columns, p.transposes[0]);
        place(secondary_, MPSNN_PROPERTY_RIGHT_MATRIX_ORIGIN, p.interior_columns, p.columns, p.transposes[1]);
        place(result_, MPSNN_PROPERTY_RESULT_MATRIX_ORIGIN, p.rows, p.columns, false);
        // As on a Mac, the batch is checked, and then is every matrix or none.
        const auto [first, end] = batch();
        const uint64_t count = end > first ? matrices() : 0;
        record(0, count, 0);
        choose(0);
        mpsnn_matrix_view views[] = {primary_.view(), secondary_.view(), result_.view()};
        for (mpsnn_matrix_view &view : views)
            view.shape.matrices = count;
        if (count > 0)
            run(kernel_.work(p.rows, p.columns, p.interior_columns), views);
        count_reads({&primary_, &secondary_, p.beta != 0 ? &result_ : &primary_});
    }

    void compute() {
        const uint32_t type = primary_.require_floats();
        for (const Window *window : {&secondary_, &result_, &bias_, &bias_gradient_})
            if (*window && window->shape().data_type != type)
                fail(MPSNN_ERROR_TYPE, window->name, " has data_type ",
                     data_type_name(window->shape().data_type), " and ", primary_.name, " ",
                     data_type_name(type), "; they must have the same");
        const mpsnn_matrix_encoding work = place_windows();
        const auto [first, end] = batch();
        require(!bias_gradient_ || end - first <= 1, "the batch has ", end - first, " matrices and ",
                bias_gradient_.name, " is given; set batch_size to 1, or leave the vector out");
        record(first, end, form_.is_product() ? 0 : unsigned{Footprint::InPlace});
        for (uint64_t index = first; index < end; index++) {
            choose(index);
            const mpsnn_matrix_view views[] = {primary_.view(), secondary_.view(), result_.view()};
            run(work, views);
        }
        count_reads({&primary_, &secondary_, &bias_});
    }

private:
    void require_product_types() const {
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
                 "FLOAT32 "
                 "times FLOAT16 give FLOAT32");
    }

    // Each size is the smallest that the kernel's limit and the sources allow.
    mpsnn_matrix_encoding place_windows() {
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
        const auto narrow = [&](Window &window, const Operand &operand, mpsnn_property origin) {
            window.place_rest(kernel_.origin(origin));
            sizes[operand.down] = std::min(sizes[operand.down], window.rows);
            sizes[operand.across] = std::min(sizes[operand.across], window.columns);
        };
        narrow(primary_, form_.primary,
               secondary_ ? MPSNN_PROPERTY_PRIMARY_SOURCE_MATRIX_ORIGIN
                          : MPSNN_PROPERTY_SOURCE_MATRIX_ORIGIN);
        if (secondary_) {
            narrow(secondary_, form_.secondary, MPSNN_PROPERTY_SECONDARY_SOURCE_MATRIX_ORIGIN);
            secondary_.place(secondary_.origin, sizes[form_.secondary.down], sizes[form_.secondary.across]);
        }
        primary_.place(primary_.origin, sizes[form_.primary.down], sizes[form_.primary.across]);
        result_.place(kernel_.origin(MPSNN_PROPERTY_RESULT_MATRIX_ORIGIN), sizes[form_.result.down],
                      sizes[form_.result.across]);
        const uint64_t columns = sizes[form_.is_product() ? O : I];
        bias_.place_elements(0, columns);
        bias_gradient_.place_elements(0, columns);
        return kernel_.work(sizes[N], columns, form_.is_product() ? sizes[I] : 0);
    }

    uint64_t matrices() const {
        const uint64_t count = std::min(primary_.shape().matrices, result_.shape().matrices);
        return secondary_ ? std::min(count, secondary_.shape().matrices) : count;
    }

    // The first matrix, and the one after the last.
    std::pair<uint64_t, uint64_t> batch() {
        const uint64_t first = kernel_.setting(MPSNN_PROPERTY_BATCH_START);
        choose(first);
        return {first, first + std::min(kernel_.setting(MPSNN_PROPERTY_BATCH_SIZE), matrices() - first)};
    }

    void choose(uint64_t index) {
        for (Window *window : {&primary_, &secondary_, &result_})
            if (*window)
                window->choose_matrix(index, "batch_start");
    }

    void record(uint64_t first, uint64_t end, unsigned in_place) {
        Footprint footprint;
        for (uint64_t index = first; index < end; index++) {
            choose(index);
            primary_.add_to(footprint, in_place);
            secondary_.add_to(footprint, in_place);
            result_.add_to(footprint, Footprint::Write | in_place);
        }
        bias_.add_to(footprint, Footprint::Read);
        bias_gradient_.add_to(footprint, Footprint::Write);
        footprint.require_apart();
        footprint.record(commands_);
    }

    void run(mpsnn_matrix_encoding work, const mpsnn_matrix_view (&views)[3]) const {
        work.for_weights = for_weights_;
        work.sources = views;
        work.source_count = secondary_ ? 2 : 1;
        work.results = views + 2;
        work.bias = bias_.view();
        work.bias_gradient = bias_gradient_.view();
        kernel_.run(commands_, work);
    }

    const MatrixKernel &kernel_;
    Commands &commands_;
    const Form form_;
    const bool for_weights_;
    Window primary_, secondary_, result_, bias_, bias_gradient_;
};

void encode_sum(const MatrixKernel &kernel, Commands &commands, const mpsnn_matrix *handles, size_t count,
                const mpsnn_sum_vectors &vectors, mpsnn_matrix result_handle) {
    const mpsnn_matrix_kernel &p = kernel.parameters;
    const bool turns = p.transposes[0];
    require_array(handles, count, "source_matrices");
    require(count == p.count, "source_matrices has ", count, " entries; it must have the kernel's count, ",
            p.count);
    Window result(result_handle, MPSNN_KIND_MATRIX, commands, "result_matrix");
    const uint32_t type = result.require_floats();
    result.place(kernel.origin(MPSNN_PROPERTY_RESULT_MATRIX_ORIGIN), turns ? p.columns : p.rows,
                 turns ? p.rows : p.columns);

    Footprint footprint;
    const auto vector = [&](mpsnn_vector handle, const char *name, uint32_t its_type, uint64_t first,
                            uint64_t length) {
        Window window = Window::optional(handle, MPSNN_KIND_VECTOR, commands, name);
        window.require_type(its_type);
        window.place_elements(first, length, "start_index");
        window.add_to(footprint, Footprint::Read);
        return window;
    };
    const uint64_t start = vectors.start_index;
    const Window scales = vector(vectors.scales, "scale_vector", MPSNN_DATA_TYPE_FLOAT32, start, count),
                 offsets = vector(vectors.offsets, "offset_vector", MPSNN_DATA_TYPE_UINT32,
                                  product({2, start}), 2 * count),
                 bias = vector(vectors.bias, "bias_vector", type, 0, result.columns);

    const uint32_t *known = offsets.known_indices();
    const unsigned in_place = turns ? 0 : unsigned{Footprint::InPlace};
    std::vector<Window> sources;
    std::vector<mpsnn_matrix_view> views;
    for (size_t i = 0; i < count; i++) {
        Window &source =
            sources.emplace_back(handles[i], MPSNN_KIND_MATRIX, commands, Name("source_matrices", i));
        source.require_type(type);
        views.push_back(source.view());
        source.place(known ? Origin{known[2 * i], known[2 * i + 1]} : Origin{}, p.rows, p.columns);
        source.add_to(footprint, offsets && !known ? unsigned{Footprint::Unknown} : in_place);
    }
    result.add_to(footprint, Footprint::Write | in_place);
    footprint.require_apart();
    footprint.record(commands);

    const mpsnn_matrix_view total = result.view();
    mpsnn_matrix_encoding work = kernel.work(p.rows, p.columns);
    work.sources = views.data();
    work.source_count = count;
    work.results = &total;
    work.bias = bias.view();
    work.scales = scales.view();
    work.offsets = offsets.view();
    kernel.run(commands, work);
    std::vector<const Window *> read{&scales, &offsets, &bias};
    for (const Window &source : sources)
        read.push_back(&source);
    count_reads(read);
}

} // namespace

mpsnn_status mpsnn_matrix_kernel_encode(mpsnn_kernel handle, mpsnn_command_buffer commands_handle,
                                        const mpsnn_matrix_operands *operands) {
    const auto body = [&](const MatrixKernel &kernel, Commands &commands) {
        Encode encode(kernel, commands, pointee(operands, "operands"));
        kernel.parameters.kind == MPSNN_MATRIX_MULTIPLICATION ? encode.multiply() : encode.compute();
    };
    return encode_matrix_kernel(handle, 0, MPSNN_MATRIX_FULLY_CONNECTED_GRADIENT, commands_handle, body);
}

mpsnn_status mpsnn_matrix_sum_encode(mpsnn_kernel handle, mpsnn_command_buffer commands_handle,
                                     const mpsnn_matrix *sources, size_t count,
                                     const mpsnn_sum_vectors *vectors, mpsnn_matrix result) {
    const auto body = [&](const MatrixKernel &kernel, Commands &commands) {
        encode_sum(kernel, commands, sources, count, vectors ? *vectors : mpsnn_sum_vectors{}, result);
    };
    return encode_matrix_kernel(handle, MPSNN_MATRIX_SUM, MPSNN_MATRIX_SUM, commands_handle, body);
}
