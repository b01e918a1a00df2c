// A count that encodes advance, and that only committed work keeps.
#pragma once

#include "runtime/submission.h"

namespace core {

class CommitCounter {
public:
    enum class Kind {
        Steps, // it counts exactly the committed encodes
        Stream // a position among random numbers, which never hands out one of them twice
    };

    explicit CommitCounter(Kind kind, uint64_t start = 0) : kind_(kind), committed_(start) {}

    // Where the next encode starts, on the guess that the open command buffers will be committed before it.
    uint64_t next();
    void advance(const Ref<Submission> &submission, uint64_t amount);
    uint64_t committed();
    uint64_t pending_in(const Submission &submission) const;

    // The count as a property. While this thread has paused commits, it is the committed count.
    uint64_t get();
    void set(uint64_t value);

private:
    struct Pending {
        Ref<Submission> submission;
        uint64_t amount, end;
        bool is_overtaken; // a later encode has been committed, so this one has probably been given up
    };

    void collect_committed();

    const Kind kind_;
    uint64_t committed_;
    std::vector<Pending> pending_; // in the order of the encodes
};

} // namespace core
