// Matrix products whose factors are read through an address rule, so that a convolution unfolds nothing.
//
// A factor has an outer index and an inner one. Neighbours along the inner index are neighbours in memory,
// in runs of four if it has quads. Every index is below Divisor::limit.
#pragma once

#include "cuda/ops/elements.cuh"
#include "formulas/statistics.h"

namespace engine::cuda {

// Each index may have two levels: runs of `length` with one step inside them, and another from run to run.
struct Strided {
    static Strided plain(const float *data, size_t row_step, size_t group_step = 0) {
        Strided s{const_cast<float *>(data), ptrdiff_t(group_step)};
        s.outer_step = ptrdiff_t(row_step);
        return s;
    }
    bool is_plain() const { return outer_run.value == whole && inner_run.value == whole; }
    // For this many inner indices.
    bool has_quads(size_t inner_count) const {
        return cuda::has_quads(
            inner_count | size_t(group_step | outer_step | outer_leap | inner_leap) | inner_run.value, data);
    }

    using Outer = float *;
    using Inner = ptrdiff_t;
    __device__ Outer outer(uint32_t group, uint32_t index) const {
        const uint32_t within = outer_run.take(index);
        return data + group * group_step + index * outer_leap + within * outer_step;
    }
    __device__ Inner inner(uint32_t index) const {
        const uint32_t within = inner_run.take(index);
        return index * inner_leap + within;
    }
    __device__ float *address(Outer start, Inner offset) const { return start + offset; }

    static constexpr size_t whole = Divisor::limit - 4;
    float *data;
    ptrdiff_t group_step, outer_step = 0, outer_leap = 0, inner_leap = 0;
    Divisor outer_run{whole}, inner_run{whole};
};

// One axis of the patches: pixel i, tap j reads position (i * stride - before + j * dilation) / spacing, if
// that is a whole number.
struct Sweep {
    __device__ bool settle(int &position, bool clamps) const {
        if (clamps)
            position = position < 0 ? 0 : position < extent ? position : extent - 1;
        if (spacing.value > 1 && position >= 0) {
            auto whole = uint32_t(position);
            position = spacing.take(whole) ? -1 : int(whole);
        }
        return uint32_t(position) < uint32_t(extent);
    }

    int stride, before, dilation, extent;
    Divisor spacing;
};

// The outer index counts the pixels of a batch, and the inner one a window's taps and then a group's
// channels.
struct Patches {
    bool has_quads(size_t) const { return cuda::has_quads(inputs.value, data); }

    struct Outer {
        const float *image;
        int x, y;
    };
    struct Inner {
        int x, y;
        uint32_t channel;
    };
    __device__ Outer outer(uint32_t group, uint32_t index) const {
        const int x = int(width.take(index)), y = int(height.take(index));
        return {data + index * image_floats + group * inputs.value, x * across.stride - across.before,
                y * down.stride - down.before};
    }
    __device__ Inner inner(uint32_t index) const {
        const uint32_t channel = inputs.take(index), column = kernel_width.take(index);
        return {int(column) * across.dilation, int(index) * down.dilation, channel};
    }
    // Null for a zero.
    __device__ const float *address(const Outer &pixel, const Inner &tap) const {
        int x = pixel.x + tap.x, y = pixel.y + tap.y;
        const bool is_inside = across.settle(x, clamps) & down.settle(y, clamps);
        return is_inside ? pixel.image + (uint64_t{uint32_t(y * across.extent + x)} * channels + tap.channel)
                         : nullptr;
    }

    const float *data;
    size_t image_floats;
    Divisor width, height, kernel_width, inputs;
    Sweep across, down;
    uint32_t channels, clamps;
};

// What happens to sums before they are stored, in this order. See Step. The arrays go by channel.
struct Epilogue {
    struct Channel {
        float bias, centre, scale, offset;
    };
    bool is_empty() const {
        return alpha == 1 && !biases && !means && !addend && !has_relu && format == MPSNN_FORMAT_FLOAT32;
    }

    __device__ __noinline__ static float scale_of(float gamma, float variance, float epsilon) {
        return float(gamma * inverse_deviation(variance, epsilon));
    }
    __device__ float stored(float value) const {
        return format == MPSNN_FORMAT_FLOAT16 ? round_to_half(value) : value;
    }
    __device__ Channel of(size_t c) const {
        const float bias = biases ? biases[c] : 0;
        if (!means)
            return {bias, 0, 1, 0};
        return {bias, means[c], scale_of(gamma[c], variances[c], epsilon), beta[c]};
    }
    __device__ float operator()(const Channel &channel, float sum, float added) const {
        float value = alpha * sum + channel.bias;
        if (means)
            value = (stored(value) - channel.centre) * channel.scale + channel.offset;
        if (addend)
            value = stored(stored(value) + addend_scale * added);
        return stored(has_relu ? rectify(value, slope) : value);
    }

