#include "cpu/program.h"

#include "cpu/kernels.h"

#include <stdexcept>

namespace engine::cpu {
namespace {

Kernel build(const OpContext &context) {
    switch (context.op.family) {
    case MPSNN_FAMILY_CONVOLUTION: return build_convolution(context);
    case MPSNN_FAMILY_NEURON: return build_neuron(context);
    case MPSNN_FAMILY_POOLING: return build_pooling(context);
    case MPSNN_FAMILY_DROPOUT: return build_dropout(context);
    case MPSNN_FAMILY_SOFT_MAX: return build_soft_max(context);
    case MPSNN_FAMILY_LOSS: return build_loss(context);
    case MPSNN_FAMILY_YOLO_LOSS: return build_yolo_loss(context);
    case MPSNN_FAMILY_FORWARD_LOSS: return build_forward_loss(context);
    case MPSNN_FAMILY_INITIAL_GRADIENT: return build_initial_gradient(context);
    case MPSNN_FAMILY_NORMALIZATION: return build_normalization(context);
    case MPSNN_FAMILY_LOCAL_NORMALIZATION: return build_local_normalization(context);
    case MPSNN_FAMILY_ARITHMETIC: return build_arithmetic(context);
    case MPSNN_FAMILY_CONCATENATION: return build_concatenation(context);
    case MPSNN_FAMILY_RESHAPE: return build_reshape(context);
    case MPSNN_FAMILY_PAD: return build_pad(context);
    case MPSNN_FAMILY_UPSAMPLING: return build_upsampling(context);
    case MPSNN_FAMILY_SCALE: return build_scale(context);
    case MPSNN_FAMILY_REDUCTION: return build_reduction(context);
    case MPSNN_FAMILY_GRAM_MATRIX: return build_gram_matrix(context);
    case MPSNN_FAMILY_RESIZE: return build_crop(context);
    case MPSNN_FAMILY_GRID_SAMPLE: return build_grid_sample(context);
    case MPSNN_FAMILY_WEIGHTED_REDUCTION: return build_weighted_reduction(context);
    case MPSNN_FAMILY_CORRELATION: return build_correlation(context);
    case MPSNN_FAMILY_STATISTICS: return build_normalization_pass(context);
    }
    throw std::invalid_argument("the engine does not know the family of an operation");
}

} // namespace

Program::Program(std::shared_ptr<GraphIR> ir, Plan plan, WorkspaceMode mode)
    : engine::Program(std::move(ir), std::move(plan), mode), saved_(ir_->ops.size()) {
    for (uint32_t index = 0; index < saved_.size(); index++) {
        SavedForBackward &saved = saved_[index];
        saved.states = states(index);
        if (const Op &op = ir_->ops[index]; op.family == MPSNN_FAMILY_NORMALIZATION && !op.is_gradient) {
            saved.means.resize(state_count(op, plan_.batch_size) *
                               ir_->layers[op.layer].weights->float_count());
            saved.variances.resize(saved.means.size());
        }
    }
    for (const Step &step : plan_.steps) {
        const auto context =
            context_of<TensorPointer>(step, [](float *const *indirect) { return TensorPointer(indirect); });
        kernels_.push_back(build(
            {context, workspace_, context.forward == MPSNN_NO_INDEX ? nullptr : &saved_[context.forward]}));
    }
    if (mode == WorkspaceMode::Owned)
        workspace_.allocate();
}

void Program::compute(size_t step, const RunArgs &run) {
    if (mode_ == WorkspaceMode::Owned)
        return kernels_[step](run);
    const auto allocation = workspace_.allocate_scoped();
    kernels_[step](run);
}

} // namespace engine::cpu
