// The parallel loops that most kernels are written with: a thread for each index, a warp for each index, and
// column sums. The CUDA stand-in (tests/fakes/cuda) replaces this folder with plain loops.
#pragma once

#include "cuda/ops/indices.cuh"

namespace engine::cuda {

constexpr unsigned block_threads = 256, warp_threads = 32, full_warp_mask = 0xFFFFFFFF;

template <class Work>
__global__ void __launch_bounds__(block_threads) kernel(const __grid_constant__ Work work) {
    work();
}

template <class Work>
void launch(size_t blocks, const Work &work, size_t shared_bytes = 0, size_t cluster = 0) {
    if (blocks >= Divisor::limit)
        throw std::bad_alloc();
    if (blocks > 0)
        recorder().launch({reinterpret_cast<const void *>(&kernel<Work>), unsigned(blocks), block_threads,
                           unsigned(shared_bytes), unsigned(cluster)},
                          work);
}

__device__ inline size_t global_thread_index() { return size_t{blockIdx.x} * block_threads + threadIdx.x; }

template <class Body>
struct ForEach {
    __device__ void operator()() const {
        if (global_thread_index() < count)
            body(global_thread_index());
    }
    size_t count;
    Body body;
};

// Calls body(index) for each index below `count`, with one thread each.
template <class Body>
void for_each(size_t count, const Body &body) {
    launch(ceil_div(count, block_threads), ForEach<Body>{count, body});
}

// A warp with shuffle reductions. It is the `Team` of formulas/soft_max.h, where the CPU uses SingleThread.
struct Team {
    __device__ double sum(double part) const {
        for (unsigned distance = warp_threads / 2; distance > 0; distance /= 2)
            part += __shfl_xor_sync(full_warp_mask, part, distance);
        return part;
    }
    __device__ float maximum(float part) const {
        for (unsigned distance = warp_threads / 2; distance > 0; distance /= 2)
            part = fmaxf(part, __shfl_xor_sync(full_warp_mask, part, distance));
        return part;
    }

    static constexpr size_t size = warp_threads;
    size_t rank;
};

template <class Body>
struct ForEachTeam {
    __device__ void operator()(size_t index) const { body(Team{index % Team::size}, index / Team::size); }
    Body body;
};

// Calls body(team, index) for each index below `count`, on every thread of one warp.
template <class Body>
void for_each_in_teams(size_t count, const Body &body) {
    for_each(count * Team::size, ForEachTeam<Body>{body});
}

// The kernel of sum_columns(). The columns form strips of `width`, and each block sums one band of a strip's
// rows. The block that finishes last adds the strip's bands in a fixed order, so the result is deterministic.
template <class Prepare, class Term, class Finish>
struct ColumnSums {
    static constexpr unsigned unroll_count = 8; // this many terms are added in float32, and then in double

    __device__ double2 reduce_block(double2 own) const {
        __shared__ double2 parts[block_threads];
        parts[threadIdx.x] = own;
        for (unsigned half = block_threads / 2; half >= width; half /= 2) {
            __syncthreads();
            if (threadIdx.x < half)
                parts[threadIdx.x] =
                    own = {own.x + parts[threadIdx.x + half].x, own.y + parts[threadIdx.x + half].y};
        }
        return own;
    }

    __device__ double2 sum_band(size_t set, size_t column, size_t row, size_t end) const {
        const auto prepared = prepare(set, column);
        const unsigned step = thread_rows;
        double2 total{};
        for (; row < end; row += unroll_count * step) {
            Pair terms[unroll_count], sums{};
#pragma unroll
            for (unsigned i = 0; i < unroll_count; i++) // branch-free, so that the loads overlap
                terms[i] = term(prepared, row + i * step < end ? row + i * step : row);
#pragma unroll
            for (unsigned i = 0; i < unroll_count; i++)
                if (row + i * step < end)
                    sums = {sums.first + terms[i].first, sums.second + terms[i].second};
            total = {total.x + sums.first, total.y + sums.second};
        }
        return total;
    }

    __device__ void operator()() const {
        const unsigned tile = blockIdx.x % tiles, band = blockIdx.x / tiles % bands,
                       set = blockIdx.x / tiles / bands;
        const unsigned lane = threadIdx.x % width, thread_row = threadIdx.x / width,
                       strip = set * tiles + tile;
        const size_t column = size_t{tile} * width + lane, first = band * band_rows;
        double2 total = reduce_block(
            column < columns ? sum_band(set, column, first + thread_row, min(rows, first + band_rows))
                             : double2{});
        if (bands > 1) {
            double2 *own = partial + size_t{strip} * bands * width + lane;
            if (thread_row == 0) {
                own[band * width] = total;
                __threadfence();
            }
            __syncthreads();
            if (!__syncthreads_or(threadIdx.x == 0 && atomicInc(counters + strip, bands - 1) == bands - 1))
                return;
            total = {};
            for (unsigned other = thread_row; other < bands; other += unroll_count * thread_rows) {
                double2 parts[unroll_count];
#pragma unroll
                for (unsigned i = 0; i < unroll_count; i++)
                    parts[i] = other + i * thread_rows < bands
                                   ? __ldcg(own + (other + i * thread_rows) * width)
                                   : double2{};
#pragma unroll
                for (unsigned i = 0; i < unroll_count; i++)
                    total = {total.x + parts[i].x, total.y + parts[i].y};
            }
            total = reduce_block(total);
        }
        if (thread_row == 0 && column < columns)
            finish(size_t{set}, column, total.x, total.y);
    }

    size_t rows, columns, band_rows;
    double2 *partial;
    unsigned *counters;
    unsigned width, tiles, bands, thread_rows;
    Prepare prepare;
    Term term;
    Finish finish;
};

// For each set and column, sums the pairs term(prepare(set, column), row) over all rows, and then calls
// finish(set, column, first sum, second sum). The sums are accumulated in double precision.
template <class Prepare, class Term, class Finish>
void sum_columns(size_t sets, size_t rows, size_t columns, const Prepare &prepare, const Term &term,
                 const Finish &finish) {
    // Wide strips read whole cache lines. Narrow strips leave the last block fewer bands to add.
    const size_t max_width = sets * rows * columns > 2 << 20 ? warp_threads : 8;
    unsigned width = 1;
    while (width < std::min(columns, max_width))
        width *= 2;
    const size_t tiles = ceil_div(columns, width), strips = sets * tiles,
                 rows_per_round = 8 * block_threads / width;
    const size_t max_blocks = std::min(6 * recorder().gpu.multiprocessors, Recorder::counter_count);
    const size_t band_rows =
        rows_per_round *
        std::max<size_t>(2, ceil_div(ceil_div(rows, rows_per_round),
                                     std::max<size_t>(1, max_blocks / std::max<size_t>(1, strips))));
    const size_t bands = std::max<size_t>(1, ceil_div(rows, band_rows));
    const Workspace partial(bands > 1 ? strips * bands * width * 4 : 0);
    launch(strips * bands, ColumnSums<Prepare, Term, Finish>{
                               rows, columns, band_rows, reinterpret_cast<double2 *>(partial.doubles()),
                               recorder().counters(), width, unsigned(tiles), unsigned(bands),
                               block_threads / width, prepare, term, finish});
}

} // namespace engine::cuda
