// The tiled GEMM kernel. A block double-buffers tiles of A and B in shared memory, and its threads accumulate
// in registers. If there are too few tiles to fill the GPU, split-K gives each tile to several blocks.
#pragma once

#include "cuda/gemm/gemm.cuh"

namespace engine::cuda {

constexpr unsigned tile_depth = 16;

// Moves one operand's tiles (`extent` in M or N, by tile_depth in K) from global to shared memory. fetch()
// reads into registers and store() writes them, so that the loads overlap the previous tile's arithmetic.
template <class Operand, unsigned extent>
struct TileLoader {
    static constexpr bool is_k_major = Operand::is_k_major;
    static constexpr unsigned pitch = extent + 4, quads = extent * tile_depth / 4,
                              iterations = (quads + block_threads - 1) / block_threads;
    static constexpr unsigned quads_per_line = is_k_major ? tile_depth / 4 : extent / 4,
                              lines_per_iteration = block_threads / quads_per_line;
    using Layout = decltype(Operand::layout);

    // A row or column beyond the end reads a valid one instead. Its sums are never stored.
    __device__ TileLoader(const Operand &operand, bool its_can_vectorize, uint32_t its_group, uint32_t first,
                          uint32_t count)
        : layout(operand.layout), can_vectorize(its_can_vectorize), group(its_group), last(count - 1),
          mn_index(first + (is_k_major ? line() : 4 * quad())) {
        if constexpr (is_k_major) {
#pragma unroll
            for (unsigned i = 0; i < iterations; i++)
                outers[i] = layout.outer(group, min(mn_index + i * lines_per_iteration, last));
        } else
            inner = layout.inner(mn_index <= last ? mn_index : 0);
    }
    __device__ static unsigned line() { return threadIdx.x / quads_per_line; }
    __device__ static unsigned quad() { return threadIdx.x % quads_per_line; }
    __device__ static bool is_active() { return quads >= block_threads || threadIdx.x < quads; }

    __device__ static float value_at(const float *address) { return address ? __ldg(address) : 0; }
    __device__ static float4 quad_at(const float *address) {
        return address ? __ldg(reinterpret_cast<const float4 *>(address)) : float4{};
    }

    __device__ void fetch(uint32_t first_k, uint32_t end) {
        if (!is_active())
            return;
        if constexpr (is_k_major)
            fetch_k_major(first_k + 4 * quad(), end);
        else
            fetch_mn_major(first_k + line(), end);
    }
    __device__ void fetch_k_major(uint32_t k, uint32_t end) {
        if (can_vectorize) {
            const auto at = layout.inner(k);
#pragma unroll
            for (unsigned i = 0; i < iterations; i++)
                fragment[i] = quad_at(k < end ? layout.address(outers[i], at) : nullptr);
            return;
        }
#pragma unroll
        for (unsigned lane = 0; lane < 4; lane++) {
            const auto at = layout.inner(k + lane);
#pragma unroll
            for (unsigned i = 0; i < iterations; i++)
                (&fragment[i].x)[lane] = value_at(k + lane < end ? layout.address(outers[i], at) : nullptr);
        }
    }
    __device__ void fetch_mn_major(uint32_t k, uint32_t end) {
#pragma unroll
        for (unsigned i = 0; i < iterations; i++, k += lines_per_iteration) {
            const auto start = layout.outer(group, k);
            if (can_vectorize)
                fragment[i] = quad_at(k < end ? layout.address(start, inner) : nullptr);
            else
#pragma unroll
                for (unsigned lane = 0; lane < 4; lane++)
                    (&fragment[i].x)[lane] =
                        value_at(k < end && mn_index + lane <= last
                                     ? layout.address(start, layout.inner(mn_index + lane))
                                     : nullptr);
        }
    }

    __device__ void store(float (*tile)[pitch]) const {
        if (!is_active())
            return;
#pragma unroll
        for (unsigned i = 0; i < iterations; i++)
            if constexpr (is_k_major) {
#pragma unroll
                for (unsigned lane = 0; lane < 4; lane++)
                    tile[4 * quad() + lane][line() + i * lines_per_iteration] = (&fragment[i].x)[lane];
            } else
                *reinterpret_cast<float4 *>(&tile[line() + i * lines_per_iteration][4 * quad()]) =
                    fragment[i];
    }

