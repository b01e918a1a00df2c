#include "runtime/queue.h"

#include "base/thread_pool.h"
#include "runtime/device.h"
#include "runtime/profile.h"

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdio>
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
// A wait for a GPU goes in turns, between which a fork may happen.
constexpr double turn_seconds = 0.01;
constexpr double polling_seconds = 0.01;
constexpr std::chrono::microseconds poll_interval{150};

double now() {
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

struct Job {
    std::vector<Piece> work;
    mpsnn_completion completion;
    void *context;
    std::shared_ptr<Profile> profile; // null unless it is timed
    size_t done = 0;                  // pieces
    double start = 0;
    mpsnn_status outcome = MPSNN_OK;
    char error[256] = "";

    // The first failure stands.
    template <class Body>
    void attempt(const Body &body) {
        const auto fail = [&](mpsnn_status status, const char *before, const char *message) {
            if (outcome == MPSNN_OK)
                std::snprintf(error, sizeof error, "%s%s", before, message);
            outcome = outcome == MPSNN_OK ? status : outcome;
        };
        try {
            body();
        } catch (const Refusal &refusal) {
            fail(MPSNN_ERROR_VALUE, "", refusal.message);
        } catch (const std::bad_alloc &) {
            fail(MPSNN_ERROR_MEMORY, "", "the engine ran out of memory; use a smaller batch");
        } catch (const std::exception &failure) {
            fail(MPSNN_ERROR_BACKEND, "the engine could not run its work: ", failure.what());
        }
    }
};

struct Runner;
thread_local const Runner *completes_here = nullptr;

// Never destroyed, so that a process can exit with work in flight.
struct Queues {
    std::mutex mutex; // it covers every runner and every profile
    std::condition_variable paused;
    std::list<Runner> runners;
    std::atomic<int> forks{0}; // that wait for a pause
    std::shared_ptr<Profile> profile;
    bool is_recording = false;
};
Queues *queues = nullptr;

// Of one device.
struct Runner {
    explicit Runner(Device &its_device) : device(its_device) {}

    Device &device;
    std::condition_variable has_work;
    std::list<Job> jobs;
    bool is_taken = false;      // a thread is running the first job
    bool is_completing = false; // and has done its work
    bool started = false;
    // For a while after a commit, a GPU's thread looks for work by itself. Waking it would cost a short step
    // more than its launch, and a wait usually follows and does the work.
    double polls_until = 0;
    bool is_polling = false;

    bool has_free_job() const { return !jobs.empty() && !is_taken && !queues->forks; }

    void start() {
        if (!started)
            std::thread(&Runner::serve, this).detach();
        started = true;
    }

    void run(Piece &piece, Profile *timed) {
        const double start = timed ? now() : 0;
        piece.run();
        piece.run = nullptr; // frees the temporaries that it was the last to use
        if (!timed)
            return;
        device.finish(INFINITY);
        device.begin();
        const double seconds = now() - start;
        const std::lock_guard lock(queues->mutex);
        timed->add(piece, seconds);
    }

    // Goes on while may_spend(seconds) allows. Returns whether the job is ready to complete.
    template <class MaySpend>
    bool run(Job &job, const MaySpend &may_spend) {
        if (job.start == 0)
            job.start = now();
        const Device::Use use(device, true);
        bool is_paused = false;
        const auto pauses = [&](double seconds) { return is_paused = queues->forks || !may_spend(seconds); };
        job.attempt([&] {
            const cpu::FloatMode mode;
            device.begin();
            for (; job.done < job.work.size() && !pauses(device.nominal_seconds(job.work[job.done].cost));
                 job.done++)
                run(job.work[job.done], job.profile.get());
        });
        if (is_paused)
            return false;
        job.work.clear();
        job.attempt([&] {
            while (!device.finish(turn_seconds) && !pauses(0)) {
            }
        });
        return !is_paused;
    }

    template <class MaySpend>
    void take_first_job(std::unique_lock<std::mutex> &lock, const MaySpend &may_spend) {
        Job &job = jobs.front();
        is_taken = true;
        lock.unlock();
        const bool is_done = run(job, may_spend);
        lock.lock();
        queues->paused.notify_all();
        if (is_done) {
            is_completing = true;
            completes_here = this;
            lock.unlock();
            job.completion(job.context, job.outcome, job.outcome == MPSNN_OK ? nullptr : job.error, job.start,
                           now());
            lock.lock();
            is_completing = false;
            completes_here = nullptr;
            jobs.pop_front();
        }
        is_taken = false;
    }

    [[noreturn]] void serve() {
        for (std::unique_lock lock(queues->mutex);;) {
            if (has_free_job())
                take_first_job(lock, [](double) { return true; });
            else if ((is_polling = now() < polls_until))
                has_work.wait_for(lock, poll_interval);
            else
                has_work.wait(lock);
            is_polling = false;
        }
    }
};

void wake_if_needed(std::unique_lock<std::mutex> lock) {
    Runner *last = nullptr; // which is nearly always the only one, and is spared a wait for the lock
    for (Runner &runner : queues->runners)
        if (Runner *other =
                runner.has_free_job() && !runner.is_polling ? std::exchange(last, &runner) : nullptr)
            other->has_work.notify_one();
    lock.unlock();
    if (last)
        last->has_work.notify_one();
}

// A fork waits for the current piece only. It must not wait for a completion, whose handlers may need what
// the forking thread holds, such as Python's lock.
void pause_for_fork() {
    std::unique_lock lock(queues->mutex);
    queues->forks++;
    queues->paused.wait(lock, [] {
        return std::all_of(queues->runners.begin(), queues->runners.end(),
                           [](const Runner &runner) { return !runner.is_taken || runner.is_completing; });
    });
    lock.release();
}

void resume_parent() {
    queues->forks--;
    wake_if_needed(std::unique_lock(queues->mutex, std::adopt_lock));
}

// The child keeps the jobs but has none of our threads, unless a handler forked. It starts new ones when
// needed, and repeats a completion that was under way.
void resume_child() {
    new (&queues->paused) std::condition_variable;
    queues->forks = 0;
    for (Runner &runner : queues->runners) {
        new (&runner.has_work) std::condition_variable;
        runner.is_polling = false;
        runner.started = runner.is_taken = runner.is_completing = completes_here == &runner;
    }
    queues->mutex.unlock();
    cpu::forget_threads();
}

void start_once() {
    queues = new Queues;
    pthread_atfork(pause_for_fork, resume_parent, resume_child);
}

std::unique_lock<std::mutex> lock_queues() {
    static std::once_flag once;
    std::call_once(once, start_once);
    return std::unique_lock(queues->mutex);
}

Runner &runner_of(Device &device) {
    for (Runner &runner : queues->runners)
        if (&runner.device == &device)
            return runner;
    return queues->runners.emplace_back(device);
}

} // namespace

