// A persistent kernel for an LSTM or a GRU with the standard activations and no peepholes. Weights stay in
// registers, and a cluster's blocks exchange operands through shared memory, so no step waits for DRAM.
#pragma once

#include "cuda/rnn/cells.cuh"

#include <cstring>

namespace engine::cuda {

constexpr unsigned block_warps = block_threads / warp_threads, max_cluster_blocks = 8;

#if __CUDA_ARCH__ >= 900
__device__ inline void cluster_arrive() { asm volatile("barrier.cluster.arrive;" ::: "memory"); }
__device__ inline void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }
__device__ inline void store_in_block(unsigned block, float *local_address, float value) {
    asm volatile("{.reg .u32 a; mapa.shared::cluster.u32 a, %0, %1; st.shared::cluster.f32 [a], %2;}" ::"r"(
                     unsigned(__cvta_generic_to_shared(local_address))),
                 "r"(block), "f"(value)
                 : "memory");
}
#endif

template <uint32_t kind, bool is_gradient>
struct StandardCellKernel {
    // With 3 rows in a block, 32 sequences of 256 units run at once.
    static constexpr unsigned rows = 3, max_operands = 4;

#if __CUDA_ARCH__ >= 900
    using Unit = typename RnnPass<is_gradient>::Unit;
    using Operands = float[max_operands][rows][block_threads];

    // In the forward pass, all matmuls of a phase share one operand.
    __device__ static constexpr unsigned operand_of(unsigned matmul) { return is_gradient ? matmul : 0; }

    // Computes a phase's matmuls. Each warp takes 32 values of K, and each lane takes one unit.
    template <unsigned index, unsigned matrices>
    __device__ __forceinline__ void multiply(const float (&weights)[matrices][warp_threads],
                                             const Operands &operands,
                                             float (&parts)[max_sums][rows][block_threads]) const {
        constexpr Phase phase = Schedule::of(CellStructure::standard(kind), is_gradient).phases[index];
        float sums[max_matmuls][rows] = {};
#pragma unroll
        for (unsigned k = 0; k < warp_threads; k += 4)
#pragma unroll
            for (unsigned i = 0; i < phase.matmul_count(); i++)
#pragma unroll
                for (unsigned r = 0; r < rows; r++) {
                    const Quad x = Quad::load(
                        &operands[operand_of(i)][r][threadIdx.x / warp_threads * warp_threads + k]);
#pragma unroll
                    for (unsigned lane = 0; lane < 4; lane++)
                        sums[i][r] += x[lane] * weights[phase.matmuls[i].matrix][k + lane];
                }
#pragma unroll
        for (unsigned sum = 0; sum < phase.sum_count; sum++)
#pragma unroll
            for (unsigned r = 0; r < rows; r++) {
                float total = 0;
#pragma unroll
                for (unsigned i = 0; i < max_matmuls; i++)
                    if (i >= phase.starts[sum] && i < phase.starts[sum + 1])
                        total += sums[i][r];
                parts[sum][r][threadIdx.x] = total;
            }
    }

    // Warp r adds up row r's partial sums, applies the cell's stages, and sends the next phase's operands to
    // every block of the cluster. A row or a unit that does not exist sends zeros.
    template <unsigned index>
    __device__ __forceinline__ void finish(const float (&parts)[max_sums][rows][block_threads], bool exists,
                                           size_t unit, Unit &state, Operands &next_operands) const {
        constexpr Schedule schedule = Schedule::of(CellStructure::standard(kind), is_gradient);
        constexpr Phase phase = schedule.phases[index],
                        next = schedule.phases[(index + 1) % schedule.phase_count];
        const unsigned lane = threadIdx.x % warp_threads, r = threadIdx.x / warp_threads;
        if (r >= rows)
            return;
        float totals[max_sums] = {};
#pragma unroll
        for (unsigned sum = 0; sum < phase.sum_count; sum++)
#pragma unroll
            for (unsigned warp = 0; warp < block_warps; warp++)
                totals[sum] += parts[sum][r][warp * warp_threads + lane];
        pass.advance(phase, unit, state, totals, true);
#pragma unroll
        for (unsigned i = 0; i <= operand_of(next.matmul_count() - 1); i++)
#pragma unroll
            for (unsigned block = 0; block < max_cluster_blocks; block++)
                if (block < pass.slices())
                    store_in_block(block, &next_operands[i][r][unit],
                                   exists ? state.planes[next.matmuls[i].plane] : 0);
    }

