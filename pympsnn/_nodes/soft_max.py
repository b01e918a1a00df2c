"""Softmax nodes, which work across the channels of each pixel."""

from .._ffi.library import ffi, lib
from .base import MPSNNFilterNode, MPSNNGradientFilterNode
from .data_nodes import MPSNNGradientStateNode, MPSNNImageNode


class _Forward(MPSNNFilterNode):
    def __init__(self, source: MPSNNImageNode) -> None:
        """Mirrors ``initWithSource:``."""
        self._create(lib.mpsnn_soft_max_node_create, self._kind, self._source(source), ffi.NULL)


class _Gradient(MPSNNGradientFilterNode):
    def __init__(
        self,
        source_gradient: MPSNNImageNode,
        source_image: MPSNNImageNode,
        gradient_state: MPSNNGradientStateNode,
    ) -> None:
        """Here `source_image` is the forward node's result.

        Mirrors ``initWithSourceGradient:sourceImage:gradientState:``.
        """
        self._create(
            lib.mpsnn_soft_max_node_create,
            self._kind,
            *self._gradient_inputs(source_gradient, source_image, gradient_state),
        )


class MPSCNNSoftMaxNode(_Forward):
    """Turns each pixel's channels into probabilities."""


class MPSCNNLogSoftMaxNode(_Forward):
    """Turns each pixel's channels into the logarithms of probabilities."""


class MPSCNNSoftMaxGradientNode(_Gradient):
    """The gradient of a softmax."""


class MPSCNNLogSoftMaxGradientNode(_Gradient):
    """The gradient of a log-softmax."""
