// The families with a sliding window: convolutions and poolings.
#include "ops/family.h"

namespace core {
namespace {

bool is_binary(uint32_t kind) { return kind >= MPSNN_CONVOLUTION_BINARY; }

constexpr const char *term_names[] = {"output_bias_terms", "output_scale_terms", "input_bias_terms",
                                      "input_scale_terms"};

void check_convolution(NodeSettings &s) {
    mpsnn_binary_convolution &binary = s.parameters.binary;
    if (!is_binary(s.kind))
        binary = {};
    require_range(binary.type, 0, MPSNN_BINARY_CONVOLUTION_TYPE_AND, "type");
    require_bits(binary.flags, MPSNN_BINARY_CONVOLUTION_FLAGS_USE_BETA_SCALING, "flags");
    require_finite(binary.scale, "scale_value");
    for (size_t i = 0; binary.has_terms && i < s.arrays.size(); i++)
        s.owned[i] = own_floats(s.arrays[i], term_names[i]);
    if (mpsnn_is_fully_connected(MPSNN_FAMILY_CONVOLUTION, s.kind))
        s.padding = MPSNN_PADDING_SIZE_VALID_ONLY;
}

void require_convolution_weights(const NodeSettings &s, const WeightsSpec &spec, bool is_gradient) {
    const mpsnn_convolution &c = spec.convolution;
    const mpsnn_window &w = c.window;
    require(spec.is_binary == is_binary(s.kind), "its weights are ", spec.describe(),
            "; a binary convolution, and nothing else, takes the data_type UINT32");
    require(!mpsnn_is_fully_connected(MPSNN_FAMILY_CONVOLUTION, s.kind) ||
                w.stride_x * w.stride_y * w.dilation_x * w.dilation_y * c.groups == 1,
            "its descriptor is ", spec.describe(), "; stride, dilation and groups must be 1");
    require(s.kind == MPSNN_CONVOLUTION_PLAIN || (!c.is_depthwise && c.sub_pixel_scale_factor == 1),
            "its descriptor is ", spec.describe(), "; only an MPSCNNConvolution",
            s.is_standalone ? "" : "Node", " may be depthwise or sub-pixel");
    require(!spec.keeps_float32 || s.accumulator_precision == MPSNN_ACCUMULATOR_FLOAT,
            "accumulator_precision is HALF; with FLOAT32 kernel weights it must be FLOAT");
    for (size_t i = 0; i < s.arrays.size(); i++) {
        const uint64_t channels = i < MPSNN_INPUT_BIASES ? c.output_channels : c.input_channels;
        require(!s.arrays[i].values || s.arrays[i].count == channels, term_names[i], " has ",
                s.arrays[i].count, " values; it must have one for each of the ", channels, " channels");
    }
    if (!is_gradient)
        return;
    require(c.neuron.type == MPSNN_NEURON_NONE, "its descriptor has the fused neuron ", c.neuron.type,
            ", which has no gradient; use a neuron ", s.is_standalone ? "kernel" : "node",
            " after the convolution instead");
    require(c.sub_pixel_scale_factor == 1, "its descriptor has sub_pixel_scale_factor ",
            c.sub_pixel_scale_factor,
            ", which has no gradient; use a transposed convolution or upsampling instead");
}

// A transposed convolution that is given a convolution's state has the size of that convolution's source.
OutputShape infer_reversed_shape(const OutputShape &other, const mpsnn_convolution &c) {
    const mpsnn_window &w = c.window, &theirs = other.geometry.window;
    require(w.kernel_width == theirs.kernel_width && w.kernel_height == theirs.kernel_height,
            "its kernel is ", w.kernel_width, "x", w.kernel_height, "; it must be the ", theirs.kernel_width,
            "x", theirs.kernel_height, " of the convolution that made convolution_gradient_state");
    const auto before = [](uint64_t kernel, uint64_t dilation, uint64_t their_dilation,
                           int64_t their_before) {
        const int64_t offset =
            (kernel % 2 == 0) - (mpsnn_window_centre(kernel, their_dilation) - their_before);
        return mpsnn_window_centre(kernel, dilation) - offset;
    };
    return {{other.size.width, other.size.height, c.output_channels},
            {w,
             before(w.kernel_width, w.dilation_x, theirs.dilation_x, other.geometry.before_x),
             before(w.kernel_height, w.dilation_y, theirs.dilation_y, other.geometry.before_y),
             MPSNN_EDGE_ZERO,
             {}}};
}

// Names the two usual causes of a wrong channel count, both of which are habits from PyTorch.
const char *channel_hint(uint32_t kind, const mpsnn_size &source, uint64_t wanted) {
    if (mpsnn_is_fully_connected(MPSNN_FAMILY_CONVOLUTION, kind) && element_count(source) == wanted)
        return ". A fully connected layer does not flatten its source, so make the layer for the source's "
               "(height, width, channels). pytorch.layer_of() takes those as source_shape";
    return source.height == wanted ? ". If an array has them first, move them to its last axis" : "";
}

OutputShape infer_convolution_shape(const InputShapes &in) {
    const mpsnn_convolution &c = in.spec->convolution;
    const mpsnn_size &source = in.sources[0];
    const uint32_t kind = in.settings.kind;
    require(source.channels == c.input_channels, "its source is ", with_axes(source), "; its weights need ",
            c.input_channels, " channels", channel_hint(kind, source, c.input_channels));
    if (in.reversed)
        return infer_reversed_shape(*in.reversed, c);
    OutputShape output{{0, 0, c.output_channels}, {}};
    output.geometry = kind == MPSNN_CONVOLUTION_TRANSPOSE
                          ? infer_transposed_geometry(in.padding, c.window, source, output.size)
                          : infer_window_geometry(in.padding, c.window, MPSNN_EDGE_ZERO, source, output.size);
    if (!can_clamp_edges(in.settings.family->id, kind))
        output.geometry.edge_mode = MPSNN_EDGE_ZERO;
    if (mpsnn_is_fully_connected(MPSNN_FAMILY_CONVOLUTION, kind)) {
        const mpsnn_size wanted{c.window.kernel_width, c.window.kernel_height, c.input_channels};
        require(source == wanted, "its source is ", with_axes(source), "; its weights need ", wanted);
        require(output.size.width == 1 && output.size.height == 1, "its padding_policy gives a result of ",
                output.size, "; it must be SIZE_VALID_ONLY");
    }
    const uint64_t factor = c.sub_pixel_scale_factor;
    output.size = {output.size.width * factor, output.size.height * factor,
                   c.output_channels / (factor * factor)};
    return output;
}

Family convolutions() {
    Family family(MPSNN_FAMILY_CONVOLUTION);
    family.has_weights = true;
    family.check = check_convolution;
    family.find_property = [](NodeSettings &s, mpsnn_property property) {
        return property == MPSNN_PROPERTY_ACCUMULATOR_PRECISION ? read_only(s.accumulator_precision)
                                                                : PropertyField{};
    };
    family.require_weights = require_convolution_weights;
    family.infer_shape = infer_convolution_shape;
    return family;
}

Family poolings() {
    Family family(MPSNN_FAMILY_POOLING);
    family.check = [](NodeSettings &s) {
        const mpsnn_window &window = s.parameters.pooling;
        require_window(window);
        require(s.kind == MPSNN_POOLING_DILATED_MAX || window.dilation_x * window.dilation_y == 1,
                "the dilation is ", window.dilation_x, "x", window.dilation_y,
                "; it must be 1x1 except in dilated max pooling");
    };
    family.find_property = [](NodeSettings &s, mpsnn_property property) {
        uint64_t *field = window_field(s.parameters.pooling, property);
        return field ? read_only(*field) : PropertyField{};
    };
    family.parameters_match = [](const auto &a, const auto &b) { return a.pooling == b.pooling; };
    family.infer_shape = [](const InputShapes &in) {
        OutputShape output{in.sources[0], {}};
        output.geometry = infer_window_geometry(in.padding, in.settings.parameters.pooling, MPSNN_EDGE_CLAMP,
                                                in.sources[0], output.size);
        return output;
    };
    return family;
}

} // namespace

void add_window_families(std::vector<Family> &families) {
    families.insert(families.end(), {convolutions(), poolings()});
}

} // namespace core
