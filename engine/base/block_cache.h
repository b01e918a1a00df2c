// Large blocks that batches of images, and the working memory of kernels, have given back. Each step needs
// them anew, and fresh pages cost more than the copy that fills them. It takes no lock, so a fork finds it
// whole.
#pragma once

#include <cstddef>

namespace engine {

// As malloc and free, but the length must be given again.
void *acquire_block(size_t length);
void release_block(void *block, size_t length);
void clear_block_cache();

} // namespace engine
