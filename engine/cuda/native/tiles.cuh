// A product in tiles. A block stages 16 terms of both factors at a time in shared memory, fetching the next
// while each thread adds to its own few sums in registers. Where the tiles are too few to fill the GPU,
// several blocks share the terms of each, and a second kernel adds their parts in a fixed order.
#pragma once

#include "cuda/gemm/gemm.cuh"

namespace engine::cuda {

constexpr unsigned tile_depth = 16;

// One factor's side of a tile, with `extent` rows or columns.
template <class Given, unsigned extent>
struct Stager {
    static constexpr bool along_inner = Given::inner_is_summed;
    static constexpr unsigned pitch = extent + 4, quads = extent * tile_depth / 4,
                              turns = (quads + block_threads - 1) / block_threads;
    static constexpr unsigned quads_of_a_line = along_inner ? tile_depth / 4 : extent / 4,
                              lines_of_a_turn = block_threads / quads_of_a_line;
    using Rule = decltype(Given::rule);

    // An index beyond the end repeats the last, whose sums nobody stores.
    __device__ Stager(const Given &given, bool its_has_quads, uint32_t its_group, uint32_t first,
                      uint32_t count)
        : rule(given.rule), has_quads(its_has_quads), group(its_group), last(count - 1),
          own(first + (along_inner ? line() : 4 * quad())) {
        if constexpr (along_inner) {
#pragma unroll
            for (unsigned turn = 0; turn < turns; turn++)
                outers[turn] = rule.outer(group, min(own + turn * lines_of_a_turn, last));
        } else
            inner = rule.inner(own <= last ? own : 0);
    }
    __device__ static unsigned line() { return threadIdx.x / quads_of_a_line; }
    __device__ static unsigned quad() { return threadIdx.x % quads_of_a_line; }
    __device__ static bool takes_part() { return quads >= block_threads || threadIdx.x < quads; }

    __device__ static float value_at(const float *address) { return address ? __ldg(address) : 0; }
    __device__ static float4 quad_at(const float *address) {
        return address ? __ldg(reinterpret_cast<const float4 *>(address)) : float4{};
    }

    __device__ void fetch(uint32_t first_term, uint32_t end) {
        if (!takes_part())
            return;
        if constexpr (along_inner)
            fetch_along_inner(first_term + 4 * quad(), end);
        else
            fetch_along_outer(first_term + line(), end);
    }
    __device__ void fetch_along_inner(uint32_t term, uint32_t end) {
        if (has_quads) {
            const auto at = rule.inner(term);
#pragma unroll
            for (unsigned turn = 0; turn < turns; turn++)
                held[turn] = quad_at(term < end ? rule.address(outers[turn], at) : nullptr);
            return;
        }
#pragma unroll
        for (unsigned lane = 0; lane < 4; lane++) {
            const auto at = rule.inner(term + lane);
#pragma unroll
            for (unsigned turn = 0; turn < turns; turn++)
                (&held[turn].x)[lane] =
                    value_at(term + lane < end ? rule.address(outers[turn], at) : nullptr);
        }
    }
    __device__ void fetch_along_outer(uint32_t term, uint32_t end) {
#pragma unroll
        for (unsigned turn = 0; turn < turns; turn++, term += lines_of_a_turn) {
            const auto start = rule.outer(group, term);
            if (has_quads)
                held[turn] = quad_at(term < end ? rule.address(start, inner) : nullptr);
            else
#pragma unroll
                for (unsigned lane = 0; lane < 4; lane++)
                    (&held[turn].x)[lane] = value_at(term < end && own + lane <= last
                                                         ? rule.address(start, rule.inner(own + lane))
                                                         : nullptr);
        }
    }

    __device__ void put(float (*tile)[pitch]) const {
        if (!takes_part())
            return;
#pragma unroll
        for (unsigned turn = 0; turn < turns; turn++)
            if constexpr (along_inner) {
#pragma unroll
                for (unsigned lane = 0; lane < 4; lane++)
                    tile[4 * quad() + lane][line() + turn * lines_of_a_turn] = (&held[turn].x)[lane];
            } else
                *reinterpret_cast<float4 *>(&tile[line() + turn * lines_of_a_turn][4 * quad()]) = held[turn];
    }

