"""Gram matrix kernels."""

from .._ffi.arguments import real
from .._ffi.object import Property
from .._metal.device import MTLDevice
from .base import ImageKernel
from .gradient import MPSCNNGradientKernel
from .unary import MPSCNNKernel


class _Gram(ImageKernel):
    _repr_names = ("alpha",)

    alpha = Property(float, "The factor on each sum.", writable=True)

    def __init__(self, device: MTLDevice, alpha: float = 1.0) -> None:
        """Mirrors ``initWithDevice:alpha:`` and ``initWithDevice:``."""
        self._make_kernel(device, {"alpha": real(self._name, "alpha", alpha)})


class MPSNNGramMatrixCalculation(_Gram, MPSCNNKernel):
    """For C channels, C x 1 pixels of C channels: the sum over all pixels of each product of two channels."""


class MPSNNGramMatrixCalculationGradient(_Gram, MPSCNNGradientKernel):
    """The gradient of a Gram matrix. The forward kernel's alpha comes with the state, and wins over its own."""
