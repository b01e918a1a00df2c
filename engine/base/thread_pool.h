// The threads that share a kernel's work. Only the thread that is running a command buffer may start any.
#pragma once

#include "formulas/range.h"

#include <cstdint>

namespace engine::cpu {

// PYMPSNN_THREADS, or else the processors that this process may use, within any quota of its container.
size_t thread_count();

// Which thread runs the current task, below thread_count(). It is 0 outside a task.
size_t this_thread();

// For the child of a fork, in which the threads no longer exist.
void forget_threads();

// Wakes the threads, and has one of them call the function in a few dozen microseconds, or else once it is
// idle. Returns false if there is no such thread. Only while no command buffer is running.
bool call_soon(void (*function)());

// For a scope, whatever this thread has chosen: rounding to nearest, no traps, and denormals flushed to zero.
// Those are many times slower on some processors, and Apple's GPUs flush them too.
class FloatMode {
public:
    FloatMode();
    ~FloatMode();

private:
    uint64_t saved_;
};

// Floats that belong to one thread for the length of one task.
constexpr size_t scratch_floats = 96 * 1024;

using Task = void (*)(const void *context, size_t index, float *scratch);
void run_tasks(size_t count, Task task, const void *context);

// Calls body(index, workspace) for each index. The body must not throw.
template <class Body>
void parallel_tasks(size_t count, const Body &body) {
    run_tasks(
        count,
        [](const void *b, size_t index, float *scratch) { (*static_cast<const Body *>(b))(index, scratch); },
        &body);
}

// Calls body(begin, end) on pieces of [0, count), where one item costs about `weight` simple operations.
template <class Body>
void parallel_ranges(size_t count, size_t weight, const Body &body) {
    const size_t chunk = std::max<size_t>(1, 16384 / std::max<size_t>(1, weight));
    parallel_tasks(ceil_div(count, chunk),
                   [&](size_t index, float *) { body(index * chunk, std::min(count, (index + 1) * chunk)); });
}

} // namespace engine::cpu
