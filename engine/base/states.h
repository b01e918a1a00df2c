// What the states of graphs and kernels hold, and how the core is shown it.
#pragma once

#include "base/memory.h"

#include <array>
#include <vector>

namespace engine {

// By MPSNN_PART_, and null for a part that the state lacks.
using StateParts = std::array<std::shared_ptr<Memory>, MPSNN_STATE_PART_COUNT>;

// What the passes of a normalization kernel leave for each other. Only running work touches it.
struct Moments {
    explicit Moments(size_t its_channels)
        : channels(its_channels), values(checked_product({4, channels, sizeof(double)})) {}

    double *means() const { return reinterpret_cast<double *>(values.bytes()); }
    double *variances() const { return means() + channels; }
    // The sums of dy, and of dy * (x - mean).
    double *first() const { return means() + 2 * channels; }
    double *second() const { return means() + 3 * channels; }

    // Returns the count of the pixels that these join.
    double add_pixels(size_t pixels, bool continues, size_t its_group) {
        const double before = continues ? count : 0;
        if (before == 0)
            epsilon = 0;
        count = before + static_cast<double>(pixels);
        group = its_group;
        return before;
    }

    size_t channels;
    mutable Memory values;
    double count = 0; // of the pixels that were measured; with 0, the statistics are stored ones
    size_t group = 1; // channels that share statistics
    float epsilon = 0;
};

// A graph's export, or a kernel's state. It shares no memory with either, or with another state.
struct State final : Object {
    void release_temporary() override {
        parts = {};
        mask.reset();
    }
    size_t state_bytes() const override { return bytes; }

    StateParts parts;
    std::shared_ptr<Memory> mask; // a dropout's
    std::shared_ptr<Moments> moments;
    size_t bytes = 0;
};

// With new buffers for the receiver. The CPU cannot reach those that are only lent to an update.
std::vector<mpsnn_state_parts> to_state_parts(const std::vector<StateParts> &states,
                                              bool are_borrowed = false);

} // namespace engine
