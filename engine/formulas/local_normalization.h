// Cross-channel (LRN), spatial and local contrast normalization as one formula, with its true derivative.
#pragma once

#include "formulas/range.h"

#include <cmath>

namespace engine {

// Means over an element's window. They are doubles, because float32 loses a small variance in a large mean.
struct WindowMeans {
    double of_values, of_squares;
};

// A window spans `before` elements before its centre and `after` elements after it, on each of its axes.
// Elements outside the image count as 0 (docs/fidelity.md, graph-12).
struct LocalWindows {
    static LocalWindows of(uint32_t kind, const mpsnn_local_normalization &settings, const mpsnn_size &size) {
        return {size, kind != MPSNN_LOCAL_CROSS_CHANNEL, settings.kernel_width / 2,
                (settings.kernel_width - 1) / 2};
    }

    MPSNN_HOST_DEVICE double area() const {
        const auto side = static_cast<double>(before + after + 1);
        return is_spatial ? side * side : side;
    }
    // The windows for the gradient. Each covers the elements whose forward windows contain its centre.
    LocalWindows mirrored() const { return {size, is_spatial, after, before}; }
    MPSNN_HOST_DEVICE Range around(size_t index, size_t extent, bool is_window_axis) const {
        return is_window_axis
                   ? Range{index > before ? index - before : 0, std::min(extent, index + after + 1)}
                   : Range{index, index + 1};
    }

    // Averages the two numbers that pair(index) returns over one element's window.
    template <class Pair>
    MPSNN_HOST_DEVICE WindowMeans means(size_t image, size_t column, size_t row, size_t channel,
                                        const Pair &pair) const {
        const Range down = around(row, size.height, is_spatial),
                    across = around(column, size.width, is_spatial),
                    deep = around(channel, size.channels, !is_spatial);
        double first = 0, second = 0;
        for (size_t c = deep.begin; c < deep.end; c++)
            for (size_t y = down.begin; y < down.end; y++)
                for (size_t x = across.begin; x < across.end; x++) {
                    const WindowMeans given =
                        pair(((image * size.height + y) * size.width + x) * size.channels + c);
                    first += given.of_values;
                    second += given.of_squares;
                }
        const double share = 1 / area();
        return {first * share, second * share};
    }

    mpsnn_size size;
    bool is_spatial;
    size_t before, after;
};

// The partial derivatives of one result with respect to its own element and to each of the two means.
struct LocalDerivatives {
    float own, for_values, for_squares;
};

class LocalFormula {
public:
    LocalFormula(uint32_t kind, const mpsnn_local_normalization &settings)
        : is_contrast_(kind == MPSNN_LOCAL_CONTRAST), s_(settings) {
        if (!is_contrast_) {
            s_.p0 = s_.pm = 0;
            s_.ps = 1;
        }
    }

    MPSNN_HOST_DEVICE float value(float x, WindowMeans means) const {
        return s_.pm + centred(x, means) * gain(base(means));
    }

    MPSNN_HOST_DEVICE LocalDerivatives derivatives(float x, WindowMeans means) const {
        const float b = base(means), own = gain(b);
        const float for_squares = -s_.alpha * s_.beta * own * centred(x, means) / b;
        const auto mean = static_cast<float>(means.of_values);
        return {own, is_contrast_ ? -s_.p0 * own - 2 * mean * for_squares : 0, for_squares};
    }

private:
    MPSNN_HOST_DEVICE float centred(float x, WindowMeans means) const {
        return is_contrast_ ? static_cast<float>(x - s_.p0 * means.of_values) : x;
    }
    MPSNN_HOST_DEVICE float base(WindowMeans means) const {
        const double variance = means.of_squares - (is_contrast_ ? means.of_values * means.of_values : 0);
        return static_cast<float>(s_.delta + s_.alpha * (variance < 0 ? 0 : variance));
    }
    MPSNN_HOST_DEVICE float gain(float b) const { return s_.ps * std::pow(b, -s_.beta); }

    bool is_contrast_;
    mpsnn_local_normalization s_;
};

} // namespace engine
