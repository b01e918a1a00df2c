// An RNN cell: its gates, which weights each gate has, and the hidden state that passes between steps.
#pragma once

#include "base/matrix_view.h"
#include "rnn_layout.h"

#include <array>
#include <vector>

namespace engine {

// Indexed by gate and part, as in rnn_layout.h. An absent part has no memory.
using CellWeights = std::array<std::array<MatrixView, MPSNN_GATE_PART_COUNT>, 4>;

// One layer's output h and, for an LSTM, its cell state c. A view without memory stands for zeros.
struct HiddenState {
    MatrixView output, cell;
};

struct Cell {
    explicit Cell(const mpsnn_rnn_cell &given);
    Cell(const Cell &) = delete; // the neurons point into `slopes`

    // Calls body(gate, part) for each part that exists, in the order of the matrix ids and of a weight list.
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

// Makes new matrices with the values of the cell's data sources.
CellWeights initial_weights(const mpsnn_rnn_cell &given);

// The gates of an LSTM, and then those of a GRU.
enum { InputGate, ForgetGate, CellGate, OutputGate };
enum { UpdateGate, ResetGate, CandidateGate };

} // namespace engine
