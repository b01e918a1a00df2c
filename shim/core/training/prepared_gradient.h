// An optimizer's step for a device that clips, rescales and regularizes in another order than the engine.
#pragma once

#include "runtime/command_buffer.h"

namespace core {

// Whether a step with these settings depends on that order, or on how the device treats signs in L1.
bool depends_on_order(const mpsnn_optimizer &p);

// Prepares the gradient in separate passes, and then encodes a step that uses it as it is.
void encode_in_passes(CommandBuffer &commands, const mpsnn_optimizer &p, mpsnn_optimizer_operands operands);

} // namespace core
