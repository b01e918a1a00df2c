#include "queue.h"

#include "cpu/isa.h"
#include "cpu/threads.h"
#include "profile.h"

#include <atomic>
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
    mpsnn_status outcome = MPSNN_OK;
    const char *error = nullptr;
};

thread_local bool completes_here = false;

// Never destroyed, so that a process can exit with work in flight.
struct Runner {
    std::mutex mutex;
    std::condition_variable has_work, paused;
    std::list<Job> jobs;
    bool is_taken = false;      // a thread is running the first job
    bool is_completing = false; // and has done its work
    bool started = false;
    std::atomic<int> forks{0};        // that wait for a pause
    std::shared_ptr<Profile> profile; // the mutex covers every profile
    bool is_recording = false;

    bool has_free_job() const { return !jobs.empty() && !is_taken && !forks; }

    void start() {
        if (!started)
            std::thread(&Runner::serve, this).detach();
        started = true;
    }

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

    // Goes on until it meets a piece that it may not run. Returns whether the job is ready to complete.
    template <class MayRun>
    bool run(Job &job, const MayRun &may_run) {
        if (job.done == 0)
            job.start = now();
        mpsnn_status &outcome = job.outcome;
        const char *&error = job.error;
        try {
            const cpu::FloatMode mode;
            for (; job.done < job.work.size(); job.done++) {
                if (forks || !may_run(job.work[job.done]))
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
        return true;
    }

    template <class MayRun>
    void take_first_job(std::unique_lock<std::mutex> &lock, const MayRun &may_run) {
        Job &job = jobs.front();
        is_taken = true;
        lock.unlock();
        const bool is_done = run(job, may_run);
        lock.lock();
        paused.notify_all();
        if (is_done) {
            is_completing = completes_here = true;
            lock.unlock();
            job.completion(job.context, job.outcome, job.error, job.start, now());
            lock.lock();
            is_completing = completes_here = false;
            jobs.pop_front();
        }
        is_taken = false;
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

// A fork waits for the current piece only. It must not wait for a completion, whose handlers may need what
// the forking thread holds, such as Python's lock.
void pause_for_fork() {
    std::unique_lock lock(runner->mutex);
    runner->forks++;
    runner->paused.wait(lock, [] { return !runner->is_taken || runner->is_completing; });
    lock.release();
}

void resume_parent() {
    runner->forks--;
    runner->wake_if_needed(std::unique_lock(runner->mutex, std::adopt_lock));
}

// The child keeps the jobs but has none of our threads, unless a handler forked. It starts new ones when
// needed, and repeats a completion that was under way.
void resume_child() {
    new (&runner->has_work) std::condition_variable;
    new (&runner->paused) std::condition_variable;
    runner->forks = 0;
    runner->started = runner->is_taken = runner->is_completing = completes_here;
    runner->mutex.unlock();
    cpu::forget_threads();
}

void start_once() {
    runner = new Runner;
    pthread_atfork(pause_for_fork, resume_parent, resume_child);
}

std::unique_lock<std::mutex> lock_runner() {
    static std::once_flag once;
    std::call_once(once, start_once);
    return std::unique_lock(runner->mutex);
}

} // namespace

void commit(Commands &commands, mpsnn_completion completion, void *context) {
    auto lock = lock_runner();
    runner->start();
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
    try {
        runner->start(); // in the child of a fork
    } catch (const std::exception &) {
        // The next wait tries again.
    }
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
