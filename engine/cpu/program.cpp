#include "cpu/program.h"

#include "cpu/kernels.h"

#include <stdexcept>

namespace engine::cpu {
namespace {

Kernel build(const Site &site) {
    switch (site.op.family) {
    case MPSNN_FAMILY_CONVOLUTION: return build_convolution(site);
    case MPSNN_FAMILY_NEURON: return build_neuron(site);
    case MPSNN_FAMILY_POOLING: return build_pooling(site);
    case MPSNN_FAMILY_DROPOUT: return build_dropout(site);
    case MPSNN_FAMILY_SOFT_MAX: return build_soft_max(site);
    case MPSNN_FAMILY_LOSS: return build_loss(site);
    case MPSNN_FAMILY_YOLO_LOSS: return build_yolo_loss(site);
    case MPSNN_FAMILY_FORWARD_LOSS: return build_forward_loss(site);
    case MPSNN_FAMILY_INITIAL_GRADIENT: return build_initial_gradient(site);
    case MPSNN_FAMILY_NORMALIZATION: return build_normalization(site);
    case MPSNN_FAMILY_LOCAL_NORMALIZATION: return build_local_normalization(site);
    case MPSNN_FAMILY_ARITHMETIC: return build_arithmetic(site);
    case MPSNN_FAMILY_CONCATENATION: return build_concatenation(site);
    case MPSNN_FAMILY_RESHAPE: return build_reshape(site);
    case MPSNN_FAMILY_PAD: return build_pad(site);
    case MPSNN_FAMILY_UPSAMPLING: return build_upsampling(site);
    case MPSNN_FAMILY_SCALE: return build_scale(site);
    case MPSNN_FAMILY_REDUCTION: return build_reduction(site);
    case MPSNN_FAMILY_GRAM_MATRIX: return build_gram_matrix(site);
    case MPSNN_FAMILY_RESIZE: return build_crop(site);
    case MPSNN_FAMILY_GRID_SAMPLE: return build_grid_sample(site);
    case MPSNN_FAMILY_WEIGHTED_REDUCTION: return build_weighted_reduction(site);
    case MPSNN_FAMILY_CORRELATION: return build_correlation(site);
    case MPSNN_FAMILY_STATISTICS: return build_normalization_pass(site);
    }
    throw std::invalid_argument("the engine does not know the family of an operation");
}

} // namespace

Program::Program(std::shared_ptr<Model> model, Plan plan, Room room)
    : engine::Program(std::move(model), std::move(plan), room), records_(model_->ops.size()) {
    for (uint32_t index = 0; index < records_.size(); index++) {
        Record &record = records_[index];
        record.states = states(index);
        if (const Op &op = model_->ops[index]; op.family == MPSNN_FAMILY_NORMALIZATION && !op.is_gradient) {
            record.means.resize(op.state_count(plan_.batch_size) *
                                model_->layers[op.layer].weights->float_count());
            record.variances.resize(record.means.size());
        }
    }
    for (const Step &step : plan_.steps) {
        const auto site = site_of<Place>(step, [](float *const *slot) { return Place(slot); });
        kernels_.push_back(
            build({site, scratch_, site.forward == MPSNN_NO_INDEX ? nullptr : &records_[site.forward]}));
    }
    if (room == Room::Own)
        scratch_.allocate();
}

void Program::compute(size_t step, const Run &run) {
    if (room_ == Room::Own)
        return kernels_[step](run);
    const auto loan = scratch_.borrow();
    kernels_[step](run);
}

} // namespace engine::cpu
