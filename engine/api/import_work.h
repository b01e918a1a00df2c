// The copy of new values into a kernel.
//
// On the CPU a kernel never writes over its weights, but takes a new block. So the optimizer that computes
// them can fill that block while they are in the cache, and a forward kernel and its gradient can share one.
#pragma once

#include "base/command.h"
#include "base/matrix_view.h"
#include "ops/weights.h"

namespace engine {

class ImportWork {
public:
    // It is to follow `earlier`.
    ImportWork(std::shared_ptr<LayerWeights> layer, uint32_t update_kind, const mpsnn_weight_buffers &values,
               std::vector<Command> &earlier);
    void operator()() const;
    Cost cost() const { return cost_of_copy(is_filled_ ? 0 : first_.columns); }

private:
    bool reuse_earlier_command(std::vector<Command> &earlier);

    std::shared_ptr<LayerWeights> layer_;
    uint32_t what_;
    MatrixView first_, second_;
    std::shared_ptr<Memory> weights_; // of a convolution
    bool is_filled_ = false;          // by then
};

} // namespace engine
