"""Comparing a graph's gradients with finite differences."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from .._ffi.arguments import Array, integer, real
from .._ffi.library import lib
from .._graph.graph import MPSNNGraph
from ..errors import MPSValueError
from ._builder import as_floats
from ._derivatives import NodeDerivatives, rms
from ._ir import GraphIR, Node, Op
from ._objective import Objective, add_backward_passes, add_elementwise_gradients
from ._runs import Labels, Run, Source, States, read_arguments
from ._shapes import infer_shapes
from ._text import Table, Tabular

_WHERE = "debug.gradcheck"
_CANCELLATION = 0.1  # the error of a gradient smaller than this fraction of its terms is relative to that fraction


@dataclass(frozen=True)
class GradientCheck:
    """The result of checking the gradient of one input, or of one array of a layer."""

    number: int
    """The node's number in summary()."""
    node: Node
    """Your own node object: the input, or the layer's first forward node."""
    title: str
    name: str
    """One of "values", "weights", "biases", "gamma" and "beta"."""
    analytic: tuple[float, ...]
    """The derivative along each random direction, from the backward pass."""
    numeric: tuple[float, ...]
    """The same derivatives, from finite differences."""
    error: float
    """An estimate of the norm of the gradient's error, relative to the gradient's norm."""
    passed: bool


@dataclass(frozen=True, repr=False)
class GradientChecks(Tabular):
    """The result of gradcheck(). It is true if all checks passed, and prints as a table."""

    checks: tuple[GradientCheck, ...]
    unchecked: tuple[str, ...]
    """The titles of the inputs and layers whose gradients the graph does not compute."""
    known_causes: tuple[str, ...]
    """If a check failed, the nodes whose gradient in MPS may not be the derivative."""

    @property
    def failures(self) -> tuple[GradientCheck, ...]:
        return tuple(check for check in self.checks if not check.passed)

    def __bool__(self) -> bool:
        return not self.failures

    def _table(self) -> Table:
        rows = [
            (
                check.title,
                check.name,
                *(f"{derivatives[0]:.5g}" for derivatives in (check.analytic, check.numeric)),
                f"{check.error:.1e}",
                "right" if check.passed else "WRONG",
            )
            for check in self.checks
        ]
        notes = [f"the graph computes no gradient for {title}" for title in self.unchecked]
        notes += [f"a possible cause: {cause}" for cause in self.known_causes]
        notes.append(f"{len(self.checks) - len(self.failures)} of {len(self.checks)} gradients are right")
        headings = ("node", "gradient of", "backward pass", "finite differences", "error", "verdict")
        return Table(headings, "<<>>><", rows, notes)


def _total(parts: Iterable[Array]) -> Array:
    return np.asarray(sum(part.astype(np.float64, copy=False) for part in parts))


def _known_causes(ir: GraphIR, values: Mapping[Op, Array]) -> Iterator[str]:
    """Describe the nodes whose gradient in MPS is not the true derivative, even in a correctly built graph."""
    for op in ir.ops:
        if not op.is_input and not op.is_backward and op.family == lib.MPSNN_FAMILY_ARITHMETIC:
            arithmetic = op.node._describe().struct.parameters.arithmetic
            if np.isin(values[op], [arithmetic.minimum_value, arithmetic.maximum_value]).any():
                yield f"{op.title} clamps some values, and its gradients ignore that"


def _title(ops: Sequence[Op]) -> str:
    return ", ".join([ops[0].title, *(f"#{op.number}" for op in ops[1:])])


def _unshared_sources(groups: Iterable[Sequence[Op]]) -> Iterator[str]:
    for group in groups:
        if group[0].data_source and not group[0].data_source._is_shared:
            yield (
                f"{_title(group)} have one data source of your own, so each keeps its own copy of the weights and "
                "calls update with its own gradient; a ready-made layer gets the sum"
            )


