// A command: one unit of work in a command buffer, with its name in a profile and its estimated cost.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

namespace engine {

// The graph, node or kernel that a command belongs to. A profile tells origins apart by address.
struct Origin {
    std::string class_name, label;
};

struct ProfileTag {
    const char *name;              // a string literal, or the origin's class name
    std::array<uint64_t, 4> shape; // the result's shape; a 0 ends it
    std::shared_ptr<const Origin> origin = nullptr;
};

// The textbook cost, whichever algorithm runs.
struct Cost {
    double flops;  // a multiply-add counts as two
    double values; // the number of values read or written
};

inline Cost cost_of_copy(size_t count) { return {0, 2.0 * static_cast<double>(count)}; }

// A command throws this for a bad argument that is found only at run time. The command buffer then fails.
struct ValueError {
    const char *message; // a string literal
};

// What the running command tells a profile about how it did its work. The thread that runs the command writes
// this, and the pool's threads never do.
struct ProfileNotes {
    uint64_t fast_paths; // MPSNN_FAST_PATH_ bits
    bool has_new_plan, has_prepacked;
};
inline thread_local ProfileNotes profile_notes{};

struct Command {
    Command(ProfileTag its_tag, Cost its_cost, std::function<void()> work)
        : tag(std::move(its_tag)), cost(its_cost), run(std::move(work)) {}

    ProfileTag tag;
    Cost cost;
    std::function<void()> run;
};

} // namespace engine
