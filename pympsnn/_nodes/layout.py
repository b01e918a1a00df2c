"""Nodes that move values without changing them: concatenation, reshape and pad."""

from collections.abc import Sequence

from .._ffi.arguments import integer, integers, member
from .._ffi.object import Property
from ..enums import MPSImageEdgeMode
from ..structs import MPSImageCoordinate
from .base import MPSNNFilterNode, PlainGradientNode, named_images
from .data_nodes import MPSNNImageNode

Coordinate = MPSImageCoordinate | tuple[int, int, int]


class MPSNNConcatenationNode(MPSNNFilterNode):
    """Joins channels. Each source takes a multiple of 4 of them, with zeros in the gaps: 1 and 1 make 8."""

    def __init__(self, sources: Sequence[MPSNNImageNode]) -> None:
        """Mirrors ``initWithSources:``."""
        self._make_node(named_images(self._name, "sources", sources))


class MPSNNConcatenationGradientNode(PlainGradientNode):
    """The gradient for one source of a concatenation: the first that is its `source_image`."""

    _operand = 2**32 - 1


class MPSNNReshapeNode(MPSNNFilterNode):
    """Gives the values another shape, keeping their order by row, column, then channel."""

    def __init__(
        self, source: MPSNNImageNode, result_width: int, result_height: int, result_feature_channels: int
    ) -> None:
        """Mirrors ``initWithSource:resultWidth:resultHeight:resultFeatureChannels:``."""
        size = (
            integer(self._name, "result_width", result_width),
            integer(self._name, "result_height", result_height),
            integer(self._name, "result_feature_channels", result_feature_channels),
        )
        self._make_node({"source": source}, {"size": size})


class MPSNNReshapeGradientNode(PlainGradientNode):
    """Gives the gradient the shape of the forward source."""


class MPSNNPadNode(MPSNNFilterNode):
    """Adds columns, rows and channels on either side."""

    fill_value = Property(float, "What the edge mode CONSTANT adds.", writable=True)

    def __init__(
        self,
        source: MPSNNImageNode,
        padding_size_before: Coordinate,
        padding_size_after: Coordinate,
        edge_mode: MPSImageEdgeMode = MPSImageEdgeMode.ZERO,
    ) -> None:
        """MIRROR is PyTorch's "reflect". Mirrors ``initWithSource:paddingSizeBefore:paddingSizeAfter:edgeMode:``."""
        pad = (
            integers(self._name, "padding_size_before", padding_size_before, MPSImageCoordinate),
            integers(self._name, "padding_size_after", padding_size_after, MPSImageCoordinate),
            member(self._name, "edge_mode", edge_mode, MPSImageEdgeMode),
        )
        self._make_node({"source": source}, {"pad": pad})


class MPSNNPadGradientNode(PlainGradientNode):
    """Gives each source value the sum of the gradients of all its copies."""
