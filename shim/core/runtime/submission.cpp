// Waits, commit pauses, and the completion of submissions, including the thread that runs deferred handlers.
#include "runtime/submission.h"

#include "base/interrupts.h"
#include "full_stack.h"
#include "runtime/early_parts.h"
#include "runtime/shadow_copy.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <map>
#include <pthread.h>
#include <utility>

namespace core {
namespace {

// The back end completes one buffer at a time, so a wait in a handler would never end.
thread_local bool in_handler, is_handler_thread;
thread_local uint32_t pauses_held;

constexpr double poll_seconds = 0.1;

// Never destroyed, so that work may complete while the process exits.
struct Globals {
    std::mutex mutex;
    std::map<void *, Ref<Submission>> in_flight; // by ticket
    uintptr_t tickets = 0;
    uint64_t forks = 0;
    std::atomic<bool> has_inherited_work{false}, is_paused{false};
    // An intrusive list of the submissions that have run and are waiting for the handler thread.
    Submission *first_deferred = nullptr, *last_deferred = nullptr;
    std::map<const Device *, uint32_t> deferred; // includes the submission whose handlers are running
    std::condition_variable deferred_changed;
    bool has_handler_thread = false; // the core's lock covers it
};
Globals &globals = *new Globals;
Condition &pause_ended = *new Condition;

// Registered before the fork handlers of the core's lock, so a fork takes both locks in the usual order.
[[maybe_unused]] const int fork_handlers =
    pthread_atfork([] { globals.mutex.lock(); }, [] { globals.mutex.unlock(); },
                   [] {
                       globals.forks++;
                       globals.first_deferred = nullptr; // their devices do not survive the fork
                       globals.is_paused = pauses_held > 0;
                       globals.has_inherited_work = !globals.in_flight.empty();
                       globals.mutex.unlock();
                   });

// Runs `body` under the global mutex. Its result is destroyed after the mutex is released.
template <class Body>
auto with_mutex(Body body) {
    const std::lock_guard lock(globals.mutex);
    return body();
}

bool has_ended(const Ref<Submission> &submission) {
    const Submission::Stage stage = submission->stage();
    return stage == Submission::Stage::Discarded || stage >= Submission::Stage::Finished;
}

} // namespace

Condition::Deadline::Deadline(double seconds) {
    require(!std::isnan(seconds), "seconds is nan; it must be a time, or negative for no limit");
    if (seconds >= 0 && seconds < 1e9)
        at = std::chrono::steady_clock::now() + std::chrono::nanoseconds(static_cast<int64_t>(seconds * 1e9));
}

double Condition::Deadline::seconds_left() const {
    return at ? std::max(0.0, std::chrono::duration<double>(*at - std::chrono::steady_clock::now()).count())
              : INFINITY;
}

Condition::Condition() : forks_(globals.forks) {}

Condition::~Condition() { reset_after_fork(); }

// In a forked child, the old condition variable would wait forever for the parent's threads.
void Condition::reset_after_fork() {
    if (std::exchange(forks_, globals.forks) != globals.forks)
        new (&changed_) std::condition_variable;
}

std::unique_lock<std::mutex> Condition::lock() {
    std::unique_lock held(globals.mutex);
    reset_after_fork();
    return held;
}

void require_may_wait() {
    require_state(!in_handler,
                  "this would wait inside a completion handler; use an inbox, and wait on your own thread");
}

void Condition::wait(const Deadline &deadline, const std::function<bool()> &ready,
                     const std::function<void(const Deadline &)> &prepare) {
    if (with_mutex([&] { return ready(); }))
        return;
    require_may_wait();
    const Unlocked scope;
    resume_inherited_work();
    for (;; check_interrupts()) {
        const Deadline interval = deadline.at || !has_interrupt_check() ? deadline : Deadline(poll_seconds);
        if (prepare)
            prepare(interval);
        auto held = lock();
        if (!interval.at)
            return changed_.wait(held, ready);
        if (changed_.wait_until(held, *interval.at, ready))
            return;
        if (deadline.at)
            fail(MPSNN_ERROR_TIMEOUT, "the time ran out; call again to go on waiting");
    }
}

DeviceWait::DeviceWait() : was_in_handler_(std::exchange(in_handler, in_handler && !is_handler_thread)) {}

DeviceWait::~DeviceWait() { in_handler = was_in_handler_; }

void resume_inherited_work() {
    if (globals.has_inherited_work && globals.has_inherited_work.exchange(false))
        unlocked([] { backend().commands_run_on_caller(nullptr, 0); });
}

CommitPause::CommitPause() {
    await_end();
    // A handler cannot wait for another thread's pause, so it must not end that one either.
    if (pauses_held++ > 0 || in_handler)
        return;
    globals.is_paused = true;
    try {
        const auto in_flight = with_mutex([] { return globals.in_flight; });
        for (const auto &[ticket, submission] : in_flight)
            if (submission->pending_cpu_updates)
                submission->wait(Submission::Stage::HandlersDone, Condition::Deadline(-1));
    } catch (...) {
        end();
        throw;
    }
}

CommitPause::~CommitPause() { end(); }

void CommitPause::end() {
    if (--pauses_held == 0 && !in_handler)
        pause_ended.change([] { globals.is_paused = false; });
}

bool CommitPause::is_held() { return pauses_held > 0; }

void CommitPause::await_end() {
    while (globals.is_paused && !is_held() && !in_handler)
        pause_ended.wait(Condition::Deadline(-1), [] { return !globals.is_paused; });
}

Submission::Submission(Ref<QueueCounters> counters) : counters_(std::move(counters)) {
    constexpr size_t usual_kept = 32;
    kept.reserve(usual_kept);
    counters_->open++;
}

Submission::~Submission() { discard(); }

void Submission::wait(const Condition::Deadline &deadline, const std::function<bool()> &ready) {
    const auto run_on_caller = [&](const Condition::Deadline &interval) {
        if (const auto run = backend().commands_run_on_caller)
            run(ticket_, may_run_on_caller_ ? interval.seconds_left() : 0);
    };
    signal_.wait(deadline, ready, run_on_caller);
}

void Submission::wait(Stage wanted, const Condition::Deadline &deadline) {
    wait(deadline, [&] { return stage_ >= wanted; });
}

void Submission::wait_until_run(const Condition::Deadline &deadline) {
    const DeviceWait scope;
    wait(deadline, [&] { return has_run(); });
}

bool Submission::finish_after(const Ref<Submission> &other) {
    if (other.get() == this)
        return true;
    start_handler_thread();
    return with_mutex([&] {
        if (has_run_)
            return false;
        if (std::find(awaited_.begin(), awaited_.end(), other) == awaited_.end())
            awaited_.push_back(other);
        return needs_handler_thread_ = true;
    });
}

void Submission::report_update_failure() {
    require_state(stage_ != Stage::HandlersDone || std::exchange(pending_cpu_updates, 0) == 0,
                  "this process was forked during an update on the CPU, which may be half done; wait for the "
                  "command buffer before you fork");
    if (update_failure)
        std::rethrow_exception(std::exchange(update_failure, nullptr));
}

void Submission::discard() {
    if (stage_ != Stage::Open)
        return;
    stage_ = Stage::Discarded;
    counters_->open--;
    kept.clear();
    handlers.clear();
}

void Submission::take_ticket(const Ref<Submission> &self, const Device &device) {
    // A handler may need to download a resource, and could not wait for that on the back end's thread.
    // Metal's thread also has a small stack.
    self->needs_handler_thread_ =
        device.properties.has_separate_copies && (self->has_user_handler || self->pending_cpu_updates);
    if (self->needs_handler_thread_)
        start_handler_thread();
    self->ticket_ = with_mutex([&] {
        if (device.properties.has_separate_copies && !self->is_internal)
            self->deferred_on_device_ = &globals.deferred[&device];
        return globals.in_flight.emplace(reinterpret_cast<void *>(++globals.tickets), self).first->first;
    });
}

Submission::Completion Submission::mark_committed(EarlyParts *parts) {
    may_run_on_caller_ = handlers.empty();
    stage_ = Stage::Committed;
    counters_->committed++;
    counters_->open--;
    return parts ? Completion{EarlyParts::complete, parts->begin_last(complete, ticket_)}
                 : Completion{complete, ticket_};
}

Native Submission::commit(const Ref<Submission> &self, const Native &commands, EarlyParts *parts, Next next) {
    const auto [completion, context] = self->mark_committed(parts);
    const bool is_awaited =
        next == Next::Wait && self->may_run_on_caller_ && backend().commands_commit_awaited;
    void *following = nullptr;
    const Unlocked scope;
    const mpsnn_status status =
        is_awaited ? backend().commands_commit_awaited(commands.get(), completion, context)
                   : backend().commands_commit(commands.get(), completion, context,
                                               next == Next::Continue ? &following : nullptr);
    if (status != MPSNN_OK) {
        char message[1024]; // not allocated, because a failure here would leave the buffer unfinished forever
        std::snprintf(message, sizeof message, "%s", backend().last_error());
        completion(context, status, message, 0, 0);
        fail(status, message);
    }
    return adopt(following);
}

void Submission::complete(void *ticket, mpsnn_status status, const char *message, double start, double end) {
    const Ref<Submission> self = with_mutex([&] {
        const auto found = globals.in_flight.find(ticket);
        return found == globals.in_flight.end() ? nullptr : found->second;
    });
    if (self)
        self->finish(status, message, start, end);
}

// A fork can interrupt this function anywhere, and the child then runs it again, so each step is idempotent.
void Submission::finish(mpsnn_status status, const char *message, double start, double end) {
    for (ShadowCopy *shadow : std::exchange(downloads, {}))
        shadow->end_download();
    with_mutex([&] { return std::exchange(kept, {}); });
    bool is_deferred = false;
    counters_->signal.change([&] {
        if (has_run_)
            return;
        outcome = status;
        start_time = start;
        end_time = end;
        try {
            error = message ? message : "";
        } catch (const std::bad_alloc &) {
            // The status still reports the failure.
        }
        has_run_ = true;
        is_deferred = needs_handler_thread_ || (deferred_on_device_ && *deferred_on_device_ > 0);
        if (is_deferred) {
            ++*deferred_on_device_;
            (globals.first_deferred ? globals.last_deferred->next_deferred_ : globals.first_deferred) = this;
            globals.last_deferred = this;
        } else
            counters_->committed--;
        if (globals.first_deferred)
            globals.deferred_changed.notify_one();
    });
    is_deferred ? signal_.change([] {}) : run_handlers();
}

void Submission::start_handler_thread() {
    if (!globals.has_handler_thread)
        pthread_detach(start_with_full_stack(run_deferred_handlers));
    globals.has_handler_thread = true;
}

void Submission::run_deferred_handlers() {
    is_handler_thread = true;
    for (;;) {
        std::unique_lock lock(globals.mutex);
        globals.deferred_changed.wait(lock, [] {
            const Submission *first = globals.first_deferred;
            return first && std::all_of(first->awaited_.begin(), first->awaited_.end(),
                                        [](const Ref<Submission> &other) { return other->has_run(); });
        });
        const Ref<Submission> self = globals.in_flight.at(globals.first_deferred->ticket_);
        globals.first_deferred = self->next_deferred_;
        lock.unlock();
        self->awaited_.clear();
        self->counters_->signal.change([&] { self->counters_->committed--; });
        self->run_handlers();
        with_mutex([&] { return --*self->deferred_on_device_; });
    }
}

void Submission::run_handlers() {
    if (!handlers.empty()) {
        signal_.change([&] { stage_ = Stage::Finished; });
        in_handler = true;
        while (handlers_started_ < handlers.size())
            handlers[handlers_started_++](outcome);
        in_handler = false;
        with_mutex([&] { return std::exchange(handlers, {}); });
    }
    signal_.change([&] {
        stage_ = Stage::HandlersDone;
        globals.in_flight.erase(ticket_);
    });
}

void PendingWork::add(const Ref<Submission> &submission) {
    if (!list_.empty() && list_.back() == submission)
        return;
    forget_finished();
    list_.push_back(submission);
}

void PendingWork::forget_finished() {
    const auto forget = [&](const Ref<Submission> &submission) {
        had_work_ = had_work_ || submission->stage() >= Submission::Stage::Committed;
        return has_ended(submission);
    };
    list_.erase(std::remove_if(list_.begin(), list_.end(), forget), list_.end());
}

bool PendingWork::is_finished() const { return std::all_of(list_.begin(), list_.end(), has_ended); }

bool PendingWork::has_any() const {
    return had_work_ || std::any_of(list_.begin(), list_.end(), [](const Ref<Submission> &submission) {
               return submission->stage() != Submission::Stage::Discarded;
           });
}

bool PendingWork::has_committed() const {
    return had_work_ || std::any_of(list_.begin(), list_.end(), [](const Ref<Submission> &submission) {
               return submission->stage() >= Submission::Stage::Committed;
           });
}

bool PendingWork::precedes(const Submission &reader) const { return has_committed() || includes(reader); }

bool PendingWork::includes(const Submission &submission) const {
    return std::any_of(list_.rbegin(), list_.rend(),
                       [&](const Ref<Submission> &each) { return each.get() == &submission; });
}

bool PendingWork::has_uncommitted(const Submission *except) const {
    return std::any_of(list_.begin(), list_.end(), [&](const Ref<Submission> &submission) {
        return submission.get() != except && submission->stage() == Submission::Stage::Open;
    });
}

Ref<Submission> PendingWork::wait(const Condition::Deadline &deadline) const {
    Ref<Submission> failed;
    // Iterates over a copy, because other threads may change the list during the wait.
    for (const Ref<Submission> &submission : std::vector(list_))
        if (submission->stage() >= Submission::Stage::Committed) {
            submission->wait(Submission::Stage::Finished, deadline);
            failed = submission->has_failed() ? submission : failed;
        }
    return failed;
}

void PendingWork::wait_for_other_queues(const Submission &reader) const {
    for (const Ref<Submission> &submission : std::vector(list_))
        if (submission->stage() == Submission::Stage::Committed && !submission->shares_queue(reader))
            submission->wait(Submission::Stage::Finished, Condition::Deadline(-1));
}

} // namespace core

mpsnn_status mpsnn_with_commits_paused(mpsnn_pause_handler body, void *context) {
    using namespace core;
    return call("mpsnn_with_commits_paused", [&] {
        require(body != nullptr, "body is null; it must be a function");
        const CommitPause pause;
        run_callback("body", [&] { return body(context); });
    });
}
