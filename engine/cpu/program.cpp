// Builds the kernels of a CPU program, and runs them with their workspace.
#include "cpu/program.h"

#include "cpu/dispatch.h"

namespace engine::cpu {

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
        kernels_.push_back(build_op(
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
