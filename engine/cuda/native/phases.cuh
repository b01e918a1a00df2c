// Runs the phases of a sequence. A block has one slice of the units, for a few sequences. Where the slices
// fit one cluster and their weights fit shared memory, one launch does the whole pass, and only the blocks of
// a cluster wait for each other. Otherwise each phase is a launch.
#pragma once

#include "usual_phases.cuh"

namespace engine::cuda {

template <bool is_gradient, unsigned rows>
struct Phases {
    // The floats of shared memory, apart from any weights.
    static constexpr unsigned operand_floats = most_products * rows * block_threads,
                              part_floats = most_sums * rows * block_threads;

    // Each warp takes 32 of every 256 terms, and each of its threads one unit.
    __device__ __forceinline__ void multiply(const Phase &phase, const StepRows &now,
                                             const StepRows &neighbour, unsigned first_row,
                                             const float *weights, float *operands,
                                             float (&sums)[most_sums][rows]) const {
        const unsigned lane = threadIdx.x % warp_threads, start = threadIdx.x - lane,
                       count = phase.product_count();
        for (unsigned first = 0; first + start < pass.units; first += block_threads) {
            float values[most_products][rows];
#pragma unroll
            for (unsigned i = 0; i < most_products; i++) {
                if (i >= count)
                    break;
                const bool is_of_neighbour = phase.products[i].is_of_neighbour;
                const float *plane = is_of_neighbour
                                         ? neighbour.at(phase.products[i].plane, first_row, pass.pitch)
                                         : now.at(phase.products[i].plane, first_row, pass.pitch);
#pragma unroll
                for (unsigned r = 0; r < rows; r++)
                    values[i][r] = first_row + r < (is_of_neighbour ? neighbour.rows : now.rows) &&
                                           first + threadIdx.x < pass.units
                                       ? __ldcg(plane + r * pass.pitch + first + threadIdx.x)
                                       : 0;
            }
            __syncwarp();
#pragma unroll
            for (unsigned i = 0; i < most_products; i++)
#pragma unroll
                for (unsigned r = 0; r < rows; r++)
                    if (i < count)
                        operands[(i * rows + r) * block_threads + threadIdx.x] = values[i][r];
            __syncwarp();
#pragma unroll
            for (unsigned sum = 0; sum < most_sums; sum++)
                for (unsigned i = phase.starts[sum]; sum < phase.sum_count && i < phase.starts[sum + 1]; i++)
                    add_terms(weights + phase.products[i].matrix * unsigned(pass.slice_floats()) +
                                  (first + start) * slice_units + lane,
                              operands + i * rows * block_threads + start, sums[sum]);
        }
    }

    __device__ __forceinline__ static void add_terms(const float *weights, const float *operands,
                                                     float (&sums)[rows]) {
#pragma unroll
        for (unsigned k = 0; k < warp_threads; k += 4)
#pragma unroll
            for (unsigned r = 0; r < rows; r++) {
                const Quad x = Quad::at(operands + r * block_threads + k);
#pragma unroll
                for (unsigned i = 0; i < 4; i++)
                    sums[r] += x[i] * weights[(k + i) * slice_units];
            }
    }

