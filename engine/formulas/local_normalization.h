// The three local normalizations as one formula, with its true derivative (graph question 12).
#pragma once

#include "mpsnn.h"

#include <cmath>

namespace engine {

// Over an element's window. In single precision a small variance would drown in a large mean.
struct WindowMeans {
    double of_values, of_squares;
};

// The slopes of one result for its own element alone, and for each mean.
struct LocalSlopes {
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

    float value(float x, WindowMeans means) const { return s_.pm + centred(x, means) * gain(base(means)); }

    LocalSlopes slopes(float x, WindowMeans means) const {
        const float b = base(means), own = gain(b);
        const float for_squares = -s_.alpha * s_.beta * own * centred(x, means) / b;
        const auto mean = static_cast<float>(means.of_values);
        return {own, is_contrast_ ? -s_.p0 * own - 2 * mean * for_squares : 0, for_squares};
    }

private:
    float centred(float x, WindowMeans means) const {
        return is_contrast_ ? static_cast<float>(x - s_.p0 * means.of_values) : x;
    }
    float base(WindowMeans means) const {
        const double spread = means.of_squares - (is_contrast_ ? means.of_values * means.of_values : 0);
        return static_cast<float>(s_.delta + s_.alpha * (spread < 0 ? 0 : spread));
    }
    float gain(float b) const { return s_.ps * std::pow(b, -s_.beta); }

    bool is_contrast_;
    mpsnn_local_normalization s_;
};

} // namespace engine
