"""Nodes that reduce an axis to one value. Only the spatial mean has a gradient."""

from typing import ClassVar

from .._ffi.library import lib
from .._ffi.object import Property, RegionProperty
from .base import MPSNNFilterNode, PlainGradientNode
from .data_nodes import MPSNNImageNode

NO_CLIP = (0, 0, 0, *[2**64 - 1] * 3)


class MPSNNUnaryReductionNode(MPSNNFilterNode):
    """Reduces its source. Its subclasses say how, and along what."""

    _family = lib.MPSNN_FAMILY_REDUCTION
    _kind: ClassVar[int | None] = None

    clip_rect_source = RegionProperty("The columns and rows of the source that count; at first all.")

    def __init__(self, source: MPSNNImageNode) -> None:
        """Mirrors ``initWithSource:``."""
        self._make_node({"source": source}, {"reduction": (NO_CLIP, 1)})


class MPSNNReductionRowMinNode(MPSNNUnaryReductionNode):
    """The smallest value of each row, so that the width becomes 1."""

    _kind = lib.MPSNN_REDUCE_MIN + lib.MPSNN_REDUCE_ROW


class MPSNNReductionRowMaxNode(MPSNNUnaryReductionNode):
    """The largest value of each row, so that the width becomes 1."""

    _kind = lib.MPSNN_REDUCE_MAX + lib.MPSNN_REDUCE_ROW


class MPSNNReductionRowMeanNode(MPSNNUnaryReductionNode):
    """The mean of each row, so that the width becomes 1."""

    _kind = lib.MPSNN_REDUCE_MEAN + lib.MPSNN_REDUCE_ROW


class MPSNNReductionRowSumNode(MPSNNUnaryReductionNode):
    """The sum of each row, so that the width becomes 1."""

    _kind = lib.MPSNN_REDUCE_SUM + lib.MPSNN_REDUCE_ROW


class MPSNNReductionColumnMinNode(MPSNNUnaryReductionNode):
    """The smallest value of each column, so that the height becomes 1."""

    _kind = lib.MPSNN_REDUCE_MIN + lib.MPSNN_REDUCE_COLUMN


class MPSNNReductionColumnMaxNode(MPSNNUnaryReductionNode):
    """The largest value of each column, so that the height becomes 1."""

    _kind = lib.MPSNN_REDUCE_MAX + lib.MPSNN_REDUCE_COLUMN


class MPSNNReductionColumnMeanNode(MPSNNUnaryReductionNode):
    """The mean of each column, so that the height becomes 1."""

    _kind = lib.MPSNN_REDUCE_MEAN + lib.MPSNN_REDUCE_COLUMN


class MPSNNReductionColumnSumNode(MPSNNUnaryReductionNode):
    """The sum of each column, so that the height becomes 1."""

    _kind = lib.MPSNN_REDUCE_SUM + lib.MPSNN_REDUCE_COLUMN


class MPSNNReductionFeatureChannelsMinNode(MPSNNUnaryReductionNode):
    """The smallest value of each pixel's channels."""

    _kind = lib.MPSNN_REDUCE_MIN + lib.MPSNN_REDUCE_CHANNELS


class MPSNNReductionFeatureChannelsMaxNode(MPSNNUnaryReductionNode):
    """The largest value of each pixel's channels."""

    _kind = lib.MPSNN_REDUCE_MAX + lib.MPSNN_REDUCE_CHANNELS


class MPSNNReductionFeatureChannelsMeanNode(MPSNNUnaryReductionNode):
    """The mean of each pixel's channels."""

    _kind = lib.MPSNN_REDUCE_MEAN + lib.MPSNN_REDUCE_CHANNELS


class MPSNNReductionFeatureChannelsSumNode(MPSNNUnaryReductionNode):
    """The sum of each pixel's channels."""

    _kind = lib.MPSNN_REDUCE_SUM + lib.MPSNN_REDUCE_CHANNELS

    weight = Property(float, "A factor on the sum.", writable=True)


class MPSNNReductionFeatureChannelsArgumentMinNode(MPSNNUnaryReductionNode):
    """The first channel that has each pixel's smallest value, as a number in the result's format."""

    _kind = lib.MPSNN_REDUCE_ARGUMENT_MIN + lib.MPSNN_REDUCE_CHANNELS


class MPSNNReductionFeatureChannelsArgumentMaxNode(MPSNNUnaryReductionNode):
    """The first channel that has each pixel's largest value, as a number in the result's format."""

    _kind = lib.MPSNN_REDUCE_ARGUMENT_MAX + lib.MPSNN_REDUCE_CHANNELS


class MPSNNReductionSpatialMeanNode(MPSNNUnaryReductionNode):
    """The mean of each channel, as one pixel."""

    _kind = lib.MPSNN_REDUCE_MEAN + lib.MPSNN_REDUCE_SPATIAL


class MPSNNReductionSpatialMeanGradientNode(PlainGradientNode):
    """Spreads the gradient evenly over the pixels that counted."""

    _family, _kind = lib.MPSNN_FAMILY_REDUCTION, MPSNNReductionSpatialMeanNode._kind
