// Apple's padding arithmetic, for ordinary and transposed windows.
#include "ops/padding.h"

#include <algorithm>

namespace core {
namespace {

void require_method(uint64_t method) {
    require(!(method & custom_bits), "the padding method is ", Hex{method},
            ", which has a CUSTOM bit; use one size, one alignment and one remainder, or a preset");
    require_bits(method,
                 MPSNN_PADDING_ALIGN_MASK | MPSNN_PADDING_ADD_REMAINDER_TO_MASK | MPSNN_PADDING_SIZE_SAME |
                     MPSNN_PADDING_SIZE_FULL | MPSNN_PADDING_EXCLUDE_EDGES,
                 "the padding method");
    require((method & MPSNN_PADDING_ALIGN_MASK) != MPSNN_PADDING_ALIGN_MASK &&
                (method & MPSNN_PADDING_SIZE_MASK) <= MPSNN_PADDING_SIZE_FULL,
            "the padding method is ", Hex{method}, "; it must have just one alignment and one size");
}

// Returns the padding before the first pixel, which may be negative.
int64_t infer_axis_padding(uint64_t padding, bool remainder_after, uint64_t kernel, uint64_t step,
                           uint64_t dilation, uint64_t source, uint64_t &result) {
    const auto n = static_cast<int64_t>(source), stride = static_cast<int64_t>(step);
    const auto extent = static_cast<int64_t>(mpsnn_window_extent(kernel, dilation));
    const uint64_t size = padding & MPSNN_PADDING_SIZE_MASK;
    const int64_t growth = size == MPSNN_PADDING_SIZE_FULL ? 1 : size == MPSNN_PADDING_SIZE_SAME ? 0 : -1;
    const int64_t count = (std::max<int64_t>(0, n + growth * (extent - 1)) + stride - 1) / stride;
    result = static_cast<uint64_t>(count);
    const int64_t total = (count - 1) * stride + extent - n;
    switch (padding & MPSNN_PADDING_ALIGN_MASK) {
    case MPSNN_PADDING_ALIGN_TOP_LEFT: return 0;
    case MPSNN_PADDING_ALIGN_BOTTOM_RIGHT: return total;
    // Negative padding is assumed to be floored too, although the sample code in Apple's header truncates it.
    default: return (total + !remainder_after) >> 1;
    }
}

} // namespace

void require_padding(uint64_t padding) {
    if (!is_preset(padding))
        require_method(padding);
}

void require_custom_method(uint64_t method) {
    require(method & custom_bits, "the padding method is ", Hex{method},
            "; with a callback it must have the CUSTOM bit");
    require_method(method & ~custom_bits);
}

// EXCLUDE_EDGES is ignored. It concerns windows that reach beyond the declared padding, and the built-in
// sizes have none.
mpsnn_geometry infer_window_geometry(uint64_t padding, const mpsnn_window &w, uint32_t default_edge_mode,
                                     const mpsnn_size &source, mpsnn_size &result) {
    return {w,
            infer_axis_padding(padding, padding & MPSNN_PADDING_ADD_REMAINDER_TO_TOP_RIGHT, w.kernel_width,
                               w.stride_x, w.dilation_x, source.width, result.width),
            infer_axis_padding(padding, padding & MPSNN_PADDING_ADD_REMAINDER_TO_BOTTOM_LEFT, w.kernel_height,
                               w.stride_y, w.dilation_y, source.height, result.height),
            is_preset(padding) ? MPSNN_EDGE_CLAMP : default_edge_mode,
            {}};
}

// A transposed convolution is a stride-1 convolution over the source with zeros inserted between its pixels.
mpsnn_geometry infer_transposed_geometry(uint64_t padding, const mpsnn_window &w, const mpsnn_size &source,
                                         mpsnn_size &result) {
    mpsnn_window dense = w;
    dense.stride_x = dense.stride_y = 1;
    const mpsnn_size stuffed{(source.width - 1) * w.stride_x + 1, (source.height - 1) * w.stride_y + 1, 0};
    mpsnn_geometry geometry = infer_window_geometry(padding, dense, MPSNN_EDGE_ZERO, stuffed, result);
    geometry.window = w;
    return geometry;
}

uint64_t *window_field(mpsnn_window &window, mpsnn_property property) {
    switch (property) {
    case MPSNN_PROPERTY_KERNEL_WIDTH: return &window.kernel_width;
    case MPSNN_PROPERTY_KERNEL_HEIGHT: return &window.kernel_height;
    case MPSNN_PROPERTY_STRIDE_IN_PIXELS_X: return &window.stride_x;
    case MPSNN_PROPERTY_STRIDE_IN_PIXELS_Y: return &window.stride_y;
    case MPSNN_PROPERTY_DILATION_RATE_X: return &window.dilation_x;
    case MPSNN_PROPERTY_DILATION_RATE_Y: return &window.dilation_y;
    default: return nullptr;
    }
}

} // namespace core

mpsnn_status mpsnn_check_padding_method(uint64_t method) {
    return core::call("MPSNNDefaultPadding", [&] { core::require_method(method); });
}
