// Blocks of a GPU's memory, or of pinned memory, which are kept when they come back: CUDA's own allocator
// waits for the GPU, and work that repeats should find the same addresses.
#pragma once

#include "cuda/runtime/driver.h"

#include <map>
#include <mutex>

namespace engine::cuda {

class Pool {
public:
    Pool(Stream &stream, bool is_pinned, size_t most_kept)
        : stream_(stream), is_pinned_(is_pinned), most_kept_(most_kept) {}

    // While a command buffer runs, a block that comes back may still have launches to come. Until it ends,
    // that block is only given to a caller whose every use will follow those launches.
    std::byte *take(size_t length, bool follows_launches);
    void give_back(std::byte *block, size_t length) noexcept;
    void begin_work();
    void end_launches(); // all that were recorded so far
    void end_work();

private:
    using Shelves = std::map<size_t, std::vector<std::byte *>>; // by size, each a heap
    static void put_on(std::vector<std::byte *> &shelf, std::byte *block);
    static std::byte *take_from(Shelves &shelves, size_t size);
    void free_idle(size_t shortest, size_t most_left); // the longest first
    void trim();

    Stream &stream_;
    const bool is_pinned_;
    const size_t most_kept_;
    std::mutex mutex_;
    Shelves idle_, retired_;
    size_t kept_ = 0;
    bool is_working_ = false;
};

} // namespace engine::cuda
