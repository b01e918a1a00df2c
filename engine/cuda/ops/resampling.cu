// Upsampling, scaling, crop-and-resize and grid sampling.
#include "cuda/ops/elementwise.cuh"
#include "formulas/bilinear.h"

namespace engine::cuda {
namespace {

// Resamples one axis. `from` is [outer][extent][inner], and `to` is [outer][map.size()][inner].
void apply_map(const AxisMap &map, const float *from, size_t outer, size_t extent, size_t inner, float *to,
               uint32_t format) {
    const AxisMap::Tap *taps = recorder().constants(map.taps());
    const size_t *ends = recorder().constants(map.ends());
    fill({to, outer, {map.size(), 1, inner}, format}, [=] __device__(const Position &at) {
        const size_t first = at.x ? ends[at.x - 1] : 0;
        const AxisMap::Tap *own = taps + first;
        const float *line = from + at.image * extent * inner + at.channel;
        return sum_of(ends[at.x] - first,
                      [&](size_t i) { return own[i].weight * line[own[i].position * inner]; });
    });
}

Tensor one_image(const Tensor &batch, size_t image) {
    return {batch.data + image * batch.per_image(), 1, batch.size, batch.format};
}

} // namespace

void apply_maps(const AxisMaps &maps, const Tensor &from, const Tensor &to) {
    AxisMaps::Extents now = AxisMaps::extents(from.size);
    std::vector<size_t> axes;
    for (size_t axis = 0; axis < AxisMaps::AxisCount; axis++)
        if (maps.axes[axis].size() > 0) // axes that shrink the image go first
            axes.insert(maps.axes[axis].size() < now[axis] ? axes.begin() : axes.end(), axis);
    if (axes.empty())
        return copy_rounded(from.data, to.data, to.count(), to.format);
    Workspace held(0);
    for (const size_t axis : axes) {
        size_t outer = from.batch, inner = 1;
        for (size_t other = 0; other < AxisMaps::AxisCount; other++)
            (other < axis ? outer : inner) *= other == axis ? 1 : now[other];
        const AxisMap &map = maps.axes[axis];
        const bool is_last = axis == axes.back();
        const Workspace next(is_last ? 0 : checked_product({outer, map.size(), inner}));
        apply_map(map, axis == axes[0] ? from.data : held, outer, now[axis], inner, is_last ? to.data : next,
                  is_last ? to.format : uint32_t{MPSNN_FORMAT_FLOAT32});
        now[axis] = map.size();
        held = next;
    }
}

void run_upsampling(const OpContext &context) {
    if (!context.maps)
        context.maps = AxisMaps::upsampling(context.op, context.sources[0].size, context.result.size);
    apply_maps(*context.maps, context.sources[0], context.result);
}

void run_scale(const OpContext &context) {
    const Tensor &in = context.sources[0], &out = context.result;
    const std::vector<mpsnn_transform> &transforms = context.run.transforms_of(context.step.op);
    for (size_t image = 0; image < transforms.size(); image++)
        apply_maps(AxisMaps::scaling(context.op.kind, &transforms[image], in.size, out.size),
                   one_image(in, image), one_image(out, image));
    if (!transforms.empty())
        return;
    if (!context.maps)
        context.maps = AxisMaps::scaling(context.op.kind, nullptr, in.size, out.size);
    apply_maps(*context.maps, in, out);
}

void run_resize(const OpContext &context) {
    const float *regions = recorder().constants(context.op.arrays[0].values, context.op.arrays[0].count);
    const Tensor in = context.sources[0];
    const size_t width = context.result.size.width, height = context.op.parameters.resize.height;
    fill(context.result, [=] __device__(const Position &at) {
        float value = 0;
        crop_pixel(in.pixel(at.image, 0, 0), in.size, regions, width, height, at.x, at.y,
                   {at.channel, at.channel + 1}, &value);
        return value;
    });
}

void run_grid_sample(const OpContext &context) {
    const Tensor in = context.sources[0], grid = context.sources[1];
    const mpsnn_geometry geometry = context.geometry;
    const bool displaces = context.op.parameters.flags == MPSNN_GRID_DISPLACEMENTS;
    fill(context.result, [=] __device__(const Position &at) {
        float value = 0;
        grid_pixel(in.pixel(at.image, 0, 0), in.size, geometry, displaces, grid.pixel(at.image, at.x, at.y),
                   at.x, at.y, {at.channel, at.channel + 1}, &value);
        return value;
    });
}

} // namespace engine::cuda
