#include "queue.h"

#include "cpu/threads.h"

#include <chrono>
#include <condition_variable>
#include <list>
#include <mutex>
#include <pthread.h>
#include <thread>

namespace engine {
namespace {

struct Job {
    std::vector<std::function<void()>> work;
    mpsnn_completion completion;
    void *context;
};

double now() {
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void run(Job &job) {
    const double start = now();
    mpsnn_status outcome = MPSNN_OK;
    const char *error = nullptr;
    try {
        const cpu::FlushDenormals flush;
        for (auto &piece : job.work) {
            piece();
            piece = nullptr; // frees the temporaries that it was the last to use
        }
    } catch (const Refusal &refusal) {
        outcome = MPSNN_ERROR_VALUE;
        error = refusal.message;
    } catch (const std::bad_alloc &) {
        outcome = MPSNN_ERROR_MEMORY;
        error = "the engine ran out of memory; use a smaller batch";
    } catch (const std::exception &) {
        outcome = MPSNN_ERROR_BACKEND;
        error = "the engine could not run its work";
    }
    job.work.clear();
    job.completion(job.context, outcome, error, start, now());
}

// Never destroyed, so that a process can exit with work in flight.
struct Runner {
    std::mutex mutex;
    std::condition_variable has_work, idle;
    std::list<Job> jobs; // the first is the running one
    bool started = false;

    [[noreturn]] void serve() {
        for (std::unique_lock lock(mutex);;) {
            has_work.wait(lock, [&] { return !jobs.empty(); });
            Job &job = jobs.front();
            lock.unlock();
            run(job);
            lock.lock();
            jobs.pop_front();
            if (jobs.empty())
                idle.notify_all();
        }
    }
};

Runner *runner = nullptr;

// A fork waits for committed work. The child has none of our threads, so it starts new ones when needed.
void start_once() {
    runner = new Runner;
    pthread_atfork(
        [] {
            std::unique_lock lock(runner->mutex);
            runner->idle.wait(lock, [] { return runner->jobs.empty(); });
            lock.release();
        },
        [] { runner->mutex.unlock(); },
        [] {
            runner = new (runner) Runner;
            cpu::forget_threads();
        });
}

} // namespace

void commit(Commands &commands, mpsnn_completion completion, void *context) {
    static std::once_flag once;
    std::call_once(once, start_once);
    {
        const std::lock_guard lock(runner->mutex);
        if (!runner->started) {
            std::thread(&Runner::serve, runner).detach();
            runner->started = true;
        }
        runner->jobs.push_back({{}, completion, context});
        runner->jobs.back().work.swap(commands.work);
    }
    runner->has_work.notify_one();
}

} // namespace engine
