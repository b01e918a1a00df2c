// Command buffers, and the one thread that runs them in the order of their commits.
#pragma once

#include "memory.h"

#include <functional>
#include <vector>

namespace engine {

struct Commands final : Object {
    std::vector<std::function<void()>> work;
};

// Takes the buffer's work.
void commit(Commands &commands, mpsnn_completion completion, void *context);

} // namespace engine
