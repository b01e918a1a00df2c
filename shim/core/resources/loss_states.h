// The labels states that a back end is given for one loss in one encode.
#pragma once

#include "resources/state.h"

namespace core {

// Apple documents the slope of a softmax cross-entropy as weight * (softmax - label). That is the derivative
// only if each pixel's labels sum to 1 and share one weight. So where that is not certain, a back end that
// follows the formula gets other states, which have that form and the same weighted labels.
class LossStates {
public:
    // Puts any substitutes in `natives`, which has an entry for each of the `count` labels.
    LossStates(CommandBuffer &commands, const mpsnn_op &op, const mpsnn_size &prediction,
               const Ref<Labels> *labels, void **natives, size_t count);
    // Once the loss is encoded, moves its values to the labels' own loss images.
    void finish(CommandBuffer &commands) const;

private:
    mpsnn_softmax_labels use_{};
    std::vector<void *> states_, substitutes_;
};

} // namespace core
