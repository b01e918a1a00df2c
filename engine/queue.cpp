#include "queue.h"

#include "cpu/threads.h"
#include "profile.h"

#include <chrono>
#include <condition_variable>
#include <list>
#include <mutex>
#include <pthread.h>
#include <thread>
#include <utility>

namespace engine {
namespace {

struct Job {
    std::vector<Piece> work;
    mpsnn_completion completion;
    void *context;
    std::shared_ptr<Profile> profile; // null unless it is timed
};

double now() {
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// Never destroyed, so that a process can exit with work in flight.
struct Runner {
    std::mutex mutex;
    std::condition_variable has_work, idle;
    std::list<Job> jobs; // the first is the running one
    bool started = false;
    std::shared_ptr<Profile> profile; // the mutex covers every profile
    bool is_recording = false;

    void run(Job &job) {
        const double start = now();
        mpsnn_status outcome = MPSNN_OK;
        const char *error = nullptr;
        try {
            const cpu::FlushDenormals flush;
            for (Piece &piece : job.work) {
                const double before = job.profile ? now() : 0;
                piece.run();
                piece.run = nullptr; // frees the temporaries that it was the last to use
                if (job.profile) {
                    const double seconds = now() - before;
                    const std::lock_guard lock(mutex);
                    job.profile->add(piece, seconds);
                }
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

std::unique_lock<std::mutex> lock_runner() {
    static std::once_flag once;
    std::call_once(once, start_once);
    return std::unique_lock(runner->mutex);
}

} // namespace

void commit(Commands &commands, mpsnn_completion completion, void *context) {
    {
        const auto lock = lock_runner();
        if (!runner->started) {
            std::thread(&Runner::serve, runner).detach();
            runner->started = true;
        }
        runner->jobs.push_back({{}, completion, context, runner->is_recording ? runner->profile : nullptr});
        runner->jobs.back().work.swap(commands.work);
    }
    runner->has_work.notify_one();
}

bool record_profile(bool is_on) {
    const auto lock = lock_runner();
    if (is_on && !runner->is_recording)
        runner->profile = std::make_shared<Profile>();
    return std::exchange(runner->is_recording, is_on);
}

std::vector<mpsnn_profile_entry> read_profile() {
    const auto lock = lock_runner();
    return runner->profile ? runner->profile->entries() : std::vector<mpsnn_profile_entry>();
}

} // namespace engine
