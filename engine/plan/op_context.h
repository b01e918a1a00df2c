// What a family is told about one step of a program.
#pragma once

#include "formats.h"
#include "plan/program.h"

namespace engine {

// A dense batch of float32 values.
template <class Data>
struct TensorOf {
    Data data; // null for a result that nobody reads
    size_t batch;
    mpsnn_size size;
    uint32_t format;

    MPSNN_HOST_DEVICE size_t per_image() const { return size.width * size.height * size.channels; }
    MPSNN_HOST_DEVICE size_t pixels() const { return batch * size.width * size.height; }
    MPSNN_HOST_DEVICE size_t count() const { return batch * per_image(); }
    MPSNN_HOST_DEVICE float *pixel(size_t image, size_t x, size_t y) const {
        return data + ((image * size.height + y) * size.width + x) * size.channels;
    }
};

template <class Data>
struct SiteOf {
    const Op &op;
    const Step &step;
    const mpsnn_geometry &geometry;
    Model &model;
    std::vector<TensorOf<Data>> sources;
    TensorOf<Data> result;
    // The operation itself, or the one whose gradient it is. A loss gradient may have MPSNN_NO_INDEX.
    uint32_t forward;
    std::vector<mpsnn_size> forward_sizes; // of all that one's sources
    Data addend;
};

template <class Data, class Locate>
SiteOf<Data> Program::site_of(const Step &step, const Locate &locate) const {
    const auto tensor = [&](uint32_t image) {
        return TensorOf<Data>{plan_.offsets[image] == Plan::nowhere ? Data() : locate(&places_[image]),
                              plan_.batch_size, plan_.shapes[image].size, plan_.shapes[image].format};
    };
    const Op &op = model_->ops[step.op];
    SiteOf<Data> site{op,
                      step,
                      plan_.geometries[step.op],
                      *model_,
                      {},
                      tensor(step.result),
                      op.is_gradient ? op.forward : step.op,
                      {},
                      step.addend == MPSNN_NO_INDEX ? Data() : tensor(step.addend).data};
    for (uint32_t image : step.sources)
        site.sources.push_back(tensor(image));
    for (uint32_t i = 0; site.forward != MPSNN_NO_INDEX && i < model_->ops[site.forward].source_count; i++)
        site.forward_sizes.push_back(plan_.shapes[model_->ops[site.forward].sources[i]].size);
    return site;
}

} // namespace engine
