#include "base/block_cache.h"

#include "base/memory_limit.h"

#include <atomic>

namespace engine {
namespace {

// malloc reuses smaller blocks by itself.
constexpr size_t shortest = 64 << 10, most_kept = 128 << 20;
// Lengths are rounded up to one of four in each doubling, so that images of many sizes share blocks.
constexpr size_t steps = 4, size_count = 11 * steps + 1, slots_of_a_size = 8;

constexpr size_t length_of(size_t size) {
    return (shortest / steps << size / steps) * (steps + size % steps);
}
static_assert(length_of(size_count - 1) == most_kept);

std::atomic<void *> slots[size_count][slots_of_a_size];
std::atomic<size_t> kept{0}, turn{0};

bool is_worth_keeping(size_t length) { return length >= shortest && length <= most_kept; }

size_t size_for(size_t length) {
    size_t size = 0;
    while (length_of(size) < length)
        size++;
    return size;
}

// The last one in is the likeliest to be in a cache.
void *take_spare(size_t size) {
    for (size_t i = slots_of_a_size; i-- > 0;)
        if (void *block = slots[size][i].load() ? slots[size][i].exchange(nullptr) : nullptr) {
            kept -= length_of(size);
            return block;
        }
    return nullptr;
}

void drop_spare(size_t size) { free_within_limit(take_spare(size), length_of(size)); }

} // namespace

void *take_block(size_t length) {
    if (!is_worth_keeping(length))
        return allocate_within_limit(length, false);
    const size_t size = size_for(length);
    void *spare = take_spare(size);
    return spare ? spare : allocate_within_limit(length_of(size), false);
}

void give_back_block(void *block, size_t length) {
    if (!is_worth_keeping(length))
        return free_within_limit(block, length);
    const size_t size = size_for(length);
    kept += length_of(size);
    for (size_t i = 0; kept > most_kept && i < size_count * slots_of_a_size; i++)
        drop_spare(turn++ % size_count);
    for (auto &slot : slots[size])
        if (void *none = nullptr; slot.compare_exchange_strong(none, block))
            return;
    kept -= length_of(size);
    free_within_limit(block, length_of(size));
}

void drop_spare_blocks() {
    for (size_t i = 0; i < size_count * slots_of_a_size; i++)
        drop_spare(i % size_count);
}

} // namespace engine
