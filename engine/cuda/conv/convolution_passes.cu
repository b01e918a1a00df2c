// Forward, backward data and backward weights (the weight gradient) as implicit GEMM, where ' transposes:
//     y = im2col(x) w',    dx = im2col(dy) w,    dw = dy' im2col(x).
#include "cuda/conv/convolution.cuh"

namespace engine::cuda {
namespace {

// The number of input positions, padding included, that the windows of one axis span.
size_t padded_extent(size_t results, size_t kernel, size_t stride, size_t dilation) {
    return checked_product({results - 1, stride}) + mpsnn_window_extent(kernel, dilation);
}

// `before` is clamped to fit an int. Windows that lie wholly beyond an edge read the same at any distance.
Im2colAxis im2col_axis(size_t source, size_t results, size_t kernel, size_t stride, size_t dilation,
                       int64_t before) {
    const size_t extent = padded_extent(results, kernel, stride, dilation);
    if (extent >= Divisor::limit / 4)
        throw std::bad_alloc();
    return {results > 1 ? int(stride) : 1,
            int(std::clamp(before, -int64_t(source), int64_t(extent))),
            kernel > 1 ? int(dilation) : 1,
            int(source),
            {}};
}

Im2col im2col_of(const ConvolutionShape &s, const float *x) {
    const mpsnn_geometry &g = s.geometry;
    const mpsnn_window &k = g.window;
    return {
        x,
        elements(s.source),
        s.result.width,
        s.result.height,
        k.kernel_width,
        s.inputs(),
        im2col_axis(s.source.width, s.result.width, k.kernel_width, k.stride_x, k.dilation_x, g.before_x),
        im2col_axis(s.source.height, s.result.height, k.kernel_height, k.stride_y, k.dilation_y, g.before_y),
        uint32_t(s.source.channels),
        g.edge_mode == MPSNN_EDGE_CLAMP};
}

// The im2col view of dy: for each source pixel, the result pixels whose windows read it.
Im2col backward_im2col_of(const ConvolutionShape &s, const float *dy) {
    const Im2col forward = im2col_of(s, nullptr);
    const auto reversed = [](const Im2colAxis &axis, size_t results) {
        return Im2colAxis{1, -axis.before, -axis.dilation, int(results), size_t(axis.stride)};
    };
    return {dy,
            elements(s.result),
            s.source.width,
            s.source.height,
            forward.kernel_width,
            s.outputs(),
            reversed(forward.across, s.result.width),
            reversed(forward.down, s.result.height),
            uint32_t(s.result.channels),
            false};
}

// The weights as stored: a row for each output channel, or for each input channel if the shape is transposed.
// Along a row, the tap is the slow index and the other channel is the fast one.
Strided weight_rows(const ConvolutionShape &s, const float *w) {
    const size_t length = s.is_transposed ? s.outputs() : s.inputs();
    Strided rows = Strided::plain(w + s.first_weight(0), s.taps() * length, s.outputs() * s.patch());
    if (s.is_transposed) {
        rows.inner_run = length;
        rows.inner_run_stride = -ptrdiff_t(length);
    }
    return rows;
}

// The same weights with the tap moved to the outer index, which then counts taps and the rows within each.
Strided weight_columns(const ConvolutionShape &s, const float *w) {
    const size_t length = s.is_transposed ? s.outputs() : s.inputs();
    Strided columns = Strided::plain(w + s.first_weight(0), s.taps() * length, s.outputs() * s.patch());
    columns.outer_run = s.is_transposed ? s.inputs() : s.outputs();
    columns.outer_run_stride = s.is_transposed ? -ptrdiff_t(length) : ptrdiff_t(length);
    return columns;
}

Strided pixels_of(const float *data, size_t channels, size_t groups) {
    return Strided::plain(data, channels, channels / groups);
}

// Whether im2col(x) is x itself, as in a 1x1 convolution or a fully connected layer.
bool is_plain(const ConvolutionShape &s) {
    const mpsnn_geometry &g = s.geometry;
    const bool is_whole = s.result_pixels() == s.batch;
    const auto fits = [=](size_t source, size_t result, size_t kernel, size_t stride, size_t dilation) {
        return is_whole ? result == 1 && kernel == source && (dilation == 1 || kernel == 1)
                        : result == source && kernel == 1 && stride == 1;
    };
    const mpsnn_window &k = g.window;
    return !s.is_transposed && s.groups == 1 && g.before_x == 0 && g.before_y == 0 &&
           fits(s.source.width, s.result.width, k.kernel_width, k.stride_x, k.dilation_x) &&
           fits(s.source.height, s.result.height, k.kernel_height, k.stride_y, k.dilation_y);
}

bool try_cudnn(Direction pass, size_t algorithm, const ConvolutionShape &s, const Gemm &gemm, const float *x,
               const float *w, const float *y) {
    const mpsnn_window &k = s.geometry.window;
    const bool is_winograd = algorithm >= cudnn_first_winograd;
    if ((is_winograd && std::max({k.stride_x, k.stride_y, k.dilation_x, k.dilation_y}) > 1) ||
        !cudnn_convolution(pass, algorithm, s, x, w, y))
        return false;
    is_winograd ? finish_after_winograd(pass, s, x, w, y, gemm.epilogue) : apply_epilogue(gemm);
    return true;
}

// Runs the fastest algorithm for a pass. The candidates, in order, are implicit_gemm(gemm) in each
// configuration, the engine's Winograd, and cuDNN's algorithms.
template <class ImplicitGemm>
void autotune_convolution(Direction pass, const ConvolutionShape &s, const Gemm &gemm, const float *x,
                          const float *w, const float *y, const ImplicitGemm &implicit_gemm) {
    if (!Recorder::should_autotune(2.0 * double(s.result_pixels()) * double(s.result.channels * s.patch())))
        return implicit_gemm(gemm);
    recorder().autotune(key_of_pass(pass, s) + key_of(gemm.epilogue.is_empty()),
                        Gemm::config_count + 1 + cudnn_algorithm_count, [&](size_t algorithm) {
                            if (algorithm < Gemm::config_count)
                                return implicit_gemm(gemm.with_config(algorithm)), true;
                            if (algorithm == Gemm::config_count)
                                return winograd_convolution(pass, s, x, w, y, gemm.epilogue);
                            return try_cudnn(pass, algorithm - Gemm::config_count - 1, s, gemm, x, w, y);
                        });
}

// With clamped edges, an edge pixel gets the gradients of all its copies. This computes the gradient of the
// padded input, and then adds the padding onto the edges.
void backward_data_clamped(const ConvolutionShape &s, const float *dy, const float *w, const Tensor &dx) {
    const mpsnn_window &k = s.geometry.window;
    const Im2col forward = im2col_of(s, nullptr);
    ConvolutionShape padded = s;
    padded.source.width = padded_extent(s.result.width, k.kernel_width, k.stride_x, k.dilation_x);
    padded.source.height = padded_extent(s.result.height, k.kernel_height, k.stride_y, k.dilation_y);
    padded.geometry = {k, 0, 0, MPSNN_EDGE_ZERO, {}};
    const Workspace padded_dx(
        checked_product({s.batch, padded.source.width, padded.source.height, s.source.channels}));
    convolution_backward_data(padded, dy, w, padded_dx, {});
    scatter_add(GatherMap::of(s.source, -forward.across.before, -forward.down.before, padded.source,
                              MPSNN_EDGE_CLAMP),
                padded_dx, dx, 0);
}

} // namespace

std::string key_of_pass(Direction pass, const ConvolutionShape &s) {
    const mpsnn_geometry &g = s.geometry;
    return key_of(pass, s.batch, s.groups, s.source, s.result, g.window, g.before_x, g.before_y, g.edge_mode,
                  s.is_transposed);
}

void convolution_forward(const ConvolutionShape &s, const float *x, const float *w, float *y,
                         const Epilogue &epilogue) {
    const Gemm gemm(s.groups, s.result_pixels(), s.outputs(), s.patch(),
                    pixels_of(y, s.result.channels, s.groups), epilogue);
    if (is_plain(s))
        return run_gemm(gemm, Strided::plain(x, s.patch()), false, weight_rows(s, w), true);
    const KMajor<Im2col> patches{im2col_of(s, x)};
    autotune_convolution(Direction::Forward, s, gemm, x, w, y, [&](const Gemm &configured) {
        s.is_transposed ? run_gemm(configured, patches, MNMajor<Strided>{weight_columns(s, w)})
                        : run_gemm(configured, patches, KMajor<Strided>{weight_rows(s, w)});
    });
}

void convolution_backward_data(const ConvolutionShape &s, const float *dy, const float *w, float *dx,
                               const Epilogue &epilogue) {
    if (is_plain(s))
        return run_gemm(
            {1, s.result_pixels(), s.patch(), s.outputs(), Strided::plain(dx, s.patch()), epilogue},
            Strided::plain(dy, s.outputs()), false, weight_rows(s, w), false);
    // Only a gradient gets here with clamped edges, so the epilogue does nothing but round.
    if (s.geometry.edge_mode == MPSNN_EDGE_CLAMP)
        return backward_data_clamped(s, dy, w, {dx, s.batch, s.source, epilogue.format});
    const Gemm gemm(s.groups, s.batch * s.source.height * s.source.width, s.inputs(), s.taps() * s.outputs(),
                    pixels_of(dx, s.source.channels, s.groups), epilogue);
    const KMajor<Im2col> patches{backward_im2col_of(s, dy)};
    autotune_convolution(Direction::BackwardData, s, gemm, dx, w, dy, [&](const Gemm &configured) {
        s.is_transposed ? run_gemm(configured, patches, KMajor<Strided>{weight_rows(s, w)})
                        : run_gemm(configured, patches, MNMajor<Strided>{weight_columns(s, w)});
    });
}

// Backward weights: computes a convolution's weight gradient, which overwrites dw.
void convolution_backward_weights(const ConvolutionShape &s, const float *dy, const float *x, float *dw) {
    if (s.is_transposed) { // the weights have a row for each input, so x and dy swap roles
        const Gemm gemm(s.groups, s.inputs(), s.taps() * s.outputs(),
                        s.batch * s.source.height * s.source.width, weight_rows(s, dw));
        return run_gemm(gemm, MNMajor<Strided>{pixels_of(x, s.source.channels, s.groups)},
                        MNMajor<Im2col>{backward_im2col_of(s, dy)});
    }
    const Gemm gemm(s.groups, s.outputs(), s.patch(), s.result_pixels(), weight_rows(s, dw));
    const Strided results = pixels_of(dy, s.result.channels, s.groups);
    if (is_plain(s))
        return run_gemm(gemm, results, true, Strided::plain(x, s.patch()), false);
    autotune_convolution(Direction::BackwardWeights, s, gemm, x, dw, dy, [&](const Gemm &configured) {
        run_gemm(configured, MNMajor<Strided>{results}, MNMajor<Im2col>{im2col_of(s, x)});
    });
}

} // namespace engine::cuda
