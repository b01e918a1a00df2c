// For each family of kernels, turns offsets, clip rectangles and edge modes into gather maps and a geometry.
#include "api/kernel_mapping.h"

#include "plan/ir.h"

#include <utility>

namespace engine {
namespace {

// This offset is beyond every image's edge, yet multiplying it by a stride cannot overflow.
constexpr int64_t max_offset = int64_t{1} << 36;

int64_t bounded(int64_t offset) { return std::clamp(offset, -max_offset, max_offset); }
int64_t as_signed(uint64_t length) { return static_cast<int64_t>(std::min<uint64_t>(length, max_offset)); }

// Bounds an offset by whole periods of both mirrored edge modes, so that it reads the same pixels.
int64_t bounded(int64_t offset, uint64_t extent) {
    const int64_t period = 2 * as_signed(extent) * std::max<int64_t>(as_signed(extent) - 1, 1);
    return offset == bounded(offset) ? offset : bounded(offset) / period * period + offset % period;
}

mpsnn_size size_read(const mpsnn_source_region &r) {
    return {r.shape.size.width, r.shape.size.height, r.channels};
}

// Maps result pixel p to source pixel `offset + p`.
GatherMap shifted(const mpsnn_source_region &r, const mpsnn_size &size) {
    return GatherMap::of(size_read(r), bounded(r.x, r.shape.size.width), bounded(r.y, r.shape.size.height),
                         size, r.edge_mode);
}

GatherMap source_clip(const mpsnn_source_region &r, const uint64_t (&clip)[6]) {
    const mpsnn_size all = size_read(r);
    return GatherMap::of(
        all, as_signed(clip[0]), as_signed(clip[1]),
        {std::min(clip[3], all.width - clip[0]), std::min(clip[4], all.height - clip[1]), all.channels});
}

// The clip rectangle receives the top left part of the operation's result.
KernelMapping with_result(std::vector<GatherMap> sources, const mpsnn_size &result,
                          const mpsnn_kernel_invocation &call) {
    return {std::move(sources), {}, GatherMap::of(result, 0, 0, call.clip.size)};
}

KernelMapping on_whole_source(const mpsnn_size &result, const mpsnn_kernel_invocation &call) {
    return with_result({GatherMap::whole(size_read(call.source_regions[0]))}, result, call);
}

// One axis of a sliding-window operation. `before` is the padding before the first pixel.
struct WindowAxis {
    int64_t length, results, span, stride; // `length` is the source's size, and `span` the dilated window's
    int64_t before;

