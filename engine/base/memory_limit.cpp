// Counts the engine's host allocations, and compares the process's memory use with its limits.
#include "base/memory_limit.h"

#include "base/block_cache.h"
#include "base/cpu_quota.h"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <stdexcept>
#include <sys/mman.h>
#include <unistd.h>
#if defined(__GLIBC__)
#include <malloc.h>
#endif

namespace engine {
namespace {

struct Limits {
    Limits() {
        if (const char *text = std::getenv("PYMPSNN_MEMORY_LIMIT"); text && *text) {
            char *end;
            const long long bytes = std::strtoll(text, &end, 10);
            if (*end || bytes < 1 << 20)
                throw std::invalid_argument("PYMPSNN_MEMORY_LIMIT is '" + std::string(text) +
                                            "'; it must be a whole number of bytes, at least 1048576");
            quotas.push_back({static_cast<size_t>(bytes), "/proc/self/status", {"RssAnon:", "RssShmem:"}});
        }
        for (const cpu::MemoryQuota &quota : quotas)
            least = std::min(least, quota.limit);
    }

    std::vector<cpu::MemoryQuota> quotas = cpu::memory_quotas();
    const size_t page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
    size_t least = static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) * page;
};

const Limits &limits() {
    static const Limits &read = *new Limits;
    return read;
}

std::atomic<size_t> held{0}, taken_since_reading{0};

// The system counts only touched pages, so large blocks are listed here to count their untouched pages. A
// block is large if it exceeds 1/1024 of the limit, so the list cannot fill up.
struct LargeBlock {
    std::atomic<void *> start{nullptr};
    std::atomic<size_t> length{0};
} large_blocks[1024];

bool is_large(size_t length) { return length > memory_limit() / std::size(large_blocks); }

// The untouched bytes of the large blocks. A block that is freed meanwhile only makes the answer stale.
size_t untouched_bytes() {
    size_t pages = 0;
#if defined(__linux__)
    const size_t page = limits().page;
    unsigned char resident[4096];
    for (const LargeBlock &block : large_blocks) {
        uintptr_t at = reinterpret_cast<uintptr_t>(block.start.load()) / page * page;
        for (size_t left = at ? block.length / page : 0, count; left > 0; left -= count, at += count * page) {
            count = std::min(left, std::size(resident));
            if (mincore(reinterpret_cast<void *>(at), count * page, resident) == 0)
                for (size_t i = 0; i < count; i++)
                    pages += !(resident[i] & 1);
        }
    }
#endif
    return pages * limits().page;
}

// Whether `length` more bytes fit beside all that the process and its container already use.
bool fits(size_t length) {
    const size_t margin = memory_limit() / 32; // for allocations between readings, and by other code
    return std::all_of(limits().quotas.begin(), limits().quotas.end(), [&](const cpu::MemoryQuota &quota) {
        const size_t needed = quota.used() + length + margin;
        return needed + held <= quota.limit || needed + untouched_bytes() <= quota.limit;
    });
}

} // namespace

size_t memory_limit() { return limits().least; }

bool can_allocate(size_t length) {
    const size_t limit = memory_limit();
    // Reading the usage costs far less than faulting in 1/128 of the limit, so read it only that often.
    const bool reads = (taken_since_reading += length) >= limit / 128;
    const auto is_within_limit = [&] { return held + length <= limit && (!reads || fits(length)); };
    if (!is_within_limit()) {
        clear_block_cache();
#if defined(__GLIBC__)
        malloc_trim(0);
#endif
        if (!is_within_limit()) {
            taken_since_reading -= std::min<size_t>(length, taken_since_reading);
            return false;
        }
    }
    if (reads)
        taken_since_reading = 0;
    return true;
}

void *allocate_within_limit(size_t length, bool is_zeroed) {
    if (!can_allocate(length))
        return nullptr;
    void *block = is_zeroed ? std::calloc(length, 1) : std::malloc(length);
    if (!block)
        return nullptr;
    held += length;
    for (size_t i = 0; is_large(length) && i < std::size(large_blocks); i++)
        if (void *none = nullptr; large_blocks[i].start.compare_exchange_strong(none, block)) {
            large_blocks[i].length = length;
            break;
        }
    return block;
}

void free_within_limit(void *block, size_t length) {
    if (!block)
        return;
    for (size_t i = 0; is_large(length) && i < std::size(large_blocks); i++)
        if (large_blocks[i].start == block) {
            large_blocks[i].length = 0;
            large_blocks[i].start = nullptr;
            break;
        }
    held -= length;
    std::free(block);
}

} // namespace engine