    const Layout &layout;
    const bool can_vectorize;
    const uint32_t group, last, mn_index;
    typename Layout::Outer outers[is_k_major ? iterations : 1];
    typename Layout::Inner inner;
    float4 fragment[iterations];
};

__device__ __noinline__ inline void store_scalars(const Gemm &gemm, uint32_t group, uint32_t row,
                                                  uint32_t column, Quad sums) {
    for (unsigned lane = 0; lane < 4 && column + lane < gemm.columns; lane++)
        gemm.store(group, row, column + lane, sums[lane]);
}

struct Tiling {
    Divisor across, down, groups;
    float *partials; // [split][group][row][column], or null without split-K
    uint32_t k_per_split;
    uint8_t vectorizes_a, vectorizes_b, vectorizes_result, has_no_epilogue;
};

// A block computes a height x width tile. Each thread computes four columns of 4 * bands rows.
template <class A, class B, unsigned height, unsigned width>
struct TiledGemmKernel {
    static constexpr unsigned bands = height * width / 16 / block_threads, band_height = height / bands;

    __device__ void operator()() const {
        __shared__ alignas(16) float a_tiles[2][tile_depth][height + 4], b_tiles[2][tile_depth][width + 4];
        uint32_t split = blockIdx.x;
        const uint32_t first_column = tiling.across.divmod(split) * width,
                       first_row = tiling.down.divmod(split) * height, group = tiling.groups.divmod(split);
        const uint32_t begin = split * tiling.k_per_split, end = min(gemm.depth, begin + tiling.k_per_split);
        TileLoader<A, height> a_loader(a, tiling.vectorizes_a, group, first_row, gemm.rows);
        TileLoader<B, width> b_loader(b, tiling.vectorizes_b, group, first_column, gemm.columns);
        // A warp's threads are arranged 8 by 4, so that its shared-memory reads take the fewest transactions.
        constexpr unsigned warps_across = width / 32;
        const unsigned warp = threadIdx.x / warp_threads;
        const unsigned x = 4 * (warp % warps_across * 8 + threadIdx.x % 8),
                       y = 4 * (warp / warps_across * 4 + threadIdx.x / 8 % 4);
        Quad sums[4 * bands] = {};
        a_loader.fetch(begin, end);
        b_loader.fetch(begin, end);
        for (uint32_t k = begin, buffer = 0; k < end; k += tile_depth, buffer ^= 1) {
            a_loader.store(a_tiles[buffer]);
            b_loader.store(b_tiles[buffer]);
            __syncthreads();
            if (k + tile_depth < end) {
                a_loader.fetch(k + tile_depth, end);
                b_loader.fetch(k + tile_depth, end);
            }
#pragma unroll
            for (unsigned tile_k = 0; tile_k < tile_depth; tile_k++) {
                const Quad across = Quad::load(&b_tiles[buffer][tile_k][x]);
#pragma unroll
                for (unsigned band = 0; band < bands; band++) {
                    const Quad down = Quad::load(&a_tiles[buffer][tile_k][band * band_height + y]);
#pragma unroll
                    for (unsigned i = 0; i < 16; i++)
                        sums[4 * band + i / 4][i % 4] += down[i / 4] * across[i % 4];
                }
            }
        }
        if (first_column + x < gemm.columns)
            store(sums, split, group, first_row + y, first_column + x);
    }

    __device__ void store(const Quad (&sums)[4 * bands], uint32_t split, uint32_t group, uint32_t first_row,
                          uint32_t column) const {
        // Each case has its own loop over the rows, so that the instructions that run are contiguous.
        const auto for_each_row = [&](const auto &body) {
#pragma unroll
            for (unsigned i = 0; i < 4 * bands; i++)
                if (const uint32_t row = first_row + i / 4 * band_height + i % 4; row < gemm.rows)
                    body(row, sums[i]);
        };
        if (tiling.partials) {
            const size_t pitch = (gemm.columns + 3) / 4 * 4;
            float *first =
                tiling.partials + (size_t{split} * gemm.groups + group) * gemm.rows * pitch + column;
            return for_each_row([&](uint32_t row, const Quad &values) { values.store(first + row * pitch); });
        }
        if (!tiling.vectorizes_result)
            return for_each_row(
                [&](uint32_t row, const Quad &values) { store_scalars(gemm, group, row, column, values); });
        float *first = gemm.result.address(gemm.result.outer(group, 0),
                                           gemm.result.inner(column)); // the result's rows have one stride
        if (tiling.has_no_epilogue)
            return for_each_row([&](uint32_t row, const Quad &values) {
                values.store(first + row * gemm.result.outer_stride);
            });
        Epilogue::Channel channels[4];
#pragma unroll
        for (unsigned lane = 0; lane < 4; lane++)
            channels[lane] = gemm.epilogue.of(size_t{group} * gemm.columns + column + lane);
        for_each_row([&](uint32_t row, Quad values) {
            float *to = first + row * gemm.result.outer_stride;
            const Quad added =
                gemm.epilogue.addend ? Quad::load(gemm.epilogue.addend + (to - gemm.result.data)) : Quad{};
#pragma unroll
            for (unsigned lane = 0; lane < 4; lane++)
                values[lane] = gemm.epilogue(channels[lane], values[lane], added[lane]);
            values.store(to);
        });
    }

