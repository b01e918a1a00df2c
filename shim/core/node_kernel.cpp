#include "node_kernel.h"

#include "image.h"
#include "padding.h"

namespace core {
namespace {

bool has_two_sources(const Blueprint::Op &op) {
    return op.flat.is_gradient || op.settings.is(MPSNN_FAMILY_ARITHMETIC);
}

const char *class_of(const Blueprint::Op &op) {
    constexpr const char *normalizations[] = {"MPSCNNBatchNormalization", "MPSCNNInstanceNormalization",
                                              "MPSCNNGroupNormalization"};
    const NodeSettings &s = op.settings;
    if (has_two_sources(op))
        return "MPSCNNBinaryKernel";
    if (s.is(MPSNN_FAMILY_NORMALIZATION))
        return normalizations[s.kind];
    if (!s.is(MPSNN_FAMILY_CONVOLUTION) || s.kind >= MPSNN_CONVOLUTION_BINARY)
        return "MPSCNNKernel";
    return s.kind == MPSNN_CONVOLUTION_TRANSPOSE ? "MPSCNNConvolutionTranspose" : "MPSCNNConvolution";
}

int64_t checked_offset(uint64_t bits, const char *name) {
    const auto value = static_cast<int64_t>(bits), most = static_cast<int64_t>(longest_side);
    require(value >= -most && value <= most, name, " is ", value, "; it must be from ", -most, " to ", most);
    return value;
}

const char *name_of_fixed(mpsnn_property property) {
    switch (property % MPSNN_PROPERTY_SECONDARY) {
    case MPSNN_PROPERTY_KERNEL_OFFSET: return "offset";
    case MPSNN_PROPERTY_KERNEL_OFFSET_X: return "kernel_offset_x";
    case MPSNN_PROPERTY_KERNEL_OFFSET_Y: return "kernel_offset_y";
    case MPSNN_PROPERTY_EDGE_MODE: return "edge_mode";
    case MPSNN_PROPERTY_CLIP_RECT: return "clip_rect";
    case MPSNN_PROPERTY_DESTINATION_FEATURE_CHANNEL_OFFSET: return "destination_feature_channel_offset";
    case MPSNN_PROPERTY_SOURCE_FEATURE_CHANNEL_OFFSET: return "source_feature_channel_offset";
    case MPSNN_PROPERTY_SOURCE_FEATURE_CHANNEL_MAX_COUNT: return "source_feature_channel_max_count";
    case MPSNN_PROPERTY_ACCUMULATOR_PRECISION: return "accumulator_precision_option";
    case MPSNN_PROPERTY_EPSILON: return "epsilon";
    case MPSNN_PROPERTY_PRIMARY_STRIDE_IN_PIXELS_X: return "primary_stride_in_pixels_x";
    case MPSNN_PROPERTY_PRIMARY_STRIDE_IN_PIXELS_Y: return "primary_stride_in_pixels_y";
    case MPSNN_PROPERTY_SECONDARY_STRIDE_IN_PIXELS_X: return "secondary_stride_in_pixels_x";
    case MPSNN_PROPERTY_SECONDARY_STRIDE_IN_PIXELS_Y: return "secondary_stride_in_pixels_y";
    default: return nullptr;
    }
}

std::string shown(const Value &value) {
    if (const auto *real = std::get_if<double>(&value.held))
        return text(*real);
    const auto *tuple = std::get_if<Tuple>(&value.held);
    std::string joined;
    for (uint64_t field : tuple ? *tuple : Tuple{value.uint()})
        joined += text(joined.empty() ? "" : ", ", static_cast<int64_t>(field));
    return tuple ? "(" + joined + ")" : joined;
}

} // namespace

NodeKernel::NodeKernel(Ref<Device> owner, const Blueprint::Op &op, const LayerForm *form)
    : Kernel(class_of(op), std::move(owner)), title_(op.title), settings_(op.settings),
      is_binary_(has_two_sources(op)),
      has_window_(!is_binary_ && has_moving_window(op.flat.family, op.flat.kind)),
      form_(form && !is_binary_ ? std::optional(*form) : std::nullopt) {
    label = op.label;
}

void NodeKernel::show(const mpsnn_geometry &g) {
    if (is_binary_ || g.window.kernel_width == 0)
        return;
    window_ = g.window;
    const int64_t total[] = {centre_of(window_.kernel_width, window_.dilation_x) - g.before_x,
                             centre_of(window_.kernel_height, window_.dilation_y) - g.before_y};
    const uint64_t strides[] = {window_.stride_x, window_.stride_y};
    for (size_t axis = 0; axis < 2; axis++) {
        const int64_t stride = is_transposed() ? static_cast<int64_t>(strides[axis]) : 1;
        kernel_offset_[axis] = (total[axis] % stride + stride) % stride;
        offset_[axis] = (total[axis] - kernel_offset_[axis]) / stride;
    }
    if (!edge_mode_was_chosen_)
        edge_mode_ = g.edge_mode;
}

void NodeKernel::apply(mpsnn_geometry &g) const {
    if (!has_window_)
        return;
    const auto total = [&](size_t axis, uint64_t stride) {
        return offset_[axis] * (is_transposed() ? static_cast<int64_t>(stride) : 1) + kernel_offset_[axis];
    };
    g.before_x = centre_of(window_.kernel_width, window_.dilation_x) - total(0, window_.stride_x);
    g.before_y = centre_of(window_.kernel_height, window_.dilation_y) - total(1, window_.stride_y);
    g.edge_mode = edge_mode_;
}

mpsnn_neuron NodeKernel::neuron() const {
    return form_ && !form_->is_normalization() ? form_->convolution.neuron : Kernel::neuron();
}

Value NodeKernel::of_layer(mpsnn_property property) const {
    const mpsnn_convolution &c = form_->convolution;
    const bool normalizes = form_->is_normalization();
    const auto only = [](bool applies, Value value) { return applies ? value : Value(); };
    switch (property) {
    case MPSNN_PROPERTY_DATA_SOURCE: return settings_.weights;
    case MPSNN_PROPERTY_EPSILON: return only(normalizes, form_->normalization.epsilon);
    case MPSNN_PROPERTY_NUMBER_OF_FEATURE_CHANNELS: return only(normalizes, form_->outputs());
    case MPSNN_PROPERTY_INPUT_FEATURE_CHANNELS: return only(!normalizes, c.input_channels);
    case MPSNN_PROPERTY_OUTPUT_FEATURE_CHANNELS: return only(!normalizes, c.output_channels);
    case MPSNN_PROPERTY_GROUPS: return only(!normalizes, c.groups);
    case MPSNN_PROPERTY_SUB_PIXEL_SCALE_FACTOR: return only(!normalizes, c.sub_pixel_scale_factor);
    case MPSNN_PROPERTY_CHANNEL_MULTIPLIER: return only(!normalizes, 1);
    case MPSNN_PROPERTY_ACCUMULATOR_PRECISION: return only(!normalizes, settings_.accumulator_precision);
    case MPSNN_PROPERTY_KERNEL_OFFSET_X: return only(is_transposed(), kernel_offset_[0]);
    case MPSNN_PROPERTY_KERNEL_OFFSET_Y: return only(is_transposed(), kernel_offset_[1]);
    default: return {};
    }
}

// What a binary kernel has twice.
Value NodeKernel::of_source(mpsnn_property property) {
    switch (property) {
    case MPSNN_PROPERTY_KERNEL_OFFSET:
        return Tuple{static_cast<uint64_t>(offset_[0]), static_cast<uint64_t>(offset_[1]), 0};
    case MPSNN_PROPERTY_EDGE_MODE: return edge_mode_;
    case MPSNN_PROPERTY_SOURCE_FEATURE_CHANNEL_OFFSET: return 0;
    case MPSNN_PROPERTY_SOURCE_FEATURE_CHANNEL_MAX_COUNT: return UINT64_MAX;
    default: const uint64_t *field = field_of(window_, property); return field ? *field : Value();
    }
}

Value NodeKernel::get(mpsnn_property property) {
    const mpsnn_arithmetic &p = settings_.parameters.arithmetic;
    const auto stride = [&](uint64_t own) {
        return !is_binary_ ? Value() : settings_.is(MPSNN_FAMILY_ARITHMETIC) ? own : 1;
    };
    switch (property) {
    case MPSNN_PROPERTY_PADDING: return settings_.padding;
    case MPSNN_PROPERTY_PADDING_CONTEXT: return settings_.custom_padding.token();
    case MPSNN_PROPERTY_CLIP_RECT: return Tuple{0, 0, 0, UINT64_MAX, UINT64_MAX, UINT64_MAX};
    case MPSNN_PROPERTY_DESTINATION_FEATURE_CHANNEL_OFFSET: return 0;
    case MPSNN_PROPERTY_IS_BACKWARDS: return is_transposed();
    case MPSNN_PROPERTY_IS_STATE_MODIFIED: return false;
    case MPSNN_PROPERTY_PRIMARY_STRIDE_IN_PIXELS_X: return stride(p.primary_stride.width);
    case MPSNN_PROPERTY_PRIMARY_STRIDE_IN_PIXELS_Y: return stride(p.primary_stride.height);
    case MPSNN_PROPERTY_SECONDARY_STRIDE_IN_PIXELS_X: return stride(p.secondary_stride.width);
    case MPSNN_PROPERTY_SECONDARY_STRIDE_IN_PIXELS_Y: return stride(p.secondary_stride.height);
    default: break;
    }
    Value value = of_source(
        is_binary_ && property > MPSNN_PROPERTY_SECONDARY ? property - MPSNN_PROPERTY_SECONDARY : property);
    if (!value.held.index() && form_)
        value = of_layer(property);
    return value.held.index() ? value : Kernel::get(property);
}

// Whether it is a change that a padding callback may make.
bool NodeKernel::move(mpsnn_property property, const Value &value) {
    if (property % MPSNN_PROPERTY_SECONDARY == MPSNN_PROPERTY_EDGE_MODE) {
        // A node without a window never reads beyond the edge, so the mode is harmless there.
        require(value.uint() == MPSNN_EDGE_ZERO || (value.uint() == MPSNN_EDGE_CLAMP &&
                                                    can_repeat_edges(settings_.family->id, settings_.kind)),
                "edge_mode is ", value.uint(),
                "; it must be ZERO, or CLAMP except in a transposed or a binary convolution");
        edge_mode_ = static_cast<uint32_t>(value.uint());
        return edge_mode_was_chosen_ = true;
    }
    if (!has_window_)
        return false;
    if (property == MPSNN_PROPERTY_KERNEL_OFFSET_X || property == MPSNN_PROPERTY_KERNEL_OFFSET_Y) {
        kernel_offset_[property - MPSNN_PROPERTY_KERNEL_OFFSET_X] =
            checked_offset(value.uint(), name_of_fixed(property));
        return true;
    }
    const auto *offset = std::get_if<Tuple>(&value.held);
    if (property != MPSNN_PROPERTY_KERNEL_OFFSET || (*offset)[2] != 0)
        return false;
    const int64_t x = checked_offset((*offset)[0], "offset.x"), y = checked_offset((*offset)[1], "offset.y");
    offset_[0] = x;
    offset_[1] = y;
    return true;
}

bool NodeKernel::set(mpsnn_property property, const Value &value) {
    const char *name = name_of_fixed(property);
    if (!name)
        return Kernel::set(property, value);
    const Subject subject(title_.c_str());
    const bool is_paired = is_binary_ && of_source(property % MPSNN_PROPERTY_SECONDARY).held.index();
    const char *operand = !is_paired ? "" : property > MPSNN_PROPERTY_SECONDARY ? "secondary_" : "primary_";
    const Value rounded =
        property == MPSNN_PROPERTY_EPSILON ? Value(static_cast<float>(value.real())) : value;
    if (!(is_in_padding_callback && move(property, value)) && rounded.held != get(property).held)
        fail(MPSNN_ERROR_UNSUPPORTED, operand, name, " cannot become ", shown(value),
             " in a graph; only a padding policy may change a kernel, and only its edge_mode, or the x and y "
             "offsets of a convolution or a pooling");
    return true;
}

const Ref<NodeKernel> &NodeKernels::of(uint32_t op, const Shapes &shapes) {
    Ref<NodeKernel> &kernel = made_[op];
    if (!kernel)
        kernel =
            std::make_shared<NodeKernel>(device_, blueprint_.ops[op], blueprint_.form_of(blueprint_.ops[op]));
    kernel->show(shapes.geometries[op]);
    return kernel;
}

} // namespace core
