"""Running a graph and checking every image for NaN, infinity and vanished gradients."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from .._ffi.arguments import Array
from .._graph.graph import MPSNNGraph
from ..enums import MPSDataType
from ._builder import as_floats
from ._ir import GraphIR, Node, Op
from ._runs import Labels, Run, Source, States, read_arguments
from ._text import Table, Tabular, format_shape

_VANISHED_FRACTION = 0.5  # a gradient has vanished once it loses this much of its magnitude
_LARGEST_HALF = float(np.finfo(np.float16).max)


@dataclass(frozen=True)
class Finding:
    """A node where a problem begins. A node that only passes a problem on has no finding."""

    kind: Literal["nan", "infinity", "vanished"]
    number: int
    """The node's number in summary()."""
    node: Node
    """Your own node object."""
    message: str

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True)
class Reading:
    """Statistics of the values of an input, or of a node's result."""

    number: int
    node: Node
    title: str
    shape: tuple[int, ...]
    minimum: float
    """The minimum and the maximum cover only finite values, and are NaN if there are none."""
    maximum: float
    zeros: int
    nans: int
    infinities: int


@dataclass(frozen=True, repr=False)
class Trace(Tabular):
    """The result of trace(), in the order of summary(). It prints as a table."""

    findings: tuple[Finding, ...]
    readings: tuple[Reading, ...]

    @property
    def first(self) -> Finding | None:
        return self.findings[0] if self.findings else None

    def _table(self) -> Table:
        rows = [
            (
                each.title,
                format_shape(each.shape),
                *(f"{value:.4g}" for value in (each.minimum, each.maximum)),
                f"{each.zeros / np.prod(each.shape):.1%}",
                *(f"{count:,}" if count else "" for count in (each.nans, each.infinities)),
            )
            for each in self.readings
        ]
        notes = list(map(str, self.findings)) or ["no NaN, no infinity, and no vanished gradient"]
        return Table(("node", "result", "minimum", "maximum", "zeros", "NaN", "infinite"), "<>>>>>>", rows, notes)


def _reading(op: Op, stored: Array) -> Reading:
    values = as_floats(stored)
    finite, nans = values[np.isfinite(values)], int(np.isnan(values).sum())
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (np.nan, np.nan)
    zeros, infinities = finite.size - int(np.count_nonzero(finite)), values.size - finite.size - nans
    return Reading(op.number, op.original, op.title, values.shape, low, high, zeros, nans, infinities)


def _is_finite(values: Array) -> bool:
    return bool(np.isfinite(values).all())


def _not_finite(op: Op, what: str, values: Array, cause: str = "") -> Finding:
    is_nan = np.isnan(values)
    bad, word = (is_nan, "NaN") if is_nan.any() else (np.isinf(values), "infinity")
    place = ", ".join(map(str, np.unravel_index(bad.argmax(), bad.shape)))
    message = f"{op.title} has {word} in {what}: {bad.sum():,} of {bad.size:,} values, first at [{place}]{cause}"
    return Finding("nan" if is_nan.any() else "infinity", op.number, op.original, message)


def _check_parameters_and_labels(op: Op, labels: Mapping[Op, Labels]) -> Iterator[Finding]:
    layer = op.layer or {}
    given = {f"the {name} of its data source": each for name, each in layer.items() if isinstance(each, np.ndarray)}
    if op in labels:
        given["its labels"] = labels[op].values
        if (weights := labels[op].weights) is not None:
            given["the weights of its labels"] = weights
    for what, values in given.items():
        if not _is_finite(values):
            yield _not_finite(op, what, values)
    if layer.get("kernel_data_type") == MPSDataType.FLOAT16 and layer["data_type"] == MPSDataType.FLOAT32:
        with np.errstate(over="ignore"):
            rounded = layer["weights"].astype(np.float16)
        if not _is_finite(rounded):
            advice = "; have its data source's kernel_weights_data_type() return FLOAT32"
            yield _not_finite(op, "its weights, once they are rounded to half precision", rounded, advice)


