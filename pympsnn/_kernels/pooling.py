"""Pooling kernels."""

from .._ffi.object import Property
from .._metal.device import MTLDevice
from .._nodes.pooling import WINDOW_FIELDS, pooling_parameters
from ..structs import MTLSize
from .base import ImageKernel
from .gradient import MPSCNNGradientKernel
from .unary import MPSCNNKernel


class _Window(ImageKernel):
    def __init__(
        self,
        device: MTLDevice,
        kernel_width: int,
        kernel_height: int,
        stride_in_pixels_x: int = 1,
        stride_in_pixels_y: int = 1,
    ) -> None:
        """Mirrors ``initWithDevice:kernelWidth:kernelHeight:strideInPixelsX:strideInPixelsY:``, or without strides."""
        sizes = (kernel_width, kernel_height, stride_in_pixels_x, stride_in_pixels_y)
        self._make_kernel(device, pooling_parameters(self._name, sizes))


class _Dilated(ImageKernel):
    def __init__(
        self,
        device: MTLDevice,
        kernel_width: int,
        kernel_height: int,
        dilation_rate_x: int = 1,
        dilation_rate_y: int = 1,
        stride_in_pixels_x: int = 1,
        stride_in_pixels_y: int = 1,
    ) -> None:
        """Mirrors ``initWithDevice:kernelWidth:kernelHeight:dilationRateX:dilationRateY:…:strideInPixelsY:``."""
        sizes = (kernel_width, kernel_height, stride_in_pixels_x, stride_in_pixels_y, dilation_rate_x, dilation_rate_y)
        self._make_kernel(device, pooling_parameters(self._name, sizes))


class _ZeroPadded:
    zero_pad_size_x = Property(int, "Columns of zeros on each side that count as part of the source.", writable=True)
    zero_pad_size_y = Property(int, "Rows of zeros on each side that count as part of the source.", writable=True)


class MPSCNNPooling(_Window, MPSCNNKernel):
    """The base of the pooling kernels. Unlike nodes, they read zeros beyond the edge unless `edge_mode` is CLAMP."""

    _repr_names = (*WINDOW_FIELDS[:4], "edge_mode")


class MPSCNNPoolingMax(MPSCNNPooling):
    """Max pooling. Zeros beyond the edge take part in the maximum, unless you set `edge_mode` to CLAMP."""


class MPSCNNPoolingAverage(_ZeroPadded, MPSCNNPooling):
    """Average pooling. Zeros beyond the edge count in the mean, unless you set `edge_mode` to CLAMP."""


class MPSCNNPoolingL2Norm(MPSCNNPooling):
    """The root of the sum of squares of each window."""


class MPSCNNDilatedPoolingMax(_Dilated, MPSCNNPooling):
    """Max pooling with a dilated window."""


class MPSCNNPoolingGradient(_Window, MPSCNNGradientKernel):
    """The base of the pooling gradients. The window sizes must match the forward kernel's."""

    _repr_names = tuple(f"primary_{name}" for name in WINDOW_FIELDS[:4])

    source_size = Property(MTLSize, "The incoming gradient is 0 beyond this size; no limit by default.", writable=True)


class MPSCNNPoolingMaxGradient(MPSCNNPoolingGradient):
    """Routes each window's gradient to its maximum. The device decides which of several equal maxima gets it."""


class MPSCNNPoolingAverageGradient(_ZeroPadded, MPSCNNPoolingGradient):
    """The gradient of average pooling."""


class MPSCNNPoolingL2NormGradient(MPSCNNPoolingGradient):
    """The gradient of L2 pooling."""


class MPSCNNDilatedPoolingMaxGradient(_Dilated, MPSCNNPoolingGradient):
    """The gradient of dilated max pooling."""
