// Blocks of a GPU's memory, or of pinned memory, which are kept when they come back: CUDA's own allocator
// waits for the GPU, and work that repeats should find the same addresses.
#pragma once

#include "cuda/runtime/driver.h"

#include <map>
#include <mutex>

namespace engine::cuda {

class CachingAllocator {
public:
    CachingAllocator(Stream &stream, bool is_pinned, size_t max_cached)
        : stream_(stream), is_pinned_(is_pinned), max_cached_(max_cached) {}

    // While a command buffer runs, a block that comes back may still have launches to come. Until it ends,
    // that block is only given to a caller whose every use will follow those launches.
    std::byte *allocate(size_t length, bool is_stream_ordered);
    void release(std::byte *block, size_t length) noexcept;
    void begin_command_buffer();
    void release_pending(); // all that were recorded so far
    void end_command_buffer();

private:
    using FreeLists = std::map<size_t, std::vector<std::byte *>>; // by size, each a heap
    static void push(std::vector<std::byte *> &free_list, std::byte *block);
    static std::byte *pop_lowest(FreeLists &free_lists, size_t size);
    void free_idle(size_t min_length, size_t max_left); // the longest first
    void trim();

    Stream &stream_;
    const bool is_pinned_;
    const size_t max_cached_;
    std::mutex mutex_;
    FreeLists idle_, pending_;
    size_t cached_bytes_ = 0;
    bool is_running_ = false;
};

} // namespace engine::cuda
