// exp(x) for x <= 0, within two units in the last place. It has no branches, so loops over it vectorize.
#pragma once

#include "formulas/storage.h"

namespace engine {

// e^x = scale * (1 + rest). The two parts also give e^x - 1 without cancellation.
struct NegativeExp {
    MPSNN_HOST_DEVICE explicit NegativeExp(float x) {
        // Adding this leaves an integer in the low bits. At x = -88 the scale becomes exactly 0.
        constexpr float shifter = 0x1.8p23f;
        x = x < -88.0f ? -88.0f : x;
        const float shifted = x * 1.44269504f + shifter, n = shifted - shifter;
        const float r = (x - n * 0.693359375f) + n * 2.12194440e-4f;
        scale = float_of((bits_of(shifted) << 23) + 0x3F800000u);
        const float tail = 1 / 24.0f + r * (1 / 120.0f + r * (1 / 720.0f + r * (1 / 5040.0f)));
        rest = r + r * r * (0.5f + r * (1 / 6.0f + r * tail));
    }
    MPSNN_HOST_DEVICE float value() const { return scale * rest + scale; }
    MPSNN_HOST_DEVICE float minus_one() const { return scale * rest + (scale - 1); }

    float scale, rest;
};

} // namespace engine
