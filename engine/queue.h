// Command buffers, and the one thread that runs them in the order of their commits.
#pragma once

#include "memory.h"

#include <functional>
#include <vector>

namespace engine {

struct Commands final : Object {
    std::vector<std::function<void()>> work;
};

// Work throws this at a mistake that only shows when it runs. It fails the command buffer.
struct Refusal {
    const char *message; // a literal
};

// Takes the buffer's work.
void commit(Commands &commands, mpsnn_completion completion, void *context);

} // namespace engine
