// Command buffers. A device's run one at a time in the order of their commits: on a thread of the engine, or
// on one that waits for them.
#pragma once

#include "base/command.h"
#include "base/memory.h"

#include <vector>

namespace engine {

struct CommandBuffer final : Object {
    std::vector<Command> commands;
};

// Takes the buffer's work.
void commit(CommandBuffer &command_buffer, mpsnn_completion completion, void *context);
// The table's `commands_run_on_caller`.
void run_on_caller(const void *context, double seconds);

// Buffers that are committed while it is on add to the profile. Turning it on starts a new one. Returns
// whether it was on.
bool record_profile(bool is_on);
std::vector<mpsnn_profile_entry> read_profile();

} // namespace engine
