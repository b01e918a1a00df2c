// Applies the maps of an image's axes, one after another.
#pragma once

#include "cpu/program.h"
#include "ops/axis_map.h"

namespace engine::cpu {

struct SeparableMap : AxisMaps {
    // The floats that run() needs between its passes, whatever the axes hold.
    static size_t space(const Tensor &from, const Tensor &to);
    void run(const Tensor &from, const Tensor &to, float *space) const;
};

} // namespace engine::cpu