    __device__ void operator()() const {
        constexpr Schedule schedule = Schedule::of(CellStructure::standard(kind), is_gradient);
        constexpr Phase first = schedule.phases[0], last = schedule.phases[schedule.phase_count - 1];
        static_assert(schedule.phase_count <= 2);
        __shared__ alignas(16) Operands operands[2];
        __shared__ float parts[max_sums][rows][block_threads];
        const unsigned slices = unsigned(pass.slices()), slice = blockIdx.x % slices,
                       lane = threadIdx.x % warp_threads, warp = threadIdx.x / warp_threads;
        const size_t first_row = blockIdx.x / slices * rows, row = first_row + warp,
                     unit = slice * slice_units + lane;
        const auto exists_in = [&](const StepRows &step) {
            return warp < rows && row < step.rows && unit < pass.units;
        };

        float weights[schedule.matrix_count][warp_threads];
#pragma unroll
        for (unsigned matrix = 0; matrix < schedule.matrix_count; matrix++)
#pragma unroll
            for (unsigned k = 0; k < warp_threads; k++)
                weights[matrix][k] =
                    warp < slices
                        ? pass.matrices[(slice * schedule.matrix_count + matrix) * pass.slice_floats() +
                                        (warp * warp_threads + k) * slice_units + lane]
                        : 0;
        const StepRows start = pass.steps[0];
#pragma unroll
        for (unsigned i = 0; i < max_operands; i++)
#pragma unroll
            for (unsigned r = 0; r < rows; r++) {
                const bool is_given = i <= operand_of(first.matmul_count() - 1) &&
                                      first_row + r < start.rows && threadIdx.x < pass.units;
                operands[0][i][r][threadIdx.x] =
                    is_given ? start.at(first.matmuls[i].plane, first_row + r, pass.pitch)[threadIdx.x] : 0;
                operands[1][i][r][threadIdx.x] = 0;
            }
        // A step's StepRows is prefetched two steps ahead, and its Unit one step ahead.
        StepRows now = pass.steps[1], next = pass.steps[min(size_t{2}, pass.step_count)];
        Unit state = exists_in(now) ? pass.fetch(schedule, first, now, row, unit) : Unit{};
        state.carried = exists_in(now) ? pass.carried(schedule, start, row, unit) : 0;
        cluster_arrive();
        for (size_t step = 0; step < pass.step_count; step++) {
            const unsigned buffer = schedule.phase_count == 1 ? step % 2 : 0;
            Unit prefetched = step + 1 < pass.step_count && exists_in(next)
                                  ? pass.fetch(schedule, first, next, row, unit)
                                  : Unit{};
            const StepRows later = pass.steps[min(step + 3, pass.step_count)];
            cluster_wait();
            multiply<0>(weights, operands[buffer], parts);
            __syncthreads();
            finish<0>(parts, exists_in(now), unit, state, operands[1 - buffer]);
            if constexpr (schedule.phase_count == 2) {
                cluster_arrive();
                cluster_wait();
                multiply<1>(weights, operands[1], parts);
                __syncthreads();
                finish<1>(parts, exists_in(now), unit, state, operands[0]);
            }
            cluster_arrive(); // comes before the stores, or it would wait for them
            if (exists_in(now)) {
                pass.store(schedule, last, now, row, unit, state);
                prefetched.carried = state.planes[schedule.carried_plane];
            }
            state = prefetched;
            now = next;
            next = later;
        }
        cluster_wait();
    }
#else
    __device__ void operator()() const {}
#endif

    RnnPass<is_gradient> pass;
};

template <uint32_t kind, bool is_gradient>
bool run_if_standard(const CellStructure &structure, const RnnPass<is_gradient> &pass) {
    constexpr CellStructure standard = CellStructure::standard(kind);
    bool is_standard = std::memcmp(&structure, &standard, sizeof structure) == 0 &&
                       (kind != MPSNN_CELL_LSTM || pass.cell.cell_to_output.type == MPSNN_NEURON_TANH);
    for (size_t gate = 0; gate < standard.gates(); gate++)
        is_standard = is_standard && pass.cell.neurons[gate].type == standard_neuron(gate) &&
                      !pass.cell.diagonals[gate];
    using Work = StandardCellKernel<kind, is_gradient>;
    if (is_standard)
        launch(ceil_div(pass.max_rows, Work::rows) * pass.slices(), Work{pass}, 0, pass.slices());
    return is_standard;
}

} // namespace engine::cuda
