// The arguments of an RNN cell's elementwise stage, for some units of one sequence.
#pragma once

#include "ops/tape.h"

namespace engine::cpu {

// Every pointer refers to unit 0 of a row.
struct CellRow {
    const Cell *cell;
    size_t first, count; // the range of units
    float *tape;
    size_t tape_plane;
    float *gradients;
    size_t gradient_plane;
    // The previous step's cell state (LSTM) or output (GRU). In the backward pass, the next step's gradient.
    const float *carried;
    const float *diagonals[4]; // each gate's diagonal peephole weights, or null
};

} // namespace engine::cpu
