// The mean and variance of batch, instance and group normalization, and the per-channel terms made from them.
#pragma once

#include "formulas/range.h"
#include "formulas/storage.h"

#include <cmath>

namespace engine {

// Per-channel terms of (x - centre) * scale + offset. The backward pass adds (dy - dy_centre) * dy_scale.
struct Affine {
    float *centre, *scale, *offset, *dy_centre, *dy_scale;
};

// Per-channel sums of d and of d * (x - centre). In the forward pass d is x - centre, and otherwise dy.
struct Sums {
    const double *first, *second;
};

MPSNN_HOST_DEVICE inline double inverse_deviation(double variance, float epsilon) {
    return 1 / std::sqrt(variance + epsilon);
}

// The mean of a few pixels. Sums centred on it stay accurate for a large mean, and are 0 for a constant.
MPSNN_HOST_DEVICE inline float estimated_mean(const float *channel, size_t pixels, size_t channels) {
    constexpr size_t samples = 8;
    double total = 0;
    for (size_t i = 0; i < samples; i++)
        total += channel[pixels * (1 + 11 * i) / (11 * samples + 1) * channels];
    return static_cast<float>(total / samples);
}

// The results of a normalization, before they are rounded, at which the ReLU after it passes a gradient.
struct ReluRange {
    float lowest = 0, highest = 0;

    // Half precision rounds the smallest negative numbers to zero, and zero does pass the gradient.
    static ReluRange of(uint32_t format, float ceiling) {
        const float lowest = format == MPSNN_FORMAT_FLOAT16 ? -0x1p-25f : 0;
        if (ceiling == INFINITY)
            return {lowest, INFINITY};
        float passes = 0; // a bisection finds the last value that rounds to less than the ceiling
        for (float fails = 2 * ceiling, middle = ceiling; middle != passes && middle != fails;
             middle = passes + (fails - passes) / 2)
            (stored_as(format, middle) < ceiling ? passes : fails) = middle;
        return {lowest, passes};
    }
};

// The statistics of a range of channels over one set of pixels. Every array is indexed from channel 0.
struct Statistics {
    // On entry, `means` holds the sums' centres. The variance divides by N (docs/fidelity.md, graph-10).
    MPSNN_HOST_DEVICE void from_sums(Sums sums, size_t pixels) const {
        const auto count = static_cast<double>(pixels);
        for (size_t c = channels.begin; c < channels.end; c++) {
            const double shift = sums.first[c] / count;
            means[c] += shift;
            variances[c] = std::max(sums.second[c] / count - shift * shift, 0.0);
        }
        for (size_t start = channels.begin; group > 1 && start < channels.end; start += group) {
            const double centre = group_mean(start, [&](size_t c) { return means[c]; });
            const double variance = group_mean(
                start, [&](size_t c) { return variances[c] + (means[c] - centre) * (means[c] - centre); });
            for (size_t c = start; c < start + group; c++) {
                means[c] = centre;
                variances[c] = variance;
            }
        }
    }

    // Merges the statistics of `its_count` more pixels into these, which cover `count` pixels.
    MPSNN_HOST_DEVICE void merge(double count, const Statistics &part, double its_count) const {
        const double share = its_count / (count + its_count);
        for (size_t c = channels.begin; c < channels.end; c++) {
            const double mean = count > 0 ? means[c] : 0, variance = count > 0 ? variances[c] : 0;
            const double shift = part.means[c] - mean;
            means[c] = mean + share * shift;
            variances[c] = (1 - share) * (variance + share * shift * shift) + share * part.variances[c];
        }
    }

    // Keeps the double-precision values, unless the user has overwritten the state's float32 copies.
    MPSNN_HOST_DEVICE void reconcile(const float *state_means, const float *state_variances) const {
        for (size_t c = channels.begin; state_means && c < channels.end; c++) {
            if (static_cast<float>(means[c]) != state_means[c])
                means[c] = state_means[c];
            if (static_cast<float>(variances[c]) != state_variances[c])
                variances[c] = state_variances[c];
        }
    }

    MPSNN_HOST_DEVICE void set_forward_terms(const Affine &terms, const float *gamma,
                                             const float *beta) const {
        for (size_t c = channels.begin; c < channels.end; c++)
            set_terms(terms, c, gamma[c] * inverse_deviation(variances[c], epsilon), beta[c]);
    }

    // With g = gamma * dy and n the normalized source, dx = (g - mean(g) - n * mean(g * n)) / deviation. The
    // sums cover `count` pixels. A count of 0 makes the statistics constants (docs/fidelity.md, graph-11).
    MPSNN_HOST_DEVICE void set_gradient_terms(const Affine &terms, const float *gamma, Sums sums,
                                              double count) const {
        for (size_t start = channels.begin; start < channels.end; start += group) {
            const double inverse = inverse_deviation(variances[start], epsilon);
            for (size_t c = start; c < start + group; c++) {
                terms.dy_scale[c] = static_cast<float>(gamma[c] * inverse);
                terms.centre[c] = terms.scale[c] = terms.offset[c] = terms.dy_centre[c] = 0;
            }
            if (count == 0)
                continue;
            const double mean_g =
                group_mean(start, [&](size_t c) { return gamma[c] * sums.first[c]; }) / count;
            const double mean_gn =
                group_mean(start, [&](size_t c) { return gamma[c] * sums.second[c]; }) / count;
            for (size_t c = start; c < start + group; c++) {
                // Centring dy first avoids a cancellation error that a tiny deviation would magnify.
                terms.dy_centre[c] = static_cast<float>(sums.first[c] / count);
                set_terms(terms, c, -mean_gn * inverse * inverse * inverse,
                          (double{gamma[c]} * terms.dy_centre[c] - mean_g) * inverse);
            }
        }
    }

    // These two write parts of a gradient state, unless the pointers are null.
    MPSNN_HOST_DEVICE void export_statistics(float *state_means, float *state_variances) const {
        for (size_t c = channels.begin; state_means && c < channels.end; c++) {
            state_means[c] = static_cast<float>(means[c]);
            state_variances[c] = static_cast<float>(variances[c]);
        }
    }
    MPSNN_HOST_DEVICE void export_gradients(float *for_gamma, float *for_beta, Sums sums) const {
        for (size_t c = channels.begin; for_gamma && c < channels.end; c++) {
            for_gamma[c] = static_cast<float>(sums.second[c] * inverse_deviation(variances[c], epsilon));
            for_beta[c] = static_cast<float>(sums.first[c]);
        }
    }

    template <class Term>
    MPSNN_HOST_DEVICE double group_mean(size_t start, const Term &term) const {
        double total = 0;
        for (size_t c = start; c < start + group; c++)
            total += term(c);
        return total / static_cast<double>(group);
    }

    // The offset makes up for rounding the mean to float32.
    MPSNN_HOST_DEVICE void set_terms(const Affine &terms, size_t c, double scale, double offset) const {
        terms.centre[c] = static_cast<float>(means[c]);
        terms.scale[c] = static_cast<float>(scale);
        terms.offset[c] = static_cast<float>(offset + (terms.centre[c] - means[c]) * scale);
    }

    double *means, *variances;
    Range channels; // always whole groups
    size_t group;   // the number of channels that share statistics
    float epsilon;
};

} // namespace engine
