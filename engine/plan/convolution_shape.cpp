// Derives a convolution's shape from its operation, and the shape of its transpose.
#include "plan/convolution_shape.h"

namespace engine {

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
    const ConvolutionShape shape{
        batch, layer.convolution.is_depthwise ? x.channels : layer.convolution.groups, x, y, geometry};
    // A transposed convolution runs as backward data, so it never multiplies the zeros between pixels.
    return op.kind == MPSNN_CONVOLUTION_TRANSPOSE ? shape.transposed() : shape;
}

} // namespace engine
