// The thread pool and its parallel loops. Only the thread that is running a command buffer may start a loop.
#pragma once

#include "formulas/range.h"

#include <cstdint>

namespace engine::cpu {

// PYMPSNN_THREADS, or else the number of processors that this process may use, within its container's quota.
// On a Mac the default leaves out the efficiency cores.
size_t thread_count();

// The index of the thread that runs the current task, below thread_count(). It is 0 outside a task.
size_t this_thread();

// Call this in the child of a fork, where the pool's threads do not exist.
void forget_threads();

// Wakes the pool, and has one thread call `function` after a few dozen microseconds, or once it is idle.
// Returns false if the pool has no worker threads. No command buffer may be running.
bool call_soon(void (*function)());

// Sets the floating-point mode for a scope: round to nearest, no traps, and denormals flushed to zero.
// Denormals are many times slower on some processors, and Apple's GPUs flush them too.
class FloatMode {
public:
    FloatMode();
    ~FloatMode();

private:
    uint64_t saved_;
};

// The size of each thread's scratch buffer, which a task may use until it returns.
constexpr size_t scratch_floats = 96 * 1024;

using Task = void (*)(const void *context, size_t index, float *scratch);
void run_tasks(size_t count, Task task, const void *context);

// Calls body(index, scratch) for each index. The body must not throw.
template <class Body>
void parallel_tasks(size_t count, const Body &body) {
    run_tasks(
        count,
        [](const void *b, size_t index, float *scratch) { (*static_cast<const Body *>(b))(index, scratch); },
        &body);
}

// Calls body(begin, end) on chunks of [0, count). One item costs about `weight` simple operations.
template <class Body>
void parallel_ranges(size_t count, size_t weight, const Body &body) {
    constexpr size_t task_weight = 16384;
    weight = std::max<size_t>(1, weight);
    if (count > 0 && count * weight <= task_weight)
        return body(size_t{0}, count);
    const size_t chunk = std::max<size_t>(1, task_weight / weight);
    parallel_tasks(ceil_div(count, chunk),
                   [&](size_t index, float *) { body(index * chunk, std::min(count, (index + 1) * chunk)); });
}

} // namespace engine::cpu
