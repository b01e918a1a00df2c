"""Finds the nodes that a graph's results depend on."""

from collections.abc import Iterable, Sequence

from .._ffi.library import lib
from .._ffi.object import get_uint
from .._nn.source_bridge import NativeSource
from ..enums import MPSNNTrainingStyle
from .base import MPSNNFilterNode, MPSNNGradientFilterNode
from .data_nodes import MPSNNImageNode, Origin
from .links import post_order


def _earlier(origin: Origin) -> Sequence[Origin]:
    forward = origin._forward_node
    return origin._origins if forward is None else (*origin._origins, forward)


def nodes_up_to(ends: Sequence[Origin]) -> list[MPSNNFilterNode]:
    """Return the filter nodes among the ends, and all that they depend on, producers first."""
    return [origin for origin in post_order(ends, _earlier) if isinstance(origin, MPSNNFilterNode)]


def topological_order(results: Sequence[MPSNNImageNode]) -> list[MPSNNFilterNode]:
    """Return the nodes that the results depend on, producers first."""
    return nodes_up_to([image._producer or image for image in results])


def inputs_of(nodes: Iterable[MPSNNFilterNode], results: Iterable[MPSNNImageNode]) -> list[MPSNNImageNode]:
    """Return the nodes' source images and the results that have no producer."""
    inputs = [origin for node in nodes for origin in node._origins if isinstance(origin, MPSNNImageNode)]
    return list(dict.fromkeys([*inputs, *(image for image in results if image._producer is None)]))


def update_style(node: MPSNNFilterNode) -> MPSNNTrainingStyle | None:
    """Return the training style in which this node updates a Python data source, or None if it updates none."""
    weights = node._bridge
    return update_style_of(node._handle, weights) if weights and isinstance(node, MPSNNGradientFilterNode) else None


def update_style_of(gradient_node: int, weights: NativeSource) -> MPSNNTrainingStyle | None:
    """update_style() for the raw handle of a gradient node that has these weights."""
    if not weights._styles:
        return None
    style = MPSNNTrainingStyle(get_uint(gradient_node, lib.MPSNN_PROPERTY_TRAINING_STYLE))
    if weights._is_shared and style == MPSNNTrainingStyle.UPDATE_DEVICE_CPU and style not in weights._styles:
        style = MPSNNTrainingStyle.UPDATE_DEVICE_GPU
    return style if style in weights._styles else None
