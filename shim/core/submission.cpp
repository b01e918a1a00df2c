#include "submission.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace core {
namespace {

// The back end completes one buffer at a time, so a wait in a handler would never end.
thread_local bool in_handler;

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

void Signal::wait(const Deadline &deadline, const std::function<bool()> &ready,
                  const std::function<void()> &prepare) {
    if (const std::lock_guard lock(mutex_); ready())
        return;
    require_state(!in_handler,
                  "this would wait inside a completion handler; use an inbox, and wait on your own thread");
    const Unlocked scope;
    if (prepare)
        prepare();
    std::unique_lock lock(mutex_);
    if (!deadline.at)
        changed_.wait(lock, ready);
    else if (!changed_.wait_until(lock, *deadline.at, ready))
        fail(MPSNN_ERROR_TIMEOUT, "the time ran out; call again to go on waiting");
}

Submission::Submission(Ref<Traffic> traffic) : traffic_(std::move(traffic)) { traffic_->open++; }

Submission::~Submission() { abandon(); }

void Submission::wait(Stage wanted, const Signal::Deadline &deadline) {
    const auto lend_thread = [&] {
        if (const auto lend = backend().commands_lend_thread)
            lend(this, may_finish_anywhere_ ? deadline.seconds_left() : 0);
    };
    signal_.wait(
        deadline, [&] { return stage_ >= wanted; }, lend_thread);
}

void Submission::report_update_failure() {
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

Native Submission::commit(const Ref<Submission> &self, const Native &commands, bool continues) {
    Submission *context = (self->in_flight_ = self).get();
    const mpsnn_completion completion = [](void *given, mpsnn_status status, const char *message,
                                           double start, double end) {
        const Ref<Submission> owner = std::move(static_cast<Submission *>(given)->in_flight_);
        owner->finish(status, message, start, end);
    };
    self->may_finish_anywhere_ = self->handlers.empty();
    self->stage_ = Stage::Committed;
    self->traffic_->committed++;
    self->traffic_->open--;
    void *next = nullptr;
    const Unlocked scope;
    const mpsnn_status status =
        backend().commands_commit(commands.get(), completion, context, continues ? &next : nullptr);
    if (status != MPSNN_OK) {
        const std::string message = backend().last_error();
        completion(context, status, message.c_str(), 0, 0);
        fail(status, message);
    }
    return adopt(next);
}

void Submission::finish(mpsnn_status status, const char *message, double start, double end) {
    kept.clear();
    outcome = status;
    start_time = start;
    end_time = end;
    try {
        error = message ? message : "";
    } catch (const std::bad_alloc &) {
        // The status still tells of the failure.
    }
    traffic_->signal.change([&] { traffic_->committed--; });
    if (!handlers.empty()) {
        signal_.change([&] { stage_ = Stage::Finished; });
        in_handler = true;
        for (const auto &handler : handlers)
            handler(status);
        in_handler = false;
        handlers.clear();
    }
    signal_.change([&] { stage_ = Stage::Settled; });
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

bool PendingWork::precedes(const Submission &reader) const {
    return had_work_ || std::any_of(list_.begin(), list_.end(), [&](const Ref<Submission> &submission) {
               return submission.get() == &reader || submission->stage() >= Submission::Stage::Committed;
           });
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

} // namespace core
