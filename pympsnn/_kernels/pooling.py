"""Pooling kernels. Unlike the nodes, they start with zeros beyond the edge: set `edge_mode` to CLAMP to ignore it."""

from .._ffi.object import Property
from .._metal.device import MTLDevice
from .._nodes.pooling import window_of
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
        """Mirrors ``initWithDevice:kernelWidth:kernelHeight:strideInPixelsX:strideInPixelsY:`` and the shorter form."""
        sizes = (kernel_width, kernel_height, stride_in_pixels_x, stride_in_pixels_y)
        self._make_kernel(device, {"pooling": window_of(self._name, sizes)})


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
        self._make_kernel(device, {"pooling": window_of(self._name, sizes)})


class _ZeroPadded:
    zero_pad_size_x = Property(int, "Columns of zeros on either side of the source, inside the edge.", writable=True)
    zero_pad_size_y = Property(int, "Rows of zeros above and below the source, inside the edge.", writable=True)


class MPSCNNPooling(_Window, MPSCNNKernel):
    """Reduces each window of each channel to one value. Its subclasses say how."""

    _repr_names = ("kernel_width", "kernel_height", "stride_in_pixels_x", "stride_in_pixels_y", "edge_mode")


class MPSCNNPoolingMax(MPSCNNPooling):
    """The largest value of each window."""


class MPSCNNPoolingAverage(_ZeroPadded, MPSCNNPooling):
    """The mean of each window; with the edge mode CLAMP, of the part that lies inside the edge."""


class MPSCNNPoolingL2Norm(MPSCNNPooling):
    """The root of the sum of squares of each window."""


class MPSCNNDilatedPoolingMax(_Dilated, MPSCNNPooling):
    """The largest value of each window, whose taps are spread out."""


class MPSCNNPoolingGradient(_Window, MPSCNNGradientKernel):
    """The gradient of a pooling, whose sizes it must have. Its subclasses say of which."""

    _repr_names = (
        "primary_kernel_width",
        "primary_kernel_height",
        "primary_stride_in_pixels_x",
        "primary_stride_in_pixels_y",
    )

    source_size = Property(
        MTLSize, "Beyond this size the incoming gradient counts as 0; at first no limit.", writable=True
    )


class MPSCNNPoolingMaxGradient(MPSCNNPoolingGradient):
    """Gives each window's gradient to its maximum. Which of several equal ones gets it is up to the device."""


class MPSCNNPoolingAverageGradient(_ZeroPadded, MPSCNNPoolingGradient):
    """The gradient of average pooling."""


class MPSCNNPoolingL2NormGradient(MPSCNNPoolingGradient):
    """The gradient of L2 pooling."""


class MPSCNNDilatedPoolingMaxGradient(_Dilated, MPSCNNPoolingGradient):
    """The gradient of dilated max pooling."""
