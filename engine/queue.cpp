#include "queue.h"

#include "cpu/isa.h"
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

// A thread that waits takes no piece with a longer nominal time, so that Ctrl-C is heard within a second even
// if that is several times too short.
constexpr double longest_piece = 0.1;

double now() {
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// On one slow core.
double nominal_seconds(const Cost &cost) {
    const double flops_per_second =
        cpu::isa().uses_reference ? 5e8 : 3e9 * static_cast<double>(cpu::isa().lanes);
    return cost.flops / flops_per_second + cost.values * 2e-9;
}

struct Job {
    std::vector<Piece> work;
    mpsnn_completion completion;
    void *context;
    std::shared_ptr<Profile> profile; // null unless it is timed
    size_t done = 0;                  // pieces
    double start = 0;
};

// Never destroyed, so that a process can exit with work in flight.
struct Runner {
    std::mutex mutex;
    std::condition_variable has_work, idle;
    std::list<Job> jobs;
    bool is_taken = false; // a thread is running the first job
    bool started = false;
    std::shared_ptr<Profile> profile; // the mutex covers every profile
    bool is_recording = false;

    bool has_free_job() const { return !jobs.empty() && !is_taken; }

    void run(Piece &piece, Profile *timed) {
        const double start = timed ? now() : 0;
        piece.run();
        piece.run = nullptr; // frees the temporaries that it was the last to use
        if (timed) {
            const double seconds = now() - start;
            const std::lock_guard lock(mutex);
            timed->add(piece, seconds);
        }
    }

    // Goes on until it meets a piece that it may not run. Returns whether the job has completed.
    template <class MayRun>
    bool run(Job &job, const MayRun &may_run) {
        if (job.done == 0)
            job.start = now();
        mpsnn_status outcome = MPSNN_OK;
        const char *error = nullptr;
        try {
            const cpu::FloatMode mode;
            for (; job.done < job.work.size(); job.done++) {
                if (!may_run(job.work[job.done]))
                    return false;
                run(job.work[job.done], job.profile.get());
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
        job.completion(job.context, outcome, error, job.start, now());
        return true;
    }

    template <class MayRun>
    void take_first_job(std::unique_lock<std::mutex> &lock, const MayRun &may_run) {
        Job &job = jobs.front();
        is_taken = true;
        lock.unlock();
        const bool has_completed = run(job, may_run);
        lock.lock();
        is_taken = false;
        if (has_completed)
            jobs.pop_front();
        if (jobs.empty())
            idle.notify_all();
    }

    void wake_if_needed(std::unique_lock<std::mutex> lock) {
        const bool is_needed = has_free_job();
        lock.unlock();
        if (is_needed)
            has_work.notify_one();
    }

    [[noreturn]] void serve() {
        for (std::unique_lock lock(mutex);;) {
            has_work.wait(lock, [&] { return has_free_job(); });
            take_first_job(lock, [](const Piece &) { return true; });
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
    auto lock = lock_runner();
    if (!runner->started) {
        std::thread(&Runner::serve, runner).detach();
        runner->started = true;
    }
    runner->jobs.push_back({{}, completion, context, runner->is_recording ? runner->profile : nullptr});
    runner->jobs.back().work.swap(commands.work);
    // Most commits are followed at once by a wait, which then does the work, so the runner sleeps a little
    // longer.
    if (runner->jobs.size() == 1 && cpu::call_soon([] { runner->wake_if_needed(lock_runner()); }))
        return;
    runner->wake_if_needed(std::move(lock));
}

void lend_thread(const void *context, double seconds) {
    auto lock = lock_runner();
    if (seconds > 0 && runner->has_free_job() && runner->jobs.front().context == context)
        runner->take_first_job(lock, [&, end = now() + seconds](const Piece &piece) {
            return nominal_seconds(piece.cost) <= std::min(seconds, longest_piece) && now() < end;
        });
    runner->wake_if_needed(std::move(lock));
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
