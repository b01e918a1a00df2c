"""Neuron nodes. Their gradients read the forward source; at 0 a ReLU's slope is 1, unlike PyTorch's."""

from typing import Any

from .._ffi.arguments import Bytes, instance, real
from .._ffi.library import ffi, lib
from .._ffi.object import Property, get_list, get_object
from .._nn.neuron import MPSNNNeuronDescriptor
from ..enums import MPSCNNNeuronType
from .base import MPSNNFilterNode, MPSNNGradientFilterNode
from .data_nodes import MPSNNGradientStateNode, MPSNNImageNode


def _create(node: MPSNNFilterNode, source: int, descriptor: object, gradient: Any) -> MPSNNNeuronDescriptor:
    settings = instance(node._name, "descriptor", descriptor, MPSNNNeuronDescriptor).copy()
    struct = ffi.new("mpsnn_neuron *")
    _slopes = settings._fill(struct)
    node._create(lib.mpsnn_neuron_node_create, source, struct, gradient)
    return settings


class MPSCNNNeuronNode(MPSNNFilterNode):
    """Applies an activation function to each value."""

    _repr_names = ("_neuron_type", "a", "b", "c")
    _descriptor: MPSNNNeuronDescriptor | None = None

    a = Property(float, "The function's first parameter.")
    b = Property(float, "The function's second parameter.")
    c = Property(float, "The function's third parameter.")
    _neuron_type = Property(MPSCNNNeuronType, "Which function it is.")

    def __init__(self, source: MPSNNImageNode, descriptor: MPSNNNeuronDescriptor) -> None:
        """Mirrors ``nodeWithSource:descriptor:``."""
        self._descriptor = _create(self, self._source(source), descriptor, ffi.NULL)

    def _make(self, source: MPSNNImageNode, type: MPSCNNNeuronType, a: float = 0, b: float = 0, c: float = 0) -> None:
        values = (real(self._name, name, value) for name, value in zip("abc", (a, b, c), strict=True))
        MPSCNNNeuronNode.__init__(self, source, MPSNNNeuronDescriptor(type, *values))


class MPSCNNNeuronAbsoluteNode(MPSCNNNeuronNode):
    """`abs(x)`."""

    def __init__(self, source: MPSNNImageNode) -> None:
        """Mirrors ``initWithSource:``."""
        self._make(source, MPSCNNNeuronType.ABSOLUTE)


class MPSCNNNeuronELUNode(MPSCNNNeuronNode):
    """`x`, or `a * (exp(x) - 1)` below 0."""

    def __init__(self, source: MPSNNImageNode, a: float = 1.0) -> None:
        """Mirrors ``initWithSource:a:``."""
        self._make(source, MPSCNNNeuronType.ELU, a)


class MPSCNNNeuronReLUNode(MPSCNNNeuronNode):
    """`x`, or `a * x` below 0."""

    def __init__(self, source: MPSNNImageNode, a: float = 0.0) -> None:
        """Mirrors ``initWithSource:a:``."""
        self._make(source, MPSCNNNeuronType.RELU, a)


class MPSCNNNeuronReLUNNode(MPSCNNNeuronNode):
    """A ReLU capped at `b`. By default `a` is 1, so ReLU6 needs `a=0`."""

    def __init__(self, source: MPSNNImageNode, a: float = 1.0, b: float = 6.0) -> None:
        """Mirrors ``initWithSource:a:b:``."""
        self._make(source, MPSCNNNeuronType.RELUN, a, b)


class MPSCNNNeuronLinearNode(MPSCNNNeuronNode):
    """`a * x + b`."""

    def __init__(self, source: MPSNNImageNode, a: float = 1.0, b: float = 0.0) -> None:
        """Mirrors ``initWithSource:a:b:``."""
        self._make(source, MPSCNNNeuronType.LINEAR, a, b)


class MPSCNNNeuronSigmoidNode(MPSCNNNeuronNode):
    """`1 / (1 + exp(-x))`."""

    def __init__(self, source: MPSNNImageNode) -> None:
        """Mirrors ``initWithSource:``."""
        self._make(source, MPSCNNNeuronType.SIGMOID)


