"""Nodes with several sources: arithmetic, comparison and concatenation."""

from typing import Any

import pympsnn as mps

from ..graph_helpers import Format, configured, graph_of, run
from .table import EXACT, HALF, SHAPE, Outputs, Rng, add, slug

OPERATIONS: dict[str, tuple[Any, Any]] = {
    "add": (mps.MPSNNAdditionNode, mps.MPSNNAdditionGradientNode),
    "subtract": (mps.MPSNNSubtractionNode, mps.MPSNNSubtractionGradientNode),
    "multiply": (mps.MPSNNMultiplicationNode, mps.MPSNNMultiplicationGradientNode),
    "divide": (mps.MPSNNDivisionNode, None),
}
SCALES = {"primary_scale": 1.5, "secondary_scale": -0.7, "bias": 0.3}


def result_and_gradients(rng: Rng, node: Any, gradients: list[Any], inputs: dict[str, Any], format: Format) -> Outputs:
    """The node's result, and the gradient of each input. The incoming gradient's handle must be "g"."""
    result = run(graph_of(node, format), **inputs)
    incoming = rng.normal(size=result.shape)
    return {"result": result} | {
        f"gradient of {name}": run(graph_of(gradient, format), **inputs, g=incoming)
        for name, gradient in zip(inputs, gradients, strict=False)
    }


def arithmetic(
    rng: Rng,
    name: str,
    shapes: tuple[tuple[int, ...], ...] = (SHAPE, SHAPE),
    *,
    gradients_from: str | None = "filters",
    format: Format = Format.FLOAT32,
    **settings: object,
) -> Outputs:
    forward, gradient = OPERATIONS[name]
    x, y, g = (mps.MPSNNImageNode(handle) for handle in "xyg")
    node = configured(forward(x, y), **settings)
    if gradient is None or gradients_from is None:
        gradients = []
    elif gradients_from == "state":
        gradients = [gradient(g, source, node.result_state, source is y) for source in (x, y)]
    elif gradients_from == "forward-filter":
        gradients = [gradient([g, source], node, source is y) for source in (x, y)]
    else:
        gradients = node.gradient_filters([g])
    return result_and_gradients(
        rng, node, gradients, {"x": rng.normal(size=shapes[0]), "y": rng.uniform(0.5, 2, shapes[1])}, format
    )


def comparison(rng: Rng, kind: mps.MPSNNComparisonType) -> Outputs:
    node = configured(mps.MPSNNComparisonNode(mps.MPSNNImageNode("x"), mps.MPSNNImageNode("y")), comparison_type=kind)
    return {"result": run(node, x=rng.integers(-1, 2, SHAPE), y=rng.integers(-1, 2, SHAPE))}


def concatenation(rng: Rng, *sizes: tuple[int, int, int], is_by_hand: bool = False) -> Outputs:
    inputs = {f"source {index}": rng.normal(size=(SHAPE[0], *size)) for index, size in enumerate(sizes)}
    sources, g = [mps.MPSNNImageNode(name) for name in inputs], mps.MPSNNImageNode("g")
    node: Any = mps.MPSNNConcatenationNode(sources)
    if is_by_hand:
        gradients = [mps.MPSNNConcatenationGradientNode(g, source, node.result_state) for source in sources]
    else:
        gradients = node.gradient_filters([g])
    return result_and_gradients(rng, node, gradients, inputs, Format.FLOAT32)


for each, (_, gradient_class) in OPERATIONS.items():
    add(f"arithmetic/{each}", arithmetic, each)
    add(f"arithmetic/{each}-scales", arithmetic, each, **SCALES)
    add(f"arithmetic/{each}-clamp", arithmetic, each, minimum_value=-0.5, maximum_value=1.2)
    add(f"arithmetic/{each}-one-pixel", arithmetic, each, (SHAPE, (SHAPE[0], 1, 1, SHAPE[3])))
    add(f"arithmetic/{each}-one-channel", arithmetic, each, ((*SHAPE[:3], 1), SHAPE))
    add(f"arithmetic/{each}-row-and-column", arithmetic, each, ((2, 1, 6, 5), (2, 4, 1, 5)))
    strides = {"primary_stride_in_pixels_y": 0, "secondary_stride_in_feature_channels": 0}
    add(f"arithmetic/{each}-strides-of-0", arithmetic, each, gradients_from=None, **strides)
    for origin in ("state", "forward-filter") if gradient_class else ():
        add(f"arithmetic/{each}-gradient-from-{origin}", arithmetic, each, gradients_from=origin)
add("half/arithmetic", arithmetic, "multiply", format=Format.FLOAT16, tolerance=HALF, **SCALES)
for how in mps.MPSNNComparisonType:
    add(f"comparison/{slug(how)}", comparison, how, tolerance=EXACT)

add("concatenation/whole-slices", concatenation, (3, 5, 4), (3, 5, 8), tolerance=EXACT)
add("concatenation/gaps", concatenation, (3, 5, 1), (3, 5, 7), (3, 5, 10), tolerance=EXACT)
add("concatenation/other-sizes", concatenation, (4, 5, 3), (3, 6, 5), tolerance=EXACT)
add("concatenation/gradient-by-hand", concatenation, (3, 5, 3), (3, 5, 5), is_by_hand=True, tolerance=EXACT)
