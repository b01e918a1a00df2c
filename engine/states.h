// What the states of a graph hold, and how the core is shown it.
#pragma once

#include "memory.h"

#include <array>
#include <vector>

namespace engine {

// By MPSNN_PART_, and null for a part that the state lacks.
using Parts = std::array<std::shared_ptr<Memory>, MPSNN_PARTS_OF_A_STATE>;

// An export. It shares no memory with the graph, or with the export of another encode.
struct GraphState final : Object {
    void end_lease() override {
        parts = {};
        mask.reset();
    }
    size_t state_bytes() const override { return bytes; }

    Parts parts;
    std::shared_ptr<Memory> mask; // a dropout's
    size_t bytes = 0;
};

// With new buffers for the receiver.
std::vector<mpsnn_state_parts> hand_over(const std::vector<Parts> &states);

} // namespace engine
