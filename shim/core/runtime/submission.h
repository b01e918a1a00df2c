// The progress of one command buffer, and the means to wait for it. The back end's thread reports progress
// without taking the core's lock.
#pragma once

#include "runtime/device.h"

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>

namespace core {

class EarlyParts;
class ShadowCopy;

// A condition variable that is safe across fork(). All conditions share one mutex, which a fork takes.
class Condition {
public:
    // When a wait times out. A negative number of seconds means never.
    struct Deadline {
        explicit Deadline(double seconds);
        double seconds_left() const;
        std::optional<std::chrono::steady_clock::time_point> at;
    };

    Condition();
    ~Condition();

    // Waits until `ready`, which runs under the mutex, returns true. Drops the core's lock, and calls
    // `prepare` before each sleep. A wait with no deadline wakes regularly to check for interrupts.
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
    void reset_after_fork();

    std::condition_variable changed_;
    uint64_t forks_; // the number of forks that had led to this process when `changed_` was constructed
};

// Fails inside a completion handler.
void require_may_wait();

// Lets a completion handler wait for the device if it runs on the core's handler thread. That cannot
// deadlock, because the device never waits for that thread.
class DeviceWait {
public:
    DeviceWait();
    DeviceWait(const DeviceWait &) = delete;
    ~DeviceWait();

private:
    bool was_in_handler_;
};

// A forked child runs the work that it inherited only once it waits or polls. This call may drop the lock.
void resume_inherited_work();

// Blocks other threads' commits until the end of the scope. See mpsnn_with_commits_paused().
class CommitPause {
public:
    CommitPause(); // drops the lock to wait for any other pause, and for weight updates on the CPU
    CommitPause(const CommitPause &) = delete;
    ~CommitPause();

    static bool is_held(); // by this thread
    // Waits until no other thread holds a pause. None can start one until this thread drops the lock again.
    static void await_end();

private:
    void end();
};

// How many of a queue's command buffers are unfinished.
struct QueueCounters {
    Condition signal;
    std::atomic<uint32_t> open{0}, committed{0};
};

// The part of a command buffer that outlives its handle: its stage, its outcome and its completion handlers.
class Submission {
public:
    enum class Stage { Open, Discarded, Committed, Finished, HandlersDone };
    enum class Next { Unknown, Wait, Continue }; // what the thread that commits does next

    struct Completion {
        mpsnn_completion function;
        void *context;
    };

    explicit Submission(Ref<QueueCounters> counters);
    ~Submission();

    Stage stage() const { return stage_; }
    bool has_failed() const { return stage_ >= Stage::Finished && outcome != MPSNN_OK; }
    bool shares_queue(const Submission &other) const { return counters_ == other.counters_; }
    bool was_committed_before(const Submission &other) const {
        return stage_ >= Stage::Committed &&
               (other.stage_ < Stage::Committed || std::less()(ticket_, other.ticket_));
    }
    void wait(Stage wanted, const Condition::Deadline &deadline);
    // Whether the device has finished and `outcome` is set. The stage may still be Committed.
    bool has_run() const { return has_run_; }
    void wait_until_run(const Condition::Deadline &deadline);
    // Delays the completion of this submission, and of later ones on its device, until `other` has run.
    // Returns false if this submission has run already.
    bool finish_after(const Ref<Submission> &other);
    void discard();
    // Throws `update_failure` on the first call only.
    void report_update_failure();
    // Registers the submission under a ticket, the id by which the back end reports its completion. This can
    // fail, so a commit does it before changing anything.
    static void take_ticket(const Ref<Submission> &self, const Device &device);
    // Call take_ticket() first. With Next::Continue, returns the back end's next command buffer. `parts` may
    // be null.
    static Native commit(const Ref<Submission> &self, const Native &commands, EarlyParts *parts, Next next);
    // The part of commit() that also serves a commit by external code.
    Completion mark_committed(EarlyParts *parts);

    // These members may change only while the submission is open.
    std::vector<Native> kept;
    std::vector<std::function<void(mpsnn_status)>> handlers;
    std::vector<ShadowCopy *> downloads; // these belong to buffers in `kept`
    bool has_user_handler = false;       // a post to an inbox does not count
    bool is_internal = false;            // the core made it for its own downloads
    // These members are valid once has_run() is true.
    mpsnn_status outcome = MPSNN_OK;
    std::string error;
    double start_time = 0, end_time = 0;
    std::exception_ptr update_failure; // from a weight update on the CPU; the core's lock covers it
    uint32_t pending_cpu_updates = 0;  // handlers with such updates that have not returned yet

private:
    static void complete(void *ticket, mpsnn_status status, const char *message, double start, double end);
    void finish(mpsnn_status status, const char *message, double start, double end);
    void run_handlers();
    void wait(const Condition::Deadline &deadline, const std::function<bool()> &ready);
    static void start_handler_thread();
    [[noreturn]] static void run_deferred_handlers();

    Ref<QueueCounters> counters_;
    void *ticket_ = nullptr;
    std::atomic<bool> has_run_{false};
    bool needs_handler_thread_ = false;
    std::vector<Ref<Submission>> awaited_; // see finish_after()
    Submission *next_deferred_ = nullptr;
    uint32_t *deferred_on_device_ = nullptr; // null if its handlers are never deferred to the handler thread
    size_t handlers_started_ = 0;
    bool may_run_on_caller_ = false; // true if it was committed without handlers
    Condition signal_;
    std::atomic<Stage> stage_{Stage::Open};
};

// The command buffers that have unfinished work for one object, and the ones that last had any.
class PendingWork {
public:
    void add(const Ref<Submission> &submission);
    void forget_finished();
    // Whether any work has been done or is still pending.
    bool has_any() const;
    // Whether some work is sure to run before whatever `reader` encodes next.
    bool precedes(const Submission &reader) const;
    bool includes(const Submission &submission) const;
    bool has_committed() const;
    bool is_finished() const;
    bool has_uncommitted(const Submission *except = nullptr) const;
    // Waits for all committed work. Returns a submission that failed, or null.
    Ref<Submission> wait(const Condition::Deadline &deadline) const;
    // Waits for committed work on other queues, since Metal orders the work only within one queue.
    void wait_for_other_queues(const Submission &reader) const;

private:
    std::vector<Ref<Submission>> list_;
    bool had_work_ = false;
};

} // namespace core
