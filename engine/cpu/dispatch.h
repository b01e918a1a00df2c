// Generated from spec/operations.toml by tools/generate.py. Do not edit.
// One function for each family. It handles the forward pass or the gradient, and rounds its result.
// clang-format off
#pragma once

#include "cpu/kernels.h"

#include <stdexcept>

namespace engine::cpu {

Kernel build_convolution(const OpContext &context);
Kernel build_neuron(const OpContext &context);
Kernel build_pooling(const OpContext &context);
Kernel build_dropout(const OpContext &context);
Kernel build_soft_max(const OpContext &context);
Kernel build_loss(const OpContext &context);
Kernel build_yolo_loss(const OpContext &context);
Kernel build_forward_loss(const OpContext &context);
Kernel build_initial_gradient(const OpContext &context);
Kernel build_normalization(const OpContext &context);
Kernel build_local_normalization(const OpContext &context);
Kernel build_arithmetic(const OpContext &context);
Kernel build_concatenation(const OpContext &context);
Kernel build_reshape(const OpContext &context);
Kernel build_pad(const OpContext &context);
Kernel build_upsampling(const OpContext &context);
Kernel build_scale(const OpContext &context);
Kernel build_reduction(const OpContext &context);
Kernel build_gram_matrix(const OpContext &context);
Kernel build_resize(const OpContext &context);
Kernel build_grid_sample(const OpContext &context);
Kernel build_weighted_reduction(const OpContext &context);
Kernel build_correlation(const OpContext &context);
Kernel build_statistics(const OpContext &context);

inline Kernel build_op(const OpContext &context) {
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
    case MPSNN_FAMILY_RESIZE: return build_resize(context);
    case MPSNN_FAMILY_GRID_SAMPLE: return build_grid_sample(context);
    case MPSNN_FAMILY_WEIGHTED_REDUCTION: return build_weighted_reduction(context);
    case MPSNN_FAMILY_CORRELATION: return build_correlation(context);
    case MPSNN_FAMILY_STATISTICS: return build_statistics(context);
    default: throw std::invalid_argument("the engine does not know the family of an operation");
    }
}

} // namespace engine::cpu
