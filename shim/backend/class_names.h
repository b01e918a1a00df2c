/* Apple's names for the kinds of kernel. Shared by the core and the engine. */
#ifndef MPSNN_CLASS_NAMES_H
#define MPSNN_CLASS_NAMES_H

#include "mpsnn.h"

static inline const char *mpsnn_optimizer_class(uint32_t kind) {
    static const char *const names[] = {"MPSNNOptimizerStochasticGradientDescent", "MPSNNOptimizerRMSProp",
                                        "MPSNNOptimizerAdam"};
    return kind < sizeof names / sizeof *names ? names[kind] : "MPSNNOptimizer";
}

static inline const char *mpsnn_matrix_kernel_class(uint32_t kind) {
    static const char *const names[] = {"MPSMatrixMultiplication",
                                        "MPSMatrixSoftMax",
                                        "MPSMatrixLogSoftMax",
                                        "MPSMatrixSoftMaxGradient",
                                        "MPSMatrixLogSoftMaxGradient",
                                        "MPSMatrixNeuron",
                                        "MPSMatrixNeuronGradient",
                                        "MPSMatrixFullyConnected",
                                        "MPSMatrixFullyConnectedGradient",
                                        "MPSMatrixSum",
                                        "MPSMatrixCopy",
                                        "MPSImageCopyToMatrix",
                                        "MPSMatrixCopyToImage"};
    return kind < sizeof names / sizeof *names ? names[kind] : "MPSKernel";
}

#endif
