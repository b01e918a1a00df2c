// Command buffers. A device's run one at a time in the order of their commits: on a thread of the engine, or
// on one that waits for them.
#pragma once

#include "base/command.h"
#include "base/memory.h"

#include <vector>

namespace engine {

struct Commands final : Object {
    std::vector<Piece> work;
};

// Takes the buffer's work.
void commit(Commands &commands, mpsnn_completion completion, void *context);
// The table's `commands_run_on_caller`.
void lend_thread(const void *context, double seconds);

// Buffers that are committed while it is on add to the profile. Turning it on starts a new one. Returns
// whether it was on.
bool record_profile(bool is_on);
std::vector<mpsnn_profile_entry> read_profile();

} // namespace engine
