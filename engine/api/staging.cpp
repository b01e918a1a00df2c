// Copies a kernel's sources into dense tensors, and its result into the destination images.
#include "api/staging.h"

#include "runtime/device.h"

namespace engine {
namespace {

// A dense float32 NHWC tensor.
struct Staged {
    static Staged allocate(size_t count, const mpsnn_size &size) {
        const auto block =
            uninitialized_floats(checked_product({count, size.width, size.height, size.channels}));
        return {block->floats(), block};
    }

    float *values = nullptr;
    std::shared_ptr<Memory> block{}; // null if `values` points into the images themselves
};

Staged load(const Batch &batch, mpsnn_box box, uint64_t first_channel) {
    box.first_channel += first_channel;
    if (float *own = batch.as_floats(box.size))
        return {own};
    const Staged staged = Staged::allocate(batch.count(), box.size);
    Device::current().load(batch, box, staged.values);
    return staged;
}

Staged stage_source(const Batch &batch, const Lowering::Source &source) {
    const GatherMap &c = source.gather_map;
    if (c.is_inside())
        return load(batch, {0, size_t(c.across.start), size_t(c.down.start), size_t(c.deep.start), c.size()},
                    source.first_channel);
    const Staged staged = Staged::allocate(batch.count(), c.size());
    const mpsnn_box bounds = c.bounds();
    Device::current().gather(c, load(batch, bounds, source.first_channel).values, batch.count(), bounds,
                             staged.values);
    return staged;
}

Staged scatter_add(const Staged &from, size_t count, const GatherMap &gather_map, const mpsnn_size &size,
                   size_t skipped = 0) {
    const Staged staged = Staged::allocate(count, size);
    Device::current().scatter_add(gather_map, from.values, count, size, staged.values, skipped);
    return staged;
}

Staged gather(const Staged &from, size_t count, const GatherMap &gather_map) {
    const Staged staged = Staged::allocate(count, gather_map.size());
    Device::current().gather(gather_map, from.values, count, {0, 0, 0, 0, gather_map.extents()},
                             staged.values);
    return staged;
}

} // namespace

void run_kernel(Program &program, const Lowering &lowering, const std::vector<HeldBatch> &sources,
                const Batch &destinations, const mpsnn_box &clip, const RunArgs &run) {
    std::vector<Staged> staged;
    for (size_t i = 0; i < sources.size(); i++)
        staged.push_back(lowering.sources[i].is_read ? stage_source(sources[i], lowering.sources[i])
                                                     : Staged{});
    if (const auto &gather_map = lowering.incoming)
        staged[0] = scatter_add(staged[0], lowering.batch, *gather_map, gather_map->extents());
    Staged result;
    if (lowering.writes_result) {
        result.values = lowering.outgoing ? nullptr : destinations.as_floats(clip.size);
        if (!result.values)
            result = Staged::allocate(lowering.batch, lowering.result.size);
    }

    std::vector<float *> pointers;
    for (const Staged &source : staged)
        pointers.push_back(source.values);
    pointers.push_back(result.values);
    program.compute_at(pointers, run);
    staged.clear();

    if (!result.block)
        return;
    if (const auto &gather_map = lowering.outgoing)
        result = lowering.op.is_gradient ? scatter_add(result, destinations.count(), *gather_map, clip.size,
                                                       lowering.skipped_channels)
                                         : gather(result, destinations.count(), *gather_map);
    Device::current().store(destinations, clip, result.values);
}

} // namespace engine
