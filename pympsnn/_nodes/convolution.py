"""Convolution nodes: plain, fully connected, transposed and binary."""

import numbers
from collections.abc import Sequence
from typing import cast, overload

from .._ffi.arguments import Bytes, bind, is_untyped, leading, member, real
from .._ffi.library import lib
from .._ffi.object import Property, handle_of, optional_handle
from .._nn.data_source import ConvolutionBridge, MPSCNNConvolutionDataSource, bridge_to
from .._nn.source_bridge import AnyLayer
from ..enums import (
    MPSCNNBinaryConvolutionFlags,
    MPSCNNBinaryConvolutionType,
    MPSNNConvolutionAccumulatorPrecisionOption,
)
from .base import MPSNNFilterNode, MPSNNGradientFilterNode, MPSNNTrainableNode
from .data_nodes import MPSNNGradientStateNode, MPSNNImageNode

_TERMS = ("output_bias_terms", "output_scale_terms", "input_bias_terms", "input_scale_terms")


def binary_settings(
    where: str, bridge: ConvolutionBridge, args: Sequence[object], kwargs: dict[str, object]
) -> tuple[object, dict[str, object]]:
    """Return a binary convolution's parameters and arrays, given the arguments that follow its data source."""
    names_terms = not kwargs.keys().isdisjoint(_TERMS) and kwargs.get("scale_value") is None
    has_terms = not isinstance(args[0], numbers.Real) if args else names_terms
    given = bind(where, args, (*(_TERMS if has_terms else ["scale_value"]), "type", "flags"), kwargs)
    kind, flags, scale = given["type"], given["flags"], given.get("scale_value")
    binary = (
        member(where, "type", 0 if kind is None else kind, MPSCNNBinaryConvolutionType),
        member(where, "flags", 0 if flags is None else flags, MPSCNNBinaryConvolutionFlags),
        has_terms,
        real(where, "scale_value", 1 if scale is None else scale),
    )
    terms = {name: given.get(name) for name in _TERMS}
    if any(map(is_untyped, terms.values())):
        sizes = bridge._loaded_descriptor()
        channels = {"output": sizes.output_feature_channels, "input": sizes.input_feature_channels}
        terms = {name: leading(values, 4 * channels[name.split("_")[0]]) for name, values in terms.items()}
    return {"binary": binary}, terms


class MPSCNNConvolutionGradientStateNode(MPSNNGradientStateNode):
    """What a convolution saves for its gradient node."""


class MPSCNNConvolutionTransposeGradientStateNode(MPSCNNConvolutionGradientStateNode):
    """What a transposed convolution saves for its gradient node."""


class MPSCNNConvolutionNode(MPSNNFilterNode, MPSNNTrainableNode):
    """A 2D convolution (a cross-correlation, as in PyTorch) with biases. By default it pads with zeros: SIZE_SAME."""

    accumulator_precision = Property(
        MPSNNConvolutionAccumulatorPrecisionOption,
        "Whether sums may accumulate in float16. On the portable engine they never do.",
        writable=True,
    )

    def __init__(self, source: MPSNNImageNode, weights: MPSCNNConvolutionDataSource | AnyLayer) -> None:
        """The weights are read when a graph is created. Mirrors ``initWithSource:weights:``."""
        self._make_node({"source": source}, weights=bridge_to(self._name, "weights", weights))
        if self._kind == lib.MPSNN_CONVOLUTION_PLAIN:
            self._take_padding(weights)

    def _take_padding(self, weights: MPSCNNConvolutionDataSource | AnyLayer) -> None:
        if weights._default_padding is not None:
            self.padding_policy = weights._default_padding

    @property
    def convolution_gradient_state(self) -> MPSCNNConvolutionGradientStateNode:
        """The state for the gradient node; None in a binary convolution. Mirrors ``convolutionGradientState``."""
        return cast(MPSCNNConvolutionGradientStateNode, self.result_state)


class MPSCNNFullyConnectedNode(MPSCNNConvolutionNode):
    """A linear layer: a convolution as large as its source. It flattens in HWC order, where PyTorch uses CHW."""


class MPSCNNConvolutionTransposeNode(MPSCNNConvolutionNode):
    """Inserts stride - 1 zeros between pixels, then convolves. Unlike PyTorch, it does not flip the weights."""

    @overload
    def __init__(self, source: MPSNNImageNode, weights: MPSCNNConvolutionDataSource | AnyLayer) -> None: ...
    @overload
    def __init__(
        self,
        source: MPSNNImageNode,
        convolution_gradient_state: MPSCNNConvolutionGradientStateNode | None,
        weights: MPSCNNConvolutionDataSource | AnyLayer,
    ) -> None: ...
    def __init__(self, source: MPSNNImageNode, *args: object, **kwargs: object) -> None:
        """Given a convolution's gradient state, the result has the size of that convolution's source.

        Mirrors ``initWithSource:convolutionGradientState:weights:`` and ``initWithSource:weights:``.
        """
        where, order = self._name, ("convolution_gradient_state", "weights")
        given = bind(where, args, order[::-1] if len(args) == 1 and kwargs.get("weights") is None else order, kwargs)
        state = optional_handle(where, order[0], given[order[0]], "MPSCNNConvolutionGradientStateNode")
        self._make_node({"source": source}, state=state, weights=bridge_to(where, "weights", given["weights"]))
        if not state:
            self._take_padding(given["weights"])


