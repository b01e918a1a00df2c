// The block cache keeps a few free blocks of each size class in atomic pointers.
#include "base/block_cache.h"

#include "base/memory_limit.h"

#include <atomic>

namespace engine {
namespace {

// malloc already reuses blocks below min_length.
constexpr size_t min_length = 64 << 10, max_cached = 128 << 20;
// There are four size classes for each power of two, so that images of many sizes share blocks.
constexpr size_t steps = 4, class_count = 11 * steps + 1, blocks_per_class = 8;

constexpr size_t length_of(size_t size_class) {
    return (min_length / steps << size_class / steps) * (steps + size_class % steps);
}
static_assert(length_of(class_count - 1) == max_cached);

std::atomic<void *> cache[class_count][blocks_per_class];
std::atomic<size_t> cached_bytes{0}, next_victim{0};

bool is_cacheable(size_t length) { return length >= min_length && length <= max_cached; }

size_t class_for(size_t length) {
    size_t size_class = 0;
    while (length_of(size_class) < length)
        size_class++;
    return size_class;
}

// Search from the end, because the newest block is the likeliest to be in the CPU's cache.
void *take_cached(size_t size_class) {
    for (size_t i = blocks_per_class; i-- > 0;)
        if (void *block = cache[size_class][i].load() ? cache[size_class][i].exchange(nullptr) : nullptr) {
            cached_bytes -= length_of(size_class);
            return block;
        }
    return nullptr;
}

void evict(size_t size_class) { free_within_limit(take_cached(size_class), length_of(size_class)); }

} // namespace

void *acquire_block(size_t length) {
    if (!is_cacheable(length))
        return allocate_within_limit(length, false);
    const size_t size_class = class_for(length);
    void *cached = take_cached(size_class);
    return cached ? cached : allocate_within_limit(length_of(size_class), false);
}

void release_block(void *block, size_t length) {
    if (!is_cacheable(length))
        return free_within_limit(block, length);
    const size_t size_class = class_for(length);
    cached_bytes += length_of(size_class);
    for (size_t i = 0; cached_bytes > max_cached && i < class_count * blocks_per_class; i++)
        evict(next_victim++ % class_count);
    for (auto &entry : cache[size_class])
        if (void *none = nullptr; entry.compare_exchange_strong(none, block))
            return;
    cached_bytes -= length_of(size_class);
    free_within_limit(block, length_of(size_class));
}

void clear_block_cache() {
    for (size_t i = 0; i < class_count * blocks_per_class; i++)
        evict(i % class_count);
}

} // namespace engine
