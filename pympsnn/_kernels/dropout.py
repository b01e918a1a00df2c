"""Dropout kernels."""

from .._core.image import Size
from .._metal.device import MTLDevice
from .._nn.gradient_states import MPSCNNDropoutGradientStateBatch
from .._nodes.dropout import DropoutProperties
from .base import ImageKernel
from .gradient import MPSCNNGradientKernel
from .unary import MPSCNNKernel


class _Dropout(DropoutProperties, ImageKernel):
    def __init__(
        self, device: MTLDevice, keep_probability: float, seed: int, mask_stride_in_pixels: Size = (1, 1, 1)
    ) -> None:
        """Mirrors ``initWithDevice:keepProbability:seed:maskStrideInPixels:``."""
        self._make_kernel(device, {"dropout": self._dropout(keep_probability, seed, mask_stride_in_pixels)})


class MPSCNNDropout(_Dropout, MPSCNNKernel):
    """Zeroes random values and scales the rest by 1 / keep_probability. It has no eval mode: skip it for inference."""

    _state_batch = MPSCNNDropoutGradientStateBatch


class MPSCNNDropoutGradient(_Dropout, MPSCNNGradientKernel):
    """Applies the state's mask to the gradient. The probability and the strides must be the forward kernel's."""
