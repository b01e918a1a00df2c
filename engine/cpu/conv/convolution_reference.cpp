// The reference convolution and its gradients, which PYMPSNN_KERNELS=reference selects.
#include "cpu/conv/convolution.h"
#include "formulas/sampling.h"

namespace engine::cpu {
namespace {

// Calls term(sums, x index, w index, y index) for every multiply-add, and then writes the sums to `out`.
template <class Term>
void sum_terms(const ConvolutionShape &s, float *out, size_t out_count, Term term) {
    std::vector<double> sums(out_count);
    const mpsnn_geometry &g = s.geometry;
    const mpsnn_window &k = g.window;
    for (size_t pixel = 0; pixel < s.result_pixels(); pixel++) {
        const size_t column = pixel % s.result.width, row = pixel / s.result.width % s.result.height;
        const size_t image = pixel / s.result.width / s.result.height;
        for (size_t tap = 0; tap < s.taps(); tap++) {
            const int64_t y = edge_position(
                g.edge_mode, int64_t(row * k.stride_y + tap / k.kernel_width * k.dilation_y) - g.before_y,
                int64_t(s.source.height));
            const int64_t x = edge_position(
                g.edge_mode, int64_t(column * k.stride_x + tap % k.kernel_width * k.dilation_x) - g.before_x,
                int64_t(s.source.width));
            if (x < 0 || y < 0)
                continue;
            const size_t from = (image * s.source.height + size_t(y)) * s.source.width + size_t(x);
            for (size_t o = 0; o < s.result.channels; o++)
                for (size_t i = 0; i < s.inputs(); i++)
                    term(sums, from * s.source.channels + o / s.outputs() * s.inputs() + i,
                         s.weight_index(o, tap, i), pixel * s.result.channels + o);
        }
    }
    std::transform(sums.begin(), sums.end(), out, [](double sum) { return static_cast<float>(sum); });
}

} // namespace

void reference_forward(const ConvolutionShape &s, const float *x, const float *w, float *y) {
    sum_terms(s, y, s.batch * elements(s.result),
              [&](auto &sums, size_t xi, size_t wi, size_t yi) { sums[yi] += double{x[xi]} * w[wi]; });
}

void reference_backward_data(const ConvolutionShape &s, const float *dy, const float *w, float *dx) {
    sum_terms(s, dx, s.batch * elements(s.source),
              [&](auto &sums, size_t xi, size_t wi, size_t yi) { sums[xi] += double{dy[yi]} * w[wi]; });
}

void reference_backward_weights(const ConvolutionShape &s, const float *dy, const float *x, float *dw) {
    sum_terms(s, dw, s.result.channels * s.patch(),
              [&](auto &sums, size_t xi, size_t wi, size_t yi) { sums[wi] += double{dy[yi]} * x[xi]; });
}

} // namespace engine::cpu
