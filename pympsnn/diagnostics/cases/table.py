"""The table of cases, and the helpers that most cases use."""

import enum
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

import pympsnn as mps

from ..graph_helpers import Array, Format, MakeNode, configured, graph_of, run

Rng = np.random.Generator
Outputs = dict[str, Array]
# "By hand" means by constructor, not by gradient_filter(). It takes the incoming gradient, source and forward node.
MakeGradient = Callable[[mps.MPSNNImageNode, mps.MPSNNImageNode, Any], mps.MPSNNFilterNode]

# Tolerances: the largest difference allowed in an output, relative to the output's largest value.
EXACT, SINGLE, HALF, STATISTICAL = 0.0, 1e-4, 4e-3, 0.03

# Batch, height, width and channels. They all differ, and the channels do not fill their last slice of four.
SHAPE = (3, 7, 10, 5)


class Case(NamedTuple):
    body: Callable[[Rng], Outputs]
    tolerance: float

    def run(self, name: str) -> Outputs:
        """The case's name seeds the generator, so that both back ends get the same inputs."""
        return self.body(np.random.default_rng(zlib.crc32(name.encode())))


CASES: dict[str, Case] = {}


def add(name: str, body: Callable[..., Outputs], *arguments: object, tolerance: float = SINGLE, **named: Any) -> None:
    """Add a case that calls `body(rng, *arguments, **named)`."""
    assert name not in CASES, name
    CASES[name] = Case(lambda rng: body(rng, *arguments, **named), tolerance)


def slug(member: enum.Enum) -> str:
    return member.name.lower().replace("_", "-")


def both_ways(
    rng: Rng,
    make: MakeNode,
    values: ArrayLike | None = None,
    *,
    format: Format = Format.FLOAT32,
    by_hand: MakeGradient | None = None,
) -> Outputs:
    """Run a node forward, and then backward with a random incoming gradient."""
    x, incoming = mps.MPSNNImageNode("x"), mps.MPSNNImageNode("g")
    node, values = make(x), rng.normal(size=SHAPE) if values is None else values
    result = run(graph_of(node, format), x=values)
    gradient = by_hand(incoming, x, node) if by_hand else node.gradient_filter(incoming)
    return {"result": result, "gradient": run(graph_of(gradient, format), x=values, g=rng.normal(size=result.shape))}


def forward_only(
    rng: Rng, make: MakeNode, shape: tuple[int, ...] = SHAPE, *, format: Format = Format.FLOAT32
) -> Outputs:
    """The result of a node that has no gradient."""
    return {"result": run(graph_of(make(mps.MPSNNImageNode("x")), format), x=rng.normal(size=shape))}


def from_state(kind: Callable[..., mps.MPSNNFilterNode], *arguments: object, **settings: object) -> MakeGradient:
    """Call a gradient node's usual constructor, with any further `arguments`, and set the properties in `settings`."""
    return lambda g, x, node: configured(kind(g, x, node.result_state, *arguments), **settings)


_Method = mps.MPSNNPaddingMethod
_SIZES = {"valid": _Method.SIZE_VALID_ONLY, "same": _Method.SIZE_SAME, "full": _Method.SIZE_FULL}
_ALIGNMENTS = {
    "": _Method.ALIGN_CENTERED,
    "-align-top-left": _Method.ALIGN_TOP_LEFT,
    "-align-bottom-right": _Method.ALIGN_BOTTOM_RIGHT,
    "-remainder-top-right": _Method.ADD_REMAINDER_TO_TOP_RIGHT,
    "-remainder-bottom-left": _Method.ADD_REMAINDER_TO_BOTTOM_LEFT,
    "-remainder-bottom-right": _Method.ADD_REMAINDER_TO_BOTTOM_RIGHT,
}
PADDINGS = {
    size + alignment: mps.MPSNNDefaultPadding(size_bits | alignment_bits)
    for size, size_bits in _SIZES.items()
    for alignment, alignment_bits in _ALIGNMENTS.items()
} | {
    "tensorflow-same": mps.MPSNNDefaultPadding.padding_for_tensorflow_average_pooling(),
    "tensorflow-valid": mps.MPSNNDefaultPadding.padding_for_tensorflow_average_pooling_valid_only(),
}
