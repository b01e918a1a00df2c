"""Softmax kernels, over the channels of each pixel. The source image of their gradients is the forward result."""

from .._ffi.library import lib
from .gradient import MPSCNNGradientKernel
from .unary import MPSCNNKernel


class MPSCNNSoftMax(MPSCNNKernel):
    """`exp(x) / sum(exp(x))`."""

    _family, _kind = lib.MPSNN_FAMILY_SOFT_MAX, lib.MPSNN_SOFT_MAX_PLAIN


class MPSCNNLogSoftMax(MPSCNNKernel):
    """`x - log(sum(exp(x)))`."""

    _family, _kind = lib.MPSNN_FAMILY_SOFT_MAX, lib.MPSNN_SOFT_MAX_LOG


class MPSCNNSoftMaxGradient(MPSCNNGradientKernel):
    """The gradient of a softmax. Its source image is the forward result."""

    _family, _kind = lib.MPSNN_FAMILY_SOFT_MAX, lib.MPSNN_SOFT_MAX_PLAIN


class MPSCNNLogSoftMaxGradient(MPSCNNGradientKernel):
    """The gradient of a logarithmic softmax. Its source image is the forward result."""

    _family, _kind = lib.MPSNN_FAMILY_SOFT_MAX, lib.MPSNN_SOFT_MAX_LOG
