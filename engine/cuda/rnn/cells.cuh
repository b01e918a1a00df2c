// The elementwise part of a recurrent step: how one thread loads, updates and stores one hidden unit of one
// sequence. ops/tape.h describes the planes, and schedule.h the phases.
#pragma once

#include "cuda/ops/elementwise.cuh"
#include "cuda/rnn/schedule.h"
#include "formulas/gru.h"

namespace engine::cuda {

// The recurrent matrices are packed in slices of this many units, and K is padded to a multiple of it.
constexpr unsigned slice_units = 32;

// Where one time step's data lies. It has a row for each sequence.
struct StepRows {
    __device__ float *at(size_t plane, size_t row, size_t pitch) const {
        return planes + plane * plane_floats + row * pitch;
    }

    float *planes;   // what the pass writes: the tape, or the gradients of the gates' sums
    float *tape;     // the forward pass's tape, in the backward pass
    float *external; // the destination (if any) going forward, or the incoming gradient going backward
    size_t plane_floats, tape_plane_floats, external_stride, rows;
};

struct CellParameters {
    // The cell stages ask this only about a GRU's candidate gate.
    __device__ bool has_full_memory(size_t) const { return candidate_has_memory; }

    Neuron neurons[4], cell_to_output;
    const float *diagonals[4];
    float pnorm;
    uint16_t flips, candidate_has_memory;
};

// The standard activation of a gate of an LSTM or a GRU.
constexpr uint32_t standard_neuron(size_t gate) {
    return gate == CellGate ? MPSNN_NEURON_TANH : MPSNN_NEURON_SIGMOID;
}
static_assert(size_t{CellGate} == CandidateGate);

// What formulas/cell_stages.inc works on. On a GPU it is one unit of one sequence, held in registers.
constexpr size_t segment_units = 1;
struct CellSegment {
    __device__ float *saved(size_t plane) const { return tape + plane; }
    __device__ float *gradient(size_t plane) const { return gradients + plane; }
    __device__ void activate(const Neuron &neuron, float *x, float *value,
                             uint32_t standard = MPSNN_NEURON_TANH) const {
        const Pair result = !is_standard                    ? neuron(*x, unit)
                            : standard == MPSNN_NEURON_TANH ? neuron.as<MPSNN_NEURON_TANH>(*x)
                                                            : neuron.as<MPSNN_NEURON_SIGMOID>(*x);
        *value = result.first;
        *x = result.second;
    }
    __device__ void activate_gate(size_t gate, float *value) const {
        activate(cell->neurons[gate], saved(gate), value, standard_neuron(gate));
    }
    __device__ void add_peephole(size_t gate, const float *value, float *sum) const {
        if (const float *diagonal = is_standard ? nullptr : cell->diagonals[gate])
            *sum += *value * diagonal[unit];
    }

    static constexpr size_t first = 0;
    const CellParameters *cell;
    float *tape, *gradients;
    const float *carried;
    size_t unit;
    bool is_standard;
};

#define CELL_STAGE __device__ __forceinline__
#define FOR_EACH_UNIT for (size_t u = 0; u < segment_units; u++)
#include "formulas/cell_stages.inc"
#undef FOR_EACH_UNIT
#undef CELL_STAGE

// The arguments of a forward or backward pass over all time steps.
template <bool is_gradient>
struct RnnPass {
    // The values that a phase reads for its own unit. They can be loaded before the phase's matmuls.
    struct Unit {
        float planes[max_planes], tape[max_planes], carried, external;
    };

    // The schedule is a parameter so that a kernel can pass a compile-time constant.
    __device__ __forceinline__ Unit fetch(const Schedule &s, const Phase &phase, const StepRows &now,
                                          size_t row, size_t unit) const {
        Unit state{};
#pragma unroll
        for (unsigned plane = 0; plane < max_planes; plane++) {
            if (plane < (!phase.is_first ? s.planes : is_gradient ? 0 : s.gates))
                state.planes[plane] = now.at(plane, row, pitch)[unit];
            if (is_gradient && plane < s.tape_planes)
                state.tape[plane] = now.tape[plane * now.tape_plane_floats + row * pitch + unit];
        }
        if (is_gradient || adds)
            state.external = now.external[row * now.external_stride + unit];
        return state;
    }
    __device__ __forceinline__ float carried(const Schedule &s, const StepRows &previous, size_t row,
                                             size_t unit) const {
        return row < previous.rows ? previous.at(s.carried_plane, row, pitch)[unit] : 0;
    }

    // Adds the phase's matmul sums to the unit's planes, and applies the phase's stages.
    __device__ __forceinline__ void advance(const Phase &phase, size_t unit, Unit &state,
                                            const float (&sums)[max_sums], bool is_standard = false) const {
#pragma unroll
        for (unsigned plane = 0; plane <= max_sums; plane++) {
            if (is_gradient && phase.is_first && plane == phase.targets[0])
                state.planes[plane] = state.external;
#pragma unroll
            for (unsigned i = 0; i < max_sums; i++)
                if (i < phase.sum_count && plane == phase.targets[i])
                    state.planes[plane] += sums[i];
        }
        is_gradient
            ? backward_stages(phase, {&cell, state.tape, state.planes, &state.carried, unit, is_standard})
            : forward_stages(phase, {&cell, state.planes, nullptr, &state.carried, unit, is_standard});
    }

    __device__ __forceinline__ void store(const Schedule &s, const Phase &phase, const StepRows &now,
                                          size_t row, size_t unit, const Unit &state) const {
#pragma unroll
        for (unsigned plane = 0; plane < max_planes; plane++) {
            if (plane < s.planes)
                now.at(plane, row, pitch)[unit] = state.planes[plane];
            if (!is_gradient && plane <= max_sums && plane == s.gates && phase.is_last && now.external)
                now.external[row * now.external_stride + unit] =
                    adds ? state.external + state.planes[plane] : state.planes[plane];
        }
    }

    __device__ __forceinline__ static void forward_stages(const Phase &phase, const CellSegment &p) {
        if (phase.has(Stage::SingleGate))
            single_gate(p);
        if (phase.has(Stage::LstmMemory))
            lstm_memory(p);
        if (phase.has(Stage::LstmOutput))
            lstm_output(p);
        if (phase.has(Stage::GruGates))
            gru_gates(p);
        if (phase.has(Stage::GruOutput))
            gru_output(p);
    }
    __device__ __forceinline__ static void backward_stages(const Phase &phase, const CellSegment &p) {
        if (phase.has(Stage::SingleGateGradient))
            single_gate_gradient(p);
        if (phase.has(Stage::LstmOutputGradient))
            lstm_output_gradient(p);
        if (phase.has(Stage::LstmMemoryGradient))
            lstm_memory_gradient(p);
        if (phase.has(Stage::GruOutputGradient))
            gru_output_gradient(p);
        if (phase.has(Stage::GruGatesGradient))
            gru_gates_gradient(p);
    }

    MPSNN_HOST_DEVICE size_t slices() const { return (units + slice_units - 1) / slice_units; }
    // The size of one slice of one matrix.
    MPSNN_HOST_DEVICE size_t slice_floats() const { return slices() * slice_units * slice_units; }

    const StepRows *steps; // the initial state, and then the steps in the order of the pass
    const float *matrices; // [slice][matrix][k][unit]
    size_t step_count, max_rows, units, pitch, adds;
    Schedule schedule;
    CellParameters cell;
};

} // namespace engine::cuda
