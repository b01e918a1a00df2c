// The GEMM interface. Operands are read through a layout that computes addresses, so a convolution runs as
// implicit GEMM with no im2col buffer.
//
// A layout (Strided or Im2col) has an outer and an inner index, both below Divisor::limit. The inner index is
// contiguous in memory, in aligned runs of four floats if can_vectorize() is true.
#pragma once

#include "cuda/ops/elementwise.cuh"
#include "formulas/statistics.h"

namespace engine::cuda {

// A matrix in memory. Either index may be divided into runs of one length, which have a stride of their own.
struct Strided {
    static Strided plain(const float *data, size_t row_stride, size_t group_stride = 0) {
        Strided s{const_cast<float *>(data), ptrdiff_t(group_stride)};
        s.outer_stride = ptrdiff_t(row_stride);
        return s;
    }
    bool is_plain() const { return outer_run.value == unbounded && inner_run.value == unbounded; }
    bool can_vectorize(size_t inner_count) const {
        return cuda::can_vectorize(
            inner_count | size_t(group_stride | outer_stride | outer_run_stride | inner_run_stride) |
                inner_run.value,
            data);
    }

    using Outer = float *;
    using Inner = ptrdiff_t;
    __device__ Outer outer(uint32_t group, uint32_t index) const {
        const uint32_t within = outer_run.divmod(index);
        return data + group * group_stride + index * outer_run_stride + within * outer_stride;
    }
    __device__ Inner inner(uint32_t index) const {
        const uint32_t within = inner_run.divmod(index);
        return index * inner_run_stride + within;
    }
    __device__ float *address(Outer start, Inner offset) const { return start + offset; }

    static constexpr size_t unbounded = Divisor::limit - 4;
    float *data;
    ptrdiff_t group_stride, outer_stride = 0, outer_run_stride = 0, inner_run_stride = 0;
    Divisor outer_run{unbounded}, inner_run{unbounded};
};

// One spatial axis of Im2col. Tap j of pixel i reads position (i * stride - before + j * dilation) / spacing,
// or a zero if that is not an integer. Backward data sets `spacing` to the forward stride.
struct Im2colAxis {
    __device__ bool resolve(int &position, bool clamps) const {
        if (clamps)
            position = position < 0 ? 0 : position < extent ? position : extent - 1;
        if (spacing.value > 1 && position >= 0) {
            auto quotient = uint32_t(position);
            position = spacing.divmod(quotient) ? -1 : int(quotient);
        }
        return uint32_t(position) < uint32_t(extent);
    }

    int stride, before, dilation, extent;
    Divisor spacing;
};

// The im2col matrix of a batch, which is never stored. The outer index counts the pixels of the batch. The
// inner index counts a window's taps, and within each tap the channels of one group.
struct Im2col {
    bool can_vectorize(size_t) const { return cuda::can_vectorize(inputs.value, data); }

    struct Outer {
        const float *image;
        int x, y;
    };
    struct Inner {
        int x, y;
        uint32_t channel;
    };
    __device__ Outer outer(uint32_t group, uint32_t index) const {
        const int x = int(width.divmod(index)), y = int(height.divmod(index));
        return {data + index * image_floats + group * inputs.value, x * across.stride - across.before,
                y * down.stride - down.before};
    }
    __device__ Inner inner(uint32_t index) const {
        const uint32_t channel = inputs.divmod(index), column = kernel_width.divmod(index);
        return {int(column) * across.dilation, int(index) * down.dilation, channel};
    }
    // Returns null for zero padding.
    __device__ const float *address(const Outer &pixel, const Inner &tap) const {
        int x = pixel.x + tap.x, y = pixel.y + tap.y;
        const bool is_inside = int{across.resolve(x, clamps)} & down.resolve(y, clamps);
        return is_inside ? pixel.image + (uint64_t{uint32_t(y * across.extent + x)} * channels + tap.channel)
                         : nullptr;
    }

    const float *data;
    size_t image_floats;
    Divisor width, height, kernel_width, inputs;
    Im2colAxis across, down;
    uint32_t channels, clamps;
};

// The operations fused after a GEMM, in order: alpha, bias, batch normalization with stored statistics,
// residual add, ReLU and rounding. The arrays other than `addend` have one entry for each channel.
struct Epilogue {
    struct Channel {
        float bias, centre, scale, offset;
    };
    bool is_empty() const {
        return alpha == 1 && !biases && !means && !addend && slope == 1 && ceiling == INFINITY &&
               format == MPSNN_FORMAT_FLOAT32;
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
        value = rectify(value, slope);
        return stored(value > ceiling ? ceiling : value);
    }

