// One piece of encoded work, with what a profile calls it and what it should cost.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

namespace engine {

// The graph, or the node of one, that work is done for. A profile tells them apart by address.
struct Origin {
    std::string class_name, label;
};

struct ProfileTag {
    const char *name;              // a literal, or the origin's class name
    std::array<uint64_t, 4> shape; // of the result, up to the first 0
    std::shared_ptr<const Origin> origin = nullptr;
};

// By the textbook, whatever the kernel saves or wastes.
struct Cost {
    double flops;  // a multiply-add counts as two
    double values; // how many are read or written
};

inline Cost cost_of_copy(size_t count) { return {0, 2.0 * static_cast<double>(count)}; }

// Work throws this at a mistake that only shows when it runs. It fails the command buffer.
struct ValueError {
    const char *message; // a literal
};

struct Command {
    Command(ProfileTag its_tag, Cost its_cost, std::function<void()> work)
        : tag(std::move(its_tag)), cost(its_cost), run(std::move(work)) {}

    ProfileTag tag;
    Cost cost;
    std::function<void()> run;
};

} // namespace engine
