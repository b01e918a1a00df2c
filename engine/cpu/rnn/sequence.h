// The CPU's RNN forward and backward passes, and the helpers that they share.
#pragma once

#include "cpu/rnn/packed_cell.h"
#include "cpu/simd/cell_stages.h"
#include "cpu/workspace.h"
#include "runtime/rnn_executor.h"

#include <functional>

namespace engine::cpu {

// Adds these rows and units of every plane to the prefetch list, where the record has them.
void prefetch_record(const PlaneBuffer &records, size_t record, Range rows, Range units, PrefetchList &list);

// The memory that a layer's passes reuse.
struct RnnWorkspace {
    Recycler tapes, packed, gradients, concatenated, gemm_results;
    Workspace workspace;
};

// Stacks the rows of all the chunks, in place if they are contiguous. A chunk without memory gives zeros.
MatrixView concatenate_rows(const std::vector<MatrixView> &chunks, size_t columns, Recycler &recycler);

// Calls body(step, stage, rows, units) to cover every stage of every step. `rows` has each step's row count.
// A stage may read all the units of earlier stages, unless `fuses_stages` is set.
using StageBody = std::function<void(size_t, size_t, Range, Range)>;
void run_stages(const Cell &cell, const std::vector<size_t> &rows, size_t stages, bool fuses_stages,
                const StageBody &body);

// See RnnExecutor::forward().
void run_forward(const Cell &cell, const PackedCell &weights, const HiddenState &initial,
                 const MatrixView *sources, const MatrixView *destinations, bool adds, Tape &tape,
                 RnnWorkspace &space);

void run_gradient(const Cell &cell, const RnnBackwardArgs &args, RnnWorkspace &space);

} // namespace engine::cpu
