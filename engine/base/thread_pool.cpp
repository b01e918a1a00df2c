// A work-stealing thread pool whose idle threads spin briefly and then sleep.
#include "base/thread_pool.h"

#include "base/cpu_quota.h"
#include "base/memory.h"
#include "full_stack.h"

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <sched.h>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#if defined(__APPLE__)
#include <sys/sysctl.h>
#endif
#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace engine::cpu {
namespace {

using Clock = std::chrono::steady_clock;

constexpr long max_threads = 1024;
// The spin time bridges the gap between two kernels, or Python's work between two training steps. It is short
// enough that an idle engine uses no CPU.
constexpr std::chrono::microseconds spin_time{1000};
// This delay gives Python time to get from a commit to its wait.
constexpr std::chrono::microseconds call_delay{50};

thread_local size_t own_index = 0;

size_t choose_thread_count() {
    if (const char *text = std::getenv("PYMPSNN_THREADS"); text && *text) {
        char *end = nullptr;
        const long count = std::strtol(text, &end, 10);
        if (*end || count < 1 || count > max_threads)
            throw std::invalid_argument("PYMPSNN_THREADS is '" + std::string(text) +
                                        "'; it must be a whole number from 1 to " +
                                        std::to_string(max_threads));
        return static_cast<size_t>(count);
    }
#if defined(__linux__)
    if (cpu_set_t allowed; sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        return std::min(static_cast<size_t>(CPU_COUNT(&allowed)), processor_quota());
#elif defined(__APPLE__)
    // Every parallel loop ends by waiting for its last task, which an efficiency core would hold up.
    if (const size_t cores = performance_cores(sysctlbyname))
        return cores;
#endif
    return std::min<size_t>(std::max(1u, std::thread::hardware_concurrency()), processor_quota());
}

// Spins for a few microseconds. If that is not enough, yields the core, which the awaited thread may need.
template <class Ready>
bool spin(const Ready &is_ready) {
    for (int i = 0; i < 256; i++) {
        if (is_ready())
            return true;
#if defined(__x86_64__)
        _mm_pause();
#elif defined(__aarch64__)
        asm volatile("isb");
#endif
    }
    std::this_thread::yield();
    return false;
}

// Each thread owns an equal range of the tasks, so it meets the same data in consecutive kernels. A thread
// that finishes its range steals from the others, so no one waits for a thread that is still asleep.
class ThreadPool {
public:
    ThreadPool()
        : threads_(thread_count()), task_ranges_(new TaskRange[threads_]),
          scratch_(threads_ * scratch_floats * sizeof(float)) {}

    void start() {
        try {
            for (size_t thread = 1; thread < threads_; thread++) {
                pthread_detach(start_with_full_stack([this, thread] { serve(thread); }));
                has_threads_ = true;
            }
        } catch (const std::exception &) {
            // The running threads steal the tasks of those that could not start.
        }
    }

    void run(size_t count, Task task, const void *context) {
        if (count <= 1 || threads_ == 1) {
            for (size_t index = 0; index < count; index++)
                task(context, index, scratch_.floats());
            return;
        }
        task_ = task;
        context_ = context;
        unfinished_.store(count, std::memory_order_relaxed);
        const size_t team = std::min(count, threads_);
        for (size_t thread = team; thread-- > 0;)
            task_ranges_[thread].range.store((count * thread / team) << 32 | count * (thread + 1) / team,
                                             std::memory_order_release);
        start_round();
        work(0, team);
        while (!spin([&] { return unfinished_ == 0; })) {
        }
    }

    bool call_soon(void (*function)()) {
        if (has_threads_) {
            due_ = Clock::now() + call_delay;
            delayed_call_ = function;
            start_round();
        }
        return has_threads_;
    }

private:
    struct alignas(128) TaskRange {
        std::atomic<uint64_t> range{0}; // the next task in the high 32 bits, and the end in the low 32

        static uint64_t size(uint64_t range) { return (range & UINT32_MAX) - (range >> 32); }
    };

    void start_round() {
        round_++;
        if (sleepers_ > 0) {
            mutex_.lock(); // no sleeper can then be between its test and its wait
            mutex_.unlock();
            wake_.notify_all();
        }
    }

    // Runs the thread's own tasks, and then steals from the next `ranges - 1` threads.
    void work(size_t thread, size_t ranges) {
        float *scratch = scratch_.floats() + thread * scratch_floats;
        size_t finished = 0;
        for (size_t step = 0; step < ranges; step++) {
            auto &range = task_ranges_[(thread + step) % threads_].range;
            for (uint64_t seen = range; TaskRange::size(seen) > 0; seen = range) {
                const bool own = step == 0;
                if (!range.compare_exchange_weak(seen, own ? seen + (uint64_t{1} << 32) : seen - 1))
                    continue;
                task_(context_, own ? seen >> 32 : (seen & UINT32_MAX) - 1, scratch);
                finished++;
            }
        }
        if (finished)
            unfinished_ -= finished;
    }

    [[noreturn]] void serve(size_t thread) {
        const FloatMode mode;
        own_index = thread;
        // Tasks that come one to a thread are not worth a look at every other thread's range.
        for (;;)
            work(thread, await_tasks(task_ranges_[thread]) > 1 ? threads_ : 1);
    }

    // Returns the number of tasks that have come. A loop that leaves this thread out still keeps it awake.
    uint64_t await_tasks(const TaskRange &own) {
        uint64_t tasks = 0, seen = round_;
        const auto has_tasks = [&] { return (tasks = TaskRange::size(own.range)) > 0; };
        for (auto until = Clock::now() + spin_time; !spin(has_tasks);) {
            const auto now = Clock::now();
            if (delayed_call_ && now >= due_.load())
                if (const auto call = delayed_call_.exchange(nullptr))
                    call();
            if (const uint64_t round = round_; std::exchange(seen, round) != round)
                until = now + spin_time;
            else if (now >= until && !delayed_call_) {
                std::unique_lock lock(mutex_);
                sleepers_++;
                wake_.wait(lock, [&] { return round_ != seen; });
                sleepers_--;
            }
        }
        return tasks;
    }

    const size_t threads_;
    std::unique_ptr<TaskRange[]> task_ranges_;
    Memory scratch_;
    bool has_threads_ = false;
    // To avoid false sharing, what idle threads read and what busy threads write are on separate cache lines.
    alignas(128) Task task_ = nullptr;
    const void *context_ = nullptr;
    alignas(128) std::atomic<uint64_t> round_{0};
    std::atomic<void (*)()> delayed_call_{nullptr};
    std::atomic<Clock::time_point> due_{Clock::time_point()};
    std::atomic<size_t> sleepers_{0};
    alignas(128) std::atomic<size_t> unfinished_{0};
    alignas(128) std::mutex mutex_;
    std::condition_variable wake_;
};

ThreadPool *pool = nullptr; // never destroyed: its threads run until the process ends

#if defined(__x86_64__)
constexpr uint64_t engine_mode = 0x1F80 | 0x8040; // the default, plus flush-to-zero and denormals-are-zero
uint64_t float_mode() { return _mm_getcsr(); }
void set_float_mode(uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
constexpr uint64_t engine_mode = uint64_t{1} << 24;
uint64_t float_mode() {
    uint64_t mode;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
void set_float_mode(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
constexpr uint64_t engine_mode = 0;
uint64_t float_mode() { return 0; }
void set_float_mode(uint64_t) {}
#endif

} // namespace

size_t thread_count() {
    static const size_t count = choose_thread_count();
    return count;
}

size_t this_thread() { return own_index; }

void forget_threads() { pool = nullptr; }

bool call_soon(void (*function)()) { return pool && pool->call_soon(function); }

#if MPSNN_STANDIN
// The Metal stand-in computes with this engine, and can imitate a GPU that rounds otherwise.
extern "C" __attribute__((weak, visibility("default"))) void metal_standin_set_rounding();
#endif

FloatMode::FloatMode() : saved_(float_mode()) {
    set_float_mode(engine_mode);
#if MPSNN_STANDIN
    if (metal_standin_set_rounding)
        metal_standin_set_rounding();
#endif
}

FloatMode::~FloatMode() { set_float_mode(saved_); }

void run_tasks(size_t count, Task task, const void *context) {
    if (!pool) {
        pool = new ThreadPool;
        pool->start();
    }
    pool->run(count, task, context);
}

} // namespace engine::cpu
