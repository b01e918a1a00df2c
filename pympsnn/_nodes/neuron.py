"""Activation nodes, which Apple calls neurons."""

import copy
from typing import Any, cast

from .._ffi.arguments import Bytes, instance, real
from .._ffi.library import ffi
from .._ffi.object import Property
from .._nn.neuron import MPSNNNeuronDescriptor, neuron_fields, neuron_with
from ..enums import MPSCNNNeuronType
from ..errors import MPSError
from .base import MPSNNFilterNode, MPSNNGradientFilterNode
from .data_nodes import MPSNNGradientStateNode, MPSNNImageNode


def _copy_and_struct(where: str, descriptor: object) -> tuple[MPSNNNeuronDescriptor, Any, object]:
    """Return a copy of the descriptor, its mpsnn_neuron, and memory that the caller must keep alive."""
    given = instance(where, "descriptor", descriptor, MPSNNNeuronDescriptor)
    # Only a subclass can have mutable attributes, and a deep copy takes longer than making a node.
    settings = copy.copy(given) if type(given) is MPSNNNeuronDescriptor else given.copy()
    struct = ffi.new("mpsnn_neuron *")
    return settings, struct[0], settings._fill(struct)


class MPSCNNNeuronNode(MPSNNFilterNode):
    """Applies an activation function to each value."""

    _repr_names = ("_neuron_type", "a", "b", "c")
    # One of these has the parameters before they were rounded to float32, unless the C library made the node.
    _descriptor: MPSNNNeuronDescriptor | None = None
    _given_parameters: tuple[float, float, float] | None = None

    a = Property(float, "The function's first parameter.")
    b = Property(float, "The function's second parameter.")
    c = Property(float, "The function's third parameter.")
    _neuron_type = Property(MPSCNNNeuronType, "The activation function.")

    def __init__(self, source: MPSNNImageNode, descriptor: MPSNNNeuronDescriptor) -> None:
        """Mirrors ``nodeWithSource:descriptor:``."""
        settings, neuron, _slopes = _copy_and_struct(self._name, descriptor)
        self._make_node({"source": source}, {"neuron": neuron}, kind=neuron.type)
        self._descriptor = settings

    def _make(self, source: MPSNNImageNode, a: float = 0, b: float = 0, c: float = 0) -> None:
        where = self._name
        given = real(where, "a", a), real(where, "b", b), real(where, "c", c)
        try:
            self._make_node({"source": source}, {"neuron": neuron_fields(self._kind, *given)})
        except MPSError:
            neuron_with(where, self._kind, *given)  # a bad parameter gets the error that it gets in a descriptor
            raise
        self.__dict__["_given_parameters"] = given


class _WithoutParameters(MPSCNNNeuronNode):
    def __init__(self, source: MPSNNImageNode) -> None:
        """Mirrors ``initWithSource:``."""
        self._make(source)


class MPSCNNNeuronAbsoluteNode(_WithoutParameters):
    """`abs(x)`."""


class MPSCNNNeuronELUNode(MPSCNNNeuronNode):
    """ELU: `x`, or `a * (exp(x) - 1)` below 0."""

    def __init__(self, source: MPSNNImageNode, a: float = 1.0) -> None:
        """Mirrors ``initWithSource:a:``."""
        self._make(source, a)


class MPSCNNNeuronReLUNode(MPSCNNNeuronNode):
    """ReLU: `x`, or `a * x` below 0. Its derivative at 0 is 1, where PyTorch's ReLU has 0."""

    def __init__(self, source: MPSNNImageNode, a: float = 0.0) -> None:
        """Mirrors ``initWithSource:a:``."""
        self._make(source, a)


class MPSCNNNeuronReLUNNode(MPSCNNNeuronNode):
    """A leaky ReLU capped at `b`. The negative slope `a` defaults to 1, so ReLU6 needs `a=0`."""

    def __init__(self, source: MPSNNImageNode, a: float = 1.0, b: float = 6.0) -> None:
        """Mirrors ``initWithSource:a:b:``."""
        self._make(source, a, b)


class MPSCNNNeuronLinearNode(MPSCNNNeuronNode):
    """`a * x + b`."""

    def __init__(self, source: MPSNNImageNode, a: float = 1.0, b: float = 0.0) -> None:
        """Mirrors ``initWithSource:a:b:``."""
        self._make(source, a, b)


