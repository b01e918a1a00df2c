// What the states of graphs and kernels hold, and how the core is shown it.
#pragma once

#include "memory.h"

#include <array>
#include <vector>

namespace engine {

// By MPSNN_PART_, and null for a part that the state lacks.
using Parts = std::array<std::shared_ptr<Memory>, MPSNN_PARTS_OF_A_STATE>;

// What the passes of a normalization kernel leave for each other. Only running work touches it.
struct Moments {
    explicit Moments(size_t channels)
        : means(channels), variances(channels), first(channels), second(channels) {}

    std::vector<double> means, variances;
    std::vector<double> first, second; // the sums of dy, and of dy * (x - mean)
    double count = 0; // of the pixels that were measured; with 0, the statistics are stored ones
    size_t group = 1; // channels that share statistics
    float epsilon = 0;
};

// A graph's export, or a kernel's state. It shares no memory with either, or with another state.
struct State final : Object {
    void end_lease() override {
        parts = {};
        mask.reset();
    }
    size_t state_bytes() const override { return bytes; }

    Parts parts;
    std::shared_ptr<Memory> mask; // a dropout's
    std::shared_ptr<Moments> moments;
    size_t bytes = 0;
};

// With new buffers for the receiver.
std::vector<mpsnn_state_parts> hand_over(const std::vector<Parts> &states);

} // namespace engine
