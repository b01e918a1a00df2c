// Generated from spec/operations.toml by tools/generate.py. Do not edit.
// One function for each family. It handles the forward pass or the gradient, and rounds its result.
// clang-format off
#pragma once

#include "cuda/kernels.h"

#include <stdexcept>

namespace engine::cuda {

void run_convolution(const OpContext &context);
void run_neuron(const OpContext &context);
void run_pooling(const OpContext &context);
void run_dropout(const OpContext &context);
void run_soft_max(const OpContext &context);
void run_loss(const OpContext &context);
void run_yolo_loss(const OpContext &context);
void run_forward_loss(const OpContext &context);
void run_initial_gradient(const OpContext &context);
void run_normalization(const OpContext &context);
void run_local_normalization(const OpContext &context);
void run_arithmetic(const OpContext &context);
void run_concatenation(const OpContext &context);
void run_reshape(const OpContext &context);
void run_pad(const OpContext &context);
void run_upsampling(const OpContext &context);
void run_scale(const OpContext &context);
void run_reduction(const OpContext &context);
void run_gram_matrix(const OpContext &context);
void run_resize(const OpContext &context);
void run_grid_sample(const OpContext &context);
void run_weighted_reduction(const OpContext &context);
void run_correlation(const OpContext &context);
void run_statistics(const OpContext &context);

inline void run_op(const OpContext &context) {
    switch (context.op.family) {
    case MPSNN_FAMILY_CONVOLUTION: return run_convolution(context);
    case MPSNN_FAMILY_NEURON: return run_neuron(context);
    case MPSNN_FAMILY_POOLING: return run_pooling(context);
    case MPSNN_FAMILY_DROPOUT: return run_dropout(context);
    case MPSNN_FAMILY_SOFT_MAX: return run_soft_max(context);
    case MPSNN_FAMILY_LOSS: return run_loss(context);
    case MPSNN_FAMILY_YOLO_LOSS: return run_yolo_loss(context);
    case MPSNN_FAMILY_FORWARD_LOSS: return run_forward_loss(context);
    case MPSNN_FAMILY_INITIAL_GRADIENT: return run_initial_gradient(context);
    case MPSNN_FAMILY_NORMALIZATION: return run_normalization(context);
    case MPSNN_FAMILY_LOCAL_NORMALIZATION: return run_local_normalization(context);
    case MPSNN_FAMILY_ARITHMETIC: return run_arithmetic(context);
    case MPSNN_FAMILY_CONCATENATION: return run_concatenation(context);
    case MPSNN_FAMILY_RESHAPE: return run_reshape(context);
    case MPSNN_FAMILY_PAD: return run_pad(context);
    case MPSNN_FAMILY_UPSAMPLING: return run_upsampling(context);
    case MPSNN_FAMILY_SCALE: return run_scale(context);
    case MPSNN_FAMILY_REDUCTION: return run_reduction(context);
    case MPSNN_FAMILY_GRAM_MATRIX: return run_gram_matrix(context);
    case MPSNN_FAMILY_RESIZE: return run_resize(context);
    case MPSNN_FAMILY_GRID_SAMPLE: return run_grid_sample(context);
    case MPSNN_FAMILY_WEIGHTED_REDUCTION: return run_weighted_reduction(context);
    case MPSNN_FAMILY_CORRELATION: return run_correlation(context);
    case MPSNN_FAMILY_STATISTICS: return run_statistics(context);
    default: throw std::invalid_argument("the engine does not know the family of an operation");
    }
}

} // namespace engine::cuda
