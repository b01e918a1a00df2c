// The progress of one command buffer. The back end's thread reports to it without taking the core's lock.
#pragma once

#include "runtime/device.h"

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>

namespace core {

class ShadowCopy;

// Something that other threads change and that a call can wait for. All share one mutex, which a fork takes.
class Condition {
public:
    // The end of a wait that may take several turns. A negative time has no end.
    struct Deadline {
        explicit Deadline(double seconds);
        double seconds_left() const;
        std::optional<std::chrono::steady_clock::time_point> at;
    };

    Condition();
    ~Condition();

    // Calls `ready` under the mutex until it is true. Drops the core's lock meanwhile, and calls any
    // `prepare` before it sleeps. A wait without an end goes in turns, and checks for interrupts between
    // them.
    void wait(const Deadline &deadline, const std::function<bool()> &ready,
              const std::function<void(const Deadline &interval)> &prepare = nullptr);

    template <class Body>
    void change(Body body) {
        {
            const auto held = lock();
            body();
        }
        changed_.notify_all();
    }

private:
    std::unique_lock<std::mutex> lock();
    void forget_parents_waiters();

    std::condition_variable changed_;
    uint64_t forks_; // how many had led to this process when `changed_` was made
};

// Lets a handler on the core's own thread wait for work to run, since the device does not wait for that
// thread.
class DeviceWait {
public:
    DeviceWait();
    DeviceWait(const DeviceWait &) = delete;
    ~DeviceWait();

private:
    bool was_in_handler_;
};

// The child of a fork leaves the work that it inherited alone until it shows an interest. May drop the lock.
void resume_inherited_work();

// While one exists, other threads' commits wait. See mpsnn_with_commits_paused().
class CommitPause {
public:
    CommitPause(); // drops the lock while it waits for another pause, and for updates on the CPU
    CommitPause(const CommitPause &) = delete;
    ~CommitPause();

    static bool is_held(); // by this thread
    // Returns once no other thread holds one. That lasts until this thread next drops the lock.
    static void await_end();

private:
    void end();
};

// How many of a queue's command buffers are unfinished.
struct QueueCounters {
    Condition signal;
    std::atomic<uint32_t> open{0}, committed{0};
};

class Submission {
public:
    enum class Stage {
        Open,
        Abandoned,
        Committed,
        Finished,
        HandlersDone
    }; // settled: its handlers have run too

    explicit Submission(Ref<QueueCounters> counters);
    ~Submission();

    Stage stage() const { return stage_; }
    bool has_failed() const { return stage_ >= Stage::Finished && outcome != MPSNN_OK; }
    bool shares_queue(const Submission &other) const { return counters_ == other.counters_; }
    void wait(Stage wanted, const Condition::Deadline &deadline);
    // Whether the device is done with it, and `outcome` is set. It may still be held at the committed stage.
    bool has_run() const { return has_run_; }
    void wait_until_run(const Condition::Deadline &deadline);
    // Holds it, and the later ones of its device, until `other` has run too. Returns false if it is too late.
    bool finish_after(const Ref<Submission> &other);
    void abandon();
    // Throws `update_failure`, once.
    void report_update_failure();
    // The one step of a commit that may fail and leave the buffer open, so it comes before any change.
    static void take_ticket(const Ref<Submission> &self, const Device &device);
    // Follows `take_ticket`. Returns the buffer that follows, if one is wanted.
    static Native commit(const Ref<Submission> &self, const Native &commands, bool continues);

    // Only while open.
    std::vector<Native> kept;
    std::vector<std::function<void(mpsnn_status)>> handlers;
    std::vector<ShadowCopy *> downloads; // of buffers among `kept`
    bool has_user_handler = false;       // a handler does, and not just an inbox
    bool is_internal = false;            // no program can see it
    // Only once it has run.
    mpsnn_status outcome = MPSNN_OK;
    std::string error;
    double start_time = 0, end_time = 0;
    std::exception_ptr update_failure; // of an update on the CPU. The core's lock covers it
    uint32_t updates_due = 0;          // handlers with such updates, which have yet to return

private:
    static void complete(void *ticket, mpsnn_status status, const char *message, double start, double end);
    void finish(mpsnn_status status, const char *message, double start, double end);
    void run_handlers();
    void wait(const Condition::Deadline &deadline, const std::function<bool()> &ready);
    static void start_handler_thread();
    [[noreturn]] static void run_deferred_handlers();

    Ref<QueueCounters> counters_;
    void *ticket_ = nullptr; // by which the back end knows it
    std::atomic<bool> has_run_{false};
    bool needs_handler_thread_ = false;
    std::vector<Ref<Submission>> awaited_; // see finish_after()
    Submission *next_deferred_ = nullptr;
    uint32_t *deferred_on_device_ = nullptr; // null if it is never deferred
    size_t handlers_started_ = 0;
    bool may_finish_anywhere_ = false; // it was committed without handlers
    Condition signal_;
    std::atomic<Stage> stage_{Stage::Open};
};

// The command buffers that still have work for one object, or that had the latest.
class PendingWork {
public:
    void add(const Ref<Submission> &submission);
    void forget_finished();
    // Whether any work has been done or is still to come.
    bool exists() const;
    // Whether any work is sure to run before the later part of `reader`.
    bool precedes(const Submission &reader) const;
    bool includes(const Submission &submission) const;
    bool has_committed() const;
    bool is_over() const;
    bool has_uncommitted(const Submission *except = nullptr) const;
    // Waits for all that is committed. Returns one that failed, if any did.
    Ref<Submission> wait(const Condition::Deadline &deadline) const;
    // Waits for the committed work that the order of `reader`'s queue does not cover.
    void wait_for_other_queues(const Submission &reader) const;

private:
    std::vector<Ref<Submission>> list_;
    bool had_work_ = false;
};

} // namespace core
