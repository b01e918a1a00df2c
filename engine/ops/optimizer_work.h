// The arguments of one optimizer step.
#pragma once

#include "base/matrix_view.h"

#include <array>

namespace engine {

struct OptimizerWork {
    OptimizerWork(const mpsnn_optimizer &parameters, const mpsnn_optimizer_operands &o)
        : settings(parameters), gradient(MatrixView::of(o.gradient)), values(MatrixView::of(o.values)),
          momentum(MatrixView::of(o.momentum)), velocity(MatrixView::of(o.velocity)),
          maximum_velocity(MatrixView::of(o.maximum_velocity)), result(MatrixView::of(o.result)) {}

    // The fused copy into a layer's weights: an extra destination for the result, rounded to `format`.
    struct Copy {
        std::shared_ptr<Memory> memory;
        uint32_t format = 0;
    };
    using Copies = std::array<Copy, 2>; // for a layer and its gradient; those without memory come last

    bool has_copies() const { return copies[0].memory != nullptr; }

    mpsnn_optimizer settings;
    MatrixView gradient, values, momentum, velocity, maximum_velocity, result;
    Copies copies{};
};

} // namespace engine
