// Converts an operation's parameters to Apple's types, for both nodes and image kernels.
#import "common.h"

// Returns a copy, or nil for an absent array.
NSData *PMNFloatData(mpsnn_floats array);
NSData *PMNPReLUSlopes(const mpsnn_neuron *neuron);
MPSNNNeuronDescriptor *PMNNeuronDescriptor(const mpsnn_neuron *neuron);
MPSCNNLossDescriptor *PMNLossDescriptor(const mpsnn_loss *loss, id<MTLDevice> device);
MPSCNNYOLOLossDescriptor *PMNYoloDescriptor(const mpsnn_op *op, id<MTLDevice> device);

// These return a reduction's source clip over all images, and whether the clip leaves out any pixels.
MTLRegion PMNSourceClip(const uint64_t clip[6]);
bool PMNClipsSource(const uint64_t clip[6]);

void PMNSetStrides(MPSCNNArithmetic *kernel, mpsnn_size primary, mpsnn_size secondary);
// For an arithmetic gradient, these return the index of the forward source that it reads, and the factor that
// the forward scales contribute.
uint32_t PMNOperandRead(const mpsnn_op *op);
float PMNGradientScale(const mpsnn_op *op);

static inline MPSImageCoordinate PMNCoordinate(mpsnn_size size) {
    return (MPSImageCoordinate){size.width, size.height, size.channels};
}

static inline bool PMNIsBatchNormalization(const mpsnn_op *op) {
    return op->family == MPSNN_FAMILY_NORMALIZATION && op->kind == MPSNN_NORMALIZATION_BATCH;
}
