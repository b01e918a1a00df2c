#include "runtime/submission.h"

#include "base/interrupts.h"
#include "runtime/shadow_copy.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <map>
#include <pthread.h>
#include <thread>
#include <utility>

namespace core {
namespace {

// The back end completes one buffer at a time, so a wait in a handler would never end.
thread_local bool in_handler, is_own_thread;
thread_local uint32_t pauses_held;

constexpr double turn_seconds = 0.1;

// Never destroyed, so that work may complete while the process exits.
struct Shared {
    std::mutex mutex;
    std::map<void *, Ref<Submission>> in_flight; // by ticket
    uintptr_t tickets = 0;
    uint64_t forks = 0;
    std::atomic<bool> has_inherited_work{false}, is_paused{false};
    // What has run and waits for the core's own thread, as a list that takes no allocation.
    Submission *first_deferred = nullptr, *last_deferred = nullptr;
    std::map<const Device *, uint32_t> deferred; // how many, with the one that is being settled
    std::condition_variable deferred_changed;
    bool has_own_thread = false; // the core's lock covers it
};
Shared &shared = *new Shared;
Signal &pause_ended = *new Signal;

// This comes before the handlers of the core's lock, so a fork takes the two locks in their usual order.
[[maybe_unused]] const int fork_handlers =
    pthread_atfork([] { shared.mutex.lock(); }, [] { shared.mutex.unlock(); },
                   [] {
                       shared.forks++;
                       shared.first_deferred = nullptr; // their devices ended at the fork
                       shared.is_paused = pauses_held > 0;
                       shared.has_inherited_work = !shared.in_flight.empty();
                       shared.mutex.unlock();
                   });

// What is returned ends outside the mutex.
template <class Body>
auto guarded(Body body) {
    const std::lock_guard lock(shared.mutex);
    return body();
}

bool has_ended(const Ref<Submission> &submission) {
    const Submission::Stage stage = submission->stage();
    return stage == Submission::Stage::Abandoned || stage >= Submission::Stage::Finished;
}

} // namespace

Signal::Deadline::Deadline(double seconds) {
    require(!std::isnan(seconds), "seconds is nan; it must be a time, or negative for no limit");
    if (seconds >= 0 && seconds < 1e9)
        at = std::chrono::steady_clock::now() + std::chrono::nanoseconds(static_cast<int64_t>(seconds * 1e9));
}

double Signal::Deadline::seconds_left() const {
    return at ? std::max(0.0, std::chrono::duration<double>(*at - std::chrono::steady_clock::now()).count())
              : INFINITY;
}

Signal::Signal() : forks_(shared.forks) {}

Signal::~Signal() { forget_parents_waiters(); }

// A condition variable would wait for ever for threads that the child does not have.
void Signal::forget_parents_waiters() {
    if (std::exchange(forks_, shared.forks) != shared.forks)
        new (&changed_) std::condition_variable;
}

std::unique_lock<std::mutex> Signal::lock() {
    std::unique_lock held(shared.mutex);
    forget_parents_waiters();
    return held;
}

void Signal::wait(const Deadline &deadline, const std::function<bool()> &ready,
                  const std::function<void(const Deadline &)> &prepare) {
    if (guarded([&] { return ready(); }))
        return;
    require_state(!in_handler,
                  "this would wait inside a completion handler; use an inbox, and wait on your own thread");
    const Unlocked scope;
    resume_inherited_work();
    for (;; check_interrupts()) {
        const Deadline turn = deadline.at || !has_interrupt_check() ? deadline : Deadline(turn_seconds);
        if (prepare)
            prepare(turn);
        auto held = lock();
        if (!turn.at)
            return changed_.wait(held, ready);
        if (changed_.wait_until(held, *turn.at, ready))
            return;
        if (deadline.at)
            fail(MPSNN_ERROR_TIMEOUT, "the time ran out; call again to go on waiting");
    }
}

DeviceWait::DeviceWait() : was_in_handler_(std::exchange(in_handler, in_handler && !is_own_thread)) {}

DeviceWait::~DeviceWait() { in_handler = was_in_handler_; }

void resume_inherited_work() {
    if (shared.has_inherited_work && shared.has_inherited_work.exchange(false))
        unlocked([] { backend().commands_run_on_caller(nullptr, 0); });
}

CommitPause::CommitPause() {
    await_end();
    // A handler cannot wait for another thread's pause, so it must not end that one either.
    if (pauses_held++ > 0 || in_handler)
        return;
    shared.is_paused = true;
    try {
        const auto in_flight = guarded([] { return shared.in_flight; });
        for (const auto &[ticket, submission] : in_flight)
            if (submission->updates_due)
                submission->wait(Submission::Stage::Settled, Signal::Deadline(-1));
    } catch (...) {
        end();
        throw;
    }
}

CommitPause::~CommitPause() { end(); }

void CommitPause::end() {
    if (--pauses_held == 0 && !in_handler)
        pause_ended.change([] { shared.is_paused = false; });
}

bool CommitPause::is_held() { return pauses_held > 0; }

void CommitPause::await_end() {
    while (shared.is_paused && !is_held() && !in_handler)
        pause_ended.wait(Signal::Deadline(-1), [] { return !shared.is_paused; });
}

Submission::Submission(Ref<Traffic> traffic) : traffic_(std::move(traffic)) { traffic_->open++; }

Submission::~Submission() { abandon(); }

void Submission::wait(const Signal::Deadline &deadline, const std::function<bool()> &ready) {
    const auto lend_thread = [&](const Signal::Deadline &turn) {
        if (const auto lend = backend().commands_run_on_caller)
            lend(ticket_, may_finish_anywhere_ ? turn.seconds_left() : 0);
    };
    signal_.wait(deadline, ready, lend_thread);
}

void Submission::wait(Stage wanted, const Signal::Deadline &deadline) {
    wait(deadline, [&] { return stage_ >= wanted; });
}

void Submission::wait_until_run(const Signal::Deadline &deadline) {
    const DeviceWait scope;
    wait(deadline, [&] { return has_run(); });
}

bool Submission::finish_after(const Ref<Submission> &other) {
    if (other.get() == this)
        return true;
    start_own_thread();
    return guarded([&] {
        if (has_run_)
            return false;
        if (std::find(awaited_.begin(), awaited_.end(), other) == awaited_.end())
            awaited_.push_back(other);
        return needs_own_thread_ = true;
    });
}

void Submission::report_update_failure() {
    require_state(stage_ != Stage::Settled || std::exchange(updates_due, 0) == 0,
                  "this process was forked during an update on the CPU, which may be half done; wait for the "
                  "command buffer before you fork");
    if (update_failure)
        std::rethrow_exception(std::exchange(update_failure, nullptr));
}

void Submission::abandon() {
    if (stage_ != Stage::Open)
        return;
    stage_ = Stage::Abandoned;
    traffic_->open--;
    kept.clear();
    handlers.clear();
}

void Submission::take_ticket(const Ref<Submission> &self, const Device &device) {
    // A handler may read what was not synchronized, and on the back end's thread it could not download that.
    self->needs_own_thread_ = device.facts.has_separate_copies && (self->calls_program || self->updates_due);
    if (self->needs_own_thread_)
        start_own_thread();
    self->ticket_ = guarded([&] {
        if (device.facts.has_separate_copies && !self->is_internal)
            self->deferred_on_device_ = &shared.deferred[&device];
        return shared.in_flight.emplace(reinterpret_cast<void *>(++shared.tickets), self).first->first;
    });
}

Native Submission::commit(const Ref<Submission> &self, const Native &commands, bool continues) {
    self->may_finish_anywhere_ = self->handlers.empty();
    self->stage_ = Stage::Committed;
    self->traffic_->committed++;
    self->traffic_->open--;
    void *next = nullptr;
    const Unlocked scope;
    const mpsnn_status status =
        backend().commands_commit(commands.get(), complete, self->ticket_, continues ? &next : nullptr);
    if (status != MPSNN_OK) {
        char message[1024]; // no allocation may fail here, or the buffer would never finish
        std::snprintf(message, sizeof message, "%s", backend().last_error());
        complete(self->ticket_, status, message, 0, 0);
        fail(status, message);
    }
    return adopt(next);
}

void Submission::complete(void *ticket, mpsnn_status status, const char *message, double start, double end) {
    const Ref<Submission> self = guarded([&] {
        const auto found = shared.in_flight.find(ticket);
        return found == shared.in_flight.end() ? nullptr : found->second;
    });
    if (self)
        self->finish(status, message, start, end);
}

// A fork may cut this short anywhere. The child then runs it again, so no step may happen twice.
void Submission::finish(mpsnn_status status, const char *message, double start, double end) {
    for (Mirror *mirror : std::exchange(downloads, {}))
        mirror->end_download();
    guarded([&] { return std::exchange(kept, {}); });
    bool is_deferred = false;
    traffic_->signal.change([&] {
        if (has_run_)
            return;
        outcome = status;
        start_time = start;
        end_time = end;
        try {
            error = message ? message : "";
        } catch (const std::bad_alloc &) {
            // The status still tells of the failure.
        }
        has_run_ = true;
        is_deferred = needs_own_thread_ || (deferred_on_device_ && *deferred_on_device_ > 0);
        if (is_deferred) {
            ++*deferred_on_device_;
            (shared.first_deferred ? shared.last_deferred->next_deferred_ : shared.first_deferred) = this;
            shared.last_deferred = this;
        } else
            traffic_->committed--;
        if (shared.first_deferred)
            shared.deferred_changed.notify_one();
    });
    is_deferred ? signal_.change([] {}) : settle();
}

void Submission::start_own_thread() {
    if (!shared.has_own_thread)
        std::thread(settle_deferred).detach();
    shared.has_own_thread = true;
}

void Submission::settle_deferred() {
    is_own_thread = true;
    for (;;) {
        std::unique_lock lock(shared.mutex);
        shared.deferred_changed.wait(lock, [] {
            const Submission *first = shared.first_deferred;
            return first && std::all_of(first->awaited_.begin(), first->awaited_.end(),
                                        [](const Ref<Submission> &other) { return other->has_run(); });
        });
        const Ref<Submission> self = shared.in_flight.at(shared.first_deferred->ticket_);
        shared.first_deferred = self->next_deferred_;
        lock.unlock();
        self->awaited_.clear();
        self->traffic_->signal.change([&] { self->traffic_->committed--; });
        self->settle();
        guarded([&] { return --*self->deferred_on_device_; });
    }
}

void Submission::settle() {
    if (!handlers.empty()) {
        signal_.change([&] { stage_ = Stage::Finished; });
        in_handler = true;
        while (handlers_started_ < handlers.size())
            handlers[handlers_started_++](outcome);
        in_handler = false;
        guarded([&] { return std::exchange(handlers, {}); });
    }
    signal_.change([&] {
        stage_ = Stage::Settled;
        shared.in_flight.erase(ticket_);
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

bool PendingWork::is_over() const { return std::all_of(list_.begin(), list_.end(), has_ended); }

bool PendingWork::exists() const {
    return had_work_ || std::any_of(list_.begin(), list_.end(), [](const Ref<Submission> &submission) {
               return submission->stage() != Submission::Stage::Abandoned;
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

Ref<Submission> PendingWork::wait(const Signal::Deadline &deadline) const {
    Ref<Submission> failed;
    // A copy, since other threads may change the list while this one waits.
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
            submission->wait(Submission::Stage::Finished, Signal::Deadline(-1));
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
