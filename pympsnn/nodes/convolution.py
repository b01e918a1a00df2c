"""Convolution and fully connected nodes."""

from typing import cast

from .._abi import ffi, lib
from .._arguments import instance
from .._object import Property
from ..data_source import Bridge, MPSCNNConvolutionDataSource
from ..enums import MPSNNConvolutionAccumulatorPrecisionOption
from .base import (
    MPSNNFilterNode,
    MPSNNGradientFilterNode,
    MPSNNGradientStateNode,
    MPSNNImageNode,
    MPSNNTrainableNode,
)


def _bridge_to(where: str, weights: object) -> Bridge:
    return Bridge(instance(where, "weights", weights, MPSCNNConvolutionDataSource))  # type: ignore[type-abstract]


class MPSCNNConvolutionGradientStateNode(MPSNNGradientStateNode):
    """What a convolution leaves for its gradient node."""


class MPSCNNConvolutionNode(MPSNNFilterNode, MPSNNTrainableNode):
    """A cross-correlation with biases. Pixels beyond the edge are 0."""

    _kind = lib.MPSNN_CONVOLUTION_PLAIN
    _bridge: Bridge | None = None

    accumulator_precision = Property(
        MPSNNConvolutionAccumulatorPrecisionOption,
        "Whether sums may be kept in half precision. The portable engine never does.",
        writable=True,
    )

    def __init__(self, source: MPSNNImageNode, weights: MPSCNNConvolutionDataSource) -> None:
        """The weights are read when a graph is made. Mirrors ``initWithSource:weights:``."""
        self._bridge = _bridge_to(self._name, weights)
        self._create(
            lib.mpsnn_convolution_node_create,
            self._kind,
            self._source(source),
            self._bridge._handle,
            ffi.NULL,
        )

    @property
    def convolution_gradient_state(self) -> MPSCNNConvolutionGradientStateNode:
        """The state for its gradient node. Mirrors ``convolutionGradientState``."""
        return cast(MPSCNNConvolutionGradientStateNode, self.result_state)


class MPSCNNFullyConnectedNode(MPSCNNConvolutionNode):
    """A convolution whose kernel is as large as its source, so that it flattens rows, columns, then channels."""

    _kind = lib.MPSNN_CONVOLUTION_FULLY_CONNECTED


class MPSCNNConvolutionGradientNode(MPSNNGradientFilterNode, MPSNNTrainableNode):
    """Gives the gradient of a convolution's source, and has its data source update the weights."""

    _kind = lib.MPSNN_CONVOLUTION_PLAIN

    def __init__(
        self,
        source_gradient: MPSNNImageNode,
        source_image: MPSNNImageNode,
        convolution_gradient_state: MPSCNNConvolutionGradientStateNode,
        weights: MPSCNNConvolutionDataSource | None = None,
    ) -> None:
        """The weights default to the forward node's.

        Mirrors ``initWithSourceGradient:sourceImage:convolutionGradientState:weights:``.
        """
        source, inputs = self._gradient_inputs(source_gradient, source_image, convolution_gradient_state)
        forward = getattr(convolution_gradient_state._producer[0], "_bridge", None)
        is_shared = weights is None or (forward is not None and forward._source is weights)
        self._bridge = None if is_shared else _bridge_to(self._name, weights)
        self._create(
            lib.mpsnn_convolution_node_create,
            self._kind,
            source,
            self._bridge._handle if self._bridge else 0,
            inputs,
        )


class MPSCNNFullyConnectedGradientNode(MPSCNNConvolutionGradientNode):
    """The gradient of a fully connected node."""

    _kind = lib.MPSNN_CONVOLUTION_FULLY_CONNECTED
