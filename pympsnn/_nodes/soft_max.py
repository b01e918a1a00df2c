"""Softmax nodes, which work across the channels of each pixel."""

from .base import PlainFilterNode, PlainGradientNode


class MPSCNNSoftMaxNode(PlainFilterNode):
    """Turns each pixel's channels into probabilities."""


class MPSCNNLogSoftMaxNode(PlainFilterNode):
    """Turns each pixel's channels into the logarithms of probabilities."""


class MPSCNNSoftMaxGradientNode(PlainGradientNode):
    """The gradient of a softmax. `source_image` must be the forward node's result, not its input."""


class MPSCNNLogSoftMaxGradientNode(PlainGradientNode):
    """The gradient of a log-softmax. `source_image` must be the forward node's result, not its input."""
