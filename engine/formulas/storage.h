// What a value becomes when it is stored. Both roundings are to nearest even (graph question 1).
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

namespace engine {

inline uint32_t bits_of(float value) {
    uint32_t bits;
    std::memcpy(&bits, &value, sizeof bits);
    return bits;
}

inline float float_of(uint32_t bits) {
    float value;
    std::memcpy(&value, &bits, sizeof value);
    return value;
}

// The nearest half-precision value, as a float. It has no branches, so loops over it vectorize.
inline float round_to_half(float value) {
    const float magnitude = std::fabs(value);
    float power = float_of(bits_of(value) & 0x7F800000u);
    power = power < 0x1p-14f ? 0x1p-14f : power;
    power = power > 0x1p16f ? 0x1p16f : power;
    // Adding 2^13 times the leading power pushes the 13 spare bits out of the float.
    const float shifter = power * 0x1p13f;
    const float rounded = (magnitude + shifter) - shifter;
    return std::copysign(rounded > 65504.0f ? INFINITY : rounded, value);
}

inline uint32_t to_half(float value) {
    const float magnitude = std::fabs(round_to_half(value));
    const uint32_t sign = bits_of(value) >> 16 & 0x8000u;
    if (!(magnitude <= 65504.0f))
        return sign | (std::isnan(value) ? 0x7E00u : 0x7C00u);
    if (magnitude < 0x1p-14f)
        return sign | static_cast<uint32_t>(magnitude * 0x1p24f);
    return sign | (bits_of(magnitude) - 0x38000000u) >> 13;
}

// The code, from 0 to `top`, of a value clamped to [0, 1]. NaN gives 0.
inline float to_unorm(float value, float top) {
    return std::nearbyint((value > 1 ? 1 : value > 0 ? value : 0) * top);
}

} // namespace engine