def _outputs(op: Op, run: Run) -> dict[str, Array]:
    outputs = {"its values" if op.is_input else "its result": run.values[op]}
    if op in run.losses:
        outputs["its loss"] = run.losses[op]
    return outputs | {f"the gradient of its {name}": each for name, each in run.gradients.get(op, {}).items()}


def _why_not_finite(op: Op, values: Array, exact: Array, readings: Mapping[Op, Reading]) -> str:
    if op.is_input:
        return ""
    if not _is_finite(exact):
        ranges = (
            f"#{each.number} from {each.minimum:.4g} to {each.maximum:.4g}"
            for each in map(readings.get, op.sources[:4])
            if each
        )
        return f"; float32 would not help. It reads {', '.join(ranges)}"
    largest = float(np.abs(exact).max())
    if values.dtype == np.float16 and largest > _LARGEST_HALF:
        return f"; it reaches {largest:.4g}, and half precision ends at 65504. Make its result_image.format FLOAT32"
    return "; in float32 it is finite, so a rounding before it is the cause. Make the formats before it FLOAT32"


def _vanished(op: Op, what: str, stored: Array, exact: Array) -> Finding | None:
    sizes = np.abs(exact, dtype=np.float64)
    lost = sizes[stored == 0]
    if not (np.isfinite(total := sizes.sum()) and 0 < _VANISHED_FRACTION * total <= lost.sum()):
        return None
    is_own_rounding = stored.dtype != np.float32 and (stored.dtype != np.float16 or np.median(lost[lost > 0]) < 2**-14)
    advice = (
        "Make its result_image.format FLOAT32, and those of the gradients after it"
        if is_own_rounding
        else "A rounding before it is the cause: make the formats and the weights there FLOAT32"
    )
    message = f"{op.title} loses {lost.sum() / total:.0%} of {what} to zeros; in float32 it reaches {sizes.max():.3g}"
    return Finding("vanished", op.number, op.original, f"{message}. {advice}")


def trace(graph: MPSNNGraph, source_images: Sequence[Source], source_states: Sequence[States] | None = None) -> Trace:
    """Run one batch without training, and report each node where NaN, infinity or a vanished gradient begins.

    A gradient has vanished if it loses half of its magnitude to zeros that a float32 run does not have. The arguments
    are those of an encode, and an array may replace a batch of images or of labels.
    """
    ir = GraphIR("debug.trace", graph)
    inputs, labels = read_arguments(ir, source_images, source_states)
    with np.errstate(all="ignore"):
        run, exact = (Run(ir, inputs, labels, in_float32=choice) for choice in (False, True))
    readings = {op: _reading(op, run.values[op]) for op in ir.ops}
    findings: list[Finding] = []
    non_finite: set[Op] = set()  # the ops with NaN or infinity, of their own or from an earlier op
    vanished: set[Op] = set()  # the ops whose gradient has vanished, there or in an earlier op
    for op in ir.ops:
        found = list(_check_parameters_and_labels(op, labels))
        outputs, references = _outputs(op, run), _outputs(op, exact)
        is_inherited = bool(found) or not non_finite.isdisjoint([*op.sources, op.forward])
        if is_inherited or not _is_finite(run.values[op]):
            non_finite.add(op)
        if not vanished.isdisjoint(op.sources):
            vanished.add(op)
        for what, values in () if is_inherited else outputs.items():
            if not _is_finite(values):
                found.append(_not_finite(op, what, values, _why_not_finite(op, values, references[what], readings)))
            elif op.is_backward and op not in vanished and what != "its loss":
                found += filter(None, [lost := _vanished(op, what, values, references[what])])
                if lost and what == "its result":
                    vanished.add(op)
        findings += found[:1]
    return Trace(tuple(findings), tuple(readings.values()))
