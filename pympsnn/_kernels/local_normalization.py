"""Local response normalization kernels: `x / (delta + alpha * s) ** beta`, where `s` depends on x's neighbours."""

from .._ffi.arguments import integer
from .._ffi.library import lib
from .._metal.device import MTLDevice
from .._nodes.local_normalization import LocalContrastProperties, LocalNormalizationProperties, local_defaults
from .base import ImageKernel, ParameterProperty
from .gradient import MPSCNNGradientKernel
from .unary import MPSCNNKernel


class _Local(LocalNormalizationProperties, ImageKernel):
    """The base of the local normalization kernels and their gradients."""


class _Square(_Local):
    def __init__(self, device: MTLDevice, kernel_width: int, kernel_height: int) -> None:
        """The two sizes must be equal. Mirrors ``initWithDevice:kernelWidth:kernelHeight:``."""
        sizes = integer(self._name, "kernel_width", kernel_width), integer(self._name, "kernel_height", kernel_height)
        self._make_kernel(device, local_defaults(self._kind, *sizes, alpha=self._kind != lib.MPSNN_LOCAL_CONTRAST))


class _CrossChannel(_Local):
    _repr_names = ("kernel_size", *_Local._repr_names)

    kernel_size = ParameterProperty[int](
        lambda node: node.parameters.local.kernel_width, "The window's size in channels."
    )

    def __init__(self, device: MTLDevice, kernel_size: int) -> None:
        """Mirrors ``initWithDevice:kernelSize:``."""
        size = integer(self._name, "kernel_size", kernel_size)
        self._make_kernel(device, local_defaults(self._kind, size, size))


class MPSCNNCrossChannelNormalization(_CrossChannel, MPSCNNKernel):
    """`x / (delta + alpha * s) ** beta`, where `s` is the mean square of nearby channels. Beta defaults to 5."""


class MPSCNNCrossChannelNormalizationGradient(_CrossChannel, MPSCNNGradientKernel):
    """The gradient of a cross-channel normalization. Give it the forward kernel's settings."""


class MPSCNNSpatialNormalization(_Square, MPSCNNKernel):
    """`x / (delta + alpha * s) ** beta`, where `s` is the mean square of nearby pixels. Beta defaults to 5."""


class MPSCNNSpatialNormalizationGradient(_Square, MPSCNNGradientKernel):
    """The gradient of a spatial normalization. Give it the forward kernel's settings."""


class MPSCNNLocalContrastNormalization(LocalContrastProperties, _Square, MPSCNNKernel):
    """`pm + ps * (x - p0 * mean) / (delta + alpha * variance) ** beta`. Alpha defaults to 0, but to 1 in the node."""


class MPSCNNLocalContrastNormalizationGradient(LocalContrastProperties, _Square, MPSCNNGradientKernel):
    """The gradient of a local contrast normalization. Give it the forward kernel's settings."""
