// Copies and sums of float32 values that the core encodes for its own needs.
#pragma once

#include "state.h"

namespace core {

// Into a new buffer of that owner.
Span copy_of(Commands &commands, const Span &span, const Owner &owner, const Ref<Lease> &lease);

// `total` may be one of the terms. If it has no buffer, it gets a new one of that owner.
void add_up(Commands &commands, const std::vector<Span> &terms, Span &total, const Owner &owner,
            const Ref<Lease> &lease);

// The caller keeps all the operands alive. Any `scales` are read when the work runs.
void weighted_sum(Commands &commands, const std::vector<mpsnn_rows> &terms, const mpsnn_rows &scales,
                  const mpsnn_rows &total);

} // namespace core
