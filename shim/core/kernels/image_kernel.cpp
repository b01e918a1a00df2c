// Creating a stand-alone image kernel, and reading and writing its properties.
#include "kernels/image_kernel.h"

#include "kernels/kernel_invocation.h"

#include <cmath>

namespace core {
namespace {

// Apple says only that a comparison's default threshold is small. This value is an assumption.
constexpr float default_threshold = 1e-5f;

uint64_t checked_channel_offset(uint64_t offset, bool is_free, const std::string &name) {
    require(is_free || offset % 4 == 0, name, " is ", offset, "; it must be a multiple of 4");
    require_range(offset, 0, max_channels - 1, name.c_str());
    return offset;
}

float checked_magnitude(double value, const char *name) {
    const auto rounded = static_cast<float>(value);
    require(rounded >= 0 && std::isfinite(rounded), name, " is ", value,
            "; it must be a finite number from 0 up");
    return rounded;
}

bool is_pooling(const KernelSettings &k) {
    return k.is(MPSNN_FAMILY_POOLING) || k.is(MPSNN_FAMILY_BASE, MPSNN_BASE_POOLING);
}

void set_windows(KernelSettings &k, const mpsnn_window &window) {
    for (SourceSettings &source : k.sources)
        source.window = window;
}

void set_fused_neuron(KernelSettings &k, const mpsnn_neuron &neuron) {
    require_neuron(neuron);
    require(neuron.type == MPSNN_NEURON_NONE || can_fuse_neuron(k),
            "fused_neuron is given; only a batch normalization and its two gradients take one");
    k.fused_slopes = own_slopes(k.attributes.fused_neuron = neuron);
}

KernelSettings kernel_settings(const mpsnn_image_kernel &description) {
    mpsnn_node d = description.operation;
    require_zeros(description.reserved);
    require_zeros(d.reserved);
    require(!d.state, "state is given; a kernel gets its states when it is encoded");
    const bool has_operands = d.family == MPSNN_FAMILY_ARITHMETIC || d.family == MPSNN_FAMILY_FORWARD_LOSS;
    require_range(d.operand, 0, d.is_gradient && has_operands, "operand");
    if (d.family == MPSNN_FAMILY_NORMALIZATION)
        d.parameters.flags = 0;

    KernelSettings k(settings_of(d, true), 1);
    const mpsnn_node_parameters &p = k.operation.parameters;
    k.has_two_sources =
        d.is_gradient || k.operation.family->max_sources == 2 || k.is(MPSNN_FAMILY_BASE, MPSNN_BASE_BINARY);
    k.sources.resize(k.is(MPSNN_FAMILY_BASE, MPSNN_BASE_MULTIARY) ? p.source_count
                     : k.has_two_sources                          ? 2
                                                                  : 1);
    if (d.is_gradient)
        k.operand = d.operand;
    if (is_pooling(k))
        set_windows(k, p.pooling);
    if (k.is(MPSNN_FAMILY_LOCAL_NORMALIZATION) && d.kind != MPSNN_LOCAL_CROSS_CHANNEL) {
        set_windows(k, {p.local.kernel_width, p.local.kernel_height, 1, 1, 1, 1});
        // Checks that the window is square now, because a kernel's window cannot change later.
        k.operation.family->infer_shape({k.operation, 0, nullptr, {{1, 1, 1}}, {}});
    }
    if (k.is(MPSNN_FAMILY_PAD))
        k.sources[0].edge_mode = p.pad.edge_mode;
    k.attributes.is_standalone = true;
    k.attributes.threshold = default_threshold;
    k.attributes.source_width = k.attributes.source_height = UINT64_MAX;
    k.attributes.gradient_option = MPSNN_CONVOLUTION_GRADIENT_OPTION_ALL;
    set_fused_neuron(k, description.fused_neuron);
    return k;
}

uint32_t given_bit(mpsnn_property property) {
    switch (property) {
    case MPSNN_PROPERTY_LABEL_SMOOTHING: return MPSNN_GIVEN_LABEL_SMOOTHING;
    case MPSNN_PROPERTY_EPSILON: return MPSNN_GIVEN_EPSILON;
    case MPSNN_PROPERTY_DELTA: return MPSNN_GIVEN_DELTA;
    default: return 0;
    }
}

} // namespace

ImageKernel::ImageKernel(const char *name, const Ref<Device> &owner, const mpsnn_image_kernel &description)
    : CnnKernel(name, owner, kernel_settings(description)),
      is_deprecated_class_(description.is_deprecated_class) {
    void *const for_mps = owner->for_mps();
    if (settings.is(MPSNN_FAMILY_BASE))
        return;
    const NodeSettings &s = settings.operation;
    Ref<const LoadedWeights> loaded;
    mpsnn_layer_weights layer{};
    if (s.weights) {
        label = s.weights->label;
        const std::string kernel_title = title();
        const ErrorContext error_context(kernel_title.c_str());
        weights_.will_load(*s.weights);
        loaded = s.weights->load();
        s.family->require_weights(s, loaded->spec, settings.is_gradient());
        settings.set_weights_spec(loaded->spec);
        if (loaded->spec.is_normalization())
            require_fused_slopes(settings, loaded->spec.outputs());
        else
            set_windows(settings, loaded->spec.convolution.window);
        layer = loaded->for_backend();
    }
    mpsnn_op op = op_of(settings, class_name);
    op.label = label ? label->c_str() : nullptr;
    native = unlocked(
        [&] { return make_native(backend().kernel_create, for_mps, &op, loaded ? &layer : nullptr); });
}

mpsnn_image_kernel ImageKernel::describe() const {
    mpsnn_image_kernel d{description_of(settings.operation, settings.operand),
                         settings.attributes.fused_neuron,
                         is_deprecated_class_,
                         {}};
    if (settings.is(MPSNN_FAMILY_PAD))
        d.operation.parameters.pad.edge_mode = settings.sources[0].edge_mode;
    d.operation.weights = publish(settings.operation.weights);
    return d;
}

mpsnn_neuron ImageKernel::neuron() const {
    return settings.is(MPSNN_FAMILY_NEURON) ? settings.operation.parameters.neuron
           : can_fuse_neuron(settings)      ? settings.attributes.fused_neuron
                                            : CnnKernel::neuron();
}

Value ImageKernel::get(mpsnn_property property) {
    if (property == MPSNN_PROPERTY_RANDOM_POSITION && settings.is(MPSNN_FAMILY_DROPOUT))
        return random_position_.get();
    if (property == MPSNN_PROPERTY_RANDOM_SEEDS && settings.is(MPSNN_FAMILY_DROPOUT))
        return Tuple{settings.operation.parameters.dropout.seed};
    KernelSettings &k = settings;
    const mpsnn_kernel_attributes &t = k.attributes;
    const bool averages = k.is(MPSNN_FAMILY_POOLING, MPSNN_POOLING_AVERAGE);
    switch (property) {
    case MPSNN_PROPERTY_SOURCE_COUNT: return k.sources.size();
    case MPSNN_PROPERTY_IS_STATE_MODIFIED: return modifies_state(k);
    case MPSNN_PROPERTY_IS_RESULT_STATE_REUSED_ACROSS_BATCH: return makes_state(k) && has_batch_state(k);
    case MPSNN_PROPERTY_APPEND_BATCH_BARRIER: return k.is(MPSNN_FAMILY_STATISTICS);
    case MPSNN_PROPERTY_OPERAND: return only_if(k.is_gradient(), k.operand.value_or(0));
    case MPSNN_PROPERTY_COMPUTE_LABEL_GRADIENTS:
        return only_if(k.is_gradient() && k.is(MPSNN_FAMILY_FORWARD_LOSS), k.operand.value_or(0));
    case MPSNN_PROPERTY_GRADIENT_OPTION:
        return only_if(k.is_gradient() && k.is(MPSNN_FAMILY_CONVOLUTION), t.gradient_option);
    case MPSNN_PROPERTY_ZERO_PAD_SIZE_X: return only_if(averages, t.zero_pad_x);
    case MPSNN_PROPERTY_ZERO_PAD_SIZE_Y: return only_if(averages, t.zero_pad_y);
    case MPSNN_PROPERTY_SOURCE_SIZE:
        return only_if(k.is_gradient() && is_pooling(k),
                       Tuple{t.source_width, t.source_height, source_depth_});
    case MPSNN_PROPERTY_THRESHOLD:
        return only_if(k.is(MPSNN_FAMILY_ARITHMETIC, MPSNN_ARITHMETIC_COMPARE), t.threshold);
    default: break;
    }
    const Value value = CnnKernel::get(property);
    return value.exists() ? value : get_parameter(k.operation, property);
}

bool ImageKernel::set_source_property(mpsnn_property property, const Value &value) {
    const size_t index = property / MPSNN_PROPERTY_SECONDARY;
    if (index >= settings.sources.size())
        return false;
    SourceSettings &source = settings.sources[index];
    const mpsnn_property plain = property % MPSNN_PROPERTY_SECONDARY;
    switch (plain) {
    case MPSNN_PROPERTY_KERNEL_OFFSET:
    case MPSNN_PROPERTY_KERNEL_OFFSET_X:
    case MPSNN_PROPERTY_KERNEL_OFFSET_Y: set_offset(property, value); return true;
    case MPSNN_PROPERTY_EDGE_MODE:
        source.edge_mode =
            checked_edge_mode(settings.operation, value.uint(), writable_property_name(property));
        return true;
    case MPSNN_PROPERTY_SOURCE_FEATURE_CHANNEL_OFFSET:
        source.first_channel = checked_channel_offset(value.uint(), settings.is(MPSNN_FAMILY_PAD),
                                                      writable_property_name(property));
        return true;
    case MPSNN_PROPERTY_SOURCE_FEATURE_CHANNEL_MAX_COUNT:
        source.max_channel_count = value.uint();
        return true;
    default: break;
    }
    if (uint64_t *stride = stride_field(property); stride && !settings.is(MPSNN_FAMILY_ARITHMETIC)) {
        require_range(value.uint(), 0, max_image_side, writable_property_name(property).c_str());
        *stride = value.uint();
        return true;
    }
    mpsnn_window window = source.window;
    uint64_t *field = window_field(window, plain);
    if (!field || !settings.is(MPSNN_FAMILY_BASE, MPSNN_BASE_MULTIARY))
        return false;
    *field = value.uint();
    require_window(window);
    source.window = window;
    return true;
}

bool ImageKernel::set_attribute(mpsnn_property property, const Value &value) {
    mpsnn_kernel_attributes &t = settings.attributes;
    switch (property) {
    case MPSNN_PROPERTY_GRADIENT_OPTION:
        require_range(value.uint(), 1, MPSNN_CONVOLUTION_GRADIENT_OPTION_ALL, "gradient_option");
        t.gradient_option = static_cast<uint32_t>(value.uint());
        return true;
    case MPSNN_PROPERTY_ZERO_PAD_SIZE_X:
        require_range(value.uint(), 0, max_image_side, "zero_pad_size_x");
        t.zero_pad_x = value.uint();
        return true;
    case MPSNN_PROPERTY_ZERO_PAD_SIZE_Y:
        require_range(value.uint(), 0, max_image_side, "zero_pad_size_y");
        t.zero_pad_y = value.uint();
        return true;
    case MPSNN_PROPERTY_SOURCE_SIZE: {
        const Tuple &size = std::get<Tuple>(value.held);
        t.source_width = size[0];
        t.source_height = size[1];
        source_depth_ = size[2];
        return true;
    }
    case MPSNN_PROPERTY_THRESHOLD: t.threshold = checked_magnitude(value.real(), "threshold"); return true;
    case MPSNN_PROPERTY_EPSILON:
        if (settings.spec)
            t.epsilon = checked_magnitude(value.real(), "epsilon");
        return settings.spec.has_value();
    default: return false;
    }
}

bool ImageKernel::set_operation_property(mpsnn_property property, const Value &value) {
    NodeSettings changed = settings.operation;
    if (property == MPSNN_PROPERTY_PADDING) {
        require_padding(changed.padding = value.uint());
        changed.custom_padding = {};
    } else if (property == MPSNN_PROPERTY_ACCUMULATOR_PRECISION) {
        require_range(value.uint(), 0, MPSNN_ACCUMULATOR_FLOAT, "accumulator_precision_option");
        changed.accumulator_precision = static_cast<uint32_t>(value.uint());
        changed.family->require_weights(changed, *settings.spec, settings.is_gradient());
    } else {
        // Setting a field to its current value is allowed even if the loss type has no use for the field.
        if (settings.is(MPSNN_FAMILY_FORWARD_LOSS) && given_bit(property) &&
            static_cast<float>(value.real()) != static_cast<float>(get(property).real()))
            changed.parameters.loss.given |= given_bit(property);
        if (property == MPSNN_PROPERTY_FLAGS || window_field(settings.sources[0].window, property) ||
            !set_parameter(changed, settings.is_gradient(), property, value))
            return false;
    }
    settings.operation = std::move(changed);
    return true;
}

bool ImageKernel::set(mpsnn_property property, const Value &value) {
    const std::string kernel_title = title();
    const ErrorContext error_context(kernel_title.c_str());
    switch (property) {
    case MPSNN_PROPERTY_IMAGE_IS_TEMPORARY: settings.allocation = {value.uint() != 0}; return true;
    case MPSNN_PROPERTY_CLIP_RECT:
        std::copy_n(std::get<Tuple>(value.held).begin(), settings.clip.size(), settings.clip.begin());
        return true;
    case MPSNN_PROPERTY_DESTINATION_FEATURE_CHANNEL_OFFSET:
        settings.first_channel =
            checked_channel_offset(value.uint(), false, writable_property_name(property));
        return true;
    case MPSNN_PROPERTY_RANDOM_POSITION: random_position_.set(value.uint()); return true;
    case MPSNN_PROPERTY_RANDOM_SEEDS: reseed(std::get<Tuple>(value.held)[0]); return true;
    case MPSNN_PROPERTY_COMPUTE_LABEL_GRADIENTS: settings.operand = value.uint() != 0; return true;
    default:
        return set_source_property(property, value) || set_attribute(property, value) ||
               set_operation_property(property, value) || Kernel::set(property, value);
    }
}

void ImageKernel::reseed(uint64_t seed) {
    require_idle();
    mpsnn_op op = op_of(settings, class_name);
    op.label = label ? label->c_str() : nullptr;
    op.parameters.dropout.seed = seed;
    native = make_native(backend().kernel_create, device->for_mps(), &op, nullptr);
    settings.operation.parameters.dropout.seed = seed;
}

void ImageKernel::require_idle() const {
    require_state(!is_in_use_,
                  "the kernel is being encoded or reloaded, by another thread or by the call that led "
                  "to this callback; wait until that returns");
}

} // namespace core

