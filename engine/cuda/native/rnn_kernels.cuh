// The kernels that run the time steps of any recurrent cell, and run_rnn_pass(), which picks one. A block
// computes one slice of the hidden units for a few sequences.
#pragma once

#include "rnn_standard_cells.cuh"

namespace engine::cuda {

// Runs one phase for `rows` sequences. Both kernels below use it.
template <bool is_gradient, unsigned rows>
struct PhaseRunner {
    // The shared memory that a block needs, apart from any weights.
    static constexpr unsigned operand_floats = max_matmuls * rows * block_threads,
                              part_floats = max_sums * rows * block_threads;

    // Computes a phase's matmuls. Each warp takes 32 of every 256 values of K, and each lane takes one unit.
    __device__ __forceinline__ void multiply(const Phase &phase, const StepRows &now,
                                             const StepRows &previous, unsigned first_row,
                                             const float *weights, float *operands,
                                             float (&sums)[max_sums][rows]) const {
        const unsigned lane = threadIdx.x % warp_threads, start = threadIdx.x - lane,
                       count = phase.matmul_count();
        for (unsigned first = 0; first + start < pass.units; first += block_threads) {
            float values[max_matmuls][rows];
#pragma unroll
            for (unsigned i = 0; i < max_matmuls; i++) {
                if (i >= count)
                    break;
                const bool reads_previous = phase.matmuls[i].reads_previous;
                const float *plane = reads_previous
                                         ? previous.at(phase.matmuls[i].plane, first_row, pass.pitch)
                                         : now.at(phase.matmuls[i].plane, first_row, pass.pitch);
#pragma unroll
                for (unsigned r = 0; r < rows; r++)
                    values[i][r] = first_row + r < (reads_previous ? previous.rows : now.rows) &&
                                           first + threadIdx.x < pass.units
                                       ? __ldcg(plane + r * pass.pitch + first + threadIdx.x)
                                       : 0;
            }
            __syncwarp();
#pragma unroll
            for (unsigned i = 0; i < max_matmuls; i++)
#pragma unroll
                for (unsigned r = 0; r < rows; r++)
                    if (i < count)
                        operands[(i * rows + r) * block_threads + threadIdx.x] = values[i][r];
            __syncwarp();
#pragma unroll
            for (unsigned sum = 0; sum < max_sums; sum++)
                for (unsigned i = phase.starts[sum]; sum < phase.sum_count && i < phase.starts[sum + 1]; i++)
                    add_terms(weights + phase.matmuls[i].matrix * unsigned(pass.slice_floats()) +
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
                const Quad x = Quad::load(operands + r * block_threads + k);
#pragma unroll
                for (unsigned i = 0; i < 4; i++)
                    sums[r] += x[i] * weights[(k + i) * slice_units];
            }
    }

    __device__ __forceinline__ void run(const Phase &phase, const StepRows &now, const StepRows &previous,
                                        const float *weights, float *shared) const {
        const unsigned slices = unsigned(pass.slices()), first_row = blockIdx.x / slices * rows,
                       lane = threadIdx.x % warp_threads, warp = threadIdx.x / warp_threads;
        if (first_row >= now.rows)
            return;
        const size_t row = first_row + warp, unit = blockIdx.x % slices * slice_units + lane;
        const bool finishes = warp < rows && row < now.rows && unit < pass.units;
        typename RnnPass<is_gradient>::Unit state;
        if (finishes) {
            state = pass.fetch(pass.schedule, phase, now, row, unit);
            state.carried = pass.carried(pass.schedule, previous, row, unit);
        }
        float sums[max_sums][rows] = {}, *parts = shared + operand_floats;
        multiply(phase, now, previous, first_row, weights, shared, sums);
#pragma unroll
        for (unsigned sum = 0; sum < max_sums; sum++)
#pragma unroll
            for (unsigned r = 0; r < rows; r++)
                if (sum < phase.sum_count)
                    parts[(sum * rows + r) * block_threads + threadIdx.x] = sums[sum][r];
        __syncthreads();
        if (!finishes)
            return;
        float totals[max_sums] = {};
#pragma unroll
        for (unsigned sum = 0; sum < max_sums; sum++)
#pragma unroll
            for (unsigned other = 0; other < block_warps; other++)
                if (sum < phase.sum_count)
                    totals[sum] += parts[(sum * rows + warp) * block_threads + other * warp_threads + lane];
        pass.advance(phase, unit, state, totals);
        pass.store(pass.schedule, phase, now, row, unit, state);
    }

    __device__ const float *slice_weights() const {
        return pass.matrices + blockIdx.x % pass.slices() * pass.schedule.matrix_count * pass.slice_floats();
    }

    RnnPass<is_gradient> pass;
};

// Runs one phase of one step. The end of the launch is the barrier between phases.
template <bool is_gradient, unsigned rows>
struct PhaseKernel {
    __device__ void operator()() const {
        extern __shared__ __align__(16) float shared[];
        runner.run(runner.pass.schedule.phases[phase], StepRows(runner.pass.steps[step + 1]),
                   StepRows(runner.pass.steps[step]), runner.slice_weights(), shared);
    }
    PhaseRunner<is_gradient, rows> runner;
    size_t step, phase;
};

// Runs all steps in one launch, with the weights in shared memory. The slices of the same sequences form one
// thread block cluster, whose barrier separates the phases.
template <bool is_gradient, unsigned rows>
struct PersistentKernel {
    __device__ void operator()() const {
#if __CUDA_ARCH__ >= 900
        extern __shared__ __align__(16) float shared[];
        const auto &pass = runner.pass;
        float *weights = shared + runner.operand_floats + runner.part_floats;
        const float *global_weights = runner.slice_weights();
#pragma unroll 8
        for (size_t i = 4 * threadIdx.x; i < pass.schedule.matrix_count * pass.slice_floats();
             i += 4 * block_threads)
            Quad::load(global_weights + i).store(weights + i);
        __syncthreads();
        StepRows previous = pass.steps[0], now = pass.steps[1];
        for (size_t step = 0; step < pass.step_count; step++) {
            const StepRows next = pass.steps[min(step + 2, pass.step_count)];
#pragma unroll 1
            for (unsigned phase = 0; phase < pass.schedule.phase_count; phase++) {
                runner.run(pass.schedule.phases[phase], now, previous, weights, shared);
                cluster_arrive();
                cluster_wait();
            }
            previous = now;
            now = next;
        }
#endif
    }
    PhaseRunner<is_gradient, rows> runner;
};

template <bool is_gradient>
void run_rnn_pass(const CellStructure &structure, const RnnPass<is_gradient> &pass) {
    constexpr unsigned rows = 4;
    using Runner = PhaseRunner<is_gradient, rows>;
    using Persistent = PersistentKernel<is_gradient, rows>;
    const bool fits_a_cluster =
        pass.slices() <= max_cluster_blocks &&
        recorder().stream->has_clusters(reinterpret_cast<const void *>(&kernel<Persistent>));
    if (fits_a_cluster && (run_if_standard<MPSNN_CELL_LSTM>(structure, pass) ||
                           run_if_standard<MPSNN_CELL_GRU>(structure, pass)))
        return;
    const size_t blocks = ceil_div(pass.max_rows, rows) * pass.slices(),
                 bytes = (Runner::operand_floats + Runner::part_floats) * sizeof(float);
    const size_t with_weights = bytes + pass.schedule.matrix_count * pass.slice_floats() * sizeof(float);
    if (fits_a_cluster && with_weights <= recorder().gpu.max_shared_bytes)
        return launch(blocks, Persistent{{pass}}, with_weights, pass.slices());
    for (size_t step = 0; step < pass.step_count; step++)
        for (size_t phase = 0; phase < pass.schedule.phase_count; phase++)
            launch(blocks, PhaseKernel<is_gradient, rows>{{pass}, step, phase}, bytes);
}

} // namespace engine::cuda
