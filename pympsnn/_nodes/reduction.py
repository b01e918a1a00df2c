"""Nodes that reduce an axis to one value. Only the spatial mean has a gradient."""

from .._ffi.object import Property, RegionProperty
from .base import MPSNNFilterNode, PlainGradientNode
from .data_nodes import MPSNNImageNode

NO_CLIP = (0, 0, 0, *[2**64 - 1] * 3)


class MPSNNUnaryReductionNode(MPSNNFilterNode):
    """The base of the reductions. Only MPSNNReductionSpatialMeanNode has a gradient."""

    clip_rect_source = RegionProperty("The columns and rows of the source to reduce; all by default.")

    def __init__(self, source: MPSNNImageNode) -> None:
        """Mirrors ``initWithSource:``."""
        self._make_node({"source": source}, {"reduction": (NO_CLIP, 1)})


class MPSNNReductionRowMinNode(MPSNNUnaryReductionNode):
    """The smallest value of each row, so that the width becomes 1."""


class MPSNNReductionRowMaxNode(MPSNNUnaryReductionNode):
    """The largest value of each row, so that the width becomes 1."""


class MPSNNReductionRowMeanNode(MPSNNUnaryReductionNode):
    """The mean of each row, so that the width becomes 1."""


class MPSNNReductionRowSumNode(MPSNNUnaryReductionNode):
    """The sum of each row, so that the width becomes 1."""


class MPSNNReductionColumnMinNode(MPSNNUnaryReductionNode):
    """The smallest value of each column, so that the height becomes 1."""


class MPSNNReductionColumnMaxNode(MPSNNUnaryReductionNode):
    """The largest value of each column, so that the height becomes 1."""


class MPSNNReductionColumnMeanNode(MPSNNUnaryReductionNode):
    """The mean of each column, so that the height becomes 1."""


class MPSNNReductionColumnSumNode(MPSNNUnaryReductionNode):
    """The sum of each column, so that the height becomes 1."""


class MPSNNReductionFeatureChannelsMinNode(MPSNNUnaryReductionNode):
    """The smallest value of each pixel's channels."""


class MPSNNReductionFeatureChannelsMaxNode(MPSNNUnaryReductionNode):
    """The largest value of each pixel's channels."""


class MPSNNReductionFeatureChannelsMeanNode(MPSNNUnaryReductionNode):
    """The mean of each pixel's channels."""


class MPSNNReductionFeatureChannelsSumNode(MPSNNUnaryReductionNode):
    """The sum of each pixel's channels."""

    weight = Property(float, "The factor by which the sum is multiplied.", writable=True)


class MPSNNReductionFeatureChannelsArgumentMinNode(MPSNNUnaryReductionNode):
    """Argmin over each pixel's channels. The first minimum wins, and its index is stored in the result's format."""


class MPSNNReductionFeatureChannelsArgumentMaxNode(MPSNNUnaryReductionNode):
    """Argmax over each pixel's channels. The first maximum wins, and its index is stored in the result's format."""


class MPSNNReductionSpatialMeanNode(MPSNNUnaryReductionNode):
    """Global average pooling: the mean of each channel, as one pixel."""


class MPSNNReductionSpatialMeanGradientNode(PlainGradientNode):
    """Spreads the gradient evenly over the pixels that the forward node averaged."""
