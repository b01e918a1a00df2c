#include "api/kernel_forms.h"

#include "plan/ir.h"

#include <utility>

namespace engine {
namespace {

// So far beyond any edge that all reads there are alike, and so near that no product with a stride overflows.
constexpr int64_t far = int64_t{1} << 36;

int64_t tamed(int64_t offset) { return std::clamp(offset, -far, far); }
int64_t as_signed(uint64_t length) { return static_cast<int64_t>(std::min<uint64_t>(length, far)); }

// The same, but it keeps the phase of both mirrors.
int64_t tamed(int64_t offset, uint64_t extent) {
    const int64_t period = 2 * as_signed(extent) * std::max<int64_t>(as_signed(extent) - 1, 1);
    return offset == tamed(offset) ? offset : tamed(offset) / period * period + offset % period;
}

mpsnn_size size_read(const mpsnn_source_region &r) {
    return {r.shape.size.width, r.shape.size.height, r.channels};
}

// Pixel `offset + p`.
Cutout shifted(const mpsnn_source_region &r, const mpsnn_size &size) {
    return Cutout::of(size_read(r), tamed(r.x, r.shape.size.width), tamed(r.y, r.shape.size.height), size,
                      r.edge_mode);
}

Cutout source_clip(const mpsnn_source_region &r, const uint64_t (&clip)[6]) {
    const mpsnn_size all = size_read(r);
    return Cutout::of(
        all, as_signed(clip[0]), as_signed(clip[1]),
        {std::min(clip[3], all.width - clip[0]), std::min(clip[4], all.height - clip[1]), all.channels});
}

// For an operation whose result starts with the clip.
Form with_result(std::vector<Cutout> sources, const mpsnn_size &result, const mpsnn_kernel_invocation &use) {
    return {std::move(sources), {}, Cutout::of(result, 0, 0, use.clip.size)};
}

Form on_whole_source(const mpsnn_size &result, const mpsnn_kernel_invocation &use) {
    return with_result({Cutout::whole(size_read(use.source_regions[0]))}, result, use);
}

// One axis of an operation with a window.
struct Sliding {
    int64_t length, results, span, stride; // the first is the source's
    int64_t before;

