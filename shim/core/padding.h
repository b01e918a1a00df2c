// Padding methods: which are valid, and the result size and offset that each gives.
#pragma once

#include "call.h"

namespace core {

// Also accepts the two presets, unlike mpsnn_check_padding_method().
void require_padding(uint64_t padding);

// Sets the width and height of `result`.
mpsnn_geometry place_window(uint64_t padding, const mpsnn_window &window, uint32_t default_edge_mode,
                            const mpsnn_size &source, mpsnn_size &result);

} // namespace core
