// Copies and sums of float32 values that the core encodes for its own needs.
#pragma once

#include "resources/state.h"

namespace core {

// Into a new buffer of that owner.
Span copy_of(CommandBuffer &commands, const Span &span, const Owner &owner, const Ref<ReadCount> &read_count);

// Into a new buffer of that owner. The sum of no terms has no buffer.
Span sum_of(CommandBuffer &commands, const std::vector<Span> &terms, const Owner &owner,
            const Ref<ReadCount> &read_count);

// result = scales[0] * first + scales[1] * second, with scales that are read when the work runs. The result
// may be one of the terms. The caller keeps all the operands alive.
void blend(const Owner &temporary, const mpsnn_rows &first, const mpsnn_rows &second,
           const mpsnn_rows &scales, const mpsnn_rows &result);

// Tight rows of that size, for the work that is encoded while `buffer` lives.
struct Workspace {
    Workspace(const Owner &temporary, const mpsnn_rows &like);

    Ref<Buffer> buffer;
    mpsnn_rows rows;
};

} // namespace core