    int64_t covered() const { return (results - 1) * stride + span; }
    // Windows that all lie beyond an edge read the same wherever they are.
    void come_near() { before = std::clamp(before, -length, covered()); }
    // From now on the operation is given just these positions.
    void keep(Walk &walk, int64_t start, int64_t count) {
        walk.start = start;
        walk.count = static_cast<uint64_t>(count);
        before += start;
    }
};

// Calls adjust(axis, its walk, whether it goes down) for each axis. The source is whole unless that changes
// it.
template <class Adjust>
Form with_window(const mpsnn_kernel_invocation &use, const mpsnn_window &w, uint64_t pixels_of_a_result,
                 const Adjust &adjust) {
    const mpsnn_source_region &r = use.source_regions[0];
    Form form = on_whole_source(use.clip.size, use);
    const auto place = [&](Walk &walk, uint64_t clip, uint64_t kernel, uint64_t dilation, int64_t offset,
                           uint64_t &stride, bool is_down) {
        const int64_t span = as_signed((kernel - 1) * dilation + 1);
        Sliding axis{as_signed(walk.extent), as_signed((clip - 1) / pixels_of_a_result + 1), span,
                     as_signed(stride), span / 2 - tamed(offset)};
        adjust(axis, walk, is_down);
        stride = static_cast<uint64_t>(axis.stride);
        return axis.before;
    };
    mpsnn_geometry &g = form.geometry;
    g.window = w;
    g.edge_mode = r.edge_mode;
    g.before_x = place(form.sources[0].across, use.clip.size.width, w.kernel_width, w.dilation_x, r.x,
                       g.window.stride_x, false);
    g.before_y = place(form.sources[0].down, use.clip.size.height, w.kernel_height, w.dilation_y, r.y,
                       g.window.stride_y, true);
    return form;
}

// A convolution pads by itself as much as a padding policy could ask for. Any other window is cut out for it,
// so that it needs no new program, and packs no weights, when the window moves.
bool is_usual(int64_t before, int64_t after, int64_t stride, int64_t most) {
    return std::min(before, after) > -stride && std::max(before, after) < most;
}

Form transposed_convolution(const mpsnn_kernel_invocation &use, const mpsnn_window &window) {
    const mpsnn_source_region &r = use.source_regions[0];
    Form form = with_window(use, window, 1, [&](Sliding &a, Walk &walk, bool is_down) {
        a.before = a.span / 2 - tamed(is_down ? r.y : r.x) * a.stride -
                   tamed(is_down ? use.kernel_offset_y : use.kernel_offset_x);
        const int64_t reach = a.results + a.span - 1,
                      after = reach - a.before - ((a.length - 1) * a.stride + 1);
        if (is_usual(a.before, after, a.stride, 2 * a.span + a.stride))
            return;
        // The first pixel at or after the first tap.
        const int64_t phase = (a.before % a.stride + a.stride) % a.stride;
        walk.start = (phase - a.before) / a.stride;
        walk.count = static_cast<uint64_t>((reach - 1) / a.stride + 1);
        a.before = phase;
    });
    form.geometry.edge_mode = MPSNN_EDGE_ZERO;
    return form;
}

Form convolution(const mpsnn_kernel_invocation &use, const mpsnn_convolution &c) {
    const uint32_t kind = use.op.kind;
    if (kind == MPSNN_CONVOLUTION_TRANSPOSE)
        return transposed_convolution(use, c.window);
    return with_window(use, c.window, c.sub_pixel_scale_factor, [&](Sliding &a, Walk &walk, bool) {
        if (kind == MPSNN_CONVOLUTION_FULLY_CONNECTED || kind == MPSNN_CONVOLUTION_BINARY_FULLY_CONNECTED)
            a.before = 0;
        // A zero in a cutout would have a sign, which one beyond the edge has not.
        if (is_binary_convolution(use.op) ||
            is_usual(a.before, a.covered() - a.before - a.length, a.stride, 2 * a.span))
            return a.come_near();
        walk.edge_mode = use.source_regions[0].edge_mode;
        if (a.stride > a.span) { // nothing between the windows is needed
            walk.run = static_cast<uint64_t>(a.span);
            walk.step = static_cast<uint64_t>(std::exchange(a.stride, a.span));
        }
        a.keep(walk, -a.before, a.covered());
    });
}

// An average with clamped edges leaves out what is outside, so its zero pad is made part of the source.
Form pooling(const mpsnn_kernel_invocation &use) {
    const bool has_pad =
        use.op.kind == MPSNN_POOLING_AVERAGE && use.source_regions[0].edge_mode != MPSNN_EDGE_ZERO;
    return with_window(use, use.op.parameters.pooling, 1, [&](Sliding &a, Walk &walk, bool is_down) {
        const int64_t pad =
            has_pad ? as_signed(is_down ? use.op.attributes.zero_pad_y : use.op.attributes.zero_pad_x) : 0;
        const int64_t start = std::max(-pad, -a.before),
                      end = std::min(a.length + pad, a.covered() - a.before);
        if (pad > 0 && start < end)
            a.keep(walk, start, end - start);
        else
            a.come_near();
    });
}

// The operation has zeros beyond its edges. For anything else it is given a margin, whose results are
// dropped.
Form local_normalization(const mpsnn_kernel_invocation &use) {
    const mpsnn_source_region &r = use.source_regions[0];
    Form form = with_result({shifted(r, use.clip.size)}, use.clip.size, use);
    Cutout &source = form.sources[0];
    if (use.op.kind == MPSNN_LOCAL_CROSS_CHANNEL || (source.is_whole() && r.edge_mode == MPSNN_EDGE_ZERO))
        return form;
    const uint64_t side = use.op.parameters.local.kernel_width;
    for (Walk *walk : {&source.across, &source.down}) {
        walk->start -= as_signed(side / 2);
        walk->count += side - 1;
    }
    form.result = Cutout::of(source.size(), as_signed(side / 2), as_signed(side / 2), use.clip.size);
    return form;
}

// The operation repeats an axis whose stride is 0 by itself.
Form arithmetic(const mpsnn_kernel_invocation &use) {
    const mpsnn_arithmetic &p = use.op.parameters.arithmetic;
    Form form = with_result({}, use.clip.size, use);
    const auto stride_by = [](Walk &walk, uint64_t stride) -> uint64_t {
        (stride ? walk.step : walk.count) = stride ? static_cast<uint64_t>(as_signed(stride)) : 1;
        return stride != 0;
    };
    for (size_t i : {0, 1}) {
        Cutout &source = form.sources.emplace_back(shifted(use.source_regions[i], use.clip.size));
        const mpsnn_size &stride = i ? p.secondary_stride : p.primary_stride;
        form.geometry.strides[i] = {stride_by(source.across, stride.width),
                                    stride_by(source.down, stride.height),
                                    stride_by(source.deep, stride.channels)};
    }
    return form;
}

Form upsampling(const mpsnn_kernel_invocation &use) {
    const mpsnn_source_region &r = use.source_regions[0];
    const uint64_t across = use.op.parameters.upsampling.scale_factor_x,
                   down = use.op.parameters.upsampling.scale_factor_y;
    const mpsnn_size enlarged{r.shape.size.width * across, r.shape.size.height * down, r.channels};
    Form form = on_whole_source(enlarged, use);
    form.result = Cutout::of(enlarged, tamed(r.x) * as_signed(across), tamed(r.y) * as_signed(down),
                             use.clip.size, r.edge_mode);
    return form;
}

Form reduction(const mpsnn_kernel_invocation &use) {
    mpsnn_size size = source_clip(use.source_regions[0], use.op.parameters.reduction.clip_rect_source).size();
    const uint32_t axis = use.op.kind & MPSNN_REDUCE_AXIS_MASK;
    if (axis == MPSNN_REDUCE_ROW || axis == MPSNN_REDUCE_SPATIAL)
        size.width = 1;
    if (axis == MPSNN_REDUCE_COLUMN || axis == MPSNN_REDUCE_SPATIAL)
        size.height = 1;
    if (axis == MPSNN_REDUCE_CHANNELS)
        size.channels = 1;
    return on_whole_source(size, use);
}

Form forward_loss(const mpsnn_kernel_invocation &use) {
    const mpsnn_size size = size_read(use.source_regions[0]);
    const bool reduces = use.op.parameters.loss.reduction != MPSNN_REDUCTION_NONE;
    Form form = with_result({}, reduces ? mpsnn_size{1, 1, 1} : size, use);
    for (size_t i = 0; i < use.op.source_count; i++)
        form.sources.push_back(Cutout::of(size_read(use.source_regions[i]), 0, 0, size));
    return form;
}

Form grid_sample(const mpsnn_kernel_invocation &use) {
    const mpsnn_source_region &r = use.source_regions[0];
    const mpsnn_size &clip = use.clip.size;
    Form form = on_whole_source({clip.width, clip.height, r.channels}, use);
    form.sources.push_back(shifted(use.source_regions[1], {clip.width, clip.height, 2}));
    form.geometry = {{}, -tamed(r.x), -tamed(r.y), r.edge_mode, {}};
    return form;
}

Form pixel_products(const mpsnn_kernel_invocation &use) {
    const mpsnn_pair &p = use.op.parameters.pair;
    const Cutout first = source_clip(use.source_regions[0], p.clip_rect_source[0]),
                 second = source_clip(use.source_regions[1], p.clip_rect_source[1]);
    const bool correlates = use.op.family == MPSNN_FAMILY_CORRELATION;
    Form form = with_result(
        {first, Cutout::of(second.extents(), second.across.start, second.down.start, first.size())},
        {first.across.count, first.down.count, correlates ? (2 * p.window_x + 1) * (2 * p.window_y + 1) : 1},
        use);
    form.geometry.edge_mode = use.source_regions[1].edge_mode;
    return form;
}

} // namespace

Form form_of(const mpsnn_kernel_invocation &use, const Layer *layer) {
    const mpsnn_source_region &r = use.source_regions[0];
    const mpsnn_node_parameters &p = use.op.parameters;
    switch (use.op.family) {
    case MPSNN_FAMILY_CONVOLUTION: return convolution(use, layer->convolution);
    case MPSNN_FAMILY_POOLING: return pooling(use);
    case MPSNN_FAMILY_LOCAL_NORMALIZATION: return local_normalization(use);
    case MPSNN_FAMILY_ARITHMETIC: return arithmetic(use);
    case MPSNN_FAMILY_UPSAMPLING: return upsampling(use);
    case MPSNN_FAMILY_REDUCTION: return reduction(use);
    case MPSNN_FAMILY_FORWARD_LOSS: return forward_loss(use);
    case MPSNN_FAMILY_GRID_SAMPLE: return grid_sample(use);
    case MPSNN_FAMILY_WEIGHTED_REDUCTION:
    case MPSNN_FAMILY_CORRELATION: return pixel_products(use);
    case MPSNN_FAMILY_RESHAPE: return on_whole_source(use.clip.size, use);
    case MPSNN_FAMILY_GRAM_MATRIX: return on_whole_source({r.channels, 1, r.channels}, use);
    case MPSNN_FAMILY_RESIZE: return on_whole_source({p.resize.width, p.resize.height, r.channels}, use);
    default: break;
    }
    Form form = with_result({shifted(r, use.clip.size)}, use.clip.size, use);
    if (use.op.family == MPSNN_FAMILY_PAD)
        form.sources[0].pad_channels(p.pad, r.edge_mode, use.op.arrays[0]);
    return form;
}

} // namespace engine
