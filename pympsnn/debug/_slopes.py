"""How a node's result changes along a direction, by finite differences of its forward pass alone.

Differences of a whole network in float32 drown in rounding or step over kinks. Those of one node need not.
"""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from .._ffi.arguments import Array
from .._ffi.library import lib
from ._network import Layer, Network, Step
from ._replica import Program, Replica
from ._runs import Labels

_EPSILON = float(np.finfo(np.float32).eps)
_LONG_STEP, _FIRST_STEP, _NEURON_STEP = 16, 1 / 16, 1 / 1024  # as shares of the values' size
_SHRINK, _MOST_STEPS, _ENOUGH = 4, 14, 3e-4
_CONFIDENCE = 4  # its place among the channels of a YOLO anchor
_MAXIMA = (lib.MPSNN_POOLING_MAX, lib.MPSNN_POOLING_DILATED_MAX)
_LINEAR = (
    *(lib.MPSNN_FAMILY_CONCATENATION, lib.MPSNN_FAMILY_RESHAPE, lib.MPSNN_FAMILY_PAD),
    *(lib.MPSNN_FAMILY_UPSAMPLING, lib.MPSNN_FAMILY_SCALE),
)


def rms(values: Array) -> float:
    return math.sqrt(np.mean(np.square(values, dtype=np.float64)))


class _Estimate(NamedTuple):
    """From one step to either side, for each element of a result."""

    slope: Array
    bend: Array  # how far the two sides' slopes differ: it shrinks with the step, unless that crosses a kink
    rounding: Array  # the error that float32 may have caused


def _by_shrinking_steps(estimate: Callable[[float], _Estimate], step: float, result: Array) -> Array:
    """For each element, the slope with the least error from curvature, kinks and rounding together."""
    last = estimate(step)
    if rms(last.slope) * step < _FIRST_STEP * rms(result) / _SHRINK:  # the result hardly moves, so begin further out
        step *= _SHRINK**3
        last = estimate(step)
    best, errors = last.slope, np.full(result.shape, np.inf)
    for _ in range(_MOST_STEPS):
        step /= _SHRINK
        new = estimate(step)
        change = new.slope - last.slope
        error = np.abs(change) + np.abs(new.bend - last.bend / _SHRINK) + new.rounding
        is_better = error < errors
        best = np.where(is_better, new.slope + change / (_SHRINK**2 - 1), best)
        errors, last = np.where(is_better, error, errors), new
        can_improve = ~(errors <= _SHRINK * new.rounding)
        if rms(np.where(can_improve, errors, 0)) <= _ENOUGH * rms(best) < math.inf:
            break
    return best


