// Command buffers and their execution. Each device runs its buffers one at a time, in commit order, on a
// background thread or on a caller's thread that is waiting for them.
#pragma once

#include "base/command.h"
#include "base/memory.h"

#include <vector>

namespace engine {

struct CommandBuffer final : Object {
    std::vector<Command> commands;
};

// Moves the buffer's commands to its device's queue. If `is_awaited`, call run_on_caller() next.
void commit(CommandBuffer &command_buffer, mpsnn_completion completion, void *context, bool is_awaited);
// Runs the buffer that was committed with `context` on this thread for up to `seconds`, if it is next.
void run_on_caller(const void *context, double seconds);

// Turns profiling on or off, and returns the previous setting. Turning it on starts a new profile, which
// covers the buffers that are committed while it is on.
bool record_profile(bool is_on);
std::vector<mpsnn_profile_entry> read_profile();

} // namespace engine
