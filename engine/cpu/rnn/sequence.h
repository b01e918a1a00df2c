// What both passes over a recurrent sequence share: the gathering of rows, and the sharing of steps among
// threads.
#pragma once

#include "cpu/rnn/packed_cell.h"
#include "cpu/simd/cell_stages.h"
#include "cpu/workspace.h"
#include "runtime/rnn_executor.h"

#include <functional>

namespace engine::cpu {

// Asks for what a block will touch of every plane, if the record has those rows.
void prefetch_record(const PlaneBuffer &records, size_t record, Range rows, Range units, PrefetchList &list);

// Memory that a layer's passes use again and again.
struct RnnWorkspace {
    Recycler tapes, packed, gradients, concatenated, gemm_results;
    Workspace workspace;
};

// The rows of all the pieces, one after another, in place if they lie so. A piece without memory gives zeros.
MatrixView concatenate_rows(const std::vector<MatrixView> &chunks, size_t columns, Recycler &recycler);

// Calls body(step, stage, rows, units) until every stage of every step is done, for a sequence whose steps
// have these many rows. A stage may read all the units of earlier ones, unless the stages are `joined`.
using StageBody = std::function<void(size_t, size_t, Range, Range)>;
void run_stages(const Cell &cell, const std::vector<size_t> &rows, size_t stages, bool fuses_stages,
                const StageBody &body);

// The steps are the tape's. Their outputs replace any destinations, or are added to them.
void run_forward(const Cell &cell, const PackedCell &weights, const HiddenState &initial,
                 const MatrixView *sources, const MatrixView *destinations, bool adds, Tape &tape,
                 RnnWorkspace &space);

void run_gradient(const Cell &cell, const RnnBackwardArgs &args, RnnWorkspace &space);

} // namespace engine::cpu