using namespace core;

mpsnn_status mpsnn_image_kernel_create(mpsnn_device device, const mpsnn_image_kernel *description,
                                       mpsnn_kernel *kernel) {
    return create("MPSCNNKernel", kernel, [&] {
        const char *name = kernel_class(pointee(description, "description"));
        const ErrorContext error_context(name);
        return std::make_shared<ImageKernel>(name, find<Device>(device, "device"), *description);
    });
}

mpsnn_status mpsnn_image_kernel_describe(mpsnn_kernel handle, mpsnn_image_kernel *description) {
    return call_kernel(handle, [&](ImageKernel &kernel) {
        pointee(description, "description");
        *description = kernel.describe();
    });
}

// Nodes take a padding callback too, but only this layer knows both classes.
mpsnn_status mpsnn_node_set_padding_callback(mpsnn_filter_node node, uint64_t method,
                                             mpsnn_padding_callback function, void *context) {
    return call("MPSNNFilterNode", [&] {
        const Ref<Object> object = find_object(node, "node");
        const auto kernel = std::dynamic_pointer_cast<ImageKernel>(object);
        NodeSettings &settings =
            kernel ? kernel->settings.operation : cast<FilterNode>(object, "node")->settings;
        const ErrorContext error_context(object->class_name);
        require_custom_method(method);
        settings.padding = function ? method : method & ~custom_bits;
        settings.custom_padding = {function, context};
    });
}
