// Checks and records the order of the encodes that use a kernel's state.
#include "kernels/kernel_state.h"

namespace core {
namespace {

using Stage = KernelState::Stage;

Stage stage_of(const KernelSettings &k) {
    if (k.is(MPSNN_FAMILY_STATISTICS))
        return k.is_gradient() ? Stage::StatisticsGradient : Stage::Statistics;
    return k.is_gradient() ? Stage::Gradient : Stage::Forward;
}

bool writes_weight_gradients(const KernelSettings &k) {
    return modifies_state(k) &&
           k.attributes.gradient_option & MPSNN_CONVOLUTION_GRADIENT_OPTION_GRADIENT_WITH_WEIGHTS_AND_BIAS;
}

bool is_discarded(const Ref<Submission> &by) { return by && by->stage() == Submission::Stage::Discarded; }

} // namespace

bool makes_state(const KernelSettings &k) {
    return !k.is_gradient() && !k.is(MPSNN_FAMILY_BASE) && !k.is(MPSNN_FAMILY_STATISTICS) &&
           kernel_classes(k.operation.family->id, k.operation.kind).gradient;
}

bool modifies_state(const KernelSettings &k) {
    const Family &family = *k.operation.family;
    return k.is(MPSNN_FAMILY_STATISTICS) || family.takes_labels || (k.is_gradient() && family.has_weights);
}

KernelState::KernelState(const Ref<Kernel> &kernel, Ref<const KernelInvocation> invocation, Native object,
                         Ref<ReadCount> its_read_count)
    : GradientState(invocation->settings.operation, kernel, invocation->size_read(0), {},
                    std::move(its_read_count)),
      made_for(std::move(invocation)), now_{Stage::Unwritten, made_for, nullptr}, before_(now_) {
    attach_native(std::move(object));
    if (!made_for->settings.spec || is_batch_norm())
        return;
    spans = backend_spans_ = query_spans(made_for->flat.op, *made_for->settings.spec);
    update_parts();
}

void KernelState::reset() {
    GradientState::reset();
    now_ = before_ = {Stage::Unwritten, made_for, nullptr};
}

const KernelState::Progress &KernelState::progress() const { return is_discarded(now_.by) ? before_ : now_; }

void KernelState::advance(Stage stage, Ref<const KernelInvocation> its_last_forward,
                          CommandBuffer &commands) {
    if (now_.by != commands.submission && !is_discarded(now_.by))
        before_ = now_;
    now_ = {stage, std::move(its_last_forward), commands.submission};
    opaque_storage_->written_by(commands);
}

bool KernelState::is_continued_by(const KernelSettings &k) const {
    return k.is(MPSNN_FAMILY_STATISTICS) && progress().stage == stage_of(k) && !is_discarded(progress().by);
}

void KernelState::require_stage(const KernelSettings &k, const char *name) const {
    const Stage reached = is_discarded(progress().by) ? Stage::Unwritten : progress().stage;
    // Apple's gradient kernel would add to the gradients that the state already has.
    const Ref<Buffer> &sums = spans[MPSNN_PART_WEIGHT_GRADIENT].buffer;
    require_state(family != MPSNN_FAMILY_CONVOLUTION || !writes_weight_gradients(k) || !sums ||
                      !sums->storage->has_contents(),
                  name,
                  " already has the gradients of a batch; make a new state for each, or set gradient_option "
                  "to GRADIENT_WITH_DATA");
    if (!is_batch_norm())
        return require_state(reached != Stage::Unwritten || !k.is_gradient(), name,
                             " has never been written; encode its forward kernel into it first");
    constexpr const char *passes[] = {"MPSCNNBatchNormalizationStatistics", "MPSCNNBatchNormalization",
                                      "MPSCNNBatchNormalizationStatisticsGradient"};
    const auto done = static_cast<size_t>(reached);
    if (done < std::size(passes) && done + 1 < static_cast<size_t>(stage_of(k)))
        fail(MPSNN_ERROR_STATE, name,
             reached == Stage::Unwritten ? " has never been written, or has been reset"
                                         : " has missed a pass",
             "; encode an ", passes[done], " with it first");
}

void KernelState::require_order(CommandBuffer &commands, const char *name) const {
    const Ref<Submission> &by = progress().by;
    if (by && by != commands.submission && by->stage() == Submission::Stage::Open)
        commands.commit_after(
            name, [by](const Submission &) { return by->stage() >= Submission::Stage::Committed; });
}

void KernelState::mark_written(size_t first, CommandBuffer &commands) {
    if (!backend_spans_[first].buffer) {
        const Spans asked = query_spans(made_for->flat.op, *made_for->settings.spec);
        for (size_t i = 0; i < backend_spans_.size(); i++)
            backend_spans_[i] = backend_spans_[i].buffer ? backend_spans_[i] : asked[i];
    }
    for (const size_t i : {first, first + 1})
        if ((spans[i] = backend_spans_[i]).buffer)
            spans[i].buffer->storage->written_by(commands);
    update_parts();
}

void KernelState::written_by(const Ref<const KernelInvocation> &invocation, CommandBuffer &commands) {
    advance(Stage::Forward, invocation, commands);
    if (family == MPSNN_FAMILY_NORMALIZATION)
        mark_written(MPSNN_PART_WEIGHTS, commands);
}

void KernelState::read_by(const Ref<const KernelInvocation> &invocation, CommandBuffer &commands) {
    const KernelSettings &k = invocation->settings;
    const Stage stage = stage_of(k);
    if (is_batch_norm()) {
        if (const mpsnn_size &size = invocation->flat.clip.size; stage == Stage::Statistics)
            sample_count =
                (is_continued_by(k) ? sample_count : 0) + invocation->count * size.width * size.height;
        advance(stage, stage == Stage::Forward ? invocation : last_forward(), commands);
        if (stage == Stage::Forward)
            mark_written(MPSNN_PART_WEIGHTS, commands);
        // A back end may finish the statistics, or their gradients, only in the following pass.
        mark_written(k.is_gradient() ? MPSNN_PART_WEIGHT_GRADIENT : MPSNN_PART_MEAN, commands);
    } else if (writes_weight_gradients(k))
        mark_written(MPSNN_PART_WEIGHT_GRADIENT, commands);
}

} // namespace core
