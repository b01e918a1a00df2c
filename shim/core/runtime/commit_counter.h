// A counter that each encode advances, and that rolls back if the command buffer is never committed.
#pragma once

#include "runtime/submission.h"

namespace core {

class CommitCounter {
public:
    enum class Kind {
        Steps, // Adam's time step, which counts exactly the committed encodes
        Stream // a position in a random stream, which never gives out the same numbers twice
    };

    explicit CommitCounter(Kind kind, uint64_t start = 0) : kind_(kind), committed_(start) {}

    // The value for the next encode, assuming that the open command buffers will be committed before it.
    uint64_t next();
    void advance(const Ref<Submission> &submission, uint64_t amount);
    uint64_t committed();
    uint64_t pending_in(const Submission &submission) const;

    // The value of the counter's property. While this thread pauses commits, only committed encodes count.
    uint64_t get();
    void set(uint64_t value);

private:
    struct Pending {
        Ref<Submission> submission;
        uint64_t amount, end;
        // A later encode was committed first. next() then assumes that this command buffer was abandoned,
        // but its steps still count if it is committed after all.
        bool is_overtaken;
    };

    void collect_committed();

    const Kind kind_;
    uint64_t committed_;
    std::vector<Pending> pending_; // in the order of the encodes
};

} // namespace core
