// Divides a recurrent time step into phases, with a barrier after each. A phase multiplies earlier results by
// the recurrent matrices, and then applies some of the cell's elementwise stages to each unit.
#pragma once

#include "ops/tape.h"

namespace engine::cuda {

constexpr unsigned max_planes = gru::Planes, max_sums = 4, max_matmuls = 8;

// Which square (recurrent and full peephole) matrices a cell has. They are indexed in the order of `has`.
struct CellStructure {
    // A cell with recurrent weights for every gate, and no other square matrices.
    static constexpr CellStructure standard(uint32_t kind) {
        CellStructure structure{kind, {}};
        for (size_t gate = 0; gate < structure.gates(); gate++)
            structure.has[gate][MPSNN_RECURRENT_WEIGHTS] = true;
        return structure;
    }
    constexpr size_t gates() const { return kind == MPSNN_CELL_LSTM ? 4 : kind == MPSNN_CELL_GRU ? 3 : 1; }
    constexpr size_t matrix_index(size_t gate, size_t part) const {
        size_t number = 0;
        for (size_t i = 0; i < gate * MPSNN_GATE_SOURCE_COUNT + part; i++)
            number += has[i / MPSNN_GATE_SOURCE_COUNT][i % MPSNN_GATE_SOURCE_COUNT];
        return number;
    }
    constexpr size_t matrix_count() const { return matrix_index(gates(), 0); }

    uint32_t kind;
    bool has[4][MPSNN_GATE_SOURCE_COUNT];
};

struct Phase {
    struct Matmul {
        uint8_t matrix, plane;
        uint8_t reads_previous; // whether the operand is from the pass's previous step or from this one
    };

    constexpr bool has(Stage stage) const { return stages >> unsigned(stage) & 1; }
    constexpr unsigned matmul_count() const { return starts[sum_count]; }

    // Sum i adds up the matmuls from starts[i] to starts[i + 1], and is added to plane targets[i].
    Matmul matmuls[max_matmuls];
    uint8_t starts[max_sums + 1], targets[max_sums], sum_count;
    uint16_t stages, is_first, is_last;
};

struct Schedule {
    static constexpr Schedule of(const CellStructure &structure, bool is_gradient) {
        Schedule s{};
        const bool has_memory = structure.has[CandidateGate][MPSNN_MEMORY_WEIGHTS];
        const size_t passed = structure.gates() + (structure.kind != MPSNN_CELL_SINGLE_GATE);
        s.matrix_count = uint8_t(structure.matrix_count());
        s.gates = uint8_t(structure.gates());
        s.tape_planes = uint8_t(engine::tape_planes(structure.kind, has_memory));
        s.planes =
            is_gradient ? uint8_t(passed + (structure.kind == MPSNN_CELL_GRU && has_memory)) : s.tape_planes;
        s.carried_plane = uint8_t(is_gradient                         ? passed - 1
                                  : structure.kind == MPSNN_CELL_LSTM ? size_t{lstm::Memory}
                                                                      : s.gates);
        s.phase_count = 1;
        is_gradient ? s.plan_backward(structure) : s.plan_forward(structure);
        s.phases[0].is_first = s.last().is_last = true;
        return s;
    }

    Phase phases[3];
    uint8_t phase_count, matrix_count, gates;
    uint8_t planes, tape_planes; // `planes` counts those that this pass writes
    uint8_t carried_plane, unused[2];

private:
    constexpr Phase &last() { return phases[phase_count - 1]; }
    constexpr void begin_sum(size_t target) {
        Phase &p = last();
        p.targets[p.sum_count] = uint8_t(target);
        p.starts[p.sum_count + 1] = p.starts[p.sum_count];
        p.sum_count++;
    }
    // Does nothing if the cell lacks that matrix.
    constexpr void add_matmul(const CellStructure &structure, size_t gate, size_t part, size_t plane,
                              bool reads_previous) {
        if (Phase &p = last(); structure.has[gate][part])
            p.matmuls[p.starts[p.sum_count]++] = {uint8_t(structure.matrix_index(gate, part)), uint8_t(plane),
                                                  reads_previous};
    }
    constexpr void add_stage(Stage stage) { last().stages = uint16_t(last().stages | 1 << unsigned(stage)); }