    int64_t covered() const { return (results - 1) * stride + span; }
    // Windows that lie wholly beyond an edge read the same values at any distance, so move them close.
    void clamp_padding() { before = std::clamp(before, -length, covered()); }
    // Gathers only these positions of the source, and adjusts the padding to match.
    void keep(GatherAxis &indices, int64_t start, int64_t count) {
        indices.start = start;
        indices.count = static_cast<uint64_t>(count);
        before += start;
    }
};

// Calls adjust(axis, indices, is_down) for both axes. The whole source is read unless `adjust` narrows it.
template <class Adjust>
KernelMapping with_window(const mpsnn_kernel_invocation &call, const mpsnn_window &w,
                          uint64_t sub_pixel_factor, const Adjust &adjust) {
    const mpsnn_source_region &r = call.source_regions[0];
    KernelMapping mapping = on_whole_source(call.clip.size, call);
    const auto fit_axis = [&](GatherAxis &indices, uint64_t clip, uint64_t kernel, uint64_t dilation,
                              int64_t offset, uint64_t &stride, bool is_down) {
        const int64_t span = as_signed(mpsnn_window_extent(kernel, dilation));
        WindowAxis axis{as_signed(indices.extent), as_signed((clip - 1) / sub_pixel_factor + 1), span,
                        as_signed(stride), mpsnn_window_centre(kernel, dilation) - bounded(offset)};
        adjust(axis, indices, is_down);
        stride = static_cast<uint64_t>(axis.stride);
        return axis.before;
    };
    mpsnn_geometry &g = mapping.geometry;
    g.window = w;
    g.edge_mode = r.edge_mode;
    g.before_x = fit_axis(mapping.sources[0].across, call.clip.size.width, w.kernel_width, w.dilation_x, r.x,
                          g.window.stride_x, false);
    g.before_y = fit_axis(mapping.sources[0].down, call.clip.size.height, w.kernel_height, w.dilation_y, r.y,
                          g.window.stride_y, true);
    return mapping;
}

// A convolution handles any padding that a padding policy could ask for. For other offsets its input is
// gathered first, so moving the window needs no new program and no repacking of weights.
bool is_ordinary_padding(int64_t before, int64_t after, int64_t stride, int64_t limit) {
    return std::min(before, after) > -stride && std::max(before, after) < limit;
}

KernelMapping transposed_convolution(const mpsnn_kernel_invocation &call, const mpsnn_window &window) {
    const mpsnn_source_region &r = call.source_regions[0];
    KernelMapping mapping =
        with_window(call, window, 1, [&](WindowAxis &a, GatherAxis &indices, bool is_down) {
            a.before = mpsnn_window_centre(a.span, 1) - bounded(is_down ? r.y : r.x) * a.stride -
                       bounded(is_down ? call.kernel_offset_y : call.kernel_offset_x);
            const int64_t reach = a.results + a.span - 1,
                          after = reach - a.before - ((a.length - 1) * a.stride + 1);
            if (is_ordinary_padding(a.before, after, a.stride, 2 * a.span + a.stride))
                return;
            // Start at the first source pixel at or after the first tap.
            const int64_t phase = (a.before % a.stride + a.stride) % a.stride;
            indices.start = (phase - a.before) / a.stride;
            indices.count = static_cast<uint64_t>((reach - 1) / a.stride + 1);
            a.before = phase;
        });
    mapping.geometry.edge_mode = MPSNN_EDGE_ZERO;
    return mapping;
}

KernelMapping convolution(const mpsnn_kernel_invocation &call, const mpsnn_convolution &c) {
    if (call.op.kind == MPSNN_CONVOLUTION_TRANSPOSE)
        return transposed_convolution(call, c.window);
    return with_window(
        call, c.window, c.sub_pixel_scale_factor, [&](WindowAxis &a, GatherAxis &indices, bool) {
            if (mpsnn_is_fully_connected(call.op.family, call.op.kind))
                a.before = 0;
            // A binary convolution cannot gather its padding, because it would binarize those zeros to 1.
            if (is_binary_convolution(call.op) ||
                is_ordinary_padding(a.before, a.covered() - a.before - a.length, a.stride, 2 * a.span))
                return a.clamp_padding();
            indices.edge_mode = call.source_regions[0].edge_mode;
            if (a.stride > a.span) { // skip the pixels between windows
                indices.run = static_cast<uint64_t>(a.span);
                indices.step = static_cast<uint64_t>(std::exchange(a.stride, a.span));
            }
            a.keep(indices, -a.before, a.covered());
        });
}

// With clamped edges, average pooling ignores outside pixels, so its zero pad is gathered into the source.
KernelMapping pooling(const mpsnn_kernel_invocation &call) {
    const bool has_pad =
        call.op.kind == MPSNN_POOLING_AVERAGE && call.source_regions[0].edge_mode != MPSNN_EDGE_ZERO;
    return with_window(
        call, call.op.parameters.pooling, 1, [&](WindowAxis &a, GatherAxis &indices, bool is_down) {
            const int64_t pad =
                has_pad ? as_signed(is_down ? call.op.attributes.zero_pad_y : call.op.attributes.zero_pad_x)
                        : 0;
            const int64_t start = std::max(-pad, -a.before),
                          end = std::min(a.length + pad, a.covered() - a.before);
            if (pad > 0 && start < end)
                a.keep(indices, start, end - start);
            else
                a.clamp_padding();
        });
}

// The operation reads zeros beyond its edges. For another edge mode or a partial source, it gets a margin of
// gathered pixels, and the results for the margin are dropped.
KernelMapping local_normalization(const mpsnn_kernel_invocation &call) {
    const mpsnn_source_region &r = call.source_regions[0];
    KernelMapping mapping = with_result({shifted(r, call.clip.size)}, call.clip.size, call);
    GatherMap &source = mapping.sources[0];
    if (call.op.kind == MPSNN_LOCAL_CROSS_CHANNEL || (source.is_whole() && r.edge_mode == MPSNN_EDGE_ZERO))
        return mapping;
    const uint64_t side = call.op.parameters.local.kernel_width;
    for (GatherAxis *indices : {&source.across, &source.down}) {
        indices->start -= as_signed(side / 2);
        indices->count += side - 1;
    }
    mapping.result = GatherMap::of(source.size(), as_signed(side / 2), as_signed(side / 2), call.clip.size);
    return mapping;
}

// The gather applies the strides. The operation itself broadcasts an axis whose stride is 0.
KernelMapping arithmetic(const mpsnn_kernel_invocation &call) {
    const mpsnn_arithmetic &p = call.op.parameters.arithmetic;
    KernelMapping mapping = with_result({}, call.clip.size, call);
    const auto stride_by = [](GatherAxis &indices, uint64_t stride) -> uint64_t {
        (stride ? indices.step : indices.count) = stride ? static_cast<uint64_t>(as_signed(stride)) : 1;
        return stride != 0;
    };
    for (size_t i : {0, 1}) {
        GatherMap &source = mapping.sources.emplace_back(shifted(call.source_regions[i], call.clip.size));
        const mpsnn_size &stride = i ? p.secondary_stride : p.primary_stride;
        mapping.geometry.strides[i] = {stride_by(source.across, stride.width),
                                       stride_by(source.down, stride.height),
                                       stride_by(source.deep, stride.channels)};
    }
    return mapping;
}

KernelMapping upsampling(const mpsnn_kernel_invocation &call) {
    const mpsnn_source_region &r = call.source_regions[0];
    const uint64_t across = call.op.parameters.upsampling.scale_factor_x,
                   down = call.op.parameters.upsampling.scale_factor_y;
    const mpsnn_size enlarged{r.shape.size.width * across, r.shape.size.height * down, r.channels};
    KernelMapping mapping = on_whole_source(enlarged, call);
    mapping.result = GatherMap::of(enlarged, bounded(r.x) * as_signed(across), bounded(r.y) * as_signed(down),
                                   call.clip.size, r.edge_mode);
    return mapping;
}

KernelMapping reduction(const mpsnn_kernel_invocation &call) {
    mpsnn_size size =
        source_clip(call.source_regions[0], call.op.parameters.reduction.clip_rect_source).size();
    const uint32_t axis = call.op.kind & MPSNN_REDUCE_AXIS_MASK;
    if (axis == MPSNN_REDUCE_ROW || axis == MPSNN_REDUCE_SPATIAL)
        size.width = 1;
    if (axis == MPSNN_REDUCE_COLUMN || axis == MPSNN_REDUCE_SPATIAL)
        size.height = 1;
    if (axis == MPSNN_REDUCE_CHANNELS)
        size.channels = 1;
    return on_whole_source(size, call);
}

KernelMapping forward_loss(const mpsnn_kernel_invocation &call) {
    const mpsnn_size size = size_read(call.source_regions[0]);
    const bool reduces = call.op.parameters.loss.reduction != MPSNN_REDUCTION_NONE;
    KernelMapping mapping = with_result({}, reduces ? mpsnn_size{1, 1, 1} : size, call);
    for (size_t i = 0; i < call.op.source_count; i++)
        mapping.sources.push_back(GatherMap::of(size_read(call.source_regions[i]), 0, 0, size));
    return mapping;
}

KernelMapping grid_sample(const mpsnn_kernel_invocation &call) {
    const mpsnn_source_region &r = call.source_regions[0];
    const mpsnn_size &clip = call.clip.size;
    KernelMapping mapping = on_whole_source({clip.width, clip.height, r.channels}, call);
    mapping.sources.push_back(shifted(call.source_regions[1], {clip.width, clip.height, 2}));
    mapping.geometry = {{}, -bounded(r.x), -bounded(r.y), r.edge_mode, {}};
    return mapping;
}

KernelMapping pixel_dot_products(const mpsnn_kernel_invocation &call) {
    const mpsnn_pair &p = call.op.parameters.pair;
    const GatherMap first = source_clip(call.source_regions[0], p.clip_rect_source[0]),
                    second = source_clip(call.source_regions[1], p.clip_rect_source[1]);
    const bool correlates = call.op.family == MPSNN_FAMILY_CORRELATION;
    KernelMapping mapping = with_result(
        {first, GatherMap::of(second.extents(), second.across.start, second.down.start, first.size())},
        {first.across.count, first.down.count, correlates ? (2 * p.window_x + 1) * (2 * p.window_y + 1) : 1},
        call);
    mapping.geometry.edge_mode = call.source_regions[1].edge_mode;
    return mapping;
}

} // namespace

KernelMapping mapping_of(const mpsnn_kernel_invocation &call, const LayerWeights *layer) {
    const mpsnn_source_region &r = call.source_regions[0];
    const mpsnn_node_parameters &p = call.op.parameters;
    switch (call.op.family) {
    case MPSNN_FAMILY_CONVOLUTION: return convolution(call, layer->convolution);
    case MPSNN_FAMILY_POOLING: return pooling(call);
    case MPSNN_FAMILY_LOCAL_NORMALIZATION: return local_normalization(call);
    case MPSNN_FAMILY_ARITHMETIC: return arithmetic(call);
    case MPSNN_FAMILY_UPSAMPLING: return upsampling(call);
    case MPSNN_FAMILY_REDUCTION: return reduction(call);
    case MPSNN_FAMILY_FORWARD_LOSS: return forward_loss(call);
    case MPSNN_FAMILY_GRID_SAMPLE: return grid_sample(call);
    case MPSNN_FAMILY_WEIGHTED_REDUCTION:
    case MPSNN_FAMILY_CORRELATION: return pixel_dot_products(call);
    case MPSNN_FAMILY_RESHAPE: return on_whole_source(call.clip.size, call);
    case MPSNN_FAMILY_GRAM_MATRIX: return on_whole_source({r.channels, 1, r.channels}, call);
    case MPSNN_FAMILY_RESIZE: return on_whole_source({p.resize.width, p.resize.height, r.channels}, call);
    default: break;
    }
    KernelMapping mapping = with_result({shifted(r, call.clip.size)}, call.clip.size, call);
    if (call.op.family == MPSNN_FAMILY_PAD)
        mapping.sources[0].pad_channels(p.pad, r.edge_mode, call.op.arrays[0]);
    return mapping;
}

} // namespace engine
