#include "cuda/runtime/allocator.h"

#include "base/memory_limit.h"
#include "cuda/runtime/settings.h"
#include "formulas/range.h"

namespace engine::cuda {
namespace {

// One of eight sizes in each doubling. Without the pool a block is exact, so that a sanitizer sees its end.
size_t size_for(size_t length) {
    size_t unit = 512;
    while (16 * unit < length)
        unit *= 2;
    return round_up(std::max<size_t>(length, 1), settings().keeps_blocks ? unit : 1);
}

} // namespace

// The lowest address, which depends on what is there and not on the order in which it came.
std::byte *Pool::take_from(Shelves &shelves, size_t size) {
    const auto shelf = shelves.find(size);
    if (shelf == shelves.end() || shelf->second.empty())
        return nullptr;
    std::vector<std::byte *> &blocks = shelf->second;
    std::pop_heap(blocks.begin(), blocks.end(), std::greater<>());
    std::byte *lowest = blocks.back();
    blocks.pop_back();
    return lowest;
}

void Pool::put_on(std::vector<std::byte *> &shelf, std::byte *block) {
    shelf.push_back(block);
    std::push_heap(shelf.begin(), shelf.end(), std::greater<>());
}

std::byte *Pool::take(size_t length, bool follows_launches) {
    const size_t size = size_for(length);
    const std::lock_guard lock(mutex_);
    std::byte *kept = follows_launches ? take_from(retired_, size) : nullptr;
    if (kept || (kept = take_from(idle_, size))) {
        kept_ -= size;
        return kept;
    }
    if (!settings().keeps_blocks)
        free_idle(0, 0);
    const auto allocate = [&] {
        return is_pinned_ && !can_allocate(size) ? nullptr : stream_.allocate(size, is_pinned_);
    };
    void *block = allocate();
    if (!block) {
        free_idle(0, 0);
        block = allocate();
    }
    if (!block)
        throw std::bad_alloc();
    return static_cast<std::byte *>(block);
}

void Pool::give_back(std::byte *block, size_t length) noexcept {
    if (!block || is_forked_child())
        return;
    const std::lock_guard lock(mutex_);
    try {
        put_on((is_working_ ? retired_ : idle_)[size_for(length)], block);
        kept_ += size_for(length);
    } catch (const std::bad_alloc &) {
        // The block is lost, since launches may still need it.
    }
    if (!is_working_)
        trim();
}

void Pool::begin_work() {
    const std::lock_guard lock(mutex_);
    is_working_ = true;
}

void Pool::end_launches() {
    const std::lock_guard lock(mutex_);
    trim(); // before the blocks that this work has used, and is likely to want again, are among them
    for (auto &[size, blocks] : retired_)
        for (; !blocks.empty(); blocks.pop_back())
            put_on(idle_[size], blocks.back());
}

void Pool::end_work() {
    end_launches();
    const std::lock_guard lock(mutex_);
    is_working_ = false;
}

void Pool::free_idle(size_t shortest, size_t most_left) {
    for (auto shelf = idle_.rbegin(); kept_ > most_left && shelf != idle_.rend() && shelf->first >= shortest;
         ++shelf)
        for (auto &blocks = shelf->second; kept_ > most_left && !blocks.empty(); blocks.pop_back()) {
            stream_.free(blocks.back(), is_pinned_);
            kept_ -= shelf->first;
        }
}

// Other libraries in the process may need the memory. Short blocks are not worth the wait for the GPU.
void Pool::trim() { free_idle(size_t{2} << 20, most_kept_); }

} // namespace engine::cuda
