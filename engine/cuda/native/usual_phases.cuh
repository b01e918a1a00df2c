// A whole pass of an LSTM or a GRU as most people use them, in one launch. The weights stay in registers, and
// the blocks of a cluster write what the next phase multiplies into each other's shared memory. So a step
// never waits for the GPU's memory.
#pragma once

#include "cuda/rnn/cells.cuh"

#include <cstring>

namespace engine::cuda {

constexpr unsigned block_warps = block_threads / warp_threads, largest_cluster = 8;

#if __CUDA_ARCH__ >= 900
__device__ inline void cluster_arrive() { asm volatile("barrier.cluster.arrive;" ::: "memory"); }
__device__ inline void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }
__device__ inline void store_in_block(unsigned block, float *own, float value) {
    asm volatile("{.reg .u32 a; mapa.shared::cluster.u32 a, %0, %1; st.shared::cluster.f32 [a], %2;}" ::"r"(
                     unsigned(__cvta_generic_to_shared(own))),
                 "r"(block), "f"(value)
                 : "memory");
}
#endif

template <uint32_t kind, bool is_gradient>
struct UsualPass {
    static constexpr unsigned rows = 3, most_operands = 4; // so that 32 sequences of 256 units run at once

#if __CUDA_ARCH__ >= 900
    using Unit = typename SequencePass<is_gradient>::Unit;
    using Operands = float[most_operands][rows][block_threads];

    // Going forward, the products of a phase all have one operand.
    __device__ static constexpr unsigned operand_of(unsigned product) { return is_gradient ? product : 0; }

    // Each warp takes 32 of the terms, and each of its threads one unit.
    template <unsigned index, unsigned matrices>
    __device__ __forceinline__ void multiply(const float (&weights)[matrices][warp_threads],
                                             const Operands &operands,
                                             float (&parts)[most_sums][rows][block_threads]) const {
        constexpr Phase phase = Schedule::of(CellForm::usual(kind), is_gradient).phases[index];
        float sums[most_products][rows] = {};
#pragma unroll
        for (unsigned k = 0; k < warp_threads; k += 4)
#pragma unroll
            for (unsigned i = 0; i < phase.product_count(); i++)
#pragma unroll
                for (unsigned r = 0; r < rows; r++) {
                    const Quad x =
                        Quad::at(&operands[operand_of(i)][r][threadIdx.x / warp_threads * warp_threads + k]);
#pragma unroll
                    for (unsigned lane = 0; lane < 4; lane++)
                        sums[i][r] += x[lane] * weights[phase.products[i].matrix][k + lane];
                }
#pragma unroll
        for (unsigned sum = 0; sum < phase.sum_count; sum++)
#pragma unroll
            for (unsigned r = 0; r < rows; r++) {
                float total = 0;
#pragma unroll
                for (unsigned i = 0; i < most_products; i++)
                    if (i >= phase.starts[sum] && i < phase.starts[sum + 1])
                        total += sums[i][r];
                parts[sum][r][threadIdx.x] = total;
            }
    }

    // The warp with the number of a row finishes it, and sends what the next phase needs. A row or a unit
    // that does not exist sends zeros.
    template <unsigned index>
    __device__ __forceinline__ void finish(const float (&parts)[most_sums][rows][block_threads], bool exists,
                                           size_t unit, Unit &own, Operands &following) const {
        constexpr Schedule schedule = Schedule::of(CellForm::usual(kind), is_gradient);
        constexpr Phase phase = schedule.phases[index],
                        next = schedule.phases[(index + 1) % schedule.phase_count];
        const unsigned lane = threadIdx.x % warp_threads, r = threadIdx.x / warp_threads;
        if (r >= rows)
            return;
        float totals[most_sums] = {};
#pragma unroll
        for (unsigned sum = 0; sum < phase.sum_count; sum++)
#pragma unroll
            for (unsigned warp = 0; warp < block_warps; warp++)
                totals[sum] += parts[sum][r][warp * warp_threads + lane];
        pass.advance(phase, unit, own, totals, true);
#pragma unroll
        for (unsigned i = 0; i <= operand_of(next.product_count() - 1); i++)
#pragma unroll
            for (unsigned block = 0; block < largest_cluster; block++)
                if (block < pass.slices())
                    store_in_block(block, &following[i][r][unit],
                                   exists ? own.planes[next.products[i].plane] : 0);
    }

