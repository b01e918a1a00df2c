// Padding methods: which are valid, and the result size and window position that each gives.
#pragma once

#include "base/call.h"
#include "rules.h"

namespace core {

constexpr uint64_t custom_bits = MPSNN_PADDING_CUSTOM | MPSNN_PADDING_CUSTOM_ALLOW_FOR_NODE_FUSION;

inline bool is_preset(uint64_t padding) {
    return padding == MPSNN_PADDING_TENSORFLOW_SAME || padding == MPSNN_PADDING_TENSORFLOW_VALID_ONLY;
}

// Unlike mpsnn_check_padding_method(), this also accepts the two TensorFlow presets.
void require_padding(uint64_t padding);
void require_custom_method(uint64_t method);

// Both functions set the width and the height of `result`.
mpsnn_geometry infer_window_geometry(uint64_t padding, const mpsnn_window &window, uint32_t default_edge_mode,
                                     const mpsnn_size &source, mpsnn_size &result);
mpsnn_geometry infer_transposed_geometry(uint64_t padding, const mpsnn_window &window,
                                         const mpsnn_size &source, mpsnn_size &result);

// The field of `window` that stores a property, or null.
uint64_t *window_field(mpsnn_window &window, mpsnn_property property);

inline bool has_sliding_window(mpsnn_family family, uint32_t kind) {
    return family == MPSNN_FAMILY_POOLING ||
           (family == MPSNN_FAMILY_CONVOLUTION && !mpsnn_is_fully_connected(family, kind));
}

inline bool can_clamp_edges(mpsnn_family family, uint32_t kind) {
    return family != MPSNN_FAMILY_CONVOLUTION || kind < MPSNN_CONVOLUTION_TRANSPOSE;
}

} // namespace core
