#include "cpu/program.h"

#include "cpu/kernels.h"
#include "cpu/threads.h"

namespace engine::cpu {
namespace {

Kernel build(const Site &site) {
    switch (site.op.family) {
    case MPSNN_FAMILY_CONVOLUTION: return build_convolution(site);
    case MPSNN_FAMILY_NEURON: return build_neuron(site);
    case MPSNN_FAMILY_POOLING: return build_pooling(site);
    case MPSNN_FAMILY_DROPOUT: return build_dropout(site);
    case MPSNN_FAMILY_SOFT_MAX: return build_soft_max(site);
    case MPSNN_FAMILY_LOSS: break;
    }
    return build_loss(site);
}

// Calls body(image, its values) for each image of a batch.
template <class Body>
void for_each_image(const Image *images, const Tensor &tensor, const Body &body) {
    for (size_t i = 0; i < tensor.batch; i++)
        images[i].memory->bytes(); // a temporary is allocated here, where a failure can be reported
    parallel_ranges(tensor.batch, tensor.per_image(), [&](size_t i, size_t end) {
        for (; i < end; i++)
            body(images[i], tensor.data + i * tensor.per_image());
    });
}

} // namespace

Program::Program(std::shared_ptr<Model> model, Plan plan)
    : model_(std::move(model)), plan_(std::move(plan)), arena_(make_floats(plan_.arena_floats)) {
    for (const Step &step : plan_.steps) {
        const Op &op = model_->ops[step.op];
        Site site{op, step, plan_.geometries[step.op], *model_, scratch_, {}, tensor(step.result)};
        for (uint32_t i = 0; i < op.source_count; i++)
            site.sources.push_back(tensor(op.sources[i]));
        kernels_.push_back(build(site));
    }
    scratch_.allocate();
}

Tensor Program::tensor(uint32_t image) const {
    const size_t offset = plan_.offsets[image];
    return {offset == Plan::nowhere ? nullptr : arena_->floats() + offset, plan_.batch_size,
            plan_.shapes[image].size, plan_.shapes[image].format};
}

void Program::load(const Run &run) const {
    for (size_t i = 0; i < model_->sources.size(); i++)
        if (const Tensor source = tensor(model_->sources[i]); source.data)
            for_each_image(&run.sources[i * source.batch], source,
                           [](const Image &image, float *values) { image.load(values); });
}

void Program::compute(size_t first_step, size_t end_step, const Run &run) const {
    for (size_t step = first_step; step < end_step; step++)
        kernels_[step](run);
}

void Program::store(const Run &run) const {
    for (size_t i = 0; i < model_->outputs.size(); i++)
        for_each_image(&run.outputs[i * plan_.batch_size], tensor(model_->outputs[i]),
                       [](const Image &image, const float *values) { image.store(values); });
}

} // namespace engine::cpu
