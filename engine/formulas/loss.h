// One element's term of each loss, and its slopes (graph question 21).
#pragma once

#include "formulas/neuron.h"

namespace engine {

struct LossTerm {
    float value, slope;
};

inline float smoothed_label(const mpsnn_loss &loss, float t) {
    const float classes =
        loss.type == MPSNN_LOSS_SOFT_MAX_CROSS_ENTROPY ? static_cast<float>(loss.number_of_classes) : 2.0f;
    return t * (1 - loss.label_smoothing) + loss.label_smoothing / classes;
}

// A label of 0 silences its factor, even an infinite one.
inline float times_label(float t, float factor) { return t == 0 ? 0 : t * factor; }

// For softmax cross-entropy `y` is the log-softmax. `share` is 1 over the number of elements.
inline LossTerm loss_term(const mpsnn_loss &loss, float y, float t, float share) {
    const float r = y - t, u = 2 * t - 1, delta = loss.delta, epsilon = loss.epsilon;
    switch (loss.type) {
    case MPSNN_LOSS_MEAN_ABSOLUTE_ERROR: return {std::fabs(r), sign(r)};
    case MPSNN_LOSS_MEAN_SQUARED_ERROR: return {r * r, 2 * r};
    case MPSNN_LOSS_SOFT_MAX_CROSS_ENTROPY: return {times_label(t, -y), std::exp(y) - t};
    case MPSNN_LOSS_SIGMOID_CROSS_ENTROPY: return {soft_plus(y) - y * t, sigmoid(y) - t};
    case MPSNN_LOSS_CATEGORICAL_CROSS_ENTROPY: return {times_label(t, -std::log(y)), times_label(t, -1 / y)};
    case MPSNN_LOSS_HINGE: return u * y >= 1 ? LossTerm{0, 0} : LossTerm{1 - u * y, -u};
    case MPSNN_LOSS_HUBER:
        return {std::fabs(r) <= delta ? r * r / 2 : delta * (std::fabs(r) - delta / 2),
                clamp(r, -delta, delta)};
    case MPSNN_LOSS_COSINE_DISTANCE: return {share - y * t, -t};
    case MPSNN_LOSS_LOG:
        return {times_label(t, -std::log(y + epsilon)) + times_label(1 - t, -std::log(1 - y + epsilon)),
                times_label(1 - t, 1 / (1 - y + epsilon)) - times_label(t, 1 / (y + epsilon))};
    default: return {times_label(t, std::log(t) - y), -t};
    }
}

// The same term's slope with respect to the label as it was given, where `t` is the smoothed one.
inline float label_slope(const mpsnn_loss &loss, float y, float t) {
    switch (loss.type) {
    case MPSNN_LOSS_SOFT_MAX_CROSS_ENTROPY:
    case MPSNN_LOSS_SIGMOID_CROSS_ENTROPY: return -y * (1 - loss.label_smoothing);
    case MPSNN_LOSS_CATEGORICAL_CROSS_ENTROPY: return -std::log(y);
    case MPSNN_LOSS_HINGE: return (2 * t - 1) * y >= 1 ? 0 : -2 * y;
    case MPSNN_LOSS_COSINE_DISTANCE: return -y;
    case MPSNN_LOSS_LOG: return std::log(1 - y + loss.epsilon) - std::log(y + loss.epsilon);
    case MPSNN_LOSS_KULLBACK_LEIBLER_DIVERGENCE: return (t == 0 ? 0 : std::log(t) + 1) - y;
    default: return -loss_term(loss, y, t, 0).slope; // the others depend on y - t alone
    }
}

// What the sum of one image's terms is divided by, unless the reduction is a plain sum.
inline double loss_divisor(const mpsnn_loss &loss, const mpsnn_size &size, double non_zero_weights) {
    const uint64_t per_pixel = loss.type == MPSNN_LOSS_SOFT_MAX_CROSS_ENTROPY ? 1 : size.channels;
    return loss.reduction == MPSNN_REDUCTION_MEAN ? static_cast<double>(size.width * size.height * per_pixel)
                                                  : non_zero_weights;
}

} // namespace engine