class _Checker:
    def __init__(self, ir: GraphIR, inputs: Mapping[Op, Array], labels: Mapping[Op, Labels]) -> None:
        own = list(ir.ops)
        self._objective = Objective(ir)
        self.objective_ops = set(self._objective.forward_ops)
        analytic_ops = add_elementwise_gradients(ir)
        trained = [group for group in ir.layers() if len(group) > 1 and group[0].is_trained]
        self._run = run = Run(ir, inputs, labels, in_float32=True, recorded=trained)
        self._values = values = {op: as_floats(each) for op, each in run.values.items()}
        for op in own:
            if not np.isfinite(values[op]).all():
                advice = "every value must be finite, and debug.trace() tells why this is not"
                raise MPSValueError(f"{_WHERE}: {op.title} has NaN or infinity; {advice}")
        self.known_causes = (*_known_causes(ir, values), *_unshared_sources(trained))
        self._derivatives = {
            op: NodeDerivatives(
                ir, op, values, labels.get(op), values[analytic_ops[op]] if op in analytic_ops else None
            )
            for op in self._objective.forward_ops
            if not op.is_input
        }

    def gradients(self, ops: Sequence[Op]) -> Iterator[tuple[str, Array]]:
        """Yield the backward pass's gradient for an input, or for each array of the layer that these ops share."""
        op = ops[0]
        if parts := self._objective.gradients.get(op):
            if any(self._values[part].shape != self._values[op].shape for part in parts):
                raise MPSValueError(f"{_WHERE}: {parts[0].title} has the handle of {op.title}, and another shape")
            yield "values", _total(self._values[part] for part in parts)
        found = [arrays for node, arrays in self._run.gradients.items() if node.forward in ops]
        if given := self._run.updates.get(op):
            found = [given]
        for name in op.parameters() if found else ():
            yield name, _total(arrays[name] for arrays in found)

    def derivative(self, starts: Sequence[Op], name: str, direction: Array) -> tuple[float, float]:
        """Return the objective's numeric derivative along the direction, and the norm of the terms that it sums."""
        changes = {start: direction for start in starts if start.is_input}
        for op, derivatives in self._derivatives.items():
            # A source with stop_gradient is a constant in the backward pass, so it does not move here either.
            moved = [each for each in dict.fromkeys(op.sources) if each in changes and self._passes_gradient(each)]
            parts = [derivatives.along_source(source, changes[source]) for source in moved]
            if op in starts:
                parts.append(derivatives.along_parameter(name, direction))
            if parts:
                changes[op] = _total(parts)

        def terms(op: Op, factors: Op | None) -> Array:
            return changes[op] * (1 if factors is None else self._values[factors])

        ends = [
            terms(op, factors)
            for op, factors in self._objective.terms
            if op in changes and (op.takes_labels or self._passes_gradient(op))
        ]
        intermediate = (terms(op, gradient) for op, gradient in self._objective.incoming if op in changes)
        size = max((float(np.linalg.norm(each)) for each in (*ends, *intermediate)), default=0)
        return float(sum(each.sum() for each in ends)), size

    @staticmethod
    def _passes_gradient(op: Op) -> bool:
        return op.is_input or not op.image.stop_gradient


def gradcheck(
    graph: MPSNNGraph,
    source_images: Sequence[Source],
    source_states: Sequence[States] | None = None,
    *,
    tolerance: float = 0.005,
    directions: int = 3,
    seed: int = 0,
) -> GradientChecks:
    """Compare the gradients of the inputs and of the layers' arrays with finite differences, along random directions.

    The check runs in float32 whatever the graph's formats, and trains nothing. A graph without a backward pass gets one
    from training_graph(), with random incoming gradients. The first three arguments are those of trace().
    """
    if not 0 < real(_WHERE, "tolerance", tolerance) < math.inf:
        raise MPSValueError(f"{_WHERE}: tolerance is {tolerance}; it must be above 0, and finite")
    count = integer(_WHERE, "directions", directions, lowest=1, highest=10_000)
    rng = np.random.default_rng(integer(_WHERE, "seed", seed))
    ir = GraphIR(_WHERE, graph)
    inputs, labels = read_arguments(ir, source_images, source_states)
    subjects = [*([op] for op in ir.inputs), *ir.layers()]
    if all(op.starts_backward or not op.is_backward for op in ir.ops):
        infos = infer_shapes(ir, list(inputs.values()))
        for op, result in add_backward_passes(ir).items():
            inputs[op] = rng.standard_normal(infos[result].shape, np.float32)

    checks: list[GradientCheck] = []
    unchecked = []
    with np.errstate(all="ignore"):  # a finite difference may leave a function's domain
        checker = _Checker(ir, inputs, labels)
        for ops in subjects:
            op, title, before = ops[0], _title(ops), len(checks)
            for name, gradient in checker.gradients(ops):
                derivatives = []
                for _ in range(count):
                    direction = rng.standard_normal(gradient.shape)
                    derivatives.append((np.sum(gradient * direction), *checker.derivative(ops, name, direction)))
                analytic, numeric, sizes = np.array(derivatives).T
                scale = max(float(np.linalg.norm(gradient)), rms(numeric), _CANCELLATION * rms(sizes))
                error = rms(analytic - numeric) / (scale or 1)
                figures = tuple(analytic.tolist()), tuple(numeric.tolist()), error
                checks.append(GradientCheck(op.number, op.original, title, name, *figures, error <= tolerance))
            if len(checks) == before and not checker.objective_ops.isdisjoint(ops):
                unchecked.append(title)
    if not checks:
        raise MPSValueError(
            f"{_WHERE}: graph computes no gradient of an input or of a layer; it must have one to check"
        )
    causes = () if all(check.passed for check in checks) else checker.known_causes
    if any(math.isnan(check.error) for check in checks):
        causes += ("an error of nan comes from a value at the edge of a function's domain, where it has no derivative",)
    return GradientChecks(tuple(checks), tuple(unchecked), causes)