    const Rule &rule;
    const bool has_quads;
    const uint32_t group, last, own;
    typename Rule::Outer outers[along_inner ? turns : 1];
    typename Rule::Inner inner;
    float4 held[turns];
};

__device__ __noinline__ inline void store_singly(const Gemm &p, uint32_t group, uint32_t row, uint32_t column,
                                                 Quad sums) {
    for (unsigned lane = 0; lane < 4 && column + lane < p.columns; lane++)
        p.store(group, row, column + lane, sums[lane]);
}

struct Tiling {
    Divisor across, down, groups;
    float *parts; // null unless the terms are shared. By share, group, row and column
    uint32_t terms_of_a_share;
    uint8_t a_has_quads, b_has_quads, result_has_quads, has_no_epilogue;
};

// A thread has four columns, and `bands` times four rows.
template <class A, class B, unsigned height, unsigned width>
struct Tiles {
    static constexpr unsigned bands = height * width / 16 / block_threads, band_height = height / bands;

    __device__ void operator()() const {
        __shared__ alignas(16) float left[2][tile_depth][height + 4], right[2][tile_depth][width + 4];
        uint32_t share = blockIdx.x;
        const uint32_t first_column = tiling.across.take(share) * width,
                       first_row = tiling.down.take(share) * height, group = tiling.groups.take(share);
        const uint32_t begin = share * tiling.terms_of_a_share,
                       end = min(p.depth, begin + tiling.terms_of_a_share);
        Stager<A, height> from_a(a, tiling.a_has_quads, group, first_row, p.rows);
        Stager<B, width> from_b(b, tiling.b_has_quads, group, first_column, p.columns);
        // A warp has 8 by 4 threads, whose reads of shared memory then take the fewest turns.
        constexpr unsigned warps_across = width / 32;
        const unsigned warp = threadIdx.x / warp_threads;
        const unsigned x = 4 * (warp % warps_across * 8 + threadIdx.x % 8),
                       y = 4 * (warp / warps_across * 4 + threadIdx.x / 8 % 4);
        Quad sums[4 * bands] = {};
        from_a.fetch(begin, end);
        from_b.fetch(begin, end);
        for (uint32_t term = begin, side = 0; term < end; term += tile_depth, side ^= 1) {
            from_a.put(left[side]);
            from_b.put(right[side]);
            __syncthreads();
            if (term + tile_depth < end) {
                from_a.fetch(term + tile_depth, end);
                from_b.fetch(term + tile_depth, end);
            }
#pragma unroll
            for (unsigned k = 0; k < tile_depth; k++) {
                const Quad across = Quad::at(&right[side][k][x]);
#pragma unroll
                for (unsigned band = 0; band < bands; band++) {
                    const Quad down = Quad::at(&left[side][k][band * band_height + y]);
#pragma unroll
                    for (unsigned i = 0; i < 16; i++)
                        sums[4 * band + i / 4][i % 4] += down[i / 4] * across[i % 4];
                }
            }
        }
        if (first_column + x < p.columns)
            store(sums, share, group, first_row + y, first_column + x);
    }

    __device__ void store(const Quad (&sums)[4 * bands], uint32_t share, uint32_t group, uint32_t first_row,
                          uint32_t column) const {
        // Each case has a loop of its own, so that the code which runs lies together.
        const auto for_each_row = [&](const auto &body) {
#pragma unroll
            for (unsigned i = 0; i < 4 * bands; i++)
                if (const uint32_t row = first_row + i / 4 * band_height + i % 4; row < p.rows)
                    body(row, sums[i]);
        };
        if (tiling.parts) {
            const size_t pitch = (p.columns + 3) / 4 * 4;
            float *first = tiling.parts + (size_t{share} * p.groups + group) * p.rows * pitch + column;
            return for_each_row([&](uint32_t row, const Quad &values) { values.put(first + row * pitch); });
        }
        if (!tiling.result_has_quads)
            return for_each_row(
                [&](uint32_t row, const Quad &values) { store_singly(p, group, row, column, values); });
        float *first =
            p.result.address(p.result.outer(group, 0), p.result.inner(column)); // its rows are evenly spaced
        if (tiling.has_no_epilogue)
            return for_each_row(
                [&](uint32_t row, const Quad &values) { values.put(first + row * p.result.outer_step); });
        Epilogue::Channel channels[4];
#pragma unroll
        for (unsigned lane = 0; lane < 4; lane++)
            channels[lane] = p.epilogue.of(size_t{group} * p.columns + column + lane);
        for_each_row([&](uint32_t row, Quad values) {
            float *to = first + row * p.result.outer_step;
            const Quad added =
                p.epilogue.addend ? Quad::at(p.epilogue.addend + (to - p.result.data)) : Quad{};
#pragma unroll
            for (unsigned lane = 0; lane < 4; lane++)
                values[lane] = p.epilogue(channels[lane], values[lane], added[lane]);
            values.put(to);
        });
    }

