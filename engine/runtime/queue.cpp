// One queue and one background thread for each device, with the handlers that keep them safe across a fork.
#include "runtime/queue.h"

#include "base/thread_pool.h"
#include "full_stack.h"
#include "runtime/device.h"
#include "runtime/profile.h"

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <list>
#include <mutex>
#include <pthread.h>
#include <utility>

namespace engine {
namespace {

// A waiting caller never runs a command with a longer estimate. Ctrl-C is then handled within a second, even
// if the estimate is several times too low.
constexpr double max_command_seconds = 0.1;
// It checks its deadline after commands whose estimates add up to this, and before each that has no estimate.
constexpr double clock_seconds = 50e-6, least_command_seconds = 1e-6;
// A wait for a GPU is cut into slices, so that a fork can happen between them.
constexpr double wait_slice_seconds = 0.01;
constexpr double polling_seconds = 0.01, short_seconds = 0.001;
constexpr std::chrono::microseconds poll_interval{150};

double now() {
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// A committed command buffer.
struct Job {
    std::vector<Command> commands;
    mpsnn_completion completion;
    void *context;
    std::shared_ptr<Profile> profile; // null unless the job is profiled
    size_t done = 0;                  // the number of finished commands
    double start = 0;
    mpsnn_status outcome = MPSNN_OK;
    char error[256] = "";

    // Runs `body`, and records the job's first failure.
    template <class Body>
    void attempt(const Body &body) {
        const auto fail = [&](mpsnn_status status, const char *before, const char *message) {
            if (outcome == MPSNN_OK)
                std::snprintf(error, sizeof error, "%s%s", before, message);
            outcome = outcome == MPSNN_OK ? status : outcome;
        };
        try {
            body();
        } catch (const ValueError &refusal) {
            fail(MPSNN_ERROR_VALUE, "", refusal.message);
        } catch (const std::bad_alloc &) {
            fail(MPSNN_ERROR_MEMORY, "", "the engine ran out of memory; use a smaller batch");
        } catch (const std::exception &failure) {
            fail(MPSNN_ERROR_BACKEND, "the engine could not run its work: ", failure.what());
        }
    }
};

// Whether the job costs less than the polling that may spare it a wake-up.
bool is_short(const Job &job, const Device &device) {
    Cost total{};
    for (const Command &command : job.commands)
        total = {total.flops + command.cost.flops, total.values + command.cost.values};
    return device.estimated_seconds(total) < short_seconds;
}

struct DeviceQueue;
// The queue whose completion handler this thread is running, if any.
thread_local const DeviceQueue *completing_queue = nullptr;

// Never destroyed, so that a process can exit with work in flight.
struct Queues {
    std::mutex mutex; // guards every queue and every profile
    std::condition_variable paused;
    std::list<DeviceQueue> by_device;
    std::atomic<int> forks{0}; // the number of forks that are waiting for the queues to pause
    std::shared_ptr<Profile> profile;
    bool is_recording = false;
};
Queues *queues = nullptr;

struct DeviceQueue {
    explicit DeviceQueue(Device &its_device) : device(its_device) {}

    Device &device;
    std::condition_variable has_work;
    std::list<Job> jobs;
    bool is_running = false;    // a thread is running the first job
    bool is_completing = false; // that thread is in the job's completion handler
    bool started = false;
    // Unless the pool can wake it later, the thread polls for jobs for a while after a short one or a GPU's.
    // Waking it would cost such a step more than its work does, and the caller's wait usually runs it anyway.
    double polls_until = 0;
    bool is_polling = false;

    bool has_free_job() const { return !jobs.empty() && !is_running && !queues->forks; }

    void start() {
        if (!started)
            pthread_detach(start_with_full_stack([this] { serve(); }));
        started = true;
    }

    void run(Command &command, Profile *timed) {
        const double start = timed ? now() : 0;
        profile_notes = {};
        command.run();
        command.run = nullptr; // frees the temporaries that this command used last
        if (!timed)
            return;
        device.finish(INFINITY);
        device.begin();
        const double seconds = now() - start;
        const std::lock_guard lock(queues->mutex);
        timed->add(command, seconds);
    }

    // Runs commands while may_spend(seconds) allows. Returns whether the job is ready to complete.
    template <class MaySpend>
    bool run(Job &job, const MaySpend &may_spend) {
        if (job.start == 0)
            job.start = now();
        const Device::Scope scope(device, true);
        bool is_paused = false;
        const auto pauses = [&](double seconds) { return is_paused = queues->forks || !may_spend(seconds); };
        job.attempt([&] {
            const cpu::FloatMode mode;
            device.begin();
            for (; job.done < job.commands.size() &&
                   !pauses(device.estimated_seconds(job.commands[job.done].cost));
                 job.done++)
                run(job.commands[job.done], job.profile.get());
        });
        if (is_paused)
            return false;
        job.commands.clear();
        job.attempt([&] {
            while (!device.finish(wait_slice_seconds) && !pauses(0)) {
            }
        });
        return !is_paused;
    }

    template <class MaySpend>
    void run_first_job(std::unique_lock<std::mutex> &lock, const MaySpend &may_spend) {
        Job &job = jobs.front();
        is_running = true;
        lock.unlock();
        const bool is_done = run(job, may_spend);
        lock.lock();
        queues->paused.notify_all();
        if (is_done) {
            is_completing = true;
            completing_queue = this;
            lock.unlock();
            job.completion(job.context, job.outcome, job.outcome == MPSNN_OK ? nullptr : job.error, job.start,
                           now());
            lock.lock();
            is_completing = false;
            completing_queue = nullptr;
            jobs.pop_front();
        }
        is_running = false;
    }

    [[noreturn]] void serve() {
        for (std::unique_lock lock(queues->mutex);;) {
            if (has_free_job())
                run_first_job(lock, [](double) { return true; });
            else if ((is_polling = now() < polls_until))
                has_work.wait_for(lock, poll_interval);
            else
                has_work.wait(lock);
            is_polling = false;
        }
    }
};

void wake_if_needed(std::unique_lock<std::mutex> lock) {
    DeviceQueue *last = nullptr; // usually the only one; it is woken after the unlock, so it need not wait
    for (DeviceQueue &queue : queues->by_device)
        if (DeviceQueue *other =
                queue.has_free_job() && !queue.is_polling ? std::exchange(last, &queue) : nullptr)
            other->has_work.notify_one();
    lock.unlock();
    if (last)
        last->has_work.notify_one();
}

// A fork waits only for the current command. It must not wait for a completion handler, which may need
// something that the forking thread holds, such as Python's GIL.
void pause_for_fork() {
    std::unique_lock lock(queues->mutex);
    queues->forks++;
    queues->paused.wait(lock, [] {
        return std::all_of(queues->by_device.begin(), queues->by_device.end(),
                           [](const DeviceQueue &queue) { return !queue.is_running || queue.is_completing; });
    });
    lock.release();
}

void resume_parent() {
    queues->forks--;
    wake_if_needed(std::unique_lock(queues->mutex, std::adopt_lock));
}

// The child keeps the jobs but has none of the engine's threads, unless a completion handler forked. It
// starts new threads when needed, and repeats a completion that was in progress.
void resume_child() {
    new (&queues->paused) std::condition_variable;
    queues->forks = 0;
    for (DeviceQueue &queue : queues->by_device) {
        new (&queue.has_work) std::condition_variable;
        queue.is_polling = false;
        queue.started = queue.is_running = queue.is_completing = completing_queue == &queue;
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

DeviceQueue &queue_of(Device &device) {
    for (DeviceQueue &queue : queues->by_device)
        if (&queue.device == &device)
            return queue;
    return queues->by_device.emplace_back(device);
}

} // namespace

void commit(CommandBuffer &command_buffer, mpsnn_completion completion, void *context, bool is_awaited) {
    auto lock = lock_queues();
    DeviceQueue &queue = queue_of(*command_buffer.device);
    queue.start();
    queue.jobs.push_back({{}, completion, context, queues->is_recording ? queues->profile : nullptr});
    queue.jobs.back().commands.swap(command_buffer.commands);
    if (is_awaited)
        return;
    // Most commits are followed at once by a wait, which runs the job, so wake the queue's thread late.
    const bool is_cpu = &queue.device == &cpu::device();
    if (is_cpu && queue.jobs.size() == 1 && cpu::call_soon([] { wake_if_needed(lock_queues()); }))
        return;
    if (!is_cpu || is_short(queue.jobs.back(), queue.device))
        queue.polls_until = now() + polling_seconds;
    wake_if_needed(std::move(lock));
}

void run_on_caller(const void *context, double seconds) {
    auto lock = lock_queues();
    for (DeviceQueue &queue : queues->by_device) {
        try {
            queue.start(); // needed in the child of a fork
        } catch (const std::exception &) {
            // The next wait tries again.
        }
        if (seconds <= 0 || !queue.has_free_job() || queue.jobs.front().context != context)
            continue;
        double unclocked = 0; // reading the clock costs more than a small command does
        queue.run_first_job(lock, [&, end = now() + seconds](double estimate) {
            if (estimate > std::min(seconds, max_command_seconds))
                return false;
            if (estimate > 0 && (unclocked += estimate + least_command_seconds) < clock_seconds)
                return true;
            unclocked = 0;
            return now() < end;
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
