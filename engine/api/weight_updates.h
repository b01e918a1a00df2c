// The commands that update weights: an optimizer step, and an import of new values into a kernel. Where it is
// safe, the optimizer also writes the layer's copy of the weights, while they are still in cache.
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

// Fuses `copies` into the optimizer step that writes `weights`, searching from commands[first] on. Returns
// false if there is no such step, or if fusing would differ from copying after the last command.
bool copy_in_optimizer(std::vector<Command> &commands, size_t first, const MatrixView &weights,
                       const OptimizerWork::Copies &copies);

// On the CPU, an import gives a convolution a new block of weights and never overwrites the old block. An
// earlier optimizer step can then fill the new block, and a forward kernel and its gradient can share it.
class ImportCommand {
public:
    // The import will run after the commands in `earlier`.
    ImportCommand(std::shared_ptr<LayerWeights> layer, uint32_t update_kind,
                  const mpsnn_weight_buffers &values, std::vector<Command> &earlier);
    void operator()() const;
    Cost cost() const { return cost_of_copy(is_filled_ ? 0 : first_.columns); }

private:
    bool reuse_earlier_command(std::vector<Command> &earlier);

    std::shared_ptr<LayerWeights> layer_;
    uint32_t update_kind_;
    MatrixView first_, second_;
    std::shared_ptr<Memory> weights_; // a convolution's new block
    bool is_filled_ = false;          // an earlier command fills `weights_`
};

} // namespace engine
