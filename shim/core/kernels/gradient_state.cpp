// The properties of gradient states, and the ABI functions that reset one or read its dropout mask.
#include "kernels/gradient_state.h"

#include <utility>

namespace core {
namespace {

constexpr const char *batch_norm_class = "MPSCNNBatchNormalizationState",
                     *dropout_class = "MPSCNNDropoutGradientState";

const char *class_of(const NodeSettings &s) {
    constexpr const char *normalizations[] = {batch_norm_class, "MPSCNNInstanceNormalizationGradientState",
                                              "MPSCNNGroupNormalizationGradientState"};
    switch (s.family->id) {
    case MPSNN_FAMILY_CONVOLUTION:
        return s.kind == MPSNN_CONVOLUTION_TRANSPOSE ? "MPSCNNConvolutionTransposeGradientState"
                                                     : "MPSCNNConvolutionGradientState";
    case MPSNN_FAMILY_NORMALIZATION: return normalizations[s.kind];
    case MPSNN_FAMILY_DROPOUT: return dropout_class;
    case MPSNN_FAMILY_ARITHMETIC: return "MPSCNNArithmeticGradientState";
    default: return "MPSNNGradientState";
    }
}

uint64_t count_of(size_t part, const WeightsSpec &spec) {
    return part == MPSNN_PART_WEIGHTS || part == MPSNN_PART_WEIGHT_GRADIENT ? spec.weights()
           : part == MPSNN_PART_BIASES                                      ? spec.bias_count()
                                                                            : spec.outputs();
}

} // namespace

BackendParts::~BackendParts() {
    for (const mpsnn_state_part &part : parts_.parts)
        if (part.buffer)
            backend().release(part.buffer);
}

const Native &BackendParts::native(size_t part) const {
    if (void *buffer = std::exchange(parts_.parts[part].buffer, nullptr))
        natives_[part] = adopt(buffer);
    return natives_[part];
}

Spans BackendParts::spans(const Ref<Device> &device, const WeightsSpec &spec,
                          const Ref<ReadCount> &read_count) const {
    Spans made;
    for (size_t i = 0; i < made.size(); i++) {
        const mpsnn_state_part &part = parts_.parts[i];
        const uint64_t count = count_of(i, spec);
        if (count > 0 && native(i))
            made[i] = {std::make_shared<Buffer>(device, natives_[i], part.offset + count * sizeof(float),
                                                read_count, part.storage_mode, part.contents),
                       part.offset, count};
    }
    return made;
}

mpsnn_rows BackendParts::rows(size_t part, const WeightsSpec &spec, CommandBuffer &commands) const {
    const uint64_t count = count_of(part, spec);
    // The engine's commands hold on to their memory. Metal's may not, in a command buffer of the program's.
    if (backend().native_describe && native(part))
        commands.keep(natives_[part]);
    void *buffer = natives_[part] ? natives_[part].get() : parts_.parts[part].buffer;
    return buffer ? mpsnn_rows{buffer, parts_.parts[part].offset, 1, count, count * sizeof(float)}
                  : mpsnn_rows{};
}

GradientState::GradientState(const NodeSettings &forward, Ref<Kernel> its_kernel, const mpsnn_size &source,
                             Spans its_spans, Ref<ReadCount> its_read_count)
    : State(class_of(forward), its_kernel->device), family(forward.family->id), node_kind(forward.kind),
      spans(std::move(its_spans)), kernel_(std::move(its_kernel)), source_(source) {
    read_count = std::move(its_read_count);
    update_parts();
}

void GradientState::attach_native(Native object) {
    native = std::move(object);
    if (read_count)
        read_count->attach(native, nullptr);
    opaque_storage_ = std::make_shared<Storage>(
        Storage::Kind::State, native, read_count ? MPSNN_STORAGE_MODE_PRIVATE : MPSNN_STORAGE_MODE_MANAGED);
}

Spans GradientState::query_spans(const mpsnn_op &op, const WeightsSpec &spec) const {
    mpsnn_state_parts given{};
    const mpsnn_status status = backend().state_parts(native.get(), &op, &given);
    const BackendParts made(given);
    check(status);
    return made.spans(device, spec, read_count);
}

void GradientState::update_parts() {
    if (family == MPSNN_FAMILY_CONVOLUTION) // a convolution's weights go in a separate WeightsState
        spans[MPSNN_PART_WEIGHTS] = spans[MPSNN_PART_BIASES] = {};
    if (!is_batch_norm()) // a back end may keep other statistics for itself
        spans[MPSNN_PART_MEAN] = spans[MPSNN_PART_VARIANCE] = {};
    parts.clear();
    parts.reserve(spans.size());
    for (const Span &span : spans)
        if (span.buffer)
            parts.push_back(span.buffer);
}

void GradientState::reset() {
    require_class(is_batch_norm(), batch_norm_class, "state");
    std::fill(spans.begin() + MPSNN_PART_MEAN, spans.end(), Span{});
    update_parts();
}

Value GradientState::get(mpsnn_property property) {
    const bool convolves = family == MPSNN_FAMILY_CONVOLUTION,
               normalizes = family == MPSNN_FAMILY_NORMALIZATION;
    switch (property) {
    case MPSNN_PROPERTY_KERNEL: return only_if(convolves || normalizes, kernel_);
    case MPSNN_PROPERTY_GRADIENT_FOR_WEIGHTS:
        return only_if(convolves, spans[MPSNN_PART_WEIGHT_GRADIENT].buffer);
    case MPSNN_PROPERTY_GRADIENT_FOR_BIASES:
        return only_if(convolves, spans[MPSNN_PART_BIAS_GRADIENT].buffer);
    case MPSNN_PROPERTY_GRADIENT_FOR_WEIGHTS_LAYOUT:
        return only_if(convolves, uint32_t{MPSNN_CONVOLUTION_WEIGHTS_LAYOUT_OHWI});
    case MPSNN_PROPERTY_SOURCE_WIDTH: return only_if(convolves, source_.width);
    case MPSNN_PROPERTY_SOURCE_HEIGHT: return only_if(convolves, source_.height);
    case MPSNN_PROPERTY_GAMMA: return only_if(normalizes, spans[MPSNN_PART_WEIGHTS].buffer);
    case MPSNN_PROPERTY_BETA: return only_if(normalizes, spans[MPSNN_PART_BIASES].buffer);
    case MPSNN_PROPERTY_SAMPLE_COUNT: return only_if(is_batch_norm(), sample_count);
    case MPSNN_PROPERTY_MEAN: return only_if(is_batch_norm(), spans[MPSNN_PART_MEAN].buffer);
    case MPSNN_PROPERTY_VARIANCE: return only_if(is_batch_norm(), spans[MPSNN_PART_VARIANCE].buffer);
    case MPSNN_PROPERTY_GRADIENT_FOR_GAMMA:
        return only_if(normalizes, spans[MPSNN_PART_WEIGHT_GRADIENT].buffer);
    case MPSNN_PROPERTY_GRADIENT_FOR_BETA: return only_if(normalizes, spans[MPSNN_PART_BIAS_GRADIENT].buffer);
    default: return State::get(property);
    }
}

std::vector<Ref<Storage>> GradientState::storages() const {
    return opaque_storage_ && parts.empty() ? std::vector{opaque_storage_} : State::storages();
}

uint64_t GradientState::resource_size() const {
    uint64_t length = State::resource_size();
    if (opaque_storage_ && parts.empty())
        check(backend().state_size(native.get(), &length));
    return length;
}

void GradientState::require_gradients(const char *name) const {
    const Ref<Buffer> &buffer = spans[MPSNN_PART_WEIGHT_GRADIENT].buffer;
    require_state(
        buffer && (!native || buffer->storage->has_contents()), name,
        " has no gradients; it must come from a graph with the gradient node, or have been given to a "
        "kernel that computes them, and not have been reset");
}

void GradientState::require_written(const char *name) const {
    require_state(!opaque_storage_ || opaque_storage_->has_contents(), name,
                  " has never been written; encode its forward kernel into it first");
}

void GradientState::require_class(bool holds, const char *wanted, const char *name) const {
    if (!holds)
        fail(MPSNN_ERROR_TYPE, name, " is an ", class_name, "; it must be an ", wanted);
}

} // namespace core

using namespace core;

mpsnn_status mpsnn_normalization_state_reset(mpsnn_state state) {
    return call("MPSCNNBatchNormalizationState.reset", [&] { find<GradientState>(state, "state")->reset(); });
}

mpsnn_status mpsnn_dropout_state_mask(mpsnn_state handle, void *bytes, size_t capacity, size_t *length) {
    return call("MPSCNNDropoutGradientState.mask_data", [&] {
        const auto state = find<GradientState>(handle, "state");
        state->require_class(state->family == MPSNN_FAMILY_DROPOUT, dropout_class, "state");
        state->require_cpu_access("the state");
        state->require_written("the state");
        require_array(bytes, capacity, "bytes");
        pointee(length, "length");
        Storage::fetch(state->storages());
        check(backend().dropout_mask(state->native.get(), bytes, capacity, length));
    });
}
