// Softmax and log-softmax over one pixel's channels or one matrix row. The result may overwrite a source.
#pragma once

#include "formats.h"

#include <cmath>

namespace engine {

// A Team is the threads that share one pixel. Each takes every `size`th channel, starting at `rank`. On a GPU
// a team is a warp. The CPU uses this team of one.
struct SingleThread {
    static constexpr size_t rank = 0, size = 1;
    MPSNN_HOST_DEVICE double sum(double part) const { return part; }
    MPSNN_HOST_DEVICE float maximum(float part) const { return part; }
};

template <class Team>
MPSNN_HOST_DEVICE float largest(const Team &team, const float *x, size_t channels) {
    float top = -INFINITY;
    for (size_t c = team.rank; c < channels; c += team.size)
        top = x[c] > top ? x[c] : top;
    return team.maximum(top);
}

template <class Team>
MPSNN_HOST_DEVICE void soft_max(const Team &team, bool is_log, const float *x, float *y, size_t channels) {
    const float top = largest(team, x, channels);
    double total = 0;
    for (size_t c = team.rank; c < channels; c += team.size) {
        const float below = x[c] - top, share = std::exp(below);
        total += share;
        y[c] = is_log ? below : share;
    }
    total = team.sum(total);
    const auto divisor = static_cast<float>(is_log ? std::log(total) : total);
    for (size_t c = team.rank; c < channels; c += team.size)
        y[c] = is_log ? y[c] - divisor : y[c] / divisor;
}

// `y` is the forward result. Log-softmax gets its true derivative, not the formula in Apple's header
// (docs/fidelity.md, recurrent-17).
template <class Team>
MPSNN_HOST_DEVICE void soft_max_gradient(const Team &team, bool is_log, const float *y, const float *dy,
                                         float *dx, size_t channels) {
    double total = 0;
    for (size_t c = team.rank; c < channels; c += team.size)
        total += is_log ? dy[c] : dy[c] * y[c];
    const auto sum = static_cast<float>(team.sum(total));
    for (size_t c = team.rank; c < channels; c += team.size)
        dx[c] = is_log ? dy[c] - std::exp(y[c]) * sum : y[c] * (dy[c] - sum);
}

} // namespace engine
