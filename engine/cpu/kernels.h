// The CPU's kernels: one builder for each family of operations, and the few that run outside a graph.
#pragma once

#include "cpu/program.h"
#include "optimizer_work.h"

#include <cmath>

namespace engine::cpu {

// Each builds the forward pass or the gradient, as the operation says, and rounds its result.
Kernel build_convolution(const Site &site);
Kernel build_neuron(const Site &site);
Kernel build_pooling(const Site &site);
Kernel build_dropout(const Site &site);
Kernel build_soft_max(const Site &site);
Kernel build_loss(const Site &site);
Kernel build_yolo_loss(const Site &site);
Kernel build_forward_loss(const Site &site);
Kernel build_initial_gradient(const Site &site);
Kernel build_normalization(const Site &site);
Kernel build_local_normalization(const Site &site);
Kernel build_arithmetic(const Site &site);
Kernel build_concatenation(const Site &site);
Kernel build_reshape(const Site &site);
Kernel build_pad(const Site &site);
Kernel build_upsampling(const Site &site);
Kernel build_scale(const Site &site);
Kernel build_reduction(const Site &site);
Kernel build_gram_matrix(const Site &site);

// A dropout's mask lacks the axes that share it, and has 1 for a kept value. `image` counts all of a graph's.
mpsnn_size mask_size(const mpsnn_dropout &dropout, const mpsnn_size &image);
void draw_mask(const mpsnn_dropout &dropout, uint32_t op, uint64_t image, float *values, size_t count);

inline double inverse_deviation(double variance, float epsilon) { return 1 / std::sqrt(variance + epsilon); }

// Copies values as an image format would store them. The two places may be the same.
void copy_rounded(const float *from, float *to, size_t count, uint32_t format);
void copy_rounded_in_parallel(const float *from, float *to, size_t count, uint32_t format);
inline void round_in_place(float *values, size_t count, uint32_t format) {
    copy_rounded(values, values, count, format);
}

// One pixel's channels, or one row. The gradient takes the forward result. A result may replace a source.
void soft_max(bool is_log, const float *x, float *y, size_t channels);
void soft_max_gradient(bool is_log, const float *y, const float *dy, float *dx, size_t channels);

void optimize(const OptimizerWork &work);
void fill_random(const mpsnn_random &settings, const Rows &destination);

} // namespace engine::cpu