    Gemm gemm;
    A a;
    B b;
    Tiling tiling;
};

// Adds the split-K partial sums in a fixed order, so the result is deterministic, and applies the epilogue.
struct SplitKReduction {
    __device__ void operator()() const {
        __shared__ Quad thread_sums[block_threads];
        const unsigned width = block_threads / threads_per_quad, part = threadIdx.x / width;
        const size_t at = 4 * (size_t{blockIdx.x} * width + threadIdx.x % width);
        Quad sums{};
        for (unsigned split = part; split < splits && at < count; split += unroll_count * threads_per_quad) {
            Quad loaded[unroll_count];
#pragma unroll
            for (unsigned i = 0; i < unroll_count; i++)
                loaded[i] = split + i * threads_per_quad < splits
                                ? Quad::load(partials + (split + i * threads_per_quad) * count + at)
                                : Quad{};
#pragma unroll
            for (unsigned i = 0; i < 4 * unroll_count; i++)
                sums[i % 4] += loaded[i / 4][i % 4];
        }
        thread_sums[threadIdx.x] = sums;
        __syncthreads();
        if (part > 0 || at >= count)
            return;
        for (unsigned other = 1; other < threads_per_quad; other++)
#pragma unroll
            for (unsigned lane = 0; lane < 4; lane++)
                sums[lane] += thread_sums[other * width + threadIdx.x][lane];
        size_t group = at;
        const auto column = uint32_t(pitch.divmod(group)), row = uint32_t(rows.divmod(group));
        vectorizes_result ? gemm.store(uint32_t(group), row, column, sums)
                          : store_scalars(gemm, uint32_t(group), row, column, sums);
    }

    static constexpr unsigned unroll_count = 8;
    Gemm gemm;
    const float *partials;
    size_t count; // floats in one split
    Divisor pitch, rows;
    unsigned splits;
    uint16_t threads_per_quad, vectorizes_result;
};

template <unsigned height, unsigned width, class A, class B>
void launch_tiled_gemm(const Gemm &gemm, const A &a, const B &b) {
    const size_t across = ceil_div(gemm.columns, width), down = ceil_div(gemm.rows, height),
                 tiles = across * down * gemm.groups;
    const size_t multiprocessors = recorder().gpu.multiprocessors;
    const size_t blocks = (gemm.config & 2 ? 4 : 2) * multiprocessors,
                 target_splits = std::max<size_t>(
                     1, std::min<size_t>(gemm.depth / 48, blocks / std::max<size_t>(tiles, 1)));
    const size_t k_per_split = round_up(std::max<size_t>(1, ceil_div(gemm.depth, target_splits)), tile_depth),
                 splits = std::max<size_t>(1, ceil_div(gemm.depth, k_per_split));
    const size_t pitch = round_up(gemm.columns, 4), count = size_t{gemm.groups} * gemm.rows * pitch;
    const Workspace partials(splits > 1 ? splits * count : 0);
    const Tiling tiling{across,
                        down,
                        gemm.groups,
                        partials,
                        uint32_t(k_per_split),
                        a.layout.can_vectorize(A::is_k_major ? gemm.depth : gemm.rows),
                        b.layout.can_vectorize(B::is_k_major ? gemm.depth : gemm.columns),
                        gemm.vectorizes_result(),
                        gemm.epilogue.is_empty()};
    launch(tiles * splits, TiledGemmKernel<A, B, height, width>{gemm, a, b, tiling});
    if (splits == 1)
        return;
    uint16_t threads_per_quad = 1;
    while (threads_per_quad < 32 && threads_per_quad * SplitKReduction::unroll_count < splits)
        threads_per_quad *= 2;
    launch(ceil_div(count / 4, block_threads / threads_per_quad),
           SplitKReduction{gemm, partials, count, pitch, gemm.rows, unsigned(splits), threads_per_quad,
                           gemm.vectorizes_result()});
}

template <class A, class B>
void tiled_gemm(const Gemm &gemm, const A &a, const B &b) {
    // The larger tile is faster, provided that there are enough tiles to fill the GPU.
    const bool is_large =
        gemm.rows >= 128 && gemm.flops() > 2.0 * 128 * 64 * 256 * double(recorder().gpu.multiprocessors);
    if constexpr (A::is_k_major) {
        if (gemm.columns <= 32 && gemm.rows > 64)
            return launch_tiled_gemm<128, 32>(gemm, a, b);
    } else if (gemm.rows <= 32 && gemm.columns > 64)
        return launch_tiled_gemm<32, 128>(gemm, a, b);
    is_large != bool(gemm.config & 1) ? launch_tiled_gemm<128, 64>(gemm, a, b)
                                      : launch_tiled_gemm<64, 64>(gemm, a, b);
}

} // namespace engine::cuda
