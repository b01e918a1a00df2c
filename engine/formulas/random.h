// The Philox4x32-10 generator (Salmon, Moraes, Dror and Shaw, 2011), and uniform and normal distributions.
#pragma once

#include "formats.h"

#include <array>
#include <cmath>

namespace engine {

using PhiloxBlock = std::array<uint32_t, 4>;

// Returns four random words of one stream. Stream 0 is Apple's Philox. How Apple uses the upper halves of the
// seed and the block counter is an assumption (docs/fidelity.md, recurrent-19).
MPSNN_HOST_DEVICE inline PhiloxBlock philox(uint64_t seed, uint64_t stream, uint64_t block) {
    const auto low = [](uint64_t x) { return static_cast<uint32_t>(x); };
    const auto high = [](uint64_t x) { return static_cast<uint32_t>(x >> 32); };
    PhiloxBlock x{high(stream), low(stream), high(block), low(block)};
    uint32_t key0 = low(seed), key1 = high(seed);
    for (int round = 0; round < 10; round++) {
        const uint64_t first = uint64_t{0xD2511F53} * x[0], second = uint64_t{0xCD9E8D57} * x[2];
        x = {high(second) ^ x[1] ^ key0, low(second), high(first) ^ x[3] ^ key1, low(first)};
        key0 += 0x9E3779B9;
        key1 += 0xBB67AE85;
    }
    return x;
}

MPSNN_HOST_DEVICE inline float unit_interval(uint32_t word) {
    return static_cast<float>(word >> 9) * 0x1p-23f;
}

MPSNN_HOST_DEVICE inline double normal_cdf(double z) { return 0.5 * std::erfc(-z * 0.7071067811865476); }

// Starts from formula 26.2.22 of Abramowitz and Stegun, and refines it by Halley's method.
MPSNN_HOST_DEVICE inline double normal_quantile(double p) {
    const double tail = std::fmax(std::fmin(p, 1 - p), 1e-300), t = std::sqrt(-2 * std::log(tail));
    double z = (2.30753 + 0.27061 * t) / (1 + t * (0.99229 + 0.04481 * t)) - t;
    for (int i = 0; i < 2; i++) {
        const double step = (normal_cdf(z) - tail) * 2.5066282746310002 * std::exp(z * z / 2);
        z -= step / (1 + z * step / 2);
    }
    return p > 0.5 ? -z : z;
}

// Apple's MTGP32 parameters are unpublished, so it uses another Philox stream. Only the distribution matches.
MPSNN_HOST_DEVICE inline PhiloxBlock words_of(const mpsnn_random &settings, uint64_t index) {
    return philox(settings.seed, settings.kind == MPSNN_RANDOM_MTGP32, settings.position + index / 4);
}

class Distribution {
public:
    explicit Distribution(const mpsnn_random &parameters) : p_(parameters) {
        if (p_.distribution != MPSNN_DISTRIBUTION_NORMAL || p_.standard_deviation == 0)
            return;
        const double low = (double{p_.minimum} - p_.mean) / p_.standard_deviation;
        const double high = (double{p_.maximum} - p_.mean) / p_.standard_deviation;
        // The CDF rounds to 1 far above the mean, so a range above the mean is drawn below it and mirrored.
        side_ = low > 0 ? -1 : 1;
        from_ = normal_cdf(side_ * low);
        to_ = normal_cdf(side_ * high);
    }

    MPSNN_HOST_DEVICE float operator()(uint32_t word) const {
        const float u = unit_interval(word);
        if (p_.distribution == MPSNN_DISTRIBUTION_UNIFORM) {
            const float value = std::fma(p_.maximum - p_.minimum, u, p_.minimum);
            return value < p_.maximum ? value : std::nextafter(p_.maximum, p_.minimum);
        }
        // u = 0 would give an infinity, so it counts as half a step.
        const double z = side_ * normal_quantile(from_ + (to_ - from_) * std::fmax(u, 0x1p-24f));
        return std::fmin(std::fmax(static_cast<float>(p_.mean + p_.standard_deviation * z), p_.minimum),
                         p_.maximum);
    }

private:
    mpsnn_random p_;
    double side_ = 1, from_ = 0, to_ = 1;
};

} // namespace engine
