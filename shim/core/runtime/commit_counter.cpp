// Tracks which of a counter's encodes are open, committed or discarded.
#include "runtime/commit_counter.h"

#include <algorithm>

namespace core {

void CommitCounter::collect_committed() {
    bool is_overtaken = false;
    for (size_t i = pending_.size(); i-- > 0;) {
        Pending &each = pending_[i];
        const Submission::Stage stage = each.submission->stage();
        if (stage == Submission::Stage::Open) {
            each.is_overtaken = each.is_overtaken || is_overtaken;
            continue;
        }
        if (stage != Submission::Stage::Discarded) {
            committed_ = kind_ == Kind::Steps ? committed_ + each.amount : std::max(committed_, each.end);
            is_overtaken = true;
        }
        pending_.erase(pending_.begin() + static_cast<ptrdiff_t>(i));
    }
}

uint64_t CommitCounter::committed() {
    collect_committed();
    return committed_;
}

uint64_t CommitCounter::next() {
    uint64_t count = committed();
    for (const Pending &each : pending_)
        if (kind_ == Kind::Stream)
            count = std::max(count, each.end);
        else if (!each.is_overtaken)
            count += each.amount;
    return count;
}

void CommitCounter::advance(const Ref<Submission> &submission, uint64_t amount) {
    const uint64_t end = next() + amount;
    if (pending_.empty() || pending_.back().submission != submission || pending_.back().is_overtaken)
        pending_.push_back({submission, 0, 0, false});
    pending_.back().amount += amount;
    pending_.back().end = end;
}

uint64_t CommitCounter::pending_in(const Submission &submission) const {
    uint64_t amount = 0;
    for (const Pending &each : pending_)
        amount += each.submission.get() == &submission ? each.amount : 0;
    return amount;
}

uint64_t CommitCounter::get() { return CommitPause::is_held() ? committed() : next(); }

void CommitCounter::set(uint64_t value) {
    // Programs rewind Adam's time step between the matrices of one training step, before they commit it.
    const uint64_t now = next();
    if (kind_ == Kind::Steps && !CommitPause::is_held() && !pending_.empty() && value <= now &&
        !pending_.back().is_overtaken && now - value <= pending_.back().amount) {
        pending_.back().amount -= now - value;
        return;
    }
    pending_.clear();
    committed_ = value;
}

} // namespace core
