// Default values for the fields of ABI structs that the caller left at zero.
#pragma once

#include "base/call.h"

#include <cmath>

namespace core {

// MPSNN_ZERO has its sign bit set, which tells a deliberate zero from an unset field.
inline bool is_unset(double value) { return value == 0 && !std::signbit(value); }

template <class Real>
void default_to(Real &field, double fallback) {
    if (field == 0)
        field = is_unset(field) ? static_cast<Real>(fallback) : 0;
}

// Marks a zero as deliberate, so that a description of an object recreates the same object.
template <class Real>
void keep_zero(Real &field) {
    if (field == 0)
        field = MPSNN_ZERO;
}

void fill_defaults(mpsnn_family family, uint32_t kind, mpsnn_node_parameters &parameters);
void fill_defaults(mpsnn_optimizer &parameters);
void fill_defaults(mpsnn_random &parameters);
void keep_zeros(mpsnn_random &parameters);
// Apple's classes disagree on a neuron's defaults, so there are none. Unset parameters are refused if they
// would make the neuron a constant.
void require_parameters_set(const mpsnn_neuron &neuron);

} // namespace core
