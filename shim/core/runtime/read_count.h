// The read count of a temporary. The core does all the counting, and tells the back end only when it is over.
#pragma once

#include "base/argument_name.h"
#include "runtime/device.h"

namespace core {

class ReadCount;

// The command buffers, joined by commit-and-continue, in which a set of temporaries is valid.
class TemporaryScope {
public:
    void add(const Ref<ReadCount> &read_count);
    void end_all();

private:
    std::vector<std::weak_ptr<ReadCount>> read_counts_;
};

class ReadCount {
public:
    // A view holds one count of its parent.
    static Ref<ReadCount> create(const Ref<TemporaryScope> &scope, Ref<ReadCount> parent = nullptr);
    ReadCount(Ref<TemporaryScope> scope, Ref<ReadCount> parent);
    ReadCount(const ReadCount &) = delete;
    ~ReadCount();

    // `read_count` goes to the back end's release_temporary(), and `object` is kept until then.
    void attach(Native temporary, Native object);
    uint64_t count() const { return count_; }
    void set_count(uint64_t count);
    void add(int64_t amount); // stops at 0, and stays there
    // Turi Create takes 1 from an image's count after a copy to a matrix, which has counted its read already.
    void allow_extra_decrement() { allows_extra_decrement_ = true; }
    // These two are for a change that the user asks for, which may not go below 0.
    void require_change(int64_t amount, const ArgumentName &name) const;
    void change(int64_t amount);
    void require_usable(const TemporaryScope *scope, const char *name) const;
    const Ref<TemporaryScope> &scope() const { return scope_; }

private:
    friend class TemporaryScope;
    void end_if_unused();
    void end();

    Ref<TemporaryScope> scope_;
    Ref<ReadCount> parent_;
    std::vector<std::pair<Native, Native>> allocations_;
    uint64_t count_ = 1, open_views_ = 0;
    bool ended_ = false, allows_extra_decrement_ = false;
};

} // namespace core
