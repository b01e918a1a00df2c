#include "cpu/staging.h"

#include "cpu/gather.h"
#include "cpu/threads.h"

namespace engine::cpu {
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

float *in_place(const Batch &batch, const mpsnn_box &box) {
    const Image &first = batch.images[0];
    if (elements(box.size) != elements(first.size))
        return nullptr;
    float *values = first.as_floats(batch.first);
    for (size_t i = 1; values && i < batch.images.size(); i++)
        if (const Image &image = batch.images[i];
            elements(image.size) != elements(first.size) ||
            image.as_floats(batch.first) != batch.images[i - 1].as_floats(batch.first + batch.each))
            return nullptr;
    return values;
}

// Calls body(an MPSImage, some rows of the box in it, their values) for all of the box in each image.
template <class Body>
void for_each_band(const Batch &batch, const mpsnn_box &box, float *values, const Body &body) {
    for (const Image &image : batch.images)
        image.memory->bytes(); // a temporary is allocated here, where a failure can be reported
    const size_t height = box.size.height, row_floats = box.size.width * box.size.channels;
    parallel_ranges(batch.count() * height, row_floats, [&](size_t row, size_t end) {
        for (mpsnn_box band = box; row < end; row += band.size.height) {
            band.image = batch.first + row / height % batch.each;
            band.y = box.y + row % height;
            band.size.height = std::min(end - row, height - row % height);
            body(batch.images[row / height / batch.each], band, values + row * row_floats);
        }
    });
}

Staged load(const Batch &batch, mpsnn_box box, uint64_t first_channel) {
    box.first_channel += first_channel;
    if (float *own = in_place(batch, box))
        return {own};
    const Staged staged = Staged::borrow(batch.count(), box.size);
    for_each_band(batch, box, staged.values,
                  [](const Image &image, const mpsnn_box &band, float *values) { image.load(band, values); });
    return staged;
}

Staged gather(const Batch &batch, const Lowering::Source &source) {
    const Cutout &c = source.cutout;
    if (c.is_inside())
        return load(batch, {0, size_t(c.across.start), size_t(c.down.start), size_t(c.deep.start), c.size()},
                    source.first_channel);
    const Staged staged = Staged::borrow(batch.count(), c.size());
    const Gather picker(c);
    const mpsnn_box hull = picker.hull();
    picker.pick(load(batch, hull, source.first_channel).values, batch.count(), hull, staged.values);
    return staged;
}

Staged spread(const Staged &from, size_t count, const Cutout &cutout, const mpsnn_size &size,
              size_t skipped = 0) {
    const Staged staged = Staged::borrow(count, size);
    Gather(cutout).spread(from.values, count, size, staged.values, skipped);
    return staged;
}

Staged pick(const Staged &from, size_t count, const Cutout &cutout) {
    const Staged staged = Staged::borrow(count, cutout.size());
    Gather(cutout).pick(from.values, count, {0, 0, 0, 0, cutout.extents()}, staged.values);
    return staged;
}

} // namespace

void run_kernel(Program &program, const Lowering &lowering, const std::vector<Batch> &sources,
                const Batch &destinations, const mpsnn_box &clip, const Run &run) {
    std::vector<Staged> staged;
    for (size_t i = 0; i < sources.size(); i++)
        staged.push_back(lowering.sources[i].is_read ? gather(sources[i], lowering.sources[i]) : Staged{});
    if (const auto &cutout = lowering.incoming)
        staged[0] = spread(staged[0], lowering.batch, *cutout, cutout->extents());
    Staged result;
    if (lowering.writes_result) {
        result.values = lowering.outgoing ? nullptr : in_place(destinations, clip);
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
    for_each_band(
        destinations, clip, result.values,
        [](const Image &image, const mpsnn_box &band, const float *values) { image.store(band, values); });
}

} // namespace engine::cpu
