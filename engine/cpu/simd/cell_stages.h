// What a stage of a cell is given, for some units of one sequence.
#pragma once

#include "ops/tape.h"

namespace engine::cpu {

// Every pointer is to unit 0 of a row.
struct CellRow {
    const Cell *cell;
    size_t first, count; // of the units
    float *tape;
    size_t tape_plane;
    float *gradients;
    size_t gradient_plane;
    // The last step's memory (LSTM) or output (GRU); in the gradient pass, what the next step passed back.
    const float *carried;
    const float *diagonals[4]; // of the peepholes, or null
};

} // namespace engine::cpu
