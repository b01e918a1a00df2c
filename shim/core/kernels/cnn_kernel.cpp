// Reads the properties of an MPSCNNKernel, converts between offsets and padding, and runs its callbacks.
#include "kernels/cnn_kernel.h"

namespace core {
namespace {

int64_t checked_offset(uint64_t bits, const std::string &name, const char *field = "") {
    const auto value = static_cast<int64_t>(bits), most = static_cast<int64_t>(max_image_side);
    require(value >= -most && value <= most, name, field, " is ", value, "; it must be from ", -most, " to ",
            most);
    return value;
}

Value get_source_property(SourceSettings &s, mpsnn_property property) {
    switch (property) {
    case MPSNN_PROPERTY_KERNEL_OFFSET:
        return Tuple{static_cast<uint64_t>(s.x), static_cast<uint64_t>(s.y), s.first_image};
    case MPSNN_PROPERTY_EDGE_MODE: return s.edge_mode;
    case MPSNN_PROPERTY_SOURCE_FEATURE_CHANNEL_OFFSET: return s.first_channel;
    case MPSNN_PROPERTY_SOURCE_FEATURE_CHANNEL_MAX_COUNT: return s.max_channel_count;
    default: const uint64_t *field = window_field(s.window, property); return field ? *field : Value();
    }
}

} // namespace

uint32_t checked_edge_mode(const NodeSettings &s, uint64_t mode, const std::string &name) {
    if (s.is_standalone && s.is(MPSNN_FAMILY_PAD))
        require_range(mode, 0, MPSNN_EDGE_CONSTANT, name.c_str());
    else
        require(
            mode == MPSNN_EDGE_ZERO || (mode == MPSNN_EDGE_CLAMP && can_clamp_edges(s.family->id, s.kind)),
            name, " is ", mode, "; it must be ZERO, or CLAMP except in a transposed or a binary convolution");
    return static_cast<uint32_t>(mode);
}

void KernelSettings::set_weights_spec(const WeightsSpec &its_spec) {
    spec = its_spec;
    attributes.epsilon = spec->normalization.epsilon;
}

void KernelSettings::set_offsets(const mpsnn_geometry &g, size_t source) {
    const auto split = [&](int64_t total, uint64_t step, int64_t &offset, int64_t &rest) {
        offset = total;
        if (!is_transposed())
            return;
        const auto stride = static_cast<int64_t>(step);
        rest = (total % stride + stride) % stride;
        offset = (total - rest) / stride;
    };
    const mpsnn_window &w = g.window;
    split(mpsnn_window_centre(w.kernel_width, w.dilation_x) - g.before_x, w.stride_x, sources[source].x,
          kernel_offset[0]);
    split(mpsnn_window_centre(w.kernel_height, w.dilation_y) - g.before_y, w.stride_y, sources[source].y,
          kernel_offset[1]);
}

mpsnn_geometry KernelSettings::geometry() const {
    const SourceSettings &s = sources[0];
    const mpsnn_window &w = s.window;
    const auto total = [&](int64_t offset, uint64_t stride, int64_t rest) {
        return is_transposed() ? offset * static_cast<int64_t>(stride) + rest : offset;
    };
    return {w,
            mpsnn_window_centre(w.kernel_width, w.dilation_x) - total(s.x, w.stride_x, kernel_offset[0]),
            mpsnn_window_centre(w.kernel_height, w.dilation_y) - total(s.y, w.stride_y, kernel_offset[1]),
            s.edge_mode,
            {}};
}

mpsnn_neuron CnnKernel::neuron() const {
    const std::optional<WeightsSpec> &spec = settings.spec;
    return spec && !spec->is_normalization() ? spec->convolution.neuron : Kernel::neuron();
}

Value CnnKernel::get_weights_property(mpsnn_property property) const {
    const WeightsSpec &spec = *settings.spec;
    const mpsnn_convolution &c = spec.convolution;
    const bool normalizes = spec.is_normalization();
    switch (property) {
    case MPSNN_PROPERTY_DATA_SOURCE: return settings.operation.weights;
    case MPSNN_PROPERTY_EPSILON: return only_if(normalizes, settings.attributes.epsilon);
    case MPSNN_PROPERTY_NUMBER_OF_FEATURE_CHANNELS: return only_if(normalizes, spec.outputs());
    case MPSNN_PROPERTY_INPUT_FEATURE_CHANNELS: return only_if(!normalizes, c.input_channels);
    case MPSNN_PROPERTY_OUTPUT_FEATURE_CHANNELS: return only_if(!normalizes, c.output_channels);
    case MPSNN_PROPERTY_GROUPS: return only_if(!normalizes, c.groups);
    case MPSNN_PROPERTY_SUB_PIXEL_SCALE_FACTOR: return only_if(!normalizes, c.sub_pixel_scale_factor);
    case MPSNN_PROPERTY_CHANNEL_MULTIPLIER: return only_if(!normalizes, c.is_depthwise);
    case MPSNN_PROPERTY_ACCUMULATOR_PRECISION:
        return only_if(!normalizes, settings.operation.accumulator_precision);
    default: return {};
    }
}

uint64_t *CnnKernel::stride_field(mpsnn_property property) {
    const bool is_x = property == MPSNN_PROPERTY_PRIMARY_STRIDE_IN_PIXELS_X ||
                      property == MPSNN_PROPERTY_SECONDARY_STRIDE_IN_PIXELS_X,
               is_y = property == MPSNN_PROPERTY_PRIMARY_STRIDE_IN_PIXELS_Y ||
                      property == MPSNN_PROPERTY_SECONDARY_STRIDE_IN_PIXELS_Y;
    if (!settings.has_two_sources || (!is_x && !is_y))
        return nullptr;
    const bool is_secondary = property >= MPSNN_PROPERTY_SECONDARY_STRIDE_IN_PIXELS_X;
    if (settings.is(MPSNN_FAMILY_ARITHMETIC)) {
        mpsnn_arithmetic &p = settings.operation.parameters.arithmetic;
        mpsnn_size &stride = is_secondary ? p.secondary_stride : p.primary_stride;
        return is_x ? &stride.width : &stride.height;
    }
    mpsnn_window &window = settings.sources[is_secondary].window;
    return is_x ? &window.stride_x : &window.stride_y;
}

Value CnnKernel::get(mpsnn_property property) {
    KernelSettings &k = settings;
    switch (property) {
    case MPSNN_PROPERTY_PADDING: return k.operation.padding;
    case MPSNN_PROPERTY_PADDING_CONTEXT: return k.operation.custom_padding.context_id();
    case MPSNN_PROPERTY_IMAGE_IS_TEMPORARY:
    case MPSNN_PROPERTY_ALLOCATOR_CONTEXT: return k.allocation.get(property);
    case MPSNN_PROPERTY_CLIP_RECT: return Tuple(k.clip.begin(), k.clip.end());
    case MPSNN_PROPERTY_DESTINATION_FEATURE_CHANNEL_OFFSET: return k.first_channel;
    case MPSNN_PROPERTY_IS_BACKWARDS: return k.is_transposed();
    case MPSNN_PROPERTY_IS_STATE_MODIFIED: return false;
    case MPSNN_PROPERTY_KERNEL_OFFSET_X:
    case MPSNN_PROPERTY_KERNEL_OFFSET_Y:
        return k.is_transposed() || k.is_gradient()
                   ? k.kernel_offset[property - MPSNN_PROPERTY_KERNEL_OFFSET_X]
                   : Value();
    default: break;
    }
    if (const uint64_t *stride = stride_field(property))
        return *stride;
    const size_t source = property / MPSNN_PROPERTY_SECONDARY;
    Value value = source < k.sources.size()
                      ? get_source_property(k.sources[source], property % MPSNN_PROPERTY_SECONDARY)
                      : Value();
    if (!value.exists() && k.spec)
        value = get_weights_property(property);
    return value.exists() ? value : Kernel::get(property);
}

std::string CnnKernel::writable_property_name(mpsnn_property property) const {
    const auto paired = [&](const char *name) {
        const size_t source = property / MPSNN_PROPERTY_SECONDARY;
        return settings.has_two_sources ? text(source ? "secondary_" : "primary_", name)
               : settings.is(MPSNN_FAMILY_BASE, MPSNN_BASE_MULTIARY) ? text(name, "[", source, "]")
                                                                     : name;
    };
    switch (property % MPSNN_PROPERTY_SECONDARY) {
    case MPSNN_PROPERTY_KERNEL_OFFSET: return paired("offset");
    case MPSNN_PROPERTY_EDGE_MODE: return paired("edge_mode");
    case MPSNN_PROPERTY_SOURCE_FEATURE_CHANNEL_OFFSET: return paired("source_feature_channel_offset");
    case MPSNN_PROPERTY_SOURCE_FEATURE_CHANNEL_MAX_COUNT: return paired("source_feature_channel_max_count");
    case MPSNN_PROPERTY_KERNEL_OFFSET_X: return "kernel_offset_x";
    case MPSNN_PROPERTY_KERNEL_OFFSET_Y: return "kernel_offset_y";
    case MPSNN_PROPERTY_CLIP_RECT: return "clip_rect";
    case MPSNN_PROPERTY_DESTINATION_FEATURE_CHANNEL_OFFSET: return "destination_feature_channel_offset";
    case MPSNN_PROPERTY_ACCUMULATOR_PRECISION: return "accumulator_precision_option";
    case MPSNN_PROPERTY_EPSILON: return "epsilon";
    case MPSNN_PROPERTY_PRIMARY_STRIDE_IN_PIXELS_X: return "primary_stride_in_pixels_x";
    case MPSNN_PROPERTY_PRIMARY_STRIDE_IN_PIXELS_Y: return "primary_stride_in_pixels_y";
    case MPSNN_PROPERTY_SECONDARY_STRIDE_IN_PIXELS_X: return "secondary_stride_in_pixels_x";
    case MPSNN_PROPERTY_SECONDARY_STRIDE_IN_PIXELS_Y: return "secondary_stride_in_pixels_y";
    default: return "";
    }
}

void CnnKernel::set_offset(mpsnn_property property, const Value &value) {
    const std::string name = writable_property_name(property);
    const auto *offset = std::get_if<Tuple>(&value.held);
    if (!offset) {
        settings.kernel_offset[property - MPSNN_PROPERTY_KERNEL_OFFSET_X] =
            checked_offset(value.uint(), name);
        return;
    }
    const int64_t x = checked_offset((*offset)[0], name, ".x"), y = checked_offset((*offset)[1], name, ".y");
    const uint64_t z = (*offset)[2];
    require(z <= UINT32_MAX, name, ".z is ", static_cast<int64_t>(z), "; it must be the index of an image");
    SourceSettings &source = settings.sources[property / MPSNN_PROPERTY_SECONDARY];
    source.x = x;
    source.y = y;
    source.first_image = z;
}

void CnnKernel::call_padding_policy(const Images &sources, mpsnn_image_descriptor &descriptor) {
    const BorrowedHandles borrowed_sources(sources);
    const BorrowedHandle borrowed_kernel(shared_from_this());
    const auto callback = settings.operation.custom_padding;
    run_callback("its padding_policy", [&] {
        return callback.function(callback.context, borrowed_sources.data(), sources.size(), borrowed_kernel,
                                 &descriptor);
    });
}

Images CnnKernel::call_allocator(Callback<mpsnn_allocator> allocator, const Ref<Object> &commands,
                                 const mpsnn_image_descriptor &descriptor, size_t count) {
    std::vector<mpsnn_image> handles(count);
    const BorrowedHandle borrowed_commands(commands), borrowed_kernel(shared_from_this());
    run_callback("the allocator of its result", [&] {
        return allocator.function(allocator.context, borrowed_commands, &descriptor, borrowed_kernel,
                                  handles.data(), count);
    });
    return find_all<Image>(handles.data(), count, allocated_image);
}

} // namespace core
