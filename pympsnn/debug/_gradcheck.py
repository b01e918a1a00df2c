"""Comparing a graph's gradients with finite differences."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from .._ffi.arguments import Array, integer, real
from .._ffi.library import lib
from .._graph.graph import MPSNNGraph
from ..errors import MPSValueError
from ._network import Network, Node, Step
from ._objective import Objective, add_backward_passes, add_claims
from ._replica import as_floats
from ._runs import Labels, Run, Source, States, read_arguments
from ._shapes import forms_of
from ._slopes import Slopes, rms
from ._text import Table, Tabular

_WHERE = "debug.gradcheck"
_CANCELLATION = 0.1  # a gradient below this share of the terms that it sums is measured against those


@dataclass(frozen=True)
class GradientCheck:
    """The gradient of one input, or of one array of a layer."""

    number: int
    """As in summary()."""
    node: Node
    """Your own object: the input, or the layer's first forward node."""
    title: str
    name: str
    """One of "values", "weights", "biases", "gamma" and "beta"."""
    analytic: tuple[float, ...]
    """The slope along each random direction, by the backward pass."""
    numeric: tuple[float, ...]
    """The same by finite differences."""
    error: float
    """An estimate of the norm of the gradient's error, as a share of the gradient's norm."""
    passed: bool


@dataclass(frozen=True, repr=False)
class GradientChecks(Tabular):
    """What gradcheck() found. It is true if all checks passed, and prints as a table."""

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
                *(f"{slopes[0]:.5g}" for slopes in (check.analytic, check.numeric)),
                f"{check.error:.1e}",
                "right" if check.passed else "WRONG",
            )
            for check in self.checks
        ]
        notes = [f"the graph computes no gradient for {title}" for title in self.unchecked]
        notes += [f"a possible cause: {cause}" for cause in self.known_causes]
        notes.append(f"{len(self.checks) - len(self.failures)} of {len(self.checks)} gradients are right")
        return Table(("node", "gradient of", "backward pass", "differences", "error", "verdict"), "<<>>><", rows, notes)


def _total(parts: Iterable[Array]) -> Array:
    return np.asarray(sum(part.astype(np.float64, copy=False) for part in parts))


def _known_causes(network: Network, values: Mapping[Step, Array]) -> Iterator[str]:
    """Where Apple's gradient is not the derivative, however the graph is put together."""
    for step in network.steps:
        if not step.is_input and not step.is_backward and step.family == lib.MPSNN_FAMILY_ARITHMETIC:
            arithmetic = step.node._describe().struct.parameters.arithmetic
            if np.isin(values[step], [arithmetic.minimum_value, arithmetic.maximum_value]).any():
                yield f"{step.title} clamps some values, and its gradients ignore that"


def _title(steps: Sequence[Step]) -> str:
    return ", ".join([steps[0].title, *(f"#{step.number}" for step in steps[1:])])


def _unsummed(groups: Iterable[Sequence[Step]]) -> Iterator[str]:
    for group in groups:
        if group[0].source and not group[0].source._is_shared:
            yield (
                f"{_title(group)} have one data source of your own, so each keeps its own copy of the weights and "
                "calls update with its own gradient; a ready-made layer gets the sum"
            )


