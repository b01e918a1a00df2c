// Cost estimates. The profile reports their FLOPs, and the queue uses them to keep waits interruptible.
#pragma once

#include "base/command.h"
#include "ops/cell.h"
#include "ops/matrix_work.h"
#include "plan/memory_plan.h"

namespace engine {

Cost cost_of(const GraphIR &ir, const Plan &plan, const Step &step);
Cost cost_of(const MatrixWork &work);
Cost cost_of(const mpsnn_optimizer &settings, size_t count);
// An RNN pass over `rows` rows, summed over all steps, with `gemms` GEMMs for each weight matrix.
Cost cost_of(const Cell &cell, size_t rows, size_t gemms);

} // namespace engine