class MPSCNNNeuronHardSigmoidNode(MPSCNNNeuronNode):
    """`a * x + b`, clamped to [0, 1]."""

    def __init__(self, source: MPSNNImageNode, a: float = 0.2, b: float = 0.5) -> None:
        """Mirrors ``initWithSource:a:b:``."""
        self._make(source, MPSCNNNeuronType.HARD_SIGMOID, a, b)


class MPSCNNNeuronSoftPlusNode(MPSCNNNeuronNode):
    """`a * log(1 + exp(b * x))`."""

    def __init__(self, source: MPSNNImageNode, a: float = 1.0, b: float = 1.0) -> None:
        """Mirrors ``initWithSource:a:b:``."""
        self._make(source, MPSCNNNeuronType.SOFT_PLUS, a, b)


class MPSCNNNeuronSoftSignNode(MPSCNNNeuronNode):
    """`x / (1 + abs(x))`."""

    def __init__(self, source: MPSNNImageNode) -> None:
        """Mirrors ``initWithSource:``."""
        self._make(source, MPSCNNNeuronType.SOFT_SIGN)


class MPSCNNNeuronTanHNode(MPSCNNNeuronNode):
    """`a * tanh(b * x)`."""

    def __init__(self, source: MPSNNImageNode, a: float = 1.0, b: float = 1.0) -> None:
        """Mirrors ``initWithSource:a:b:``."""
        self._make(source, MPSCNNNeuronType.TANH, a, b)


class MPSCNNNeuronPowerNode(MPSCNNNeuronNode):
    """`(a * x + b) ** c`."""

    def __init__(self, source: MPSNNImageNode, a: float = 1.0, b: float = 0.0, c: float = 1.0) -> None:
        """Mirrors ``initWithSource:a:b:c:``."""
        self._make(source, MPSCNNNeuronType.POWER, a, b, c)


class MPSCNNNeuronExponentialNode(MPSCNNNeuronNode):
    """`c ** (a * x + b)`, where a `c` of -1 stands for e."""

    def __init__(self, source: MPSNNImageNode, a: float = 1.0, b: float = 0.0, c: float = -1.0) -> None:
        """Mirrors ``initWithSource:a:b:c:``."""
        self._make(source, MPSCNNNeuronType.EXPONENTIAL, a, b, c)


class MPSCNNNeuronLogarithmNode(MPSCNNNeuronNode):
    """The logarithm of `a * x + b` to the base `c`, where -1 stands for e."""

    def __init__(self, source: MPSNNImageNode, a: float = 1.0, b: float = 0.0, c: float = -1.0) -> None:
        """Mirrors ``initWithSource:a:b:c:``."""
        self._make(source, MPSCNNNeuronType.LOGARITHM, a, b, c)


class MPSCNNNeuronGeLUNode(MPSCNNNeuronNode):
    """`x * (1 + erf(x / sqrt(2))) / 2`."""

    def __init__(self, source: MPSNNImageNode) -> None:
        """Mirrors ``initWithSource:``."""
        self._make(source, MPSCNNNeuronType.GELU)


class MPSCNNNeuronPReLUNode(MPSCNNNeuronNode):
    """A ReLU with a slope for each channel. The slopes are not trained."""

    def __init__(self, source: MPSNNImageNode, a_data: Bytes) -> None:
        """Takes float32 slopes. Mirrors ``initWithSource:aData:``."""
        super().__init__(source, MPSNNNeuronDescriptor.cnn_neuron_prelu_descriptor(a_data))


class MPSCNNNeuronGradientNode(MPSNNGradientFilterNode):
    """The gradient of a neuron node."""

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
        source, inputs = self._gradient_inputs(source_gradient, source_image, gradient_state)
        self._descriptor = _create(self, source, descriptor, inputs)

    @property
    def descriptor(self) -> MPSNNNeuronDescriptor:
        """The function that it differentiates. Mirrors ``descriptor``."""
        (state,) = get_list(self._handle, lib.MPSNN_PROPERTY_SOURCE_STATE_NODES)
        forward: MPSCNNNeuronNode = get_object(state._handle, lib.MPSNN_PROPERTY_PRODUCER)
        known = self._descriptor or forward._descriptor  # neither has one if both were made through the C ABI
        return known.copy() if known else MPSNNNeuronDescriptor(forward._neuron_type, forward.a, forward.b, forward.c)