class MPSCNNNeuronSigmoidNode(_WithoutParameters):
    """`1 / (1 + exp(-x))`."""


class MPSCNNNeuronHardSigmoidNode(MPSCNNNeuronNode):
    """`a * x + b`, clamped to [0, 1]."""

    def __init__(self, source: MPSNNImageNode, a: float = 0.2, b: float = 0.5) -> None:
        """Mirrors ``initWithSource:a:b:``."""
        self._make(source, a, b)


class MPSCNNNeuronSoftPlusNode(MPSCNNNeuronNode):
    """`a * log(1 + exp(b * x))`."""

    def __init__(self, source: MPSNNImageNode, a: float = 1.0, b: float = 1.0) -> None:
        """Mirrors ``initWithSource:a:b:``."""
        self._make(source, a, b)


class MPSCNNNeuronSoftSignNode(_WithoutParameters):
    """`x / (1 + abs(x))`."""


class MPSCNNNeuronTanHNode(MPSCNNNeuronNode):
    """`a * tanh(b * x)`."""

    def __init__(self, source: MPSNNImageNode, a: float = 1.0, b: float = 1.0) -> None:
        """Mirrors ``initWithSource:a:b:``."""
        self._make(source, a, b)


class MPSCNNNeuronPowerNode(MPSCNNNeuronNode):
    """`(a * x + b) ** c`."""

    def __init__(self, source: MPSNNImageNode, a: float = 1.0, b: float = 0.0, c: float = 1.0) -> None:
        """Mirrors ``initWithSource:a:b:c:``."""
        self._make(source, a, b, c)


class MPSCNNNeuronExponentialNode(MPSCNNNeuronNode):
    """`c ** (a * x + b)`, where a `c` of -1 stands for e."""

    def __init__(self, source: MPSNNImageNode, a: float = 1.0, b: float = 0.0, c: float = -1.0) -> None:
        """Mirrors ``initWithSource:a:b:c:``."""
        self._make(source, a, b, c)


class MPSCNNNeuronLogarithmNode(MPSCNNNeuronNode):
    """The logarithm of `a * x + b` to the base `c`, where -1 stands for e."""

    def __init__(self, source: MPSNNImageNode, a: float = 1.0, b: float = 0.0, c: float = -1.0) -> None:
        """Mirrors ``initWithSource:a:b:c:``."""
        self._make(source, a, b, c)


class MPSCNNNeuronGeLUNode(_WithoutParameters):
    """`x * (1 + erf(x / sqrt(2))) / 2`."""


class MPSCNNNeuronPReLUNode(MPSCNNNeuronNode):
    """A leaky ReLU with a slope for each channel. Unlike in PyTorch, the slopes are not trained."""

    def __init__(self, source: MPSNNImageNode, a_data: Bytes) -> None:
        """`a_data` holds the float32 slopes. Mirrors ``initWithSource:aData:``."""
        super().__init__(source, MPSNNNeuronDescriptor.cnn_neuron_prelu_descriptor(a_data))


class MPSCNNNeuronGradientNode(MPSNNGradientFilterNode):
    """The gradient of a neuron node. `source_image` is the forward node's input."""

    _repr_names = ("descriptor",)
    _descriptor: MPSNNNeuronDescriptor | None = None

    def __init__(
        self,
        source_gradient: MPSNNImageNode,
        source_image: MPSNNImageNode,
        gradient_state: MPSNNGradientStateNode,
        descriptor: MPSNNNeuronDescriptor,
    ) -> None:
        """Mirrors ``initWithSourceGradient:sourceImage:gradientState:descriptor:``."""
        settings, neuron, _slopes = _copy_and_struct(self._name, descriptor)
        self._make_gradient(source_gradient, source_image, gradient_state, {"neuron": neuron}, kind=neuron.type)
        self._descriptor = settings

    @property
    def descriptor(self) -> MPSNNNeuronDescriptor:
        """The activation function that the node differentiates. Mirrors ``descriptor``."""
        forward = cast(MPSCNNNeuronNode, self._forward_node)
        if known := self._descriptor or forward._descriptor:
            return known.copy()
        parameters = forward._given_parameters or (forward.a, forward.b, forward.c)
        return MPSNNNeuronDescriptor(forward._neuron_type, *parameters)