    __device__ __forceinline__ void run(const Phase &phase, const StepRows &now, const StepRows &neighbour,
                                        const float *weights, float *shared) const {
        const unsigned slices = unsigned(pass.slices()), first_row = blockIdx.x / slices * rows,
                       lane = threadIdx.x % warp_threads, warp = threadIdx.x / warp_threads;
        if (first_row >= now.rows)
            return;
        const size_t row = first_row + warp, unit = blockIdx.x % slices * slice_units + lane;
        const bool finishes = warp < rows && row < now.rows && unit < pass.units;
        typename SequencePass<is_gradient>::Unit own;
        if (finishes) {
            own = pass.fetch(pass.schedule, phase, now, row, unit);
            own.carried = pass.carried(pass.schedule, neighbour, row, unit);
        }
        float sums[most_sums][rows] = {}, *parts = shared + operand_floats;
        multiply(phase, now, neighbour, first_row, weights, shared, sums);
#pragma unroll
        for (unsigned sum = 0; sum < most_sums; sum++)
#pragma unroll
            for (unsigned r = 0; r < rows; r++)
                if (sum < phase.sum_count)
                    parts[(sum * rows + r) * block_threads + threadIdx.x] = sums[sum][r];
        __syncthreads();
        if (!finishes)
            return;
        float totals[most_sums] = {};
#pragma unroll
        for (unsigned sum = 0; sum < most_sums; sum++)
#pragma unroll
            for (unsigned other = 0; other < block_warps; other++)
                if (sum < phase.sum_count)
                    totals[sum] += parts[(sum * rows + warp) * block_threads + other * warp_threads + lane];
        pass.advance(phase, unit, own, totals);
        pass.store(pass.schedule, phase, now, row, unit, own);
    }

    __device__ const float *own_weights() const {
        return pass.matrices + blockIdx.x % pass.slices() * pass.schedule.matrix_count * pass.slice_floats();
    }

    SequencePass<is_gradient> pass;
};

template <bool is_gradient, unsigned rows>
struct OnePhase {
    __device__ void operator()() const {
        extern __shared__ __align__(16) float shared[];
        all.run(all.pass.schedule.phases[phase], StepRows(all.pass.steps[step + 1]),
                StepRows(all.pass.steps[step]), all.own_weights(), shared);
    }
    Phases<is_gradient, rows> all;
    size_t step, phase;
};

template <bool is_gradient, unsigned rows>
struct WholePass {
    __device__ void operator()() const {
#if __CUDA_ARCH__ >= 900
        extern __shared__ __align__(16) float shared[];
        const auto &pass = all.pass;
        float *weights = shared + all.operand_floats + all.part_floats;
        const float *given = all.own_weights();
#pragma unroll 8
        for (size_t i = 4 * threadIdx.x; i < pass.schedule.matrix_count * pass.slice_floats();
             i += 4 * block_threads)
            Quad::at(given + i).put(weights + i);
        __syncthreads();
        StepRows neighbour = pass.steps[0], now = pass.steps[1];
        for (size_t step = 0; step < pass.step_count; step++) {
            const StepRows next = pass.steps[min(step + 2, pass.step_count)];
#pragma unroll 1
            for (unsigned phase = 0; phase < pass.schedule.phase_count; phase++) {
                all.run(pass.schedule.phases[phase], now, neighbour, weights, shared);
                cluster_arrive();
                cluster_wait();
            }
            neighbour = now;
            now = next;
        }
#endif
    }
    Phases<is_gradient, rows> all;
};

template <bool is_gradient>
void run_phases(const CellForm &form, const SequencePass<is_gradient> &pass) {
    constexpr unsigned rows = 4;
    using All = Phases<is_gradient, rows>;
    using Whole = WholePass<is_gradient, rows>;
    const bool fits_a_cluster =
        pass.slices() <= largest_cluster &&
        recorder().stream->has_clusters(reinterpret_cast<const void *>(&kernel<Whole>));
    if (fits_a_cluster &&
        (run_if_usual<MPSNN_CELL_LSTM>(form, pass) || run_if_usual<MPSNN_CELL_GRU>(form, pass)))
        return;
    const size_t blocks = ceil_div(pass.most_rows, rows) * pass.slices(),
                 bytes = (All::operand_floats + All::part_floats) * sizeof(float);
    const size_t with_weights = bytes + pass.schedule.matrix_count * pass.slice_floats() * sizeof(float);
    if (fits_a_cluster && with_weights <= recorder().card.most_shared_bytes)
        return launch(blocks, Whole{{pass}}, with_weights, pass.slices());
    for (size_t step = 0; step < pass.step_count; step++)
        for (size_t phase = 0; phase < pass.schedule.phase_count; phase++)
            launch(blocks, OnePhase<is_gradient, rows>{{pass}, step, phase}, bytes);
}

} // namespace engine::cuda
