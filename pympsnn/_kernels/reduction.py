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
    """The base of the reductions of one source. They ignore `offset`, and have no gradient."""

    clip_rect_source = RegionProperty("The columns and rows of the source to reduce; all by default.")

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

    weight = Property(float, "The factor by which the sum is multiplied.", writable=True)


class MPSNNReduceFeatureChannelsArgumentMin(MPSNNReduceUnary):
    """Argmin over each pixel's channels. The first minimum wins, and its index is stored in the result's format."""


class MPSNNReduceFeatureChannelsArgumentMax(MPSNNReduceUnary):
    """Argmax over each pixel's channels. The first maximum wins, and its index is stored in the result's format."""


class MPSNNReduceBinary(MPSCNNBinaryKernel):
    """The base of the kernels that multiply two sources of one size and sum over the channels. Offsets are ignored."""

    primary_source_clip_rect = RegionProperty("The part of the primary to read; by default all.", id=_SOURCE_CLIP)
    secondary_source_clip_rect = RegionProperty(
        "The part of the secondary to read; by default all.", id=lib.MPSNN_PROPERTY_SECONDARY + _SOURCE_CLIP
    )

    def __init__(self, device: MTLDevice) -> None:
        """Mirrors ``initWithDevice:``."""
        self._make_kernel(device, _pair())


def _pair(window_x: int = 0, window_y: int = 0, stride_x: int = 1, stride_y: int = 1) -> dict[str, object]:
    return {"pair": ((NO_CLIP, NO_CLIP), window_x, window_y, stride_x, stride_y)}


class MPSNNReduceFeatureChannelsAndWeightsMean(MPSNNReduceBinary):
    """The dot product of each pair of corresponding pixels, divided by the number of channels."""


class MPSNNReduceFeatureChannelsAndWeightsSum(MPSNNReduceBinary):
    """The dot product of each pair of corresponding pixels."""

    _repr_names = ("do_weighted_sum_by_non_zero_weights",)

    do_weighted_sum_by_non_zero_weights = ParameterProperty(
        lambda node: bool(node.kind == lib.MPSNN_WEIGHTED_SUM_BY_NONZERO_WEIGHTS),
        "Whether the sum is divided by the number of nonzero values in the secondary pixel.",
    )

    def __init__(self, device: MTLDevice, do_weighted_sum_by_non_zero_weights: bool = False) -> None:
        """Mirrors ``initWithDevice:doWeightedSumByNonZeroWeights:`` and ``initWithDevice:``."""
        divides = boolean(self._name, "do_weighted_sum_by_non_zero_weights", do_weighted_sum_by_non_zero_weights)
        self._make_kernel(
            device, _pair(), kind=lib.MPSNN_WEIGHTED_SUM_BY_NONZERO_WEIGHTS if divides else lib.MPSNN_WEIGHTED_SUM
        )


class MPSNNLocalCorrelation(MPSNNReduceBinary):
    """A cost volume: each channel is the dot product of a primary pixel with one nearby secondary pixel."""

    _repr_names = ("window_in_x", "window_in_y", "stride_in_x", "stride_in_y")

    window_in_x = Property(int, "The window's horizontal radius, in strides.", writable=True)
    window_in_y = Property(int, "The window's vertical radius, in strides.", writable=True)
    stride_in_x = Property(int, "The horizontal stride within the window.", writable=True)
    stride_in_y = Property(int, "The vertical stride within the window.", writable=True)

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
