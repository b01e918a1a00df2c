// Replaces malloc, calloc and operator new with versions that can fail on demand.
#include "failing_allocator.h"

#include <atomic>
#include <cstring>
#include <dlfcn.h>
#include <new>

namespace {

std::atomic<int64_t> passes_left{0}, failures_wanted{0}, failures{0};
std::atomic<size_t> longest{SIZE_MAX};
bool is_in_use = false;
__attribute__((tls_model("initial-exec"))) thread_local bool spared = false;

bool must_fail(size_t length) {
    if (spared)
        return false;
    if (length > longest)
        return true;
    if (failures >= failures_wanted || passes_left-- > 0)
        return false;
    failures++;
    return true;
}

// The engine calls malloc and calloc, but so do Python and the C library, whose calls must not fail.
bool must_fail_for(void *caller, size_t length) {
    Dl_info info;
    return !spared && (length > longest || failures < failures_wanted) && dladdr(caller, &info) &&
           std::strstr(info.dli_fname, "libmpsnn") && must_fail(length);
}

template <class... Arguments>
void *forward(void *&next, const char *name, Arguments... arguments) {
    if (!next)
        next = dlsym(RTLD_NEXT, name);
    return reinterpret_cast<void *(*)(Arguments...)>(next)(arguments...);
}

} // namespace

void fail_allocations(int64_t after, int64_t count) {
    is_in_use = true;
    failures = 0;
    passes_left = after;
    failures_wanted = count;
}

int64_t stop_failing_allocations() {
    failures_wanted = 0;
    return failures.exchange(0);
}

void limit_allocations(size_t length) {
    is_in_use = true;
    longest = length;
}

bool spare_this_thread(bool is_spared) {
    const bool before = spared;
    spared = is_spared;
    return before;
}

extern "C" void *malloc(size_t length) noexcept {
    static void *next;
    const bool fails = is_in_use && must_fail_for(__builtin_return_address(0), length);
    return fails ? nullptr : forward(next, "malloc", length);
}

extern "C" void *calloc(size_t count, size_t length) noexcept {
    static void *next;
    const bool fails = is_in_use && must_fail_for(__builtin_return_address(0), count * length);
    return fails ? nullptr : forward(next, "calloc", count, length);
}

void *operator new(size_t length) {
    static void *next;
    return must_fail(length) ? throw std::bad_alloc() : forward(next, "_Znwm", length);
}

void *operator new[](size_t length) {
    static void *next;
    return must_fail(length) ? throw std::bad_alloc() : forward(next, "_Znam", length);
}