void commit(Commands &commands, mpsnn_completion completion, void *context) {
    auto lock = lock_queues();
    Runner &runner = runner_of(*commands.device);
    runner.start();
    runner.jobs.push_back({{}, completion, context, queues->is_recording ? queues->profile : nullptr});
    runner.jobs.back().work.swap(commands.work);
    if (runner.device.has_own_memory())
        runner.polls_until = now() + polling_seconds;
    // Most commits are followed at once by a wait, which then does the work, so the runner sleeps a little
    // longer.
    if (&runner.device == &cpu::device() && runner.jobs.size() == 1 &&
        cpu::call_soon([] { wake_if_needed(lock_queues()); }))
        return;
    wake_if_needed(std::move(lock));
}

void lend_thread(const void *context, double seconds) {
    auto lock = lock_queues();
    for (Runner &runner : queues->runners) {
        try {
            runner.start(); // in the child of a fork
        } catch (const std::exception &) {
            // The next wait tries again.
        }
        if (seconds > 0 && runner.has_free_job() && runner.jobs.front().context == context)
            runner.take_first_job(lock, [&, end = now() + seconds](double nominal) {
                return nominal <= std::min(seconds, longest_piece) && now() < end;
            });
    }
    wake_if_needed(std::move(lock));
}

bool record_profile(bool is_on) {
    const auto lock = lock_queues();
    if (is_on && !queues->is_recording)
        queues->profile = std::make_shared<Profile>();
    return std::exchange(queues->is_recording, is_on);
}

std::vector<mpsnn_profile_entry> read_profile() {
    const auto lock = lock_queues();
    return queues->profile ? queues->profile->entries() : std::vector<mpsnn_profile_entry>();
}

} // namespace engine
