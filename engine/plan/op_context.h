// The op context: the tensors and parameters that a device's kernel gets for one step.
#pragma once

#include "plan/program.h"

namespace engine {

// A dense float32 tensor in NHWC order. Its values are rounded to `format`.
template <class Data>
struct BasicTensor {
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
struct BasicOpContext {
    const Op &op;
    const Step &step;
    const mpsnn_geometry &geometry;
    GraphIR &ir;
    std::vector<BasicTensor<Data>> sources;
    BasicTensor<Data> result;
    // The index of the forward operation, which may be this one. A loss gradient may have MPSNN_NO_INDEX.
    uint32_t forward;
    std::vector<mpsnn_size> forward_sizes; // the sizes of the forward operation's sources
    Data addend;
};

template <class Data, class Locate>
BasicOpContext<Data> Program::context_of(const Step &step, const Locate &locate) const {
    const auto tensor = [&](uint32_t image) {
        return BasicTensor<Data>{plan_.offsets[image] == Plan::no_offset ? Data() : locate(&pointers_[image]),
                                 plan_.batch_size, plan_.shapes[image].size, plan_.shapes[image].format};
    };
    const Op &op = ir_->ops[step.op];
    BasicOpContext<Data> context{op,
                                 step,
                                 plan_.geometries[step.op],
                                 *ir_,
                                 {},
                                 tensor(step.result),
                                 op.is_gradient ? op.forward : step.op,
                                 {},
                                 step.addend == MPSNN_NO_INDEX ? Data() : tensor(step.addend).data};
    for (uint32_t image : step.sources)
        context.sources.push_back(tensor(image));
    for (uint32_t i = 0; context.forward != MPSNN_NO_INDEX && i < ir_->ops[context.forward].source_count; i++)
        context.forward_sizes.push_back(plan_.shapes[ir_->ops[context.forward].sources[i]].size);
    return context;
}

} // namespace engine
