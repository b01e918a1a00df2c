"""Nodes that move or gather values: reshape, pad, upsampling, scaling, reductions and the Gram matrix."""

from functools import partial
from typing import Any

import pympsnn as mps

from ..graph_helpers import Format, MakeNode, configured
from .table import EXACT, HALF, add, both_ways, forward_only, from_state, slug

Edge = mps.MPSImageEdgeMode


def node_of(kind: Any, *arguments: object, **settings: object) -> MakeNode:
    """Return a function that makes the node from its source and `arguments`, and sets its properties."""
    return lambda source: configured(kind(source, *arguments), **settings)


def with_gradients(name: str, make: MakeNode, gradient: Any, *arguments: object, **options: Any) -> None:
    add(name, both_ways, make, **options)
    add(f"{name}-gradient-by-hand", both_ways, make, by_hand=from_state(gradient, *arguments), **options)


with_gradients("reshape/image", node_of(mps.MPSNNReshapeNode, 5, 5, 14), mps.MPSNNReshapeGradientNode, tolerance=EXACT)
add("reshape/flat", both_ways, node_of(mps.MPSNNReshapeNode, 1, 1, 350), tolerance=EXACT)

pad = partial(node_of, mps.MPSNNPadNode)
for edge in Edge:
    add(f"pad/{slug(edge)}", both_ways, pad((2, 1, 0), (0, 3, 0), edge, fill_value=0.7))
    add(f"pad/{slug(edge)}-channels", both_ways, pad((1, 0, 2), (1, 1, 3), edge, fill_value=0.7))
with_gradients("pad/beyond-the-source", pad((12, 0, 0), (1, 16, 0), Edge.MIRROR), mps.MPSNNPadGradientNode)

nearest, bilinear = node_of(mps.MPSCNNUpsamplingNearestNode, 2, 3), node_of(mps.MPSCNNUpsamplingBilinearNode, 2, 3)
with_gradients("upsampling/nearest", nearest, mps.MPSCNNUpsamplingNearestGradientNode, 2, 3)
with_gradients("upsampling/bilinear", bilinear, mps.MPSCNNUpsamplingBilinearGradientNode, 2, 3)
add("upsampling/align-corners", both_ways, node_of(mps.MPSCNNUpsamplingBilinearNode, 2, 3, True))
add("half/upsampling", both_ways, bilinear, format=Format.FLOAT16, tolerance=HALF)

# A GPU's sampler interpolates between two pixels with only about eight bits of precision.
for name, scale in (("bilinear", mps.MPSNNBilinearScaleNode), ("lanczos", mps.MPSNNLanczosScaleNode)):
    for direction, size in (("up", (23, 11, 1)), ("down", (4, 5, 1))):
        add(f"scale/{name}-{direction}", forward_only, partial(scale, output_size=size), (2, 7, 10, 3), tolerance=HALF)

PART = mps.MTLRegion(mps.MTLOrigin(2, 1, 0), mps.MTLSize(5, 4, 1))
AXES = {"row": "Row", "column": "Column", "channels": "FeatureChannels"}
for axis, stem in AXES.items():
    for operation in ("Min", "Max", "Mean", "Sum", *(("ArgumentMin", "ArgumentMax") if axis == "channels" else ())):
        reduction = getattr(mps, f"MPSNNReduction{stem}{operation}Node")
        name = f"reduction/{axis}-{operation.replace('Argument', 'argument-').lower()}"
        add(name, forward_only, reduction)
        add(f"{name}-of-a-part", forward_only, node_of(reduction, clip_rect_source=PART))
add("reduction/channels-sum-weight", forward_only, node_of(mps.MPSNNReductionFeatureChannelsSumNode, weight=0.7))
spatial_mean = mps.MPSNNReductionSpatialMeanNode
with_gradients("reduction/spatial-mean", spatial_mean, mps.MPSNNReductionSpatialMeanGradientNode)
add("reduction/spatial-mean-of-a-part", both_ways, node_of(spatial_mean, clip_rect_source=PART))

gram, gram_gradient = mps.MPSNNGramMatrixCalculationNode, mps.MPSNNGramMatrixCalculationGradientNode
with_gradients("gram-matrix/plain", gram, gram_gradient)
with_gradients("gram-matrix/alpha", node_of(gram, 0.3), gram_gradient, 0.3)
add("initial-gradient/ones", forward_only, mps.MPSNNInitialGradientNode, tolerance=EXACT)
