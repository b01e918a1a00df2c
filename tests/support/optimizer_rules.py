"""Each rule of the optimizers, and its formula in float64."""

import math

import numpy as np
import pytest

import pympsnn as mps

SGD, RMSProp, Adam = mps.MPSNNOptimizerStochasticGradientDescent, mps.MPSNNOptimizerRMSProp, mps.MPSNNOptimizerAdam
Regularization = mps.MPSNNRegularizationType

# The class, its settings, and the keywords of its moments.
RULES = {
    "plain": (SGD, {"momentum_scale": 0.7}, []),
    "momentum": (SGD, {"momentum_scale": 0.7}, ["input_momentum"]),
    "nesterov": (SGD, {"momentum_scale": 0.7, "use_nesterov_momentum": True}, ["input_momentum"]),
    "rms_prop": (RMSProp, {"decay": 0.8, "epsilon": 0.01}, ["input_sum_of_squares"]),
    "adam": (Adam, {"beta1": 0.6, "beta2": 0.75, "epsilon": 0.01}, ["input_momentum", "input_velocity"]),
    "ams_grad": (
        Adam,
        {"beta1": 0.6, "beta2": 0.75, "epsilon": 0.01},
        ["input_momentum", "input_velocity", "maximum_velocity"],
    ),
}
CLIPPED = {"apply_gradient_clipping": True, "gradient_clip_min": -0.4, "gradient_clip_max": 0.9}
each_rule = pytest.mark.parametrize("rule", RULES)


def step(rule, d, t, g, w, moments):
    """The new values after step `t`, counted from 1, with the descriptor `d`. Moments change in place."""
    if d.apply_gradient_clipping:
        g = np.clip(g, d.gradient_clip_min, d.gradient_clip_max)
    penalty = {Regularization.NONE: 0, Regularization.L1: np.sign(w), Regularization.L2: w}[d.regularization_type]
    g, rate = g * d.gradient_rescale + d.regularization_scale * penalty, d.learning_rate
    if rule == "plain":
        return w - rate * g
    m = moments[0]
    if rule == "momentum":
        m[...] = 0.7 * m + rate * g
        return w - m
    if rule == "nesterov":
        m[...] = 0.7 * m + g
        return w - rate * (g + 0.7 * m)
    if rule == "rms_prop":
        m[...] = 0.8 * m + 0.2 * g**2
        return w - rate * g / (np.sqrt(m) + 0.01)
    m[...] = 0.6 * m + 0.4 * g
    moments[1][...] = 0.75 * moments[1] + 0.25 * g**2
    moments[-1][...] = np.maximum(moments[-1], moments[1])
    return w - rate * math.sqrt(1 - 0.75**t) / (1 - 0.6**t) * m / (np.sqrt(moments[-1]) + 0.01)


def make(device, rule, descriptor):
    kind, settings, _ = RULES[rule]
    return kind(device, optimizer_descriptor=descriptor, **settings)
