// The copy of new values into a kernel.
//
// On the CPU a kernel never writes over its weights, but takes a new block. So the optimizer that computes
// them can fill that block while they are in the cache, and a forward kernel and its gradient can share one.
#pragma once

#include "base/command.h"
#include "ops/optimizer_work.h"
#include "ops/weights.h"

namespace engine {

struct OptimizerCommand : OptimizerWork {
    using OptimizerWork::OptimizerWork;
    void operator()() const;
    bool writes_exactly(const MatrixView &row) const;
    bool touches(const MatrixView &rows) const;
};

// Has the step from `first` on that writes `weights` make the copies too, if that comes to the same as making
// them after all the work. Returns whether it does.
bool copy_in_optimizer(std::vector<Command> &commands, size_t first, const MatrixView &weights,
                       const std::vector<OptimizerWork::Copy> &copies);

class ImportCommand {
public:
    // It is to follow `earlier`.
    ImportCommand(std::shared_ptr<LayerWeights> layer, uint32_t update_kind,
                  const mpsnn_weight_buffers &values, std::vector<Command> &earlier);
    void operator()() const;
    Cost cost() const { return cost_of_copy(is_filled_ ? 0 : first_.columns); }

private:
    bool reuse_earlier_command(std::vector<Command> &earlier);

    std::shared_ptr<LayerWeights> layer_;
    uint32_t update_kind_;
    MatrixView first_, second_;
    std::shared_ptr<Memory> weights_; // of a convolution
    bool is_filled_ = false;          // by then
};

} // namespace engine
