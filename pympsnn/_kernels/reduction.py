"""Kernels that reduce an axis of one source, or the channels of two, to one value. None has a gradient."""

from typing import ClassVar

from .._ffi.arguments import boolean, integer
from .._ffi.library import lib
from .._ffi.object import Property, RegionProperty
from .._metal.device import MTLDevice
from .._nodes.reduction import NO_CLIP
from .base import ParameterProperty
from .binary import MPSCNNBinaryKernel
from .unary import MPSCNNKernel

_SOURCE_CLIP = lib.MPSNN_PROPERTY_CLIP_RECT_SOURCE


class MPSNNReduceUnary(MPSCNNKernel):
    """Reduces its source, and ignores `offset`. Its subclasses say how, and along what."""

    _family = lib.MPSNN_FAMILY_REDUCTION
    _kind: ClassVar[int | None] = None

    clip_rect_source = RegionProperty("The columns and rows of the source that count; at first all.")

    def __init__(self, device: MTLDevice) -> None:
        """Mirrors ``initWithDevice:``."""
        self._make_kernel(device, {"reduction": (NO_CLIP, 1)})


class MPSNNReduceRowMin(MPSNNReduceUnary):
    """The smallest value of each row, so that the width becomes 1."""

    _kind = lib.MPSNN_REDUCE_MIN + lib.MPSNN_REDUCE_ROW


class MPSNNReduceRowMax(MPSNNReduceUnary):
    """The largest value of each row, so that the width becomes 1."""

    _kind = lib.MPSNN_REDUCE_MAX + lib.MPSNN_REDUCE_ROW


class MPSNNReduceRowMean(MPSNNReduceUnary):
    """The mean of each row, so that the width becomes 1."""

    _kind = lib.MPSNN_REDUCE_MEAN + lib.MPSNN_REDUCE_ROW


class MPSNNReduceRowSum(MPSNNReduceUnary):
    """The sum of each row, so that the width becomes 1."""

    _kind = lib.MPSNN_REDUCE_SUM + lib.MPSNN_REDUCE_ROW


class MPSNNReduceColumnMin(MPSNNReduceUnary):
    """The smallest value of each column, so that the height becomes 1."""

    _kind = lib.MPSNN_REDUCE_MIN + lib.MPSNN_REDUCE_COLUMN


class MPSNNReduceColumnMax(MPSNNReduceUnary):
    """The largest value of each column, so that the height becomes 1."""

    _kind = lib.MPSNN_REDUCE_MAX + lib.MPSNN_REDUCE_COLUMN


class MPSNNReduceColumnMean(MPSNNReduceUnary):
    """The mean of each column, so that the height becomes 1."""

    _kind = lib.MPSNN_REDUCE_MEAN + lib.MPSNN_REDUCE_COLUMN


class MPSNNReduceColumnSum(MPSNNReduceUnary):
    """The sum of each column, so that the height becomes 1."""

    _kind = lib.MPSNN_REDUCE_SUM + lib.MPSNN_REDUCE_COLUMN


class MPSNNReduceFeatureChannelsMin(MPSNNReduceUnary):
    """The smallest value of each pixel's channels."""

    _kind = lib.MPSNN_REDUCE_MIN + lib.MPSNN_REDUCE_CHANNELS


class MPSNNReduceFeatureChannelsMax(MPSNNReduceUnary):
    """The largest value of each pixel's channels."""

    _kind = lib.MPSNN_REDUCE_MAX + lib.MPSNN_REDUCE_CHANNELS


class MPSNNReduceFeatureChannelsMean(MPSNNReduceUnary):
    """The mean of each pixel's channels."""

    _kind = lib.MPSNN_REDUCE_MEAN + lib.MPSNN_REDUCE_CHANNELS


class MPSNNReduceFeatureChannelsSum(MPSNNReduceUnary):
    """The sum of each pixel's channels."""

    _kind = lib.MPSNN_REDUCE_SUM + lib.MPSNN_REDUCE_CHANNELS
    _repr_names = ("weight",)

    weight = Property(float, "A factor on the sum.", writable=True)


