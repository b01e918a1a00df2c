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
    """Concatenates images along the channels.

    Unlike torch.cat, it pads each source with zeros to a multiple of 4 channels: two 1-channel images give 8 channels.
    """

    def __init__(self, sources: Sequence[MPSNNImageNode]) -> None:
        """Mirrors ``initWithSources:``."""
        self._make_node(named_images(self._name, "sources", sources))


class MPSNNConcatenationGradientNode(PlainGradientNode):
    """The gradient for `source_image` of a concatenation. If that image occurs twice, the first occurrence counts."""

    _operand = 2**32 - 1  # tells the C library to find the operand from `source_image`


class MPSNNReshapeNode(MPSNNFilterNode):
    """Reshapes an image, keeping its values in HWC order. PyTorch's reshape keeps CHW order."""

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
    """Reshapes the gradient to the shape of the forward source."""


class MPSNNPadNode(MPSNNFilterNode):
    """Pads an image's columns, rows and channels on both sides."""

    fill_value = Property(float, "The padding value for the edge mode CONSTANT.", writable=True)

    def __init__(
        self,
        source: MPSNNImageNode,
        padding_size_before: Coordinate,
        padding_size_after: Coordinate,
        edge_mode: MPSImageEdgeMode = MPSImageEdgeMode.ZERO,
    ) -> None:
        """The edge mode MIRROR is PyTorch's "reflect".

        Mirrors ``initWithSource:paddingSizeBefore:paddingSizeAfter:edgeMode:``.
        """
        pad = (
            integers(self._name, "padding_size_before", padding_size_before, MPSImageCoordinate),
            integers(self._name, "padding_size_after", padding_size_after, MPSImageCoordinate),
            member(self._name, "edge_mode", edge_mode, MPSImageEdgeMode),
        )
        self._make_node({"source": source}, {"pad": pad})


class MPSNNPadGradientNode(PlainGradientNode):
    """The gradient of padding: each source value gets the sum of the gradients of all its copies."""
