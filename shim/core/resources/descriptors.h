// The descriptors of windows, neurons and convolutions, which give weights and their states a size.
#pragma once

#include "base/call.h"

namespace core {

using Floats = Ref<const std::vector<float>>;

void require_window(const mpsnn_window &window);
void require_neuron(const mpsnn_neuron &neuron);
void require_convolution(const mpsnn_convolution &convolution);
uint64_t weight_count(const mpsnn_convolution &convolution);
bool operator==(const mpsnn_window &a, const mpsnn_window &b);
bool operator==(const mpsnn_neuron &a, const mpsnn_neuron &b);

// Both functions copy the values, and point the argument at the copy, which the returned pointer owns.
Floats own_floats(mpsnn_floats &array, const char *name);
Floats own_slopes(mpsnn_neuron &neuron);

} // namespace core
