// A caching allocator for GPU memory or pinned memory. It keeps released blocks, because CUDA's allocator
// waits for the GPU, and because a CUDA graph is cheapest to replay with unchanged addresses.
#pragma once

#include "cuda/runtime/driver.h"

#include <map>
#include <mutex>

namespace engine::cuda {

class CachingAllocator {
public:
    CachingAllocator(Stream &stream, bool is_pinned, size_t max_cached)
        : stream_(stream), is_pinned_(is_pinned), max_cached_(max_cached) {}

    // A block released during a command buffer is pending: recorded launches may still use it. Only a
    // stream-ordered caller, whose every use follows those launches, may be given a pending block.
    std::byte *allocate(size_t length, bool is_stream_ordered);
    void release(std::byte *block, size_t length) noexcept;
    void begin_command_buffer();
    void release_pending(); // call when all launches recorded so far have finished
    void end_command_buffer();

private:
    using FreeLists = std::map<size_t, std::vector<std::byte *>>; // a min-heap for each size class
    static void push(std::vector<std::byte *> &free_list, std::byte *block);
    static std::byte *pop_lowest(FreeLists &free_lists, size_t size);
    void free_idle(size_t min_length, size_t max_left); // frees the largest blocks first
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