    const float *biases = nullptr, *means = nullptr, *variances = nullptr, *gamma = nullptr, *beta = nullptr;
    const float *addend = nullptr; // has the result's layout, and may be the result itself
    float alpha = 1, epsilon = 0, addend_scale = 1, slope = 1, ceiling = INFINITY;
    uint32_t format = MPSNN_FORMAT_FLOAT32; // float16 or float32
};

// `groups` independent GEMMs with M = rows, N = columns and K = depth. The result's outer index is the row,
// and is not divided into runs. The epilogue's channel is group * columns + column.
struct Gemm {
    Gemm(size_t its_groups, size_t its_rows, size_t its_columns, size_t its_depth, const Strided &its_result,
         const Epilogue &its_epilogue = {})
        : groups(uint32_t(its_groups)), rows(uint32_t(its_rows)), columns(uint32_t(its_columns)),
          depth(uint32_t(its_depth)), result(its_result), epilogue(its_epilogue) {
        if (std::max({its_groups, its_rows, its_columns, its_depth}) > Strided::unbounded - 1024)
            throw ValueError{"a matrix multiplication has more than 2^31 rows, columns or terms, which is a "
                             "GPU's limit; use a smaller batch"};
    }
    double flops() const { return 2.0 * groups * rows * columns * depth; }

    __device__ void store(uint32_t group, uint32_t row, uint32_t column, float sum) const {
        store(group, row, column, Pack<1>{sum});
    }
    // Applies the epilogue to a pack of sums and stores it. The pack must lie within one run of the result.
    template <class Floats>
    __device__ void store(uint32_t group, uint32_t row, uint32_t column, Floats sums) const {
        float *to = result.address(result.outer(group, row), result.inner(column));
        const Floats added = epilogue.addend ? sums.load(epilogue.addend + (to - result.data)) : sums;
        for (size_t lane = 0; lane < sums.size; lane++)
            sums[lane] =
                epilogue(epilogue.of(size_t{group} * columns + column + lane), sums[lane], added[lane]);
        sums.store(to);
    }
    bool vectorizes_result() const {
        return result.can_vectorize(columns) && can_vectorize(0, epilogue.addend);
    }

    // Autotuning chooses among the configurations of the tiled kernel. Bit 0 of `config` selects the other
    // tile size, and bit 1 doubles the number of blocks that split-K aims for.
    static constexpr size_t config_count = 4;
    Gemm with_config(size_t its_config) const {
        Gemm other = *this;
        other.config = uint32_t(its_config);
        return other;
    }

    uint32_t groups, rows, columns, depth;
    uint32_t config = 0, forbids_tf32 = false;
    Strided result;
    Epilogue epilogue;
};

// An operand of a GEMM. It is K-major if its contiguous (inner) index is K, the index that is summed over.
template <class Layout, bool its_is_k_major>
struct GemmOperand {
    static constexpr bool is_k_major = its_is_k_major;
    // `index` is the row of operand A, or the column of operand B.
    __device__ float at(uint32_t group, uint32_t index, uint32_t k) const {
        const float *address =
            layout.address(layout.outer(group, is_k_major ? index : k), layout.inner(is_k_major ? k : index));
        return address ? *address : 0;
    }
    Layout layout;
};
template <class Layout>
using KMajor = GemmOperand<Layout, true>;
template <class Layout>
using MNMajor = GemmOperand<Layout, false>;

// Implicit GEMM, with the engine's own kernels.
void run_gemm(const Gemm &gemm, const KMajor<Im2col> &a, const KMajor<Strided> &b);
void run_gemm(const Gemm &gemm, const KMajor<Im2col> &a, const MNMajor<Strided> &b);
void run_gemm(const Gemm &gemm, const MNMajor<Strided> &a, const MNMajor<Im2col> &b);

// Dense GEMM, with the engine's kernels or cuBLAS. An operand's outer index is its row, unless transposed.
void run_gemm(const Gemm &gemm, const Strided &a, bool is_a_transposed, const Strided &b,
              bool is_b_transposed);

// Calls run_with_epilogue(epilogue), with the neuron and the rounding fused in if possible. A neuron other
// than a rectifier, or a format that clamps, needs a separate kernel afterwards.
template <class RunGemm>
void with_neuron(const std::optional<mpsnn_neuron> &neuron, Epilogue epilogue, const Tensor &out,
                 const RunGemm &run_with_epilogue) {
    const bool needs_own_pass = (neuron && !is_rectifier(*neuron)) || out.format < MPSNN_FORMAT_FLOAT16;
    if (neuron && !needs_own_pass) {
        epilogue.slope = neuron->a;
        epilogue.ceiling = ceiling_of(*neuron);
    }
    epilogue.format = needs_own_pass ? uint32_t{MPSNN_FORMAT_FLOAT32} : out.format;
    run_with_epilogue(epilogue);
    if (needs_own_pass)
        apply_neuron(neuron.value_or(mpsnn_neuron{}), out.data, nullptr, out);
}

// Applies the epilogue to sums that cuBLAS or cuDNN left in the result. The addend must not be the result.
void apply_epilogue(const Gemm &gemm);

} // namespace engine::cuda
