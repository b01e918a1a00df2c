// The true gradient of a softmax cross-entropy. Apple documents weight * (softmax - label), which is the
// derivative only if the labels sum to 1 and all classes have the same weight.
#import "op_builder.h"

// Returns the descriptor for an MPSCNNLoss or its node. A smoothing of 1 would erase any labels, so in that
// case Apple gets a smoothing of 0 and the substitute labels are already smoothed.
MPSCNNLossDescriptor *PMNLabelledLossDescriptor(const mpsnn_loss *loss, id<MTLDevice> device);

static inline bool PMNIsSoftMaxGradient(const mpsnn_op *op) {
    return op->is_gradient && op->operand == 0 &&
           op->parameters.loss.type == MPSNN_LOSS_SOFT_MAX_CROSS_ENTROPY;
}

// Returns a forward loss's gradient with respect to the prediction. `weights` may be nil.
id PMNSoftMaxLossGradient(PMNOpBuilder *builder, const mpsnn_loss *loss, id incoming, id prediction,
                          id labels, id weights);
