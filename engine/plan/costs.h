// The nominal cost of each kind of work.
#pragma once

#include "base/command.h"
#include "ops/cell.h"
#include "ops/matrix_work.h"
#include "plan/memory_plan.h"

namespace engine {

Cost cost_of(const GraphIR &ir, const Plan &plan, const Step &step);
Cost cost_of(const MatrixWork &work);
Cost cost_of(const mpsnn_optimizer &settings, size_t count);
// Of a pass over this many rows, counting every step's, that multiplies by each matrix `products` times.
Cost cost_of(const Cell &cell, size_t rows, size_t gemms);

} // namespace engine
