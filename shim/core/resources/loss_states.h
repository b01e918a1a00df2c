// The label states that a back end receives for one loss in one encode.
#pragma once

#include "resources/state.h"

namespace core {

// Apple documents the gradient of softmax cross-entropy as weight * (softmax - label). That is the true
// derivative only if each pixel's labels sum to 1 and share one weight. Where the core cannot be sure of
// this, a back end that uses the formula gets substitute states, which meet both conditions and have the same
// weighted labels.
class LossStates {
public:
    // `natives` has the back end's object for each of the `count` labels. Any substitutes replace them.
    LossStates(CommandBuffer &commands, const mpsnn_op &op, const mpsnn_size &prediction,
               const Ref<Labels> *labels, void **natives, size_t count);
    // Call it after the loss is encoded. It moves the substitutes' losses to the labels' own loss images.
    void finish(CommandBuffer &commands) const;

private:
    mpsnn_softmax_labels request_{};
    std::vector<void *> states_, substitutes_;
};

} // namespace core
