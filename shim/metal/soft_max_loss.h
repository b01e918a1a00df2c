// The derivative of a softmax cross-entropy, whatever slope Apple gives it for labels that do not sum to 1 or
// for weights that differ by class (graph question 21).
#import "op_builder.h"

// For an MPSCNNLoss or its node. No labels could undo a smoothing of 1, so that is left to their substitutes.
MPSCNNLossDescriptor *PMNLabelledLossDescriptor(const mpsnn_loss *loss, id<MTLDevice> device);

static inline bool PMNIsSoftMaxGradient(const mpsnn_op *op) {
    return op->is_gradient && op->operand == 0 &&
           op->parameters.loss.type == MPSNN_LOSS_SOFT_MAX_CROSS_ENTROPY;
}

// That of a forward loss, for the prediction. `weights` may be nil.
id PMNSoftMaxLossGradient(PMNOpBuilder *builder, const mpsnn_loss *loss, id incoming, id prediction,
                          id labels, id weights);