class MPSNNReduceFeatureChannelsArgumentMin(MPSNNReduceUnary):
    """The first channel that has each pixel's smallest value, as a number in the result's format."""

    _kind = lib.MPSNN_REDUCE_ARGUMENT_MIN + lib.MPSNN_REDUCE_CHANNELS


class MPSNNReduceFeatureChannelsArgumentMax(MPSNNReduceUnary):
    """The first channel that has each pixel's largest value, as a number in the result's format."""

    _kind = lib.MPSNN_REDUCE_ARGUMENT_MAX + lib.MPSNN_REDUCE_CHANNELS


class MPSNNReduceBinary(MPSCNNBinaryKernel):
    """Reduces the products of two sources of one size, and ignores both offsets. Its subclasses say how."""

    _family = lib.MPSNN_FAMILY_WEIGHTED_REDUCTION
    _kind: ClassVar[int | None] = None

    primary_source_clip_rect = RegionProperty("The part of the primary that counts; at first all.", id=_SOURCE_CLIP)
    secondary_source_clip_rect = RegionProperty(
        "The part of the secondary that counts; at first all.", id=lib.MPSNN_PROPERTY_SECONDARY + _SOURCE_CLIP
    )

    def __init__(self, device: MTLDevice) -> None:
        """Mirrors ``initWithDevice:``."""
        self._make_kernel(device, _pair())


def _pair(window_x: int = 0, window_y: int = 0, stride_x: int = 1, stride_y: int = 1) -> dict[str, object]:
    return {"pair": ((NO_CLIP, NO_CLIP), window_x, window_y, stride_x, stride_y)}


class MPSNNReduceFeatureChannelsAndWeightsMean(MPSNNReduceBinary):
    """The dot product of each two pixels, over the number of channels."""

    _kind = lib.MPSNN_WEIGHTED_MEAN


class MPSNNReduceFeatureChannelsAndWeightsSum(MPSNNReduceBinary):
    """The dot product of each two pixels."""

    _kind = lib.MPSNN_WEIGHTED_SUM
    _repr_names = ("do_weighted_sum_by_non_zero_weights",)

    do_weighted_sum_by_non_zero_weights = ParameterProperty(
        lambda node: bool(node.kind == lib.MPSNN_WEIGHTED_SUM_BY_NONZERO_WEIGHTS),
        "Whether it divides by how many of the secondary's values are not 0.",
    )

    def __init__(self, device: MTLDevice, do_weighted_sum_by_non_zero_weights: bool = False) -> None:
        """Mirrors ``initWithDevice:doWeightedSumByNonZeroWeights:`` and ``initWithDevice:``."""
        divides = boolean(self._name, "do_weighted_sum_by_non_zero_weights", do_weighted_sum_by_non_zero_weights)
        self._make_kernel(
            device, _pair(), kind=lib.MPSNN_WEIGHTED_SUM_BY_NONZERO_WEIGHTS if divides else lib.MPSNN_WEIGHTED_SUM
        )


class MPSNNLocalCorrelation(MPSNNReduceBinary):
    """The dot product of each primary pixel with each secondary one of a window around it, as a channel."""

    _family, _kind = lib.MPSNN_FAMILY_CORRELATION, 0
    _repr_names = ("window_in_x", "window_in_y", "stride_in_x", "stride_in_y")

    window_in_x = Property(int, "Steps that the window reaches to the left, and to the right.", writable=True)
    window_in_y = Property(int, "Steps that the window reaches up, and down.", writable=True)
    stride_in_x = Property(int, "Pixels in a step across.", writable=True)
    stride_in_y = Property(int, "Pixels in a step down.", writable=True)

    def __init__(
        self, device: MTLDevice, window_in_x: int = 0, window_in_y: int = 0, stride_in_x: int = 1, stride_in_y: int = 1
    ) -> None:
        """Mirrors ``initWithDevice:windowInX:windowInY:strideInX:strideInY:`` and ``initWithDevice:``."""
        sizes = {
            "window_in_x": window_in_x,
            "window_in_y": window_in_y,
            "stride_in_x": stride_in_x,
            "stride_in_y": stride_in_y,
        }
        self._make_kernel(device, _pair(*(integer(self._name, name, size) for name, size in sizes.items())))
