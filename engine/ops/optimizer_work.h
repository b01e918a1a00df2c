// One step of an optimizer, which can also give a layer its new weights while they are in the cache.
#pragma once

#include "base/command.h"
#include "base/matrix_view.h"

#include <vector>

namespace engine {

struct OptimizerWork {
    OptimizerWork(const mpsnn_optimizer &parameters, const mpsnn_optimizer_operands &operands);
    void operator()() const;
    bool writes_exactly(const MatrixView &row) const;
    bool touches(const MatrixView &rows) const;

    // Room for as many floats as the result has, which receives them rounded to a format.
    struct Copy {
        std::shared_ptr<Memory> memory;
        uint32_t format;
    };

    mpsnn_optimizer settings;
    MatrixView gradient, values, momentum, velocity, maximum_velocity, result;
    std::vector<Copy> copies;
};

// Has the step from `first` on that writes `weights` make the copies too, if that comes to the same as making
// them after all the work. Returns whether it does.
bool copy_in_optimizer(std::vector<Command> &commands, size_t first, const MatrixView &weights,
                       const std::vector<OptimizerWork::Copy> &copies);

} // namespace engine
