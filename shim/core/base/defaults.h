// What the zeros of a struct that was started from zero stand for.
#pragma once

#include "base/call.h"

#include <cmath>

namespace core {

// Nobody has set it. MPSNN_ZERO, which has the sign bit, is a zero that is meant.
inline bool is_unset(double value) { return value == 0 && !std::signbit(value); }

template <class Real>
void default_to(Real &field, double fallback) {
    if (field == 0)
        field = is_unset(field) ? static_cast<Real>(fallback) : 0;
}

// For a description that must make the same object again.
template <class Real>
void keep_zero(Real &field) {
    if (field == 0)
        field = MPSNN_ZERO;
}

void fill_defaults(mpsnn_family family, uint32_t kind, mpsnn_node_parameters &parameters);
void fill_defaults(mpsnn_optimizer &parameters);
void fill_defaults(mpsnn_random &parameters);
void keep_zeros(mpsnn_random &parameters);
// Apple's classes disagree on a neuron's defaults, so one that its zeros make a constant is refused.
void require_parameters_set(const mpsnn_neuron &neuron);

} // namespace core