class MPSCNNBinaryConvolutionNode(MPSCNNConvolutionNode):
    """A convolution with 1-bit weights: 32 input channels per UINT32, lowest bit first. It has no gradient."""

    @overload
    def __init__(
        self,
        source: MPSNNImageNode,
        weights: MPSCNNConvolutionDataSource | AnyLayer,
        scale_value: float = 1.0,
        type: MPSCNNBinaryConvolutionType = MPSCNNBinaryConvolutionType.BINARY_WEIGHTS,
        flags: MPSCNNBinaryConvolutionFlags = MPSCNNBinaryConvolutionFlags.NONE,
    ) -> None: ...
    @overload
    def __init__(
        self,
        source: MPSNNImageNode,
        weights: MPSCNNConvolutionDataSource | AnyLayer,
        output_bias_terms: Bytes | None = None,
        output_scale_terms: Bytes | None = None,
        input_bias_terms: Bytes | None = None,
        input_scale_terms: Bytes | None = None,
        type: MPSCNNBinaryConvolutionType = MPSCNNBinaryConvolutionType.BINARY_WEIGHTS,
        flags: MPSCNNBinaryConvolutionFlags = MPSCNNBinaryConvolutionFlags.NONE,
    ) -> None: ...
    def __init__(
        self, source: MPSNNImageNode, weights: MPSCNNConvolutionDataSource | AnyLayer, *args: object, **kwargs: object
    ) -> None:
        """Give one scale, or per-channel float32 scales and biases, which replace the data source's biases.

        Mirrors ``initWithSource:weights:scaleValue:type:flags:`` and
        ``initWithSource:weights:outputBiasTerms:outputScaleTerms:inputBiasTerms:inputScaleTerms:type:flags:``.
        """
        where = self._name
        bridge = bridge_to(where, "weights", weights, is_binary=True)
        parameters, terms = binary_settings(where, bridge, args, kwargs)
        self._make_node({"source": source}, parameters, terms, bridge)


class MPSCNNBinaryFullyConnectedNode(MPSCNNBinaryConvolutionNode):
    """A binary convolution whose kernel is as large as its source."""


class MPSCNNConvolutionGradientNode(MPSNNGradientFilterNode, MPSNNTrainableNode):
    """Computes the gradients of a convolution's source and weights, and calls the data source's update."""

    def __init__(
        self,
        source_gradient: MPSNNImageNode,
        source_image: MPSNNImageNode,
        convolution_gradient_state: MPSCNNConvolutionGradientStateNode,
        weights: MPSCNNConvolutionDataSource | AnyLayer | None = None,
    ) -> None:
        """The weights default to the forward node's.

        Mirrors ``initWithSourceGradient:sourceImage:convolutionGradientState:weights:``.
        """
        self._make(source_gradient, source_image, convolution_gradient_state, weights)

    def _make(
        self, source_gradient: object, source_image: object, state: MPSNNGradientStateNode, weights: object
    ) -> None:
        handle = handle_of(self._name, "gradient_state", state, "MPSNNGradientStateNode")
        forward = getattr(state._producer, "_bridge", None)
        is_shared = weights is None or (forward is not None and forward._source is weights)
        bridge = None if is_shared else bridge_to(self._name, "weights", weights)
        images = {"source_gradient": source_gradient, "source_image": source_image}
        self._make_node(images, state=handle, weights=bridge)


class MPSCNNFullyConnectedGradientNode(MPSCNNConvolutionGradientNode):
    """The gradient of a fully connected node."""


class MPSCNNConvolutionTransposeGradientNode(MPSCNNConvolutionGradientNode):
    """The gradient of a transposed convolution."""

    def __init__(
        self,
        source_gradient: MPSNNImageNode,
        source_image: MPSNNImageNode,
        convolution_transpose_gradient_state: MPSCNNConvolutionTransposeGradientStateNode,
        weights: MPSCNNConvolutionDataSource | AnyLayer | None = None,
    ) -> None:
        """The weights default to the forward node's.

        Mirrors ``initWithSourceGradient:sourceImage:convolutionTransposeGradientState:weights:``.
        """
        self._make(source_gradient, source_image, convolution_transpose_gradient_state, weights)
