"""Softmax kernels, which work across the channels of each pixel."""

from .gradient import MPSCNNGradientKernel
from .unary import MPSCNNKernel


class MPSCNNSoftMax(MPSCNNKernel):
    """`exp(x) / sum(exp(x))`."""


class MPSCNNLogSoftMax(MPSCNNKernel):
    """`x - log(sum(exp(x)))`."""


class MPSCNNSoftMaxGradient(MPSCNNGradientKernel):
    """The gradient of a softmax. `source_image` must be the forward kernel's result, not its input."""


class MPSCNNLogSoftMaxGradient(MPSCNNGradientKernel):
    """The gradient of a log-softmax. `source_image` must be the forward kernel's result, not its input."""
