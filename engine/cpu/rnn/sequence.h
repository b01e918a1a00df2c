// What both passes over a recurrent sequence share: the gathering of rows, and the sharing of steps among
// threads.
#pragma once

#include "cpu/gemm/packed_weights.h"
#include "cpu/gemm/scratch.h"
#include "cpu/simd/cell_stages.h"
#include "runtime/rnn_executor.h"

#include <functional>

namespace engine::cpu {

// Asks for what a block will touch of every plane, if the record has those rows.
void foresee(const Records &records, size_t record, Range rows, Range units, ErrandList &list);

// Memory that a layer's passes use again and again.
struct RecurrentSpace {
    Recycler tapes, packed, gradients, gathered, products;
    Scratch scratch;
};

// The rows of all the pieces, one after another, in place if they lie so. A piece without memory gives zeros.
Rows gather(const std::vector<Rows> &pieces, size_t columns, Recycler &recycler);

// Calls body(step, stage, rows, units) until every stage of every step is done, for a sequence whose steps
// have these many rows. A stage may read all the units of earlier ones, unless the stages are `joined`.
using StageBody = std::function<void(size_t, size_t, Range, Range)>;
void run_stages(const Cell &cell, const std::vector<size_t> &rows, size_t stages, bool joined,
                const StageBody &body);

// The steps are the tape's. Their outputs replace any destinations, or are added to them.
void run_forward(const Cell &cell, const PackedCell &weights, const Carried &initial, const Rows *sources,
                 const Rows *destinations, bool adds, Tape &tape, RecurrentSpace &space);

void run_gradient(const Cell &cell, const GradientPass &pass, RecurrentSpace &space);

} // namespace engine::cpu
