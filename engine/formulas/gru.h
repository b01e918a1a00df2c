// The complement of a GRU's update gate z under Apple's p-norm, (1 - z^p)^(1/p), and its derivative.
#pragma once

#include "formats.h"

#include <cmath>

namespace engine {

struct Complement {
    float value, derivative;
};

MPSNN_HOST_DEVICE inline Complement complement(float z, float p) {
    const float rest = 1 - std::pow(z, p), value = std::pow(rest, 1 / p);
    // Where the sigmoid saturates this derivative is infinite, but the chain rule's product tends to 0.
    const bool saturated = rest == 0 || (z == 0 && p < 1);
    return {value, saturated ? 0 : -std::pow(z, p - 1) * value / rest};
}

} // namespace engine
