// The phases of a recurrent step. Each has products of square matrices with rows that earlier phases wrote,
// and then some stages of the cell on each unit.
#pragma once

#include "ops/tape.h"

namespace engine::cuda {

constexpr unsigned most_planes = gru::Planes, most_sums = 4, most_products = 8;

// Which square matrices a cell has. They are numbered in the order of `has`.
struct CellForm {
    // With recurrent weights for every gate, and no others.
    static constexpr CellForm usual(uint32_t kind) {
        CellForm form{kind, {}};
        for (size_t gate = 0; gate < form.gates(); gate++)
            form.has[gate][MPSNN_RECURRENT_WEIGHTS] = true;
        return form;
    }
    constexpr size_t gates() const { return kind == MPSNN_CELL_LSTM ? 4 : kind == MPSNN_CELL_GRU ? 3 : 1; }
    constexpr size_t number_of(size_t gate, size_t part) const {
        size_t number = 0;
        for (size_t i = 0; i < gate * MPSNN_GATE_SOURCE_COUNT + part; i++)
            number += has[i / MPSNN_GATE_SOURCE_COUNT][i % MPSNN_GATE_SOURCE_COUNT];
        return number;
    }
    constexpr size_t matrix_count() const { return number_of(gates(), 0); }

    uint32_t kind;
    bool has[4][MPSNN_GATE_SOURCE_COUNT];
};

struct Phase {
    struct Multiplied {
        uint8_t matrix, plane;
        uint8_t is_of_neighbour; // the step that the pass did before, and else this one
    };

    constexpr bool has(Stage stage) const { return stages >> unsigned(stage) & 1; }
    constexpr unsigned product_count() const { return starts[sum_count]; }

    // Sum i has the products from starts[i] to starts[i + 1], and is added to plane targets[i].
    Multiplied products[most_products];
    uint8_t starts[most_sums + 1], targets[most_sums], sum_count;
    uint16_t stages, is_first, is_last;
};

struct Schedule {
    static constexpr Schedule of(const CellForm &form, bool is_gradient) {
        Schedule s{};
        const bool has_memory = form.has[CandidateGate][MPSNN_MEMORY_WEIGHTS];
        const size_t passed = form.gates() + (form.kind != MPSNN_CELL_SINGLE_GATE);
        s.matrix_count = uint8_t(form.matrix_count());
        s.gates = uint8_t(form.gates());
        s.tape_planes = uint8_t(engine::tape_planes(form.kind, has_memory));
        s.planes =
            is_gradient ? uint8_t(passed + (form.kind == MPSNN_CELL_GRU && has_memory)) : s.tape_planes;
        s.carried_plane = uint8_t(is_gradient                    ? passed - 1
                                  : form.kind == MPSNN_CELL_LSTM ? size_t{lstm::Memory}
                                                                 : s.gates);
        s.phase_count = 1;
        is_gradient ? s.plan_gradient(form) : s.plan_forward(form);
        s.phases[0].is_first = s.last().is_last = true;
        return s;
    }

    Phase phases[3];
    uint8_t phase_count, matrix_count, gates;
    uint8_t planes, tape_planes; // the first are those that the pass writes
    uint8_t carried_plane, unused[2];

private:
    constexpr Phase &last() { return phases[phase_count - 1]; }
    constexpr void begin_sum(size_t target) {
        Phase &p = last();
        p.targets[p.sum_count] = uint8_t(target);
        p.starts[p.sum_count + 1] = p.starts[p.sum_count];
        p.sum_count++;
    }
    // Unless the cell lacks that matrix.
    constexpr void add_product(const CellForm &form, size_t gate, size_t part, size_t plane,
                               bool is_of_neighbour) {
        if (Phase &p = last(); form.has[gate][part])
            p.products[p.starts[p.sum_count]++] = {uint8_t(form.number_of(gate, part)), uint8_t(plane),
                                                   is_of_neighbour};
    }
    constexpr void add_stage(Stage stage) { last().stages = uint16_t(last().stages | 1 << unsigned(stage)); }

    constexpr void open_gate(const CellForm &form, size_t gate) {
        begin_sum(gate);
        add_product(form, gate, MPSNN_RECURRENT_WEIGHTS, gates, true);
    }

    constexpr void plan_forward(const CellForm &form) {
        if (form.kind == MPSNN_CELL_SINGLE_GATE) {
            open_gate(form, 0);
            add_stage(Stage::SingleGate);
        } else if (form.kind == MPSNN_CELL_LSTM) {
            for (size_t gate = 0; gate < OutputGate; gate++) {
                open_gate(form, gate);
                add_product(form, gate, MPSNN_MEMORY_WEIGHTS, lstm::Memory, true);
            }
            add_stage(Stage::LstmMemory);
            if (form.has[OutputGate][MPSNN_MEMORY_WEIGHTS]) // this one sees the new memory
                phase_count++;
            open_gate(form, OutputGate);
            add_product(form, OutputGate, MPSNN_MEMORY_WEIGHTS, lstm::Memory, false);
            add_stage(Stage::LstmOutput);
        } else {
            open_gate(form, UpdateGate);
            open_gate(form, ResetGate);
            add_stage(Stage::GruGates);
            phase_count++;
            begin_sum(CandidateGate);
            add_product(form, CandidateGate, MPSNN_RECURRENT_WEIGHTS, gru::ResetOutput, false);
            add_product(form, CandidateGate, MPSNN_MEMORY_WEIGHTS, gru::UpdateOutput, false);
            add_stage(Stage::GruOutput);
        }
    }

    // A phase for the full peepholes of these gates, if they have any.
    constexpr void add_to_memory(const CellForm &form, Range peeping) {
        bool is_first = true;
        for (size_t gate = peeping.begin; gate < peeping.end; gate++) {
            if (form.has[gate][MPSNN_MEMORY_WEIGHTS] && is_first) {
                is_first = false;
                phase_count++;
                begin_sum(gates);
            }
            add_product(form, gate, MPSNN_MEMORY_WEIGHTS, gate, false);
        }
    }

    constexpr void plan_gradient(const CellForm &form) {
        const bool is_lstm = form.kind == MPSNN_CELL_LSTM, is_gru = form.kind == MPSNN_CELL_GRU;
        begin_sum(is_lstm ? size_t{OutputGate} : is_gru ? gates : 0); // the output's gradient arrives there
        for (size_t gate = 0; gate < (is_gru ? size_t{CandidateGate} : gates); gate++)
            add_product(form, gate, MPSNN_RECURRENT_WEIGHTS, gate, true);
        add_stage(is_lstm  ? Stage::LstmOutputGradient
                  : is_gru ? Stage::GruOutputGradient
                           : Stage::SingleGateGradient);
        if (is_gru) {
            phase_count++;
            begin_sum(ResetGate);
            add_product(form, CandidateGate, MPSNN_RECURRENT_WEIGHTS, CandidateGate, false);
            if (form.has[CandidateGate][MPSNN_MEMORY_WEIGHTS])
                begin_sum(gru::Output + 1);
            add_product(form, CandidateGate, MPSNN_MEMORY_WEIGHTS, CandidateGate, false);
            add_stage(Stage::GruGatesGradient);
        } else if (is_lstm) {
            add_to_memory(form, {OutputGate, gates});
            add_stage(Stage::LstmMemoryGradient);
            add_to_memory(form, {0, OutputGate});
        }
    }
};

} // namespace engine::cuda
