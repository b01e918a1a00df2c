// Each loss's term for one element, and the term's true derivatives (docs/fidelity.md, graph-21).
#pragma once

#include "formulas/neuron.h"
#include "formulas/soft_max.h"

#include <algorithm>

namespace engine {

struct LossTerm {
    float value, derivative;
};

MPSNN_HOST_DEVICE inline float smoothed_label(const mpsnn_loss &loss, float t) {
    const float classes =
        loss.type == MPSNN_LOSS_SOFT_MAX_CROSS_ENTROPY ? static_cast<float>(loss.number_of_classes) : 2.0f;
    return t * (1 - loss.label_smoothing) + loss.label_smoothing / classes;
}

// A label of 0 gives 0 even if the factor is infinite.
MPSNN_HOST_DEVICE inline float times_label(float t, float factor) { return t == 0 ? 0 : t * factor; }

// `y` is the prediction, `t` the label, and `share` is 1 / the number of elements. For softmax cross-entropy,
// `y` is the log-softmax and evaluate_pixel() computes the derivative.
MPSNN_HOST_DEVICE inline LossTerm loss_term(const mpsnn_loss &loss, float y, float t, float share) {
    const float r = y - t, u = 2 * t - 1, delta = loss.delta, epsilon = loss.epsilon;
    switch (loss.type) {
    case MPSNN_LOSS_MEAN_ABSOLUTE_ERROR: return {std::fabs(r), sign(r)};
    case MPSNN_LOSS_MEAN_SQUARED_ERROR: return {r * r, 2 * r};
    case MPSNN_LOSS_SOFT_MAX_CROSS_ENTROPY: return {times_label(t, -y), 0};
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

#if MPSNN_STANDIN
// The same by the formulas that MPSCNNLoss.h prints.
MPSNN_HOST_DEVICE inline LossTerm printed_term(const mpsnn_loss &loss, float y, float t, LossTerm exact) {
    const float r = y - t;
    switch (loss.type) {
    case MPSNN_LOSS_MEAN_ABSOLUTE_ERROR: return {exact.value, r / std::fabs(r)};
    case MPSNN_LOSS_HINGE: return {std::fmax(1 - t * y, 0.0f), exact.derivative};
    case MPSNN_LOSS_HUBER:
        return std::fabs(r) <= loss.delta ? LossTerm{y * y / 2, r} : LossTerm{exact.value, loss.delta};
    case MPSNN_LOSS_KULLBACK_LEIBLER_DIVERGENCE: return {t * (std::log(t) - y), -t / y};
    default: return exact;
    }
}
#endif

// The derivative of the term with respect to the unsmoothed label. `t` is the smoothed label.
MPSNN_HOST_DEVICE inline float label_derivative(const mpsnn_loss &loss, float y, float t) {
    switch (loss.type) {
    case MPSNN_LOSS_SOFT_MAX_CROSS_ENTROPY:
    case MPSNN_LOSS_SIGMOID_CROSS_ENTROPY: return -y * (1 - loss.label_smoothing);
    case MPSNN_LOSS_CATEGORICAL_CROSS_ENTROPY: return -std::log(y);
    case MPSNN_LOSS_HINGE: return (2 * t - 1) * y >= 1 ? 0 : -2 * y;
    case MPSNN_LOSS_COSINE_DISTANCE: return -y;
    case MPSNN_LOSS_LOG: return std::log(1 - y + loss.epsilon) - std::log(y + loss.epsilon);
    case MPSNN_LOSS_KULLBACK_LEIBLER_DIVERGENCE: return (t == 0 ? 0 : std::log(t) + 1) - y;
    default: return -loss_term(loss, y, t, 0).derivative; // the other losses depend only on y - t
    }
}

// The divisor of one image's summed terms, for a reduction that is not a plain sum.
MPSNN_HOST_DEVICE inline double loss_divisor(const mpsnn_loss &loss, const mpsnn_size &size,
                                             double non_zero_weights) {
    const uint64_t per_pixel = loss.type == MPSNN_LOSS_SOFT_MAX_CROSS_ENTROPY ? 1 : size.channels;
    return loss.reduction == MPSNN_REDUCTION_MEAN ? static_cast<double>(size.width * size.height * per_pixel)
                                                  : non_zero_weights;
}

// `divisor` is one image's loss_divisor(), or the sum of those over a batch.
MPSNN_HOST_DEVICE inline double final_divisor(const mpsnn_loss &loss, double divisor) {
    return loss.reduction == MPSNN_REDUCTION_SUM || divisor < 1 ? 1 : divisor;
}

// Each array has `count` elements, in pixels of `channels`.
struct LossOperands {
    const float *y, *labels;
    const float *weights; // if not null, these replace loss.weight (docs/fidelity.md, graph-22)
    size_t count, channels;

    MPSNN_HOST_DEVICE float weight(const mpsnn_loss &loss, size_t i) const {
        return weights ? weights[i] : loss.weight;
    }
    size_t non_zero_weights(const mpsnn_loss &loss) const {
        if (!weights)
            return loss.weight != 0 ? count : 0;
        return count - static_cast<size_t>(std::count(weights, weights + count, 0.0f));
    }
};

enum class GradientOf { Prediction, Labels };

// The rest of evaluate_pixel(), once `terms` has any log-softmax. soft_max_of(i) is the softmax of element i.
template <class Team, class SoftMax>
MPSNN_HOST_DEVICE void finish_pixel(const Team &team, const mpsnn_loss &loss, const LossOperands &operands,
                                    size_t first, float *terms, GradientOf operand, float *gradients,
                                    const SoftMax &soft_max_of) {
    const bool is_soft_max = loss.type == MPSNN_LOSS_SOFT_MAX_CROSS_ENTROPY;
    const size_t end = first + operands.channels;
    if (is_soft_max && gradients && operand == GradientOf::Prediction) {
        // Softmax couples the channels, so each gradient needs the sum of all the weighted labels.
        double sum = 0;
        for (size_t i = first + team.rank; i < end; i += team.size)
            sum += operands.weight(loss, i) * smoothed_label(loss, operands.labels[i]);
        const auto mass = static_cast<float>(team.sum(sum));
        for (size_t i = first + team.rank; i < end; i += team.size) {
            const float y = terms[i], share = soft_max_of(i), weight = operands.weight(loss, i),
                        t = smoothed_label(loss, operands.labels[i]);
            terms[i] = weight * times_label(t, -y);
            gradients[i] = share * mass - weight * t;
#if MPSNN_STANDIN
            if (loss.given & MPSNN_ASSUMES_NORMALIZED_LABELS)
                gradients[i] = share * weight - weight * t;
#endif
        }
        return;
    }
    const float *y = is_soft_max ? terms : operands.y, share = 1 / static_cast<float>(operands.count);
    for (size_t i = first + team.rank; i < end; i += team.size) {
        const float weight = operands.weight(loss, i), t = smoothed_label(loss, operands.labels[i]);
        LossTerm term = loss_term(loss, y[i], t, share);
#if MPSNN_STANDIN
        if (loss.given & MPSNN_HAS_PRINTED_FORMULAS)
            term = printed_term(loss, y[i], t, term);
#endif
        if (gradients)
            gradients[i] =
                weight * (operand == GradientOf::Labels ? label_derivative(loss, y[i], t) : term.derivative);
        terms[i] = weight * term.value;
    }
}

// Writes the weighted loss terms of the pixel that starts at element `first`. Unless `gradients` is null,
// also writes the terms' gradients with respect to `operand`.
template <class Team>
MPSNN_HOST_DEVICE void evaluate_pixel(const Team &team, const mpsnn_loss &loss, const LossOperands &operands,
                                      size_t first, float *terms, GradientOf operand, float *gradients) {
    if (loss.type == MPSNN_LOSS_SOFT_MAX_CROSS_ENTROPY)
        soft_max(team, true, operands.y + first, terms + first, operands.channels);
    finish_pixel(team, loss, operands, first, terms, operand, gradients,
                 [=](size_t i) { return std::exp(terms[i]); });
}

} // namespace engine
