// Lowers a forward or gradient kernel call, and computes the key under which its program is cached.
#include "api/lowering.h"

#include "api/kernel_mapping.h"

#include <utility>

namespace engine {
namespace {

// The forward call that a gradient kernel assumes when it has no gradient state.
mpsnn_kernel_invocation presumed_forward(const mpsnn_kernel_invocation &call) {
    mpsnn_kernel_invocation forward = call;
    forward.op.is_gradient = false;
    forward.op.source_count--;
    std::copy(call.source_regions + 1, call.source_regions + call.op.source_count, forward.source_regions);
    const mpsnn_source_region &incoming = call.source_regions[0];
    forward.clip = {0,
                    0,
                    0,
                    incoming.first_channel,
                    {incoming.shape.size.width, incoming.shape.size.height, incoming.channels}};
    return forward;
}

// Whether the gradient needs the forward image, or at least that image's size.
bool has_forward_image(const mpsnn_op &op) {
    switch (op.family) {
    case MPSNN_FAMILY_ARITHMETIC: return op.kind == MPSNN_ARITHMETIC_MULTIPLY;
    case MPSNN_FAMILY_DROPOUT:
    case MPSNN_FAMILY_RESHAPE:
    case MPSNN_FAMILY_PAD:
    case MPSNN_FAMILY_UPSAMPLING:
    case MPSNN_FAMILY_REDUCTION: return false;
    default: return true;
    }
}

// Treats everything beyond `size` as outside the image.
void limit(GatherMap &gather_map, const mpsnn_size &size) {
    gather_map.across.extent = std::min(gather_map.across.extent, size.width);
    gather_map.down.extent = std::min(gather_map.down.extent, size.height);
    gather_map.deep.extent = std::min(gather_map.deep.extent, size.channels);
}

bool are_equal(const mpsnn_size &a, const mpsnn_size &b) {
    return a.width == b.width && a.height == b.height && a.channels == b.channels;
}

template <class... Values>
void append(std::string &key, const Values &...values) {
    (key.append(reinterpret_cast<const char *>(&values), sizeof values), ...);
}

void append_floats(std::string &key, const float *values, size_t count) {
    append(key, count);
    if (values)
        key.append(reinterpret_cast<const char *>(values), count * sizeof(float));
}

void append_neuron(std::string &key, const mpsnn_neuron &neuron) {
    append(key, neuron.type, neuron.a, neuron.b, neuron.c);
    append_floats(key, neuron.slopes, neuron.slope_count);
}

} // namespace

Lowering::Lowering(const mpsnn_kernel_encoding &encoding, const LayerWeights *layer)
    : op(encoding.invocation->op), batch(encoding.batch_size * encoding.images) {
    const mpsnn_kernel_invocation &call = *encoding.invocation;
    op.updates = 0;
    writes_result = op.family != MPSNN_FAMILY_STATISTICS;
    result.format = writes_result ? call.destination.format : uint32_t{MPSNN_FORMAT_FLOAT32};
    if (op.is_gradient)
        lower_gradient(call, encoding.forward ? *encoding.forward : presumed_forward(call), layer);
    else
        lower_forward(encoding, layer);
    for (size_t i = 0; i < sources.size(); i++) {
        const mpsnn_size &size = call.source_regions[i].shape.size;
        limit(sources[i].gather_map,
              {size.width, size.height, size.channels - std::min(size.channels, sources[i].first_channel)});
    }
    op.source_count = static_cast<uint32_t>(sources.size());
    canonicalize(encoding);
}

void Lowering::lower_forward(const mpsnn_kernel_encoding &encoding, const LayerWeights *layer) {
    const mpsnn_kernel_invocation &call = *encoding.invocation;
    KernelMapping mapping = mapping_of(call, layer);
    geometry = mapping.geometry;
    for (size_t i = 0; i < mapping.sources.size(); i++)
        sources.push_back({call.source_regions[i].first_channel, std::move(mapping.sources[i]),
                           op.family != MPSNN_FAMILY_INITIAL_GRADIENT});
    result.size = mapping.result.extents();
    if (!mapping.result.is_whole())
        outgoing = mapping.result;
    if (op.family == MPSNN_FAMILY_RESIZE && op.kind == MPSNN_RESIZE_REGIONS) {
        batch = encoding.batch_size;
        result.size.height *= encoding.images;
    }
}

void Lowering::lower_gradient(const mpsnn_kernel_invocation &call, const mpsnn_kernel_invocation &forward,
                              const LayerWeights *layer) {
    mpsnn_kernel_invocation original = forward;
    original.op.arrays[0] = {}; // no gradient depends on a pad's fill values
    const KernelMapping mapping = mapping_of(original, layer);
    geometry = mapping.geometry;

    sources.push_back({call.source_regions[0].first_channel, GatherMap::whole(forward.clip.size)});
    if (op.family == MPSNN_FAMILY_POOLING)
        limit(sources[0].gather_map, {op.attributes.source_width, op.attributes.source_height, UINT64_MAX});
    if (!mapping.result.is_whole())
        incoming = mapping.result;

    if (op.family == MPSNN_FAMILY_SOFT_MAX)
        sources.push_back(
            {forward.clip.first_channel,
             GatherMap::of(call.source_regions[1].shape.size, static_cast<int64_t>(forward.clip.x),
                           static_cast<int64_t>(forward.clip.y), forward.clip.size)});
    else if (has_forward_image(op))
        for (size_t i = 0; i < mapping.sources.size(); i++) {
            if (op.family != MPSNN_FAMILY_ARITHMETIC || i != op.operand)
                sources.push_back({forward.source_regions[i].first_channel, mapping.sources[i]});
        }
    else if (op.family != MPSNN_FAMILY_ARITHMETIC)
        op.parameters = forward.op.parameters;

    if (op.family == MPSNN_FAMILY_CONVOLUTION) {
        writes_result = op.attributes.gradient_option & MPSNN_CONVOLUTION_GRADIENT_OPTION_GRADIENT_WITH_DATA;
        sources[1].is_read =
            op.attributes.gradient_option & MPSNN_CONVOLUTION_GRADIENT_OPTION_GRADIENT_WITH_WEIGHTS_AND_BIAS;
        op.updates = sources[1].is_read ? MPSNN_UPDATES_WEIGHTS : 0;
    }
    const GatherMap &own = mapping.sources[op.operand];
    result.size = own.size();
    // A pad's gradient has all the source's channels, including those that the forward pass did not read.
    if (const mpsnn_source_region &read = forward.source_regions[0];
        op.family == MPSNN_FAMILY_PAD && call.clip.size.channels > read.channels)
        skipped_channels = read.first_channel;
    if (writes_result && (skipped_channels || !(own.is_whole() && are_equal(result.size, call.clip.size)))) {
        outgoing = own;
        result.format = MPSNN_FORMAT_FLOAT32; // round only once, after the scatter-add
    }
}

void Lowering::canonicalize(const mpsnn_kernel_encoding &encoding) {
    op.attributes.is_standalone = true;
    op.exports_state = false;
    switch (op.family) {
    case MPSNN_FAMILY_SLICE: // the gather map slices or pads, so the operation is only a copy
    case MPSNN_FAMILY_PAD:
        op.family = MPSNN_FAMILY_RESHAPE;
        op.parameters = {};
        op.arrays[0] = {};
        break;
    case MPSNN_FAMILY_RESIZE:
        if (const uint32_t aligns = op.parameters.resize.align_corners; op.kind == MPSNN_RESIZE_WHOLE) {
            op.family = MPSNN_FAMILY_UPSAMPLING;
            op.kind = MPSNN_UPSAMPLING_BILINEAR;
            op.parameters = {};
            op.parameters.upsampling.align_corners = aligns != 0;
        }
        break;
    case MPSNN_FAMILY_NORMALIZATION:
        op.exports_state = encoding.source_states || encoding.destination_states;
        op.parameters.flags = MPSNN_BATCH_NORMALIZATION_FLAGS_CALCULATE_STATISTICS_NEVER;
        break;
    case MPSNN_FAMILY_FORWARD_LOSS: factor = std::exchange(op.parameters.loss.weight, 1.0f); break;
    case MPSNN_FAMILY_GRAM_MATRIX: factor = std::exchange(op.parameters.alpha, 1.0f); break;
    default: break;
    }
}

std::vector<mpsnn_image_shape> Lowering::shapes() const {
    std::vector<mpsnn_image_shape> all;
    for (const Source &source : sources)
        all.push_back({source.gather_map.size(), MPSNN_FORMAT_FLOAT32});
    if (incoming)
        all[0].size = incoming->extents();
    all.push_back(result);
    return all;
}

std::string Lowering::key() const {
    std::string key;
    key.reserve(1024);
    const mpsnn_geometry &g = geometry;
    append(key, batch, writes_result, op.kind, op.operand, op.updates, op.exports_state, op.source_count,
           op.attributes.epsilon, op.attributes.threshold, g.window, g.before_x, g.before_y, g.edge_mode,
           g.strides);
    for (const mpsnn_image_shape &shape : shapes())
        append(key, shape.size, shape.format);
    if (op.family == MPSNN_FAMILY_CONVOLUTION) // a convolution's parameters and arrays never change
        return key;
    op.family == MPSNN_FAMILY_NEURON ? append_neuron(key, op.parameters.neuron) : append(key, op.parameters);
    append_neuron(key, op.attributes.fused_neuron);
    append_floats(key, op.arrays[0].values, op.arrays[0].count);
    return key;
}

} // namespace engine
