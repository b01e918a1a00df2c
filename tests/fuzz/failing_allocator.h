// Makes allocations of the core and the engine fail, on any thread. It is linked into the fuzzer, and
// preloaded by tests/robustness/test_allocation_failure.py, so the shipped libraries know nothing of it.
// Linux only.
#pragma once

#include <cstddef>
#include <cstdint>

extern "C" {
// Lets `after` allocations succeed, and then fails `count` of them.
void fail_allocations(int64_t after, int64_t count);
// Stops the failures, and returns how many allocations failed.
int64_t stop_failing_allocations();
// Makes every longer allocation fail, as on a small machine.
void limit_allocations(size_t length);
// Exempts this thread's allocations from failure, or not. Returns the previous setting.
bool spare_this_thread(bool is_spared);
}
