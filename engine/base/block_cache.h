// A cache of large freed blocks. Every training step allocates images and workspaces again, and faulting in
// fresh pages costs more than filling them. The cache is lock-free, so it stays consistent across a fork.
#pragma once

#include <cstddef>

namespace engine {

// These work like malloc and free, except that release_block() needs the length again.
void *acquire_block(size_t length);
void release_block(void *block, size_t length);
void clear_block_cache();

} // namespace engine
