#include "spare_blocks.h"

#include <atomic>
#include <cstdlib>
#include <cstring>

namespace engine {
namespace {

// malloc reuses smaller blocks by itself.
constexpr size_t shortest = 64 << 10, most_kept = 128 << 20, slot_count = 8;

// A spare block starts with its length.
std::atomic<void *> slots[slot_count];
std::atomic<size_t> kept{0}, turn{0};

size_t length_of(const void *block) {
    size_t length;
    std::memcpy(&length, block, sizeof length);
    return length;
}

void drop(void *block) {
    if (block)
        kept -= length_of(block);
    std::free(block);
}

} // namespace

void *take_block(size_t length) {
    for (size_t i = 0; length >= shortest && i < slot_count; i++) {
        void *block = slots[i].exchange(nullptr);
        if (block && length_of(block) == length) {
            kept -= length;
            return block;
        }
        if (block)
            drop(slots[i].exchange(block));
    }
    return std::malloc(length);
}

void give_back_block(void *block, size_t length) {
    if (length < shortest || length > most_kept)
        return std::free(block);
    std::memcpy(block, &length, sizeof length);
    kept += length;
    for (size_t i = 0; kept > most_kept && i < slot_count; i++)
        drop(slots[turn++ % slot_count].exchange(nullptr));
    for (auto &slot : slots)
        if (void *none = nullptr; slot.compare_exchange_strong(none, block))
            return;
    drop(slots[turn++ % slot_count].exchange(block));
}

} // namespace engine
