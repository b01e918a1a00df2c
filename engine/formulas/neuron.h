// Activation functions (Apple's "neurons") and their derivatives, which take the forward input. The
// derivatives at the kinks are an assumption (docs/fidelity.md, graph-9).
#pragma once

#include "formulas/exponential.h"
#include "mpsnn.h"

#include <cmath>

namespace engine {

[[gnu::always_inline]] MPSNN_HOST_DEVICE inline float sigmoid(float x) {
    const float small = NegativeExp(-std::fabs(x)).value();
    return (x < 0 ? small : 1) * (1 / (1 + small));
}
[[gnu::always_inline]] MPSNN_HOST_DEVICE inline float hyperbolic_tangent(float x) {
    const float below_one = NegativeExp(-2 * std::fabs(x)).minus_one();
    return std::copysign(below_one / (below_one + 2), x);
}
MPSNN_HOST_DEVICE inline float soft_plus(float x) {
    return std::fmax(x, 0.0f) + std::log1p(std::exp(-std::fabs(x)));
}
MPSNN_HOST_DEVICE inline float sign(float x) { return x > 0 ? 1.0f : x < 0 ? -1.0f : 0.0f; }
MPSNN_HOST_DEVICE inline float clamp(float x, float low, float high) {
    return x < low ? low : x > high ? high : x;
}
// Leaky ReLU. A slope of 0 gives 0 even for minus infinity.
MPSNN_HOST_DEVICE inline float rectify(float x, float slope) {
    return x < 0 ? (slope == 0 ? 0.0f : slope * x) : x;
}
// A ReLU or a ReLUN, such as ReLU6, which kernels can apply as they store. A plain ReLU's ceiling is
// infinite.
inline bool is_rectifier(const mpsnn_neuron &neuron) {
    return neuron.type == MPSNN_NEURON_RELU || neuron.type == MPSNN_NEURON_RELUN;
}
inline float ceiling_of(const mpsnn_neuron &neuron) {
    return neuron.type == MPSNN_NEURON_RELUN ? neuron.b : INFINITY;
}
// A base of -1 stands for e.
MPSNN_HOST_DEVICE inline float log_of_base(float base) { return base == -1 ? 1.0f : std::log(base); }

// For PReLU, `a` is the channel's negative slope.
[[gnu::always_inline]] MPSNN_HOST_DEVICE inline float neuron_value(uint32_t type, float a, float b, float c,
                                                                   float x) {
    switch (type) {
    case MPSNN_NEURON_RELU:
    case MPSNN_NEURON_PRELU: return rectify(x, a);
    case MPSNN_NEURON_LINEAR: return a * x + b;
    case MPSNN_NEURON_SIGMOID: return sigmoid(x);
    case MPSNN_NEURON_HARD_SIGMOID: return clamp(a * x + b, 0, 1);
    case MPSNN_NEURON_TANH: return a * hyperbolic_tangent(b * x);
    case MPSNN_NEURON_ABSOLUTE: return std::fabs(x);
    case MPSNN_NEURON_SOFT_PLUS: return a * soft_plus(b * x);
    case MPSNN_NEURON_SOFT_SIGN: return x / (1 + std::fabs(x));
    case MPSNN_NEURON_ELU: return x < 0 ? a * std::expm1(x) : x;
    case MPSNN_NEURON_RELUN: return rectify(x, a) > b ? b : rectify(x, a);
    case MPSNN_NEURON_POWER: return std::pow(a * x + b, c);
    case MPSNN_NEURON_EXPONENTIAL: return c == -1 ? std::exp(a * x + b) : std::pow(c, a * x + b);
    case MPSNN_NEURON_LOGARITHM: return std::log(a * x + b) / log_of_base(c);
    case MPSNN_NEURON_GELU: return 0.5f * x * std::erfc(-0.70710678f * x);
    default: return x;
    }
}

[[gnu::always_inline]] MPSNN_HOST_DEVICE inline float neuron_derivative(uint32_t type, float a, float b,
                                                                        float c, float x) {
    switch (type) {
    case MPSNN_NEURON_RELU:
    case MPSNN_NEURON_PRELU: return x < 0 ? a : 1;
    case MPSNN_NEURON_LINEAR: return a;
    case MPSNN_NEURON_SIGMOID: return sigmoid(x) * sigmoid(-x);
    case MPSNN_NEURON_HARD_SIGMOID: return a * x + b >= 0 && a * x + b <= 1 ? a : 0;
    case MPSNN_NEURON_TANH: return a * b * (1 - hyperbolic_tangent(b * x) * hyperbolic_tangent(b * x));
    case MPSNN_NEURON_ABSOLUTE: return sign(x);
    case MPSNN_NEURON_SOFT_PLUS: return a * b * sigmoid(b * x);
    case MPSNN_NEURON_SOFT_SIGN: return 1 / ((1 + std::fabs(x)) * (1 + std::fabs(x)));
    case MPSNN_NEURON_ELU: return x < 0 ? a * std::exp(x) : 1;
    case MPSNN_NEURON_RELUN: return rectify(x, a) >= b ? 0 : x < 0 ? a : 1;
    case MPSNN_NEURON_POWER: return c == 0 ? 0 : a * c * std::pow(a * x + b, c - 1);
    case MPSNN_NEURON_EXPONENTIAL: return a * log_of_base(c) * std::exp((a * x + b) * log_of_base(c));
    case MPSNN_NEURON_LOGARITHM: return a / ((a * x + b) * log_of_base(c));
    case MPSNN_NEURON_GELU:
        return 0.5f * std::erfc(-0.70710678f * x) + 0.39894228f * x * std::exp(-0.5f * x * x);
    default: return 1;
    }
}

} // namespace engine