class _Checker:
    def __init__(self, network: Network, inputs: Mapping[Step, Array], labels: Mapping[Step, Labels]) -> None:
        own = list(network.steps)
        self._objective = Objective(network)
        self._behind = set(self._objective.forward_steps)
        claims = add_claims(network)
        trained = [group for group in network.layers() if len(group) > 1 and group[0].is_trained]
        self._run = run = Run(network, inputs, labels, in_float32=True, probed=trained)
        self._values = values = {step: as_floats(each) for step, each in run.values.items()}
        for step in own:
            if not np.isfinite(values[step]).all():
                advice = "every value must be finite, and debug.trace() tells why this is not"
                raise MPSValueError(f"{_WHERE}: {step.title} has NaN or infinity; {advice}")
        self.known_causes = (*_known_causes(network, values), *_unsummed(trained))
        self._slopes = {
            step: Slopes(network, step, values, labels.get(step), values[claims[step]] if step in claims else None)
            for step in self._objective.forward_steps
            if not step.is_input
        }

    def gradients(self, steps: Sequence[Step]) -> Iterator[tuple[str, Array]]:
        """What the backward pass gives for an input, or for each array of the layer that these steps share."""
        step = steps[0]
        if parts := self._objective.gradients.get(step):
            if any(self._values[part].shape != self._values[step].shape for part in parts):
                raise MPSValueError(f"{_WHERE}: {parts[0].title} has the handle of {step.title}, and another shape")
            yield "values", _total(self._values[part] for part in parts)
        found = [arrays for node, arrays in self._run.gradients.items() if node.forward in steps]
        if given := self._run.updates.get(step):
            found = [given]
        for name in step.parameters() if found else ():
            yield name, _total(arrays[name] for arrays in found)

    def slope(self, starts: Sequence[Step], name: str, direction: Array) -> tuple[float, float]:
        """That of the objective, by the chain rule on each node's differences, and the norm of the terms in it."""
        changes = {start: direction for start in starts if start.is_input}
        for step, slopes in self._slopes.items():
            # The sources that the backward pass treats as constants are held still.
            moved = [each for each in dict.fromkeys(step.sources) if each in changes and self._passes(each)]
            parts = [slopes.along_source(source, changes[source]) for source in moved]
            if step in starts:
                parts.append(slopes.along_parameter(name, direction))
            if parts:
                changes[step] = _total(parts)

        def terms(step: Step, factors: Step | None) -> Array:
            return changes[step] * (1 if factors is None else self._values[factors])

        ends = [
            terms(step, factors)
            for step, factors in self._objective.terms
            if step in changes and (step.takes_labels or self._passes(step))
        ]
        ways = (terms(step, gradient) for step, gradient in self._objective.incoming if step in changes)
        size = max((float(np.linalg.norm(each)) for each in (*ends, *ways)), default=0)
        return float(sum(each.sum() for each in ends)), size

    def bears_on_the_objective(self, step: Step) -> bool:
        return step in self._behind

    @staticmethod
    def _passes(step: Step) -> bool:
        return step.is_input or not step.image.stop_gradient


def gradcheck(
    graph: MPSNNGraph,
    source_images: Sequence[Source],
    source_states: Sequence[States] | None = None,
    *,
    tolerance: float = 0.005,
    directions: int = 3,
    seed: int = 0,
) -> GradientChecks:
    """Compare the gradient of each input and of each layer's arrays with finite differences, along random directions.

    It works in float32 whatever the formats, and trains nothing. A graph without a backward pass gets that of
    training_graph(), with random incoming gradients. The first three arguments are as for trace().
    """
    if not 0 < real(_WHERE, "tolerance", tolerance) < math.inf:
        raise MPSValueError(f"{_WHERE}: tolerance is {tolerance}; it must be above 0, and finite")
    count = integer(_WHERE, "directions", directions, lowest=1, highest=10_000)
    rng = np.random.default_rng(integer(_WHERE, "seed", seed))
    network = Network(_WHERE, graph)
    inputs, labels = read_arguments(network, source_images, source_states)
    subjects = [*([step] for step in network.inputs), *network.layers()]
    if all(step.is_start or not step.is_backward for step in network.steps):
        forms = forms_of(network, list(inputs.values()))
        for step, result in add_backward_passes(network).items():
            inputs[step] = rng.standard_normal(forms[result].shape, np.float32)

    checks: list[GradientCheck] = []
    unchecked = []
    with np.errstate(all="ignore"):  # a step may leave a function's domain
        checker = _Checker(network, inputs, labels)
        for steps in subjects:
            step, title, before = steps[0], _title(steps), len(checks)
            for name, gradient in checker.gradients(steps):
                slopes = []
                for _ in range(count):
                    direction = rng.standard_normal(gradient.shape)
                    slopes.append((np.sum(gradient * direction), *checker.slope(steps, name, direction)))
                analytic, numeric, sizes = np.array(slopes).T
                scale = max(float(np.linalg.norm(gradient)), rms(numeric), _CANCELLATION * rms(sizes))
                error = rms(analytic - numeric) / (scale or 1)
                figures = tuple(analytic.tolist()), tuple(numeric.tolist()), error
                checks.append(GradientCheck(step.number, step.original, title, name, *figures, error <= tolerance))
            if len(checks) == before and any(map(checker.bears_on_the_objective, steps)):
                unchecked.append(title)
    if not checks:
        raise MPSValueError(
            f"{_WHERE}: graph computes no gradient of an input or of a layer; it must have one to check"
        )
    causes = () if all(check.passed for check in checks) else checker.known_causes
    if any(math.isnan(check.error) for check in checks):
        causes += ("an error of nan comes from a value at the edge of a function's domain, where it has no slope",)
    return GradientChecks(tuple(checks), tuple(unchecked), causes)