    __device__ void operator()() const {
        constexpr Schedule schedule = Schedule::of(CellForm::usual(kind), is_gradient);
        constexpr Phase first = schedule.phases[0], last = schedule.phases[schedule.phase_count - 1];
        static_assert(schedule.phase_count <= 2);
        __shared__ alignas(16) Operands operands[2];
        __shared__ float parts[most_sums][rows][block_threads];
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
        for (unsigned i = 0; i < most_operands; i++)
#pragma unroll
            for (unsigned r = 0; r < rows; r++) {
                const bool is_given = i <= operand_of(first.product_count() - 1) &&
                                      first_row + r < start.rows && threadIdx.x < pass.units;
                operands[0][i][r][threadIdx.x] =
                    is_given ? start.at(first.products[i].plane, first_row + r, pass.pitch)[threadIdx.x] : 0;
                operands[1][i][r][threadIdx.x] = 0;
            }
        // The rows of a step are fetched two steps ahead, and its unit one.
        StepRows now = pass.steps[1], next = pass.steps[min(size_t{2}, pass.step_count)];
        Unit own = exists_in(now) ? pass.fetch(schedule, first, now, row, unit) : Unit{};
        own.carried = exists_in(now) ? pass.carried(schedule, start, row, unit) : 0;
        cluster_arrive();
        for (size_t step = 0; step < pass.step_count; step++) {
            const unsigned side = schedule.phase_count == 1 ? step % 2 : 0;
            Unit coming = step + 1 < pass.step_count && exists_in(next)
                              ? pass.fetch(schedule, first, next, row, unit)
                              : Unit{};
            const StepRows later = pass.steps[min(step + 3, pass.step_count)];
            cluster_wait();
            multiply<0>(weights, operands[side], parts);
            __syncthreads();
            finish<0>(parts, exists_in(now), unit, own, operands[1 - side]);
            if constexpr (schedule.phase_count == 2) {
                cluster_arrive();
                cluster_wait();
                multiply<1>(weights, operands[1], parts);
                __syncthreads();
                finish<1>(parts, exists_in(now), unit, own, operands[0]);
            }
            cluster_arrive(); // before the stores, for which it would wait
            if (exists_in(now)) {
                pass.store(schedule, last, now, row, unit, own);
                coming.carried = own.planes[schedule.carried_plane];
            }
            own = coming;
            now = next;
            next = later;
        }
        cluster_wait();
    }
#else
    __device__ void operator()() const {}
#endif

    SequencePass<is_gradient> pass;
};

template <uint32_t kind, bool is_gradient>
bool run_if_usual(const CellForm &form, const SequencePass<is_gradient> &pass) {
    constexpr CellForm usual = CellForm::usual(kind);
    bool is_usual = std::memcmp(&form, &usual, sizeof form) == 0 &&
                    (kind != MPSNN_CELL_LSTM || pass.cell.cell_to_output.type == MPSNN_NEURON_TANH);
    for (size_t gate = 0; gate < usual.gates(); gate++)
        is_usual =
            is_usual && pass.cell.neurons[gate].type == usual_neuron(gate) && !pass.cell.diagonals[gate];
    using Work = UsualPass<kind, is_gradient>;
    if (is_usual)
        launch(ceil_div(pass.most_rows, Work::rows) * pass.slices(), Work{pass}, 0, pass.slices());
    return is_usual;
}

} // namespace engine::cuda
