// The update rules of SGD, momentum, Nesterov, RMSProp, Adam and AMSGrad, for one element.
#pragma once

#include "formulas/neuron.h"

namespace engine {

enum class OptimizerRule { Plain, Momentum, Nesterov, RmsProp, Adam, AmsGrad };

// The hyperparameters of one step, rounded to float32 as Apple's are.
struct OptimizerStep {
    OptimizerRule rule;
    float rate, low, high, rescale, l1, l2, epsilon;
    float keep_momentum, take_momentum, keep_velocity, take_velocity;
};

inline OptimizerStep optimizer_step(const mpsnn_optimizer &settings, bool has_momentum, bool has_maximum) {
    OptimizerStep step{};
    step.rate = settings.learning_rate;
    step.low = settings.apply_gradient_clipping ? settings.gradient_clip_min : -INFINITY;
    step.high = settings.apply_gradient_clipping ? settings.gradient_clip_max : INFINITY;
    step.rescale = settings.gradient_rescale;
    step.l1 = settings.regularization_type == MPSNN_REGULARIZATION_L1 ? settings.regularization_scale : 0;
    step.l2 = settings.regularization_type == MPSNN_REGULARIZATION_L2 ? settings.regularization_scale : 0;
    step.epsilon = settings.epsilon;
    const bool adam = settings.kind == MPSNN_OPTIMIZER_ADAM;
    const double decay = adam ? settings.beta2 : settings.decay;
    step.keep_velocity = static_cast<float>(decay);
    step.take_velocity = static_cast<float>(1 - decay);
    step.keep_momentum = adam ? static_cast<float>(settings.beta1) : settings.momentum_scale;
    step.take_momentum = static_cast<float>(1 - settings.beta1);
    if (adam) {
        // The bias correction is folded into the rate, so epsilon is added before it. PyTorch adds it after.
        const double t = static_cast<double>(settings.time_step) + 1;
        step.rate = static_cast<float>(settings.learning_rate * std::sqrt(1 - std::pow(settings.beta2, t)) /
                                       (1 - std::pow(settings.beta1, t)));
        step.rule = has_maximum ? OptimizerRule::AmsGrad : OptimizerRule::Adam;
    } else if (settings.kind == MPSNN_OPTIMIZER_RMS_PROP)
        step.rule = OptimizerRule::RmsProp;
    else
        step.rule = !has_momentum                    ? OptimizerRule::Plain
                    : settings.use_nesterov_momentum ? OptimizerRule::Nesterov
                                                     : OptimizerRule::Momentum;
    return step;
}

// Returns the new value of element i, and updates the moments that the rule uses.
template <OptimizerRule rule>
[[gnu::always_inline]] MPSNN_HOST_DEVICE inline float optimizer_update(const OptimizerStep &s, float gradient,
                                                                       float value, float *m, float *v,
                                                                       float *maximum, size_t i) {
    // The order is clip, rescale, regularize (docs/fidelity.md, recurrent-14).
    const float g = clamp(gradient, s.low, s.high) * s.rescale + s.l1 * sign(value) + s.l2 * value;
    if constexpr (rule == OptimizerRule::Plain)
        return value - s.rate * g;
    else if constexpr (rule == OptimizerRule::Momentum)
        return value - (m[i] = s.keep_momentum * m[i] + s.rate * g);
    else if constexpr (rule == OptimizerRule::Nesterov)
        return value - s.rate * (g + s.keep_momentum * (m[i] = s.keep_momentum * m[i] + g));
    else {
        float square = v[i] = s.keep_velocity * v[i] + s.take_velocity * g * g, direction = g;
        if constexpr (rule != OptimizerRule::RmsProp)
            direction = m[i] = s.keep_momentum * m[i] + s.take_momentum * g;
        if constexpr (rule == OptimizerRule::AmsGrad)
            square = maximum[i] = maximum[i] > square ? maximum[i] : square;
        return value - s.rate * direction / (std::sqrt(square) + s.epsilon);
    }
}

} // namespace engine
