// The CPU's kernels: one builder for each family of operations, and the few that run outside a graph.
#pragma once

#include "cpu/program.h"
#include "cpu/threads.h"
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
// These have no nodes. A crop's result has the images of its regions one below the other.
Kernel build_crop(const Site &site);
Kernel build_grid_sample(const Site &site);
Kernel build_weighted_reduction(const Site &site);
Kernel build_correlation(const Site &site);
// Whatever a normalization, its statistics or their gradients do with the states of a run.
Kernel build_normalization_pass(const Site &site);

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

// Calls body(image, x, y, its values) for each pixel, one value of which costs so much, and rounds them.
template <class Body>
void for_result_pixels(const Tensor &out, size_t cost, const Body &body) {
    const mpsnn_size &size = out.size;
    parallel_ranges(out.pixels(), size.channels * cost + 16, [&](size_t begin, size_t end) {
        for (size_t i = begin; i < end; i++)
            body(i / size.width / size.height, i % size.width, i / size.width % size.height,
                 out.data + i * size.channels);
        round_in_place(out.data + begin * size.channels, (end - begin) * size.channels, out.format);
    });
}

// One pixel's channels, or one row. The gradient takes the forward result. A result may replace a source.
void soft_max(bool is_log, const float *x, float *y, size_t channels);
void soft_max_gradient(bool is_log, const float *y, const float *dy, float *dx, size_t channels);

void optimize(const OptimizerWork &work);
void fill_random(const mpsnn_random &settings, const Rows &destination);

} // namespace engine::cpu
