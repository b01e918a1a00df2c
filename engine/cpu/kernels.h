// What the CPU's kernels share. dispatch.h declares the builder of each family of operations.
#pragma once

#include "base/thread_pool.h"
#include "cpu/program.h"
#include "ops/optimizer_work.h"

namespace engine::cpu {

// For a stand-alone normalization, its statistics or their gradients, which work through the states of a run.
Kernel build_standalone_normalization(const OpContext &context);

// It has 1 for a kept value.
void draw_mask(const mpsnn_dropout &dropout, uint32_t op, uint64_t image, float *values, size_t count);

// Copies values as an image format would store them. The two places may be the same.
void copy_rounded(const float *from, float *to, size_t count, uint32_t format);
void copy_rounded_in_parallel(const float *from, float *to, size_t count, uint32_t format);
inline void round_in_place(float *values, size_t count, uint32_t format) {
    copy_rounded(values, values, count, format);
}
inline void round_in_parallel(const Tensor &t) {
    copy_rounded_in_parallel(t.data, t.data, t.count(), t.format);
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

void optimize(const OptimizerWork &work);
void fill_random(const mpsnn_random &settings, const MatrixView &destination);

} // namespace engine::cpu
