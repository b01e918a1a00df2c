"""Reference implementations in float64 NumPy, written from the formulas. Arrays are NHWC."""

import math
from typing import NamedTuple

import numpy as np

SAME, FULL, TOP_LEFT, BOTTOM_RIGHT, TENSORFLOW_SAME, TENSORFLOW_VALID = 16, 32, 1, 2, 0x401C, 0x400D


class Custom(NamedTuple):
    """What a custom padding policy sets, in place of a method. Pairs are (down, across)."""

    size: tuple
    offset: tuple
    edge: str = "ZERO"


def repeats_edge(method, by_default):
    if isinstance(method, Custom):
        return method.edge == "CLAMP"
    return by_default or method in (TENSORFLOW_SAME, TENSORFLOW_VALID)


def positions(n, kernel, stride, dilation, method, axis):
    """The source position of each tap of each result, down (axis 0) or across. Some may lie outside."""
    span, remainder_bit = (kernel - 1) * dilation + 1, (8, 4)[axis]
    if isinstance(method, Custom):
        centres = np.arange(method.size[axis]) * stride + method.offset[axis]
        return centres[:, None] - span // 2 + np.arange(kernel) * dilation
    growth = {0: -1, SAME: 0, FULL: 1}[method & 48]
    count = math.ceil(max(0, n + growth * (span - 1)) / stride)
    excess = (count - 1) * stride + span - n
    before = [math.floor((excess + (0 if method & remainder_bit else 1)) / 2), 0, excess][method & 3]
    return np.arange(count)[:, None] * stride - before + np.arange(kernel) * dilation


class Windows:
    """Every window of an image, as (batch, row, column, tap row, tap column, channel). Pairs are (down, across)."""

    def __init__(self, shape, kernel, stride, dilation, method):
        self.shape = shape
        ys = positions(shape[1], kernel[0], stride[0], dilation[0], method, 0)[:, None, :, None]
        xs = positions(shape[2], kernel[1], stride[1], dilation[1], method, 1)[None, :, None, :]
        self.inside = ((ys >= 0) & (ys < shape[1]) & (xs >= 0) & (xs < shape[2]))[..., None]
        self.index = (slice(None), ys.clip(0, shape[1] - 1), xs.clip(0, shape[2] - 1))

    def take(self, x, *, repeat_edge):
        return np.where(repeat_edge | self.inside, np.asarray(x, np.float64)[self.index], 0)

    def give(self, gradients, *, repeat_edge):
        """The adjoint of take(): a scatter-add."""
        total = np.zeros(self.shape)
        np.add.at(total, self.index, gradients * (repeat_edge | self.inside))
        return total


class Convolution:
    def __init__(self, x, w, stride=(1, 1), dilation=(1, 1), method=SAME, groups=1):
        self.windows = Windows(x.shape, w.shape[1:3], stride, dilation, method)
        self.repeat_edge = repeats_edge(method, by_default=False)
        patches = self.windows.take(x, repeat_edge=self.repeat_edge)
        self.patches = patches.reshape(*patches.shape[:-1], groups, -1)
        self.w = np.asarray(w, np.float64).reshape(groups, -1, *w.shape[1:])
        y = np.einsum("nyxijgc,goijc->nyxgo", self.patches, self.w, optimize=True)
        self.result = y.reshape(*y.shape[:3], -1)

    def gradients(self, dy):
        """Returns the gradients of the source, the weights and the biases."""
        grouped = np.asarray(dy, np.float64).reshape(*dy.shape[:3], len(self.w), -1)
        patch_gradients = np.einsum("nyxgo,goijc->nyxijgc", grouped, self.w, optimize=True)
        dx = self.windows.give(patch_gradients.reshape(*patch_gradients.shape[:5], -1), repeat_edge=self.repeat_edge)
        dw = np.einsum("nyxgo,nyxijgc->goijc", grouped, self.patches, optimize=True)
        return dx, dw.reshape(-1, *dw.shape[2:]), grouped.sum((0, 1, 2)).ravel()


def pool(kind, x, kernel, stride, dilation, method):
    windows = Windows(x.shape, kernel, stride, dilation, method)
    is_clamped = repeats_edge(method, by_default=True)
    taps = windows.take(x, repeat_edge=is_clamped and kind != "average")
    if kind == "average":
        return taps.sum((3, 4)) / (np.maximum(windows.inside.sum((2, 3)), 1) if is_clamped else math.prod(kernel))
    return np.sqrt((taps**2).sum((3, 4))) if kind == "l2" else taps.max((3, 4))


def neuron(x, kind, a=1.0, b=1.0, c=1.0):
    """`kind` is the name of an MPSCNNNeuronType. For PRELU, `a` has a slope for each column."""
    return {
        "NONE": lambda: x,
        "RELU": lambda: np.where(x >= 0, x, a * x),
        "PRELU": lambda: np.where(x >= 0, x, a * x),
        "RELUN": lambda: np.minimum(np.where(x >= 0, x, a * x), b),
        "LINEAR": lambda: a * x + b,
        "SIGMOID": lambda: np.exp(-np.logaddexp(0, -x)),
        "HARD_SIGMOID": lambda: np.clip(a * x + b, 0, 1),
        "TANH": lambda: a * np.tanh(b * x),
        "ABSOLUTE": lambda: np.abs(x),
        "SOFT_PLUS": lambda: a * np.logaddexp(0, b * x),
        "SOFT_SIGN": lambda: x / (1 + np.abs(x)),
        "ELU": lambda: np.where(x >= 0, x, a * np.expm1(x)),
        "POWER": lambda: (a * x + b) ** c,
        "EXPONENTIAL": lambda: c ** (a * x + b),
        "LOGARITHM": lambda: np.log(a * x + b) / np.log(c),
        "GELU": lambda: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2,
    }[kind]()


def some_neuron(kind, columns):
    """The arguments of neuron() after x. The parameters differ from each other, and are valid for any x above -20."""
    parameters = {
        "RELU": [0.25],
        "PRELU": [np.linspace(-0.5, 0.75, columns, dtype="f")],
        "RELUN": [0.125, 0.75],
        "LINEAR": [-0.5, 0.25],
        "HARD_SIGMOID": [0.375, 0.5],
        "TANH": [1.25, 0.75],
        "SOFT_PLUS": [0.5, 1.5],
        "ELU": [0.75],
        "POWER": [0.03125, 0.75, 2.5],
        "EXPONENTIAL": [0.25, -0.5, 3],
        "LOGARITHM": [0.125, 2.5, 3],
    }
    return kind, *parameters.get(kind, [])


def derivative(function, x, step=1e-6):
    """The derivative of a function that works on each element alone."""
    x = np.asarray(x, np.float64)
    return (function(x + step) - function(x - step)) / (2 * step)


def log_soft_max(x):
    shifted = x - x.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def numeric_gradient(function, x, dy=1.0, step=1e-6):
    """The gradient of sum(function(x) * dy), by central differences."""
    x = np.array(x, np.float64)
    gradient = np.zeros_like(x)
    for index in np.ndindex(x.shape):
        value = x[index]
        sides = []
        for x[index] in (value + step, value - step):
            sides.append(np.sum(function(x) * dy))
        x[index] = value
        gradient[index] = (sides[0] - sides[1]) / (2 * step)
    return gradient


def to_half(x):
    with np.errstate(over="ignore"):
        return np.asarray(x).astype(np.float16).astype(np.float64)
