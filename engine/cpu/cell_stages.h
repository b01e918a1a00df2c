// The arithmetic between a recurrent step's matrix products, for some units of one sequence.
#pragma once

#include "cell.h"

namespace engine::cpu {

// The forward pass leaves a tape of planes, each with a row for every step of every sequence. A gate's plane
// first holds its weighted sum, and then the factor that turns an incoming gradient into that sum's gradient.
// The output follows the gates, and then come the planes below.
namespace lstm {
enum { Output = 4, Memory, OutputPerMemory, Forget, Planes };
}
namespace gru {
// The last three exist only with outputGateInputGateWeights.
enum { Output = 3, Keep, Reset, ResetOutput, Update, UpdateOutput, PerUpdateOutput, Planes };
} // namespace gru

// The gradient pass has a plane for each gate's sum. Then comes what a step passes to the one before, apart
// from those: the gradient of an LSTM's memory, or of a GRU's output. A GRU has one more plane to work in.
enum class Stage {
    SingleGate,
    LstmMemory,
    LstmOutput,
    GruGates,
    GruOutput,
    SingleGateGradient,
    LstmOutputGradient,
    LstmMemoryGradient,
    GruOutputGradient,
    GruGatesGradient
};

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
