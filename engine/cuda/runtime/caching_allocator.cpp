// The caching allocator's size classes and free lists.
#include "cuda/runtime/caching_allocator.h"

#include "base/memory_limit.h"
#include "cuda/runtime/settings.h"
#include "formulas/range.h"

namespace engine::cuda {
namespace {

// There are eight size classes for each power of two. With caching off, a block has its exact length, so that
// a sanitizer sees where it ends.
size_t size_class(size_t length) {
    size_t unit = 512;
    while (16 * unit < length)
        unit *= 2;
    return round_up(std::max<size_t>(length, 1), settings().caches_blocks ? unit : 1);
}

} // namespace

// The lowest address does not depend on the order of release, so a repeated step gets the same addresses.
std::byte *CachingAllocator::pop_lowest(FreeLists &free_lists, size_t size) {
    const auto free_list = free_lists.find(size);
    if (free_list == free_lists.end() || free_list->second.empty())
        return nullptr;
    std::vector<std::byte *> &blocks = free_list->second;
    std::pop_heap(blocks.begin(), blocks.end(), std::greater<>());
    std::byte *lowest = blocks.back();
    blocks.pop_back();
    return lowest;
}

void CachingAllocator::push(std::vector<std::byte *> &free_list, std::byte *block) {
    free_list.push_back(block);
    std::push_heap(free_list.begin(), free_list.end(), std::greater<>());
}

std::byte *CachingAllocator::allocate(size_t length, bool is_stream_ordered) {
    const size_t size = size_class(length);
    const std::lock_guard lock(mutex_);
    std::byte *cached = is_stream_ordered ? pop_lowest(pending_, size) : nullptr;
    if (cached || (cached = pop_lowest(idle_, size))) {
        cached_bytes_ -= size;
        return cached;
    }
    if (!settings().caches_blocks)
        free_idle(0, 0);
    const auto allocate_new = [&] {
        return is_pinned_ && !can_allocate(size) ? nullptr : stream_.allocate(size, is_pinned_);
    };
    void *block = allocate_new();
    if (!block) {
        free_idle(0, 0);
        block = allocate_new();
    }
    if (!block)
        throw std::bad_alloc();
    return static_cast<std::byte *>(block);
}

void CachingAllocator::release(std::byte *block, size_t length) noexcept {
    if (!block || is_forked_child())
        return;
    const std::lock_guard lock(mutex_);
    try {
        push((is_running_ ? pending_ : idle_)[size_class(length)], block);
        cached_bytes_ += size_class(length);
    } catch (const std::bad_alloc &) {
        // The block is leaked. Freeing it is unsafe, because recorded launches may still use it.
    }
    if (!is_running_)
        trim();
}

void CachingAllocator::begin_command_buffer() {
    const std::lock_guard lock(mutex_);
    is_running_ = true;
}

void CachingAllocator::release_pending() {
    const std::lock_guard lock(mutex_);
    trim(); // trim first, to spare the blocks just used, which the next step is likely to need
    for (auto &[size, blocks] : pending_)
        for (; !blocks.empty(); blocks.pop_back())
            push(idle_[size], blocks.back());
}

void CachingAllocator::end_command_buffer() {
    release_pending();
    const std::lock_guard lock(mutex_);
    is_running_ = false;
}

void CachingAllocator::free_idle(size_t min_length, size_t max_left) {
    for (auto free_list = idle_.rbegin();
         cached_bytes_ > max_left && free_list != idle_.rend() && free_list->first >= min_length; ++free_list)
        for (auto &blocks = free_list->second; cached_bytes_ > max_left && !blocks.empty();
             blocks.pop_back()) {
            stream_.free(blocks.back(), is_pinned_);
            cached_bytes_ -= free_list->first;
        }
}

// Other libraries in the process may need the memory. Freeing waits for the GPU, so small blocks stay cached.
void CachingAllocator::trim() { free_idle(size_t{2} << 20, max_cached_); }

} // namespace engine::cuda
