// Computes one element of a stride-1 convolution from the definition. Winograd's transforms mix a tile's
// pixels and subtract infinities, so any result of theirs that is not finite is recomputed here.
#pragma once

#include "cuda/ops/elementwise.cuh"
#include "formulas/sampling.h"
#include "plan/convolution_shape.h"

namespace engine::cuda {

__device__ inline bool is_finite(float value) { return std::fabs(value) < INFINITY; }

// Both sums stop at the first NaN, so a network that has diverged does not become slow as well.
struct DirectConvolution {
    DirectConvolution(const ConvolutionShape &s, const float *its_x, const float *its_w, const float *its_y)
        : x(its_x), w(its_w), y(its_y), source(s.source), result(s.result), batch(s.batch),
          inputs(s.inputs()), outputs(s.outputs()), side(s.geometry.window.kernel_width), taps(s.taps()),
          before_x(s.geometry.before_x), before_y(s.geometry.before_y), edge_mode(s.geometry.edge_mode),
          is_transposed(s.is_transposed) {}

    __device__ float forward(const Position &at) const {
        const size_t group = at.channel / outputs, output = at.channel % outputs;
        float sum = 0;
#pragma unroll 1
        for (size_t tap = 0; tap < taps && sum == sum; tap++) {
            const float *pixel = input_pixel(at, tap);
            // See ConvolutionShape::weight_index.
            const float *weight =
                w + (is_transposed ? (group * inputs * taps + taps - 1 - tap) * outputs + output
                                   : (at.channel * taps + tap) * inputs);
#pragma unroll 1
            for (size_t i = 0; pixel && i < inputs && sum == sum;
                 i++, weight += is_transposed ? taps * outputs : 1)
                sum += pixel[group * inputs + i] * *weight;
        }
        return sum;
    }

    // Backward weights for one weight. `y` holds dy, and the shape must not be transposed.
    __device__ float weight_gradient(size_t output, size_t tap, size_t input) const {
        const float *gradient = y + output;
        input += output / outputs * inputs;
        double sum = 0;
        Position at{};
        for (at.image = 0; at.image < batch; at.image++)
            for (at.y = 0; at.y < result.height && sum == sum; at.y++)
#pragma unroll 1
                for (at.x = 0; at.x < result.width; at.x++, gradient += result.channels)
                    if (const float *pixel = input_pixel(at, tap))
                        sum += *gradient * pixel[input];
        return float(sum);
    }

    // The input pixel that a tap reads for this result, or null in zero padding.
    __device__ const float *input_pixel(const Position &at, size_t tap) const {
        const uint32_t down = uint32_t(tap) / uint32_t(side), across = uint32_t(tap) % uint32_t(side);
        const int64_t column =
                          edge_position(edge_mode, int64_t(at.x + across) - before_x, int64_t(source.width)),
                      row = edge_position(edge_mode, int64_t(at.y + down) - before_y, int64_t(source.height));
        if (column < 0 || row < 0)
            return nullptr;
        return x +
               ((at.image * source.height + size_t(row)) * source.width + size_t(column)) * source.channels;
    }

    const float *x, *w, *y;
    mpsnn_size source, result;
    size_t batch, inputs, outputs, side, taps;
    int64_t before_x, before_y;
    uint32_t edge_mode, is_transposed;
};

} // namespace engine::cuda
