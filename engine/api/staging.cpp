#include "api/staging.h"

#include "runtime/device.h"

namespace engine {
namespace {

// A dense batch of float32 values.
struct Staged {
    static Staged borrow(size_t count, const mpsnn_size &size) {
        const auto block = borrow_floats(checked_product({count, size.width, size.height, size.channels}));
        return {block->floats(), block};
    }

    float *values = nullptr;
    std::shared_ptr<Memory> block{}; // null if they are the images' own
};

Staged load(const Batch &batch, mpsnn_box box, uint64_t first_channel) {
    box.first_channel += first_channel;
    if (float *own = batch.as_floats(box.size))
        return {own};
    const Staged staged = Staged::borrow(batch.count(), box.size);
    Device::current().load(batch, box, staged.values);
    return staged;
}

Staged gather(const Batch &batch, const Lowering::Source &source) {
    const Cutout &c = source.cutout;
    if (c.is_inside())
        return load(batch, {0, size_t(c.across.start), size_t(c.down.start), size_t(c.deep.start), c.size()},
                    source.first_channel);
    const Staged staged = Staged::borrow(batch.count(), c.size());
    const mpsnn_box hull = c.hull();
    Device::current().pick(c, load(batch, hull, source.first_channel).values, batch.count(), hull,
                           staged.values);
    return staged;
}

Staged spread(const Staged &from, size_t count, const Cutout &cutout, const mpsnn_size &size,
              size_t skipped = 0) {
    const Staged staged = Staged::borrow(count, size);
    Device::current().spread(cutout, from.values, count, size, staged.values, skipped);
    return staged;
}

Staged pick(const Staged &from, size_t count, const Cutout &cutout) {
    const Staged staged = Staged::borrow(count, cutout.size());
    Device::current().pick(cutout, from.values, count, {0, 0, 0, 0, cutout.extents()}, staged.values);
    return staged;
}

} // namespace

void run_kernel(Program &program, const Lowering &lowering, const std::vector<HeldBatch> &sources,
                const Batch &destinations, const mpsnn_box &clip, const Run &run) {
    std::vector<Staged> staged;
    for (size_t i = 0; i < sources.size(); i++)
        staged.push_back(lowering.sources[i].is_read ? gather(sources[i], lowering.sources[i]) : Staged{});
    if (const auto &cutout = lowering.incoming)
        staged[0] = spread(staged[0], lowering.batch, *cutout, cutout->extents());
    Staged result;
    if (lowering.writes_result) {
        result.values = lowering.outgoing ? nullptr : destinations.as_floats(clip.size);
        if (!result.values)
            result = Staged::borrow(lowering.batch, lowering.result.size);
    }

    std::vector<float *> places;
    for (const Staged &source : staged)
        places.push_back(source.values);
    places.push_back(result.values);
    program.compute_at(places, run);
    staged.clear();

    if (!result.block)
        return;
    if (const auto &cutout = lowering.outgoing)
        result = lowering.op.is_gradient
                     ? spread(result, destinations.count(), *cutout, clip.size, lowering.skipped_channels)
                     : pick(result, destinations.count(), *cutout);
    Device::current().store(destinations, clip, result.values);
}

} // namespace engine
