"""Kernels that reduce an axis of one source, or the channels of two, to one value. None has a gradient."""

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

    clip_rect_source = RegionProperty("The columns and rows of the source that count; at first all.")

    def __init__(self, device: MTLDevice) -> None:
        """Mirrors ``initWithDevice:``."""
        self._make_kernel(device, {"reduction": (NO_CLIP, 1)})


class MPSNNReduceRowMin(MPSNNReduceUnary):
    """The smallest value of each row, so that the width becomes 1."""


class MPSNNReduceRowMax(MPSNNReduceUnary):
    """The largest value of each row, so that the width becomes 1."""


class MPSNNReduceRowMean(MPSNNReduceUnary):
    """The mean of each row, so that the width becomes 1."""


class MPSNNReduceRowSum(MPSNNReduceUnary):
    """The sum of each row, so that the width becomes 1."""


class MPSNNReduceColumnMin(MPSNNReduceUnary):
    """The smallest value of each column, so that the height becomes 1."""


class MPSNNReduceColumnMax(MPSNNReduceUnary):
    """The largest value of each column, so that the height becomes 1."""


class MPSNNReduceColumnMean(MPSNNReduceUnary):
    """The mean of each column, so that the height becomes 1."""


class MPSNNReduceColumnSum(MPSNNReduceUnary):
    """The sum of each column, so that the height becomes 1."""


class MPSNNReduceFeatureChannelsMin(MPSNNReduceUnary):
    """The smallest value of each pixel's channels."""


class MPSNNReduceFeatureChannelsMax(MPSNNReduceUnary):
    """The largest value of each pixel's channels."""


class MPSNNReduceFeatureChannelsMean(MPSNNReduceUnary):
    """The mean of each pixel's channels."""


class MPSNNReduceFeatureChannelsSum(MPSNNReduceUnary):
    """The sum of each pixel's channels."""

    _repr_names = ("weight",)

    weight = Property(float, "A factor on the sum.", writable=True)


class MPSNNReduceFeatureChannelsArgumentMin(MPSNNReduceUnary):
    """The first channel that has each pixel's smallest value, as a number in the result's format."""


class MPSNNReduceFeatureChannelsArgumentMax(MPSNNReduceUnary):
    """The first channel that has each pixel's largest value, as a number in the result's format."""


class MPSNNReduceBinary(MPSCNNBinaryKernel):
    """Reduces the products of two sources of one size, and ignores both offsets. Its subclasses say how."""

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


class MPSNNReduceFeatureChannelsAndWeightsSum(MPSNNReduceBinary):
    """The dot product of each two pixels."""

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
