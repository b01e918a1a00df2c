// The limit on the engine's host memory. Linux overcommits and then kills the process when pages run out, so
// the engine must refuse an allocation first. The counters are lock-free, and stay consistent across a fork.
#pragma once

#include <cstddef>

namespace engine {

// The smallest of the machine's memory, the container's limit and PYMPSNN_MEMORY_LIMIT.
size_t memory_limit();

// Checks the limit for memory that another allocator is about to provide, and that is touched at once.
bool can_allocate(size_t length);

// Like calloc or malloc, but returns null above the limit. free_within_limit() needs the length again.
void *allocate_within_limit(size_t length, bool is_zeroed);
void free_within_limit(void *block, size_t length);

} // namespace engine
