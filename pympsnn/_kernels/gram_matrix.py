"""Gram matrix kernels."""

from .._ffi.arguments import real
from .._ffi.object import Property
from .._metal.device import MTLDevice
from .base import ImageKernel
from .gradient import MPSCNNGradientKernel
from .unary import MPSCNNKernel


class _Gram(ImageKernel):
    _repr_names = ("alpha",)

    alpha = Property(float, "The factor by which the result is multiplied.", writable=True)

    def __init__(self, device: MTLDevice, alpha: float = 1.0) -> None:
        """Mirrors ``initWithDevice:alpha:`` and ``initWithDevice:``."""
        self._make_kernel(device, {"alpha": real(self._name, "alpha", alpha)})


class MPSNNGramMatrixCalculation(_Gram, MPSCNNKernel):
    """The Gram matrix: the dot product of every pair of the C channels, as C x 1 pixels of C channels."""


class MPSNNGramMatrixCalculationGradient(_Gram, MPSCNNGradientKernel):
    """The gradient of a Gram matrix. It uses the forward kernel's alpha, from the state, and ignores its own."""
