// Decides whether a loss needs substitute labels, and encodes them.
#include "resources/loss_states.h"

#include <algorithm>

namespace core {

LossStates::LossStates(CommandBuffer &commands, const mpsnn_op &op, const mpsnn_size &prediction,
                       const Ref<Labels> *labels, void **natives, size_t count) {
    const mpsnn_loss &loss = op.parameters.loss;
    if (!backend().labels_normalize || op.family != MPSNN_FAMILY_LOSS ||
        loss.type != MPSNN_LOSS_SOFT_MAX_CROSS_ENTROPY)
        return;
    const bool smoothing_keeps_sum =
        loss.label_smoothing == 0 ||
        (loss.label_smoothing < 1 && loss.number_of_classes == prediction.channels);
    const auto is_normalized = [&](const Ref<Labels> &each) {
        return each->min_normalized_channels <= prediction.channels;
    };
    if (smoothing_keeps_sum && std::all_of(labels, labels + count, is_normalized))
        return;
    request_ = {loss, prediction, count};
    states_.assign(natives, natives + count);
    substitutes_.resize(count);
    check(backend().labels_normalize(commands.native.get(), &request_, states_.data(), substitutes_.data()));
    for (const Native &substitute : adopt_all(substitutes_))
        commands.keep(substitute);
    std::copy(substitutes_.begin(), substitutes_.end(), natives);
}

void LossStates::finish(CommandBuffer &commands) const {
    if (!substitutes_.empty())
        check(backend().labels_take_loss(commands.native.get(), &request_, states_.data(),
                                         substitutes_.data()));
}

} // namespace core
