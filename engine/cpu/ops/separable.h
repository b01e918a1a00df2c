// Applies a separable map to a tensor, one axis after another.
#pragma once

#include "cpu/program.h"
#include "ops/axis_map.h"

namespace engine::cpu {

struct SeparableMap : AxisMaps {
    // The workspace that run() needs between its passes, in floats. It is enough for any maps.
    static size_t space(const Tensor &from, const Tensor &to);
    void run(const Tensor &from, const Tensor &to, float *space) const;
};

} // namespace engine::cpu
