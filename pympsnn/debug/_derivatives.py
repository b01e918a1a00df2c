"""The directional derivative of one node, by finite differences of its forward pass.

In float32, finite differences of a whole network are lost in rounding errors, or cross kinks such as ReLU's.
Differences of a single node can avoid both, so gradcheck() combines those by the chain rule.
"""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from .._ffi.arguments import Array
from .._ffi.library import lib
from ._builder import CompiledGraph, GraphBuilder
from ._ir import GraphIR, LayerData, Op
from ._runs import Labels

_EPSILON = float(np.finfo(np.float32).eps)
_LONG_STEP, _FIRST_STEP, _NEURON_STEP = 16, 1 / 16, 1 / 1024  # relative to the values' magnitude
_SHRINK, _MAX_ITERATIONS, _TOLERANCE = 4, 14, 3e-4
_CONFIDENCE = 4  # the index of the confidence among the channels of a YOLO anchor
_MAX_POOLINGS = (lib.MPSNN_POOLING_MAX, lib.MPSNN_POOLING_DILATED_MAX)
_CROSS_CHANNEL_LOSSES = (lib.MPSNN_LOSS_SOFT_MAX_CROSS_ENTROPY, lib.MPSNN_LOSS_COSINE_DISTANCE)
_LINEAR = (
    *(lib.MPSNN_FAMILY_CONCATENATION, lib.MPSNN_FAMILY_RESHAPE, lib.MPSNN_FAMILY_PAD),
    *(lib.MPSNN_FAMILY_UPSAMPLING, lib.MPSNN_FAMILY_SCALE),
)


def rms(values: Array) -> float:
    return math.sqrt(np.mean(np.square(values, dtype=np.float64)))


class _Estimate(NamedTuple):
    """A central difference with one step size, for each element of a result."""

    derivative: Array
    curvature: Array  # the gap between the one-sided derivatives; it shrinks with the step, except across a kink
    rounding: Array  # the error that float32 may have caused


def _adaptive_difference(estimate: Callable[[float], _Estimate], step_size: float, result: Array) -> Array:
    """Shrink the step, and keep for each element the estimate with the least curvature, kink and rounding error."""
    last = estimate(step_size)
    # If the result hardly moves, start from a larger step.
    if rms(last.derivative) * step_size < _FIRST_STEP * rms(result) / _SHRINK:
        step_size *= _SHRINK**3
        last = estimate(step_size)
    best, errors = last.derivative, np.full(result.shape, np.inf)
    for _ in range(_MAX_ITERATIONS):
        step_size /= _SHRINK
        new = estimate(step_size)
        change = new.derivative - last.derivative
        error = np.abs(change) + np.abs(new.curvature - last.curvature / _SHRINK) + new.rounding
        is_better = error < errors
        best = np.where(is_better, new.derivative + change / (_SHRINK**2 - 1), best)
        errors, last = np.where(is_better, error, errors), new
        can_improve = ~(errors <= _SHRINK * new.rounding)
        if rms(np.where(can_improve, errors, 0)) <= _TOLERANCE * rms(best) < math.inf:
            break
    return best