class Slopes:
    """Of one forward step, at the values of a run in float32. The result of a loss node is here its terms."""

    def __init__(
        self, network: Network, step: Step, values: Mapping[Step, Array], labels: Labels | None, claimed: Array | None
    ) -> None:
        """`claimed` are the slopes by a neuron's or a dropout's own gradient, where the forward pass cannot tell."""
        self._network, self._step, self._values = network, step, values
        self._struct = struct = step.node._describe().struct
        self._labels = {step: labels.cut_to(values[step].shape[3]).batch(network)} if labels else {}
        settings = struct.parameters.yolo if step.family == lib.MPSNN_FAMILY_YOLO_LOSS else struct.parameters.loss
        self._reduces = self._reduces_batch = False
        if step.family == lib.MPSNN_FAMILY_FORWARD_LOSS and settings.reduction != lib.MPSNN_REDUCTION_NONE:
            self._reduces, self._reduces_batch = True, bool(settings.reduce_across_batch)
        self._is_elementwise = step.family in (
            lib.MPSNN_FAMILY_LOSS,
            lib.MPSNN_FAMILY_FORWARD_LOSS,
        ) and settings.type not in (lib.MPSNN_LOSS_SOFT_MAX_CROSS_ENTROPY, lib.MPSNN_LOSS_COSINE_DISTANCE)
        if labels or self._reduces:
            # A sum would round the changes of its terms away. And a loss node's gradient is that of their plain sum.
            is_cosine = step.family != lib.MPSNN_FAMILY_YOLO_LOSS and settings.type == lib.MPSNN_LOSS_COSINE_DISTANCE
            settings.reduction = lib.MPSNN_REDUCTION_SUM if is_cosine else lib.MPSNN_REDUCTION_NONE
            settings.reduce_across_batch = False
        self._program = self._program_with(step.layer)
        self._result = self._evaluate({}) if labels or self._reduces else values[step]
        self._factors: Array | None = None
        self._chosen: Array | None = None
        if claimed is not None:
            self._factors = (self._mask if step.family == lib.MPSNN_FAMILY_DROPOUT else self._neuron_slopes)(claimed)
        elif step.family == lib.MPSNN_FAMILY_POOLING and step.kind in _MAXIMA:
            self._chosen = self._maxima()

    def _program_with(self, layer: Layer | None) -> Program:
        replica = Replica(self._network, in_float32=True)
        replica.add(self._step, self._struct, layer)
        return Program(replica, [self._step])

    def _evaluate(self, changed: Mapping[Step, Array], program: Program | None = None) -> Array:
        program, step = program or self._program, self._step
        values = {each: changed.get(each, self._values[each]).astype(np.float32) for each in program.inputs}
        images, _ = program.run(values, self._labels)
        return (self._labels[step].loss_images() if self._labels else images[step]).numpy().astype(np.float64)

    def _mask(self, claimed: Array) -> Array:
        """That of the run, since another encode would draw another."""
        source = self._values[self._step.sources[0]]
        return np.where(np.abs(source) > 1e-30, self._result / source, claimed)

    def _neuron_slopes(self, claimed: Array) -> Array:
        """At a kink, any slope between the left and the right one is true."""
        (source,) = self._step.sources
        x, y = self._values[source], self._evaluate({})
        step = _NEURON_STEP * np.maximum(np.abs(x), np.float32(1e-20))
        left, right = ((self._evaluate({source: near}) - y) / (near - x) for near in (x - step, x + step))
        rounding = 4 * _EPSILON * (np.abs(y) + rms(y) + np.abs(x * np.fmax(np.abs(left), np.abs(right)))) / step
        slopes: Array = np.clip(claimed, np.fmin(left, right) - rounding, np.fmax(left, right) + rounding)
        return slopes

    def _maxima(self) -> Array:
        """The pixel that each window takes, or one past the last for a zero beyond the edge.

        Pooling the ranks tells that, for any window and padding. The first of equals wins (graph question 7).
        """
        (source,) = self._step.sources
        x = self._values[source]
        batch, _, _, channels = x.shape
        pixels = np.concatenate([x.reshape(batch, -1, channels), np.zeros((batch, 1, channels), x.dtype)], 1)
        order = np.argsort(-pixels, 1, kind="stable")
        ranks = np.argsort(order, 1)
        of_zero = ranks[:, -1:]
        pooled = self._evaluate({source: (of_zero - ranks[:, :-1]).reshape(x.shape)})
        return np.take_along_axis(order, of_zero - pooled.reshape(batch, -1, channels).astype(np.int64), 1)

    def _is_linear(self) -> bool:
        """In each source and each parameter by itself."""
        step, parameters = self._step, self._struct.parameters
        if step.family == lib.MPSNN_FAMILY_CONVOLUTION and step.layer:
            is_plain = step.layer["convolution"]["neuron"]["type"] == lib.MPSNN_NEURON_NONE
            return bool(is_plain and step.kind <= lib.MPSNN_CONVOLUTION_TRANSPOSE)
        if step.family == lib.MPSNN_FAMILY_ARITHMETIC:
            bounds = parameters.arithmetic.minimum_value, parameters.arithmetic.maximum_value
            return bool(step.kind <= lib.MPSNN_ARITHMETIC_MULTIPLY and min(-bounds[0], bounds[1]) > 1e38)
        return step.family in _LINEAR

    def _difference(self, function: Callable[[Array], Array], at: Array, direction: Array, is_linear: bool) -> Array:
        result, length = self._result, rms(direction)
        if not length:
            return np.zeros(result.shape)
        span = (rms(at) or 1) / length  # the step that is as long as the values are large

        def estimate(step: float) -> _Estimate:
            move, scale = step * direction, np.asarray(1 / step)
            if self._is_elementwise:  # so the move can be just what float32 makes of it
                move = np.maximum((np.abs(at) + np.abs(move)).astype(np.float32) - np.abs(at), np.spacing(np.abs(at)))
                scale = direction / move
            above, below = function(at + move), function(at - move)
            slope = (above - below) / 2 * scale
            of_sources = 0 if self._is_elementwise else np.abs(slope) * span
            rounding = _EPSILON * (np.abs(result) + of_sources) * np.abs(scale)
            return _Estimate(slope, (above + below - 2 * result) / 2 * scale, rounding)

        if is_linear:
            return estimate(_LONG_STEP * max(span, rms(result) / length)).slope
        return _by_shrinking_steps(estimate, _FIRST_STEP * span, result)

    def _reduced(self, changes: Array) -> Array:
        """The change of a forward loss from those of its terms. The run shows what its reduction divides by."""
        axes, loss = (0, 1, 2, 3)[not self._reduces_batch :], self._values[self._step]
        total = self._result.sum(axes, keepdims=True)
        return np.where(total == 0, 0, changes.sum(axes, keepdims=True) * loss / total)

    def along_source(self, source: Step, direction: Array) -> Array:
        if self._factors is not None:
            return np.asarray(direction * self._factors)
        if self._chosen is not None:
            pixels = np.pad(direction.reshape(len(direction), -1, direction.shape[-1]), [(0, 0), (0, 1), (0, 0)])
            return np.take_along_axis(pixels, self._chosen, 1).reshape(self._result.shape)
        if self._step.family == lib.MPSNN_FAMILY_YOLO_LOSS and self._struct.parameters.yolo.rescore:
            # The overlap is the confidence's target, and so a constant: the box does not move that term.
            channels, anchors = direction.shape[3], self._struct.arrays[0].count // 2
            is_confidence = np.arange(channels) % (channels // anchors) == _CONFIDENCE
            own, others = (self._changes(source, direction * part) for part in (is_confidence, ~is_confidence))
            return np.where(is_confidence, own, others)
        return self._changes(source, direction)

    def _changes(self, source: Step, direction: Array) -> Array:
        changes = self._difference(
            lambda values: self._evaluate({source: values}), self._values[source], direction, self._is_linear()
        )
        return self._reduced(changes) if self._reduces else changes

    def along_parameter(self, name: str, direction: Array) -> Array:
        layer = self._step.layer or {}

        def function(values: Array) -> Array:
            return self._evaluate({}, self._program_with(layer | {name: values.astype(np.float32)}))

        is_linear = self._is_linear() or self._step.family == lib.MPSNN_FAMILY_NORMALIZATION
        return self._difference(function, layer[name], direction, is_linear)
