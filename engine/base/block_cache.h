// Large blocks that batches of images, and the working memory of kernels, have given back. Each step needs
// them anew, and fresh pages cost more than the copy that fills them. It takes no lock, so a fork finds it
// whole.
#pragma once

#include <cstddef>

namespace engine {

// As malloc and free, but the length must be given again.
void *take_block(size_t length);
void give_back_block(void *block, size_t length);
void drop_spare_blocks();

} // namespace engine