class NodeDerivatives:
    """Differentiates one forward op at the values of a float32 run. A loss's result here is its unreduced terms."""

    def __init__(
        self, ir: GraphIR, op: Op, values: Mapping[Op, Array], labels: Labels | None, analytic: Array | None
    ) -> None:
        """`analytic` is a neuron's or a dropout's own derivative, used where finite differences cannot determine it."""
        self._ir, self._op, self._values = ir, op, values
        self._struct = struct = op.node._describe().struct
        self._labels = {op: labels.with_channels(values[op].shape[3]).batch(ir)} if labels else {}
        settings = struct.parameters.yolo if op.family == lib.MPSNN_FAMILY_YOLO_LOSS else struct.parameters.loss
        self._reduces = self._reduces_batch = False
        if op.family == lib.MPSNN_FAMILY_FORWARD_LOSS and settings.reduction != lib.MPSNN_REDUCTION_NONE:
            self._reduces, self._reduces_batch = True, bool(settings.reduce_across_batch)
        is_loss = op.family in (lib.MPSNN_FAMILY_LOSS, lib.MPSNN_FAMILY_FORWARD_LOSS)
        self._is_elementwise = is_loss and settings.type not in _CROSS_CHANNEL_LOSSES
        if labels or self._reduces:
            # A reduction would round small changes away, and a loss node's gradient ignores the reduction's divisor.
            is_cosine = op.family != lib.MPSNN_FAMILY_YOLO_LOSS and settings.type == lib.MPSNN_LOSS_COSINE_DISTANCE
            settings.reduction = lib.MPSNN_REDUCTION_SUM if is_cosine else lib.MPSNN_REDUCTION_NONE
            settings.reduce_across_batch = False
        self._compiled = self._compile(op.layer)
        self._result = self._evaluate({}) if labels or self._reduces else values[op]
        self._factors: Array | None = None
        self._argmax_indices: Array | None = None
        if analytic is not None:
            is_dropout = op.family == lib.MPSNN_FAMILY_DROPOUT
            self._factors = self._mask(analytic) if is_dropout else self._neuron_derivatives(analytic)
        elif op.family == lib.MPSNN_FAMILY_POOLING and op.kind in _MAX_POOLINGS:
            self._argmax_indices = self._argmax()

    def _compile(self, layer: LayerData | None) -> CompiledGraph:
        builder = GraphBuilder(self._ir, in_float32=True)
        builder.add(self._op, self._struct, layer)
        return CompiledGraph(builder, [self._op])

    def _evaluate(self, changed: Mapping[Op, Array], compiled: CompiledGraph | None = None) -> Array:
        compiled, op = compiled or self._compiled, self._op
        values = {each: changed.get(each, self._values[each]).astype(np.float32) for each in compiled.inputs}
        images, _ = compiled.run(values, self._labels)
        return (self._labels[op].loss_images() if self._labels else images[op]).numpy().astype(np.float64)

    def _mask(self, analytic: Array) -> Array:
        """Recover the scaled dropout mask of the run, since another encode would draw another mask."""
        source = self._values[self._op.sources[0]]
        return np.where(np.abs(source) > 1e-30, self._result / source, analytic)

    def _neuron_derivatives(self, analytic: Array) -> Array:
        """Clamp the analytic derivative between the two one-sided ones. At a kink, any value between them is valid."""
        (source,) = self._op.sources
        x, y = self._values[source], self._evaluate({})
        step_size = _NEURON_STEP * np.maximum(np.abs(x), np.float32(1e-20))
        left, right = ((self._evaluate({source: near}) - y) / (near - x) for near in (x - step_size, x + step_size))
        rounding = 4 * _EPSILON * (np.abs(y) + rms(y) + np.abs(x * np.fmax(np.abs(left), np.abs(right)))) / step_size
        derivatives: Array = np.clip(analytic, np.fmin(left, right) - rounding, np.fmax(left, right) + rounding)
        return derivatives

    def _argmax(self) -> Array:
        """The index of the pixel that each window selects. A zero beyond the edge has the index after the last pixel.

        Pooling the pixels' ranks gives the indices for any window and padding. The first of equal values wins, as in
        the engine's max pooling gradient.
        """
        (source,) = self._op.sources
        x = self._values[source]
        batch, _, _, channels = x.shape
        pixels = np.concatenate([x.reshape(batch, -1, channels), np.zeros((batch, 1, channels), x.dtype)], 1)
        order = np.argsort(-pixels, 1, kind="stable")
        ranks = np.argsort(order, 1)
        of_zero = ranks[:, -1:]
        pooled = self._evaluate({source: (of_zero - ranks[:, :-1]).reshape(x.shape)})
        return np.take_along_axis(order, of_zero - pooled.reshape(batch, -1, channels).astype(np.int64), 1)

    def _is_linear(self) -> bool:
        """Whether the op is linear in each source and in each parameter, while the others are constant."""
        op, parameters = self._op, self._struct.parameters
        if op.family == lib.MPSNN_FAMILY_CONVOLUTION and op.layer:
            is_plain = op.layer["convolution"]["neuron"]["type"] == lib.MPSNN_NEURON_NONE
            return bool(is_plain and op.kind <= lib.MPSNN_CONVOLUTION_TRANSPOSE)
        if op.family == lib.MPSNN_FAMILY_ARITHMETIC:
            bounds = parameters.arithmetic.minimum_value, parameters.arithmetic.maximum_value
            return bool(op.kind <= lib.MPSNN_ARITHMETIC_MULTIPLY and min(-bounds[0], bounds[1]) > 1e38)
        return op.family in _LINEAR

    def _difference(self, function: Callable[[Array], Array], at: Array, direction: Array, is_linear: bool) -> Array:
        result, length = self._result, rms(direction)
        if not length:
            return np.zeros(result.shape)
        span = (rms(at) or 1) / length  # the step size that moves the values by their own magnitude

        def estimate(step_size: float) -> _Estimate:
            move, scale = step_size * direction, np.asarray(1 / step_size)
            if self._is_elementwise:  # each element can then move by an amount that float32 represents exactly
                move = np.maximum((np.abs(at) + np.abs(move)).astype(np.float32) - np.abs(at), np.spacing(np.abs(at)))
                scale = direction / move
            above, below = function(at + move), function(at - move)
            derivative = (above - below) / 2 * scale
            of_sources = 0 if self._is_elementwise else np.abs(derivative) * span
            rounding = _EPSILON * (np.abs(result) + of_sources) * np.abs(scale)
            return _Estimate(derivative, (above + below - 2 * result) / 2 * scale, rounding)

        if is_linear:
            return estimate(_LONG_STEP * max(span, rms(result) / length)).derivative
        return _adaptive_difference(estimate, _FIRST_STEP * span, result)

    def _reduced(self, changes: Array) -> Array:
        """Reduce the changes of a forward loss's terms. The ratio of the run's loss to their sum gives the divisor."""
        axes, loss = (0, 1, 2, 3)[not self._reduces_batch :], self._values[self._op]
        total = self._result.sum(axes, keepdims=True)
        return np.where(total == 0, 0, changes.sum(axes, keepdims=True) * loss / total)

    def along_source(self, source: Op, direction: Array) -> Array:
        if self._factors is not None:
            return np.asarray(direction * self._factors)
        if self._argmax_indices is not None:
            pixels = np.pad(direction.reshape(len(direction), -1, direction.shape[-1]), [(0, 0), (0, 1), (0, 0)])
            return np.take_along_axis(pixels, self._argmax_indices, 1).reshape(self._result.shape)
        if self._op.family == lib.MPSNN_FAMILY_YOLO_LOSS and self._struct.parameters.yolo.rescore:
            # The IoU is the confidence's target and counts as a constant, so the box must not move that term.
            channels, anchors = direction.shape[3], self._struct.arrays[0].count // 2
            is_confidence = np.arange(channels) % (channels // anchors) == _CONFIDENCE
            own, others = (self._changes(source, direction * part) for part in (is_confidence, ~is_confidence))
            return np.where(is_confidence, own, others)
        return self._changes(source, direction)

    def _changes(self, source: Op, direction: Array) -> Array:
        changes = self._difference(
            lambda values: self._evaluate({source: values}), self._values[source], direction, self._is_linear()
        )
        return self._reduced(changes) if self._reduces else changes

    def along_parameter(self, name: str, direction: Array) -> Array:
        layer = self._op.layer or {}

        def function(values: Array) -> Array:
            return self._evaluate({}, self._compile(layer | {name: values.astype(np.float32)}))

        is_linear = self._is_linear() or self._op.family == lib.MPSNN_FAMILY_NORMALIZATION
        return self._difference(function, layer[name], direction, is_linear)
