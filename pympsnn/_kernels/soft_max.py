"""Softmax kernels, over the channels of each pixel. The source image of their gradients is the forward result."""

from .gradient import MPSCNNGradientKernel
from .unary import MPSCNNKernel


class MPSCNNSoftMax(MPSCNNKernel):
    """`exp(x) / sum(exp(x))`."""


class MPSCNNLogSoftMax(MPSCNNKernel):
    """`x - log(sum(exp(x)))`."""


class MPSCNNSoftMaxGradient(MPSCNNGradientKernel):
    """The gradient of a softmax. Its source image is the forward result."""


class MPSCNNLogSoftMaxGradient(MPSCNNGradientKernel):
    """The gradient of a logarithmic softmax. Its source image is the forward result."""
