// A recurrent cell's structure, and the data that passes between its steps.
#pragma once

#include "base/matrix_view.h"
#include "rnn_layout.h"

#include <array>
#include <vector>

namespace engine {

// By gate and part, as in cells.h. An absent part has no memory.
using CellWeights = std::array<std::array<MatrixView, MPSNN_GATE_PART_COUNT>, 4>;

// What a recurrent state holds for one layer. Without memory it stands for zeros.
struct HiddenState {
    MatrixView output, cell;
};

struct Cell {
    explicit Cell(const mpsnn_rnn_cell &given);
    Cell(const Cell &) = delete; // the neurons point into it

    // Calls body(gate, part) on the parts that exist. That is the order of their ids, and of a set of
    // weights.
    template <class Body>
    void for_each_part(const Body &body) const {
        for (size_t gate = 0; gate < gates; gate++)
            for (size_t part = 0; part < MPSNN_GATE_PART_COUNT; part++)
                if (has[gate][part])
                    body(gate, part);
    }
    CellWeights weights_from(const mpsnn_matrix_view *list) const;
    bool has_full_memory(size_t gate) const { return has[gate][MPSNN_MEMORY_WEIGHTS] && !is_diagonal; }

    uint32_t kind;
    size_t inputs, units, gates;
    bool passes_input, is_diagonal, flips, runs_backward;
    float pnorm;
    bool has[4][MPSNN_GATE_PART_COUNT] = {};
    mpsnn_neuron neurons[4] = {}, cell_to_output;
    std::vector<float> slopes[4];
};

// New matrices with the values of a cell's data sources.
CellWeights initial_weights(const mpsnn_rnn_cell &given);

// The gates of an LSTM and of a GRU.
enum { InputGate, ForgetGate, CellGate, OutputGate };
enum { UpdateGate, ResetGate, CandidateGate };

} // namespace engine