    constexpr void begin_gate(const CellStructure &structure, size_t gate) {
        begin_sum(gate);
        add_matmul(structure, gate, MPSNN_RECURRENT_WEIGHTS, gates, true);
    }

    constexpr void plan_forward(const CellStructure &structure) {
        if (structure.kind == MPSNN_CELL_SINGLE_GATE) {
            begin_gate(structure, 0);
            add_stage(Stage::SingleGate);
        } else if (structure.kind == MPSNN_CELL_LSTM) {
            for (size_t gate = 0; gate < OutputGate; gate++) {
                begin_gate(structure, gate);
                add_matmul(structure, gate, MPSNN_MEMORY_WEIGHTS, lstm::Memory, true);
            }
            add_stage(Stage::LstmMemory);
            if (structure.has[OutputGate][MPSNN_MEMORY_WEIGHTS]) // this peephole reads the new cell state
                phase_count++;
            begin_gate(structure, OutputGate);
            add_matmul(structure, OutputGate, MPSNN_MEMORY_WEIGHTS, lstm::Memory, false);
            add_stage(Stage::LstmOutput);
        } else {
            begin_gate(structure, UpdateGate);
            begin_gate(structure, ResetGate);
            add_stage(Stage::GruGates);
            phase_count++;
            begin_sum(CandidateGate);
            add_matmul(structure, CandidateGate, MPSNN_RECURRENT_WEIGHTS, gru::ResetOutput, false);
            add_matmul(structure, CandidateGate, MPSNN_MEMORY_WEIGHTS, gru::UpdateOutput, false);
            add_stage(Stage::GruOutput);
        }
    }

    // Adds a phase that backpropagates through these gates' full peephole matrices, if they have any.
    constexpr void add_peephole_phase(const CellStructure &structure, Range peephole_gates) {
        bool is_first = true;
        for (size_t gate = peephole_gates.begin; gate < peephole_gates.end; gate++) {
            if (structure.has[gate][MPSNN_MEMORY_WEIGHTS] && is_first) {
                is_first = false;
                phase_count++;
                begin_sum(gates);
            }
            add_matmul(structure, gate, MPSNN_MEMORY_WEIGHTS, gate, false);
        }
    }

    constexpr void plan_backward(const CellStructure &structure) {
        const bool is_lstm = structure.kind == MPSNN_CELL_LSTM, is_gru = structure.kind == MPSNN_CELL_GRU;
        begin_sum(is_lstm ? size_t{OutputGate} : is_gru ? gates : 0); // the plane for the output's gradient
        for (size_t gate = 0; gate < (is_gru ? size_t{CandidateGate} : gates); gate++)
            add_matmul(structure, gate, MPSNN_RECURRENT_WEIGHTS, gate, true);
        add_stage(is_lstm  ? Stage::LstmOutputGradient
                  : is_gru ? Stage::GruOutputGradient
                           : Stage::SingleGateGradient);
        if (is_gru) {
            phase_count++;
            begin_sum(ResetGate);
            add_matmul(structure, CandidateGate, MPSNN_RECURRENT_WEIGHTS, CandidateGate, false);
            if (structure.has[CandidateGate][MPSNN_MEMORY_WEIGHTS])
                begin_sum(gru::Output + 1);
            add_matmul(structure, CandidateGate, MPSNN_MEMORY_WEIGHTS, CandidateGate, false);
            add_stage(Stage::GruGatesGradient);
        } else if (is_lstm) {
            add_peephole_phase(structure, {OutputGate, gates});
            add_stage(Stage::LstmMemoryGradient);
            add_peephole_phase(structure, {0, OutputGate});
        }
    }
};

} // namespace engine::cuda
