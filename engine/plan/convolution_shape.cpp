// Derives a convolution's shape from its operation, and the shape of its transpose.
#include "plan/convolution_shape.h"

namespace engine {
namespace {

// If the taps are so far apart that at most one ever meets the source, the others read the same values at any
// distance. This moves them close, so that the padded input does not grow with the dilation.
void gather_taps(size_t source, size_t result, uint64_t taps, uint64_t stride, uint64_t &dilation,
                 int64_t &before) {
    const auto length = static_cast<int64_t>(source),
               sweep = static_cast<int64_t>(checked_product({result - 1, stride}));
    const int64_t near = length + sweep + 1, far = static_cast<int64_t>(dilation);
    if (far <= near)
        return;
    const int64_t last_before_end =
        std::clamp<int64_t>((before + length - 1) / far, 0, static_cast<int64_t>(taps) - 1);
    before = last_before_end * near - std::clamp(last_before_end * far - before, -sweep - 1, length);
    dilation = static_cast<uint64_t>(near);
}

} // namespace

ConvolutionShape ConvolutionShape::transposed() const {
    ConvolutionShape other = *this;
    mpsnn_geometry &g = other.geometry;
    g.before_x = static_cast<int64_t>(mpsnn_window_extent(g.window.kernel_width, g.window.dilation_x) - 1) -
                 g.before_x;
    g.before_y = static_cast<int64_t>(mpsnn_window_extent(g.window.kernel_height, g.window.dilation_y) - 1) -
                 g.before_y;
    std::swap(other.source, other.result);
    other.is_transposed = !is_transposed;
    return other;
}

ConvolutionShape ConvolutionShape::of(const Op &op, const LayerWeights &layer, const mpsnn_geometry &geometry,
                                      size_t batch, const mpsnn_size &x, const mpsnn_size &y) {
    ConvolutionShape shape{batch, layer.convolution.is_depthwise ? x.channels : layer.convolution.groups, x,
                           y, geometry};
    // A transposed convolution runs as backward data, so it never multiplies the zeros between pixels.
    if (op.kind == MPSNN_CONVOLUTION_TRANSPOSE)
        shape = shape.transposed();
    mpsnn_geometry &g = shape.geometry;
    mpsnn_window &k = g.window;
    gather_taps(shape.source.width, shape.result.width, k.kernel_width, k.stride_x, k.dilation_x, g.before_x);
    gather_taps(shape.source.height, shape.result.height, k.kernel_height, k.stride_y, k.dilation_y,
                g.before_y);
    return shape;
}

} // namespace engine
