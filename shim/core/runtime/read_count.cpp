#include "runtime/read_count.h"

#include <algorithm>

namespace core {
namespace {

constexpr uint64_t highest_count = UINT32_MAX;

} // namespace

void Scope::add(const Ref<Lease> &lease) {
    if (leases_.size() == leases_.capacity()) {
        const auto is_gone = [](const std::weak_ptr<Lease> &other) { return other.expired(); };
        leases_.erase(std::remove_if(leases_.begin(), leases_.end(), is_gone), leases_.end());
        leases_.reserve(2 * leases_.size());
    }
    leases_.push_back(lease);
}

void Scope::end_all() {
    // Latest first, so that views end before their parents.
    for (; !leases_.empty(); leases_.pop_back())
        if (const Ref<Lease> lease = leases_.back().lock())
            lease->end();
}

Ref<Lease> Lease::create(const Ref<Scope> &scope, Ref<Lease> parent) {
    auto lease = std::make_shared<Lease>(scope, std::move(parent));
    scope->add(lease);
    return lease;
}

Lease::Lease(Ref<Scope> scope, Ref<Lease> parent) : scope_(std::move(scope)), parent_(std::move(parent)) {
    covered_.reserve(2);
    if (parent_) {
        parent_->count_++;
        parent_->open_views_++;
    }
}

Lease::~Lease() { add(-static_cast<int64_t>(count_)); }

void Lease::cover(Native lease, Native object) { covered_.emplace_back(std::move(lease), std::move(object)); }

void Lease::set_count(uint64_t count) {
    require_state(count_ > 0 || count == 0, "read_count is 0, so the contents are gone and it cannot become ",
                  count, "; raise it before the last read");
    require_range(count, 0, highest_count, "read_count");
    add(static_cast<int64_t>(count) - static_cast<int64_t>(count_));
}

void Lease::add(int64_t amount) {
    if (count_ == 0)
        return;
    const auto now = static_cast<int64_t>(count_);
    count_ = static_cast<uint64_t>(now + std::clamp<int64_t>(amount, -now, highest_count));
    if (count_ > 0)
        return;
    end_if_unused();
    if (parent_)
        parent_->add(-1);
}

void Lease::require_change(int64_t amount, const Name &name) const {
    require(amount >= -static_cast<int64_t>(count_ + excused_), "amount is ", amount,
            " and the read_count of ", name, " is ", count_,
            "; it must not fall below 0, and each encode has counted its own read");
}

void Lease::change(int64_t amount) {
    excused_ = excused_ && amount >= 0;
    add(amount);
}

void Lease::end_if_unused() {
    if (count_ == 0 && open_views_ == 0)
        end();
}

void Lease::end() {
    if (ended_)
        return;
    ended_ = true;
    // This also runs in destructors, and a failure could only delay the return of the memory.
    for (const auto &[lease, object] : covered_)
        backend().release_temporary(lease.get());
    covered_.clear();
    if (parent_) {
        parent_->open_views_--;
        parent_->end_if_unused();
    }
}

void Lease::require_usable(const Scope *scope, const char *name) const {
    for (const Lease *lease = this; lease; lease = lease->parent_.get())
        require_state(lease->count_ > 0, name,
                      " is a temporary whose read_count is 0, so its contents are gone; ",
                      "set read_count to the number of reads before the first one");
    require_state(
        scope == scope_.get() && !ended_, name,
        " is a temporary of another or a committed command buffer; use it only in the one that made it");
}

} // namespace core
