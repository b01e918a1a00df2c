// Makes allocations of the core and the engine fail, on any thread. It is linked into the fuzzer, and
// preloaded by tests/robustness/test_allocation_failure.py, so the shipped libraries know nothing of it.
// Linux only.
#pragma once

#include <cstddef>
#include <cstdint>

extern "C" {
// Lets `after` allocations pass, and then fails `count` of them.
void fail_allocations(int64_t after, int64_t count);
// Ends that, and says how many have failed.
int64_t stop_failing_allocations();
// Longer allocations always fail, as on a small machine.
void limit_allocations(size_t length);
// Whether this thread's allocations are left alone. Returns the setting before.
bool spare_this_thread(bool is_spared);
}
