// The statistics of one set of a normalization, and the terms that follow from them.
#pragma once

#include "cpu/isa.h"
#include "layer.h"
#include "states.h"

namespace engine::cpu {

// The moments of each channel. See Isa.
struct Sums {
    const double *first, *second;
};

struct Statistics {
    // Sets the means to centres for the sums that take() is given.
    void guess(const float *x, size_t pixels) const;
    void take(Sums sums, size_t pixels) const;

    void set_forward_terms(const Affine &terms, const float *gamma, const float *beta) const;
    // The sums are over `count` pixels. With 0 the statistics are constants (graph question 11).
    void set_gradient_terms(const Affine &terms, const float *gamma, Sums sums, double count) const;

    // Each fills those parts of a state, if it has them.
    void show(const Parts &state) const;
    void show_gradients(const Parts &state, Sums sums) const;

    double *means, *variances;
    size_t channels, group; // the second is how many of them share statistics
    float epsilon;
};

// Copies, because an update replaces the layer's values.
void show_gamma_and_beta(const Layer &layer, const Parts &state);

} // namespace engine::cpu