    Gemm p;
    A a;
    B b;
    Tiling tiling;
};

// `helpers` threads share the parts of each quad.
struct AddedParts {
    __device__ void operator()() const {
        __shared__ Quad partial[block_threads];
        const unsigned width = block_threads / helpers, helper = threadIdx.x / width;
        const size_t at = 4 * (size_t{blockIdx.x} * width + threadIdx.x % width);
        Quad sums{};
        for (unsigned share = helper; share < shares && at < count; share += few * helpers) {
            Quad given[few];
#pragma unroll
            for (unsigned i = 0; i < few; i++)
                given[i] = share + i * helpers < shares ? Quad::at(parts + (share + i * helpers) * count + at)
                                                        : Quad{};
#pragma unroll
            for (unsigned i = 0; i < 4 * few; i++)
                sums[i % 4] += given[i / 4][i % 4];
        }
        partial[threadIdx.x] = sums;
        __syncthreads();
        if (helper > 0 || at >= count)
            return;
        for (unsigned other = 1; other < helpers; other++)
#pragma unroll
            for (unsigned lane = 0; lane < 4; lane++)
                sums[lane] += partial[other * width + threadIdx.x][lane];
        size_t group = at;
        const auto column = uint32_t(pitch.take(group)), row = uint32_t(rows.take(group));
        result_has_quads ? p.store(uint32_t(group), row, column, sums)
                         : store_singly(p, uint32_t(group), row, column, sums);
    }

    static constexpr unsigned few = 8;
    Gemm p;
    const float *parts;
    size_t count; // of one share
    Divisor pitch, rows;
    unsigned shares;
    uint16_t helpers, result_has_quads;
};

template <unsigned height, unsigned width, class A, class B>
void launch_tiles(const Gemm &p, const A &a, const B &b) {
    const size_t across = ceil_div(p.columns, width), down = ceil_div(p.rows, height),
                 tiles = across * down * p.groups;
    const size_t processors = recorder().card.processors;
    const size_t blocks = (p.cut & 2 ? 4 : 2) * processors,
                 wanted =
                     std::max<size_t>(1, std::min<size_t>(p.depth / 48, blocks / std::max<size_t>(tiles, 1)));
    const size_t terms = round_up(std::max<size_t>(1, ceil_div(p.depth, wanted)), tile_depth),
                 shares = std::max<size_t>(1, ceil_div(p.depth, terms));
    const size_t pitch = round_up(p.columns, 4), count = size_t{p.groups} * p.rows * pitch;
    const Workspace parts(shares > 1 ? shares * count : 0);
    const Tiling tiling{across,
                        down,
                        p.groups,
                        parts,
                        uint32_t(terms),
                        a.rule.has_quads(A::inner_is_summed ? p.depth : p.rows),
                        b.rule.has_quads(B::inner_is_summed ? p.depth : p.columns),
                        p.result_has_quads(),
                        p.epilogue.is_empty()};
    launch(tiles * shares, Tiles<A, B, height, width>{p, a, b, tiling});
    if (shares == 1)
        return;
    uint16_t helpers = 1;
    while (helpers < 32 && helpers * AddedParts::few < shares)
        helpers *= 2;
    launch(ceil_div(count / 4, block_threads / helpers),
           AddedParts{p, parts, count, pitch, p.rows, unsigned(shares), helpers, p.result_has_quads()});
}

template <class A, class B>
void multiply_in_tiles(const Gemm &p, const A &a, const B &b) {
    // The larger tile is the faster one, if there are enough of them.
    const bool is_large =
        p.rows >= 128 && p.flops() > 2.0 * 128 * 64 * 256 * double(recorder().card.processors);
    if constexpr (A::inner_is_summed) {
        if (p.columns <= 32 && p.rows > 64)
            return launch_tiles<128, 32>(p, a, b);
    } else if (p.rows <= 32 && p.columns > 64)
        return launch_tiles<32, 128>(p, a, b);
    is_large != bool(p.cut & 1) ? launch_tiles<128, 64>(p, a, b) : launch_tiles<64, 64>(p, a, b);
}

} // namespace engine::cuda
