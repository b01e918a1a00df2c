// The read count of a temporary. The core does all the counting, and tells the back end only when it is over.
#pragma once

#include "base/argument_name.h"
#include "runtime/device.h"

namespace core {

class Lease;

// The command buffers, joined by commit-and-continue, in which a set of temporaries is valid.
class Scope {
public:
    void add(const Ref<Lease> &lease);
    void end_all();

private:
    std::vector<std::weak_ptr<Lease>> leases_;
};

class Lease {
public:
    // A view holds one count of its parent.
    static Ref<Lease> create(const Ref<Scope> &scope, Ref<Lease> parent = nullptr);
    Lease(Ref<Scope> scope, Ref<Lease> parent);
    Lease(const Lease &) = delete;
    ~Lease();

    // `lease` goes to the back end's release_temporary(), and `object` is kept until then.
    void cover(Native lease, Native object);
    uint64_t count() const { return count_; }
    void set_count(uint64_t count);
    void add(int64_t amount); // stops at 0, and stays there
    // Turi Create takes 1 from an image's count after a copy to a matrix, which has counted its read already.
    void excuse_one_decrement() { excused_ = true; }
    // These two are for a change that the user asks for, which may not go below 0.
    void require_change(int64_t amount, const Name &name) const;
    void change(int64_t amount);
    void require_usable(const Scope *scope, const char *name) const;
    const Ref<Scope> &scope() const { return scope_; }

private:
    friend class Scope;
    void end_if_unused();
    void end();

    Ref<Scope> scope_;
    Ref<Lease> parent_;
    std::vector<std::pair<Native, Native>> covered_;
    uint64_t count_ = 1, open_views_ = 0;
    bool ended_ = false, excused_ = false;
};

} // namespace core