    const float *biases = nullptr, *means = nullptr, *variances = nullptr, *gamma = nullptr, *beta = nullptr;
    const float *addend = nullptr; // laid out as the result is, which it may be
    float alpha = 1, epsilon = 0, addend_scale = 1, slope = 0;
    uint32_t has_relu = false, format = MPSNN_FORMAT_FLOAT32; // one of the two floats
};

// The result's outer index is the row, and has one level. Its channels count the columns of one group after
// another.
struct Gemm {
    Gemm(size_t its_groups, size_t its_rows, size_t its_columns, size_t its_depth, const Strided &its_result,
         const Epilogue &its_epilogue = {})
        : groups(uint32_t(its_groups)), rows(uint32_t(its_rows)), columns(uint32_t(its_columns)),
          depth(uint32_t(its_depth)), result(its_result), epilogue(its_epilogue) {
        if (std::max({its_groups, its_rows, its_columns, its_depth}) > Strided::whole - 1024)
            throw ValueError{
                "a product has more than 2^31 rows, columns or terms, which is a GPU's limit; use "
                "a smaller batch"};
    }
    double flops() const { return 2.0 * groups * rows * columns * depth; }

    __device__ void store(uint32_t group, uint32_t row, uint32_t column, float sum) const {
        store(group, row, column, Pack<1>{sum});
    }
    // The same for a pack that lies in one run of the result.
    template <class Floats>
    __device__ void store(uint32_t group, uint32_t row, uint32_t column, Floats sums) const {
        float *to = result.address(result.outer(group, row), result.inner(column));
        const Floats added = epilogue.addend ? sums.at(epilogue.addend + (to - result.data)) : sums;
        for (size_t lane = 0; lane < sums.size; lane++)
            sums[lane] =
                epilogue(epilogue.of(size_t{group} * columns + column + lane), sums[lane], added[lane]);
        sums.put(to);
    }
    bool result_has_quads() const { return result.has_quads(columns) && has_quads(0, epilogue.addend); }

    // Our kernels can cut a product up in a few ways, which only a timing can choose among.
    static constexpr size_t cuts = 4;
    Gemm cut_in(size_t way) const {
        Gemm other = *this;
        other.cut = uint32_t(way);
        return other;
    }

    uint32_t groups, rows, columns, depth;
    uint32_t cut = 0, refuses_tf32 = false;
    Strided result;
    Epilogue epilogue;
};

// A factor, and which of its indices the product sums over.
template <class Rule, bool its_inner_is_summed>
struct Factor {
    static constexpr bool inner_is_summed = its_inner_is_summed;
    // `index` is the row of the left factor, or the column of the right one.
    __device__ float at(uint32_t group, uint32_t index, uint32_t term) const {
        const float *address = rule.address(rule.outer(group, inner_is_summed ? index : term),
                                            rule.inner(inner_is_summed ? term : index));
        return address ? *address : 0;
    }
    Rule rule;
};
template <class Rule>
using AlongInner = Factor<Rule, true>;
template <class Rule>
using AlongOuter = Factor<Rule, false>;

// With our own kernels.
void multiply(const Gemm &gemm, const AlongInner<Patches> &a, const AlongInner<Strided> &b);
void multiply(const Gemm &gemm, const AlongInner<Patches> &a, const AlongOuter<Strided> &b);
void multiply(const Gemm &gemm, const AlongOuter<Strided> &a, const AlongOuter<Patches> &b);

// With those or with cuBLAS. A factor that is not turned has its rows along the outer index.
void multiply(const Gemm &gemm, const Strided &a, bool is_a_turned, const Strided &b, bool is_b_turned);

// Calls multiply_with(ending). Any neuron but a ReLU takes a pass of its own, as does a format that clamps.
template <class Multiply>
void with_neuron(const std::optional<mpsnn_neuron> &neuron, Epilogue epilogue, const Tensor &out,
                 const Multiply &multiply_with) {
    const bool is_apart = (neuron && neuron->type != MPSNN_NEURON_RELU) || out.format < MPSNN_FORMAT_FLOAT16;
    epilogue.has_relu = neuron && !is_apart;
    epilogue.slope = epilogue.has_relu ? neuron->a : 0;
    epilogue.format = is_apart ? uint32_t{MPSNN_FORMAT_FLOAT32} : out.format;
    multiply_with(epilogue);
    if (is_apart)
        apply_neuron(neuron.value_or(mpsnn_neuron{}), out.data, nullptr, out);
}

// For sums that a library has left in the result. The addend must lie elsewhere.
void apply_epilogue(const Gemm &gemm);

} // namespace engine::cuda
