// How much of the CPU's memory the engine may take. Linux grants any allocation, and kills the process when
// the pages that it touches run out, so the engine must refuse in time. It takes no lock, so a fork finds it
// whole.
#pragma once

#include <cstddef>

namespace engine {

// The least of the machine's memory, the container's limit and PYMPSNN_MEMORY_LIMIT.
size_t memory_limit();

// For memory that is about to be allocated elsewhere, and touched at once.
bool can_allocate(size_t length);

// As calloc or malloc, and null if there is no room. The length must be given again.
void *allocate_within_limit(size_t length, bool is_zeroed);
void free_within_limit(void *block, size_t length);

} // namespace engine
