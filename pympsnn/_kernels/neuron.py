"""Neuron kernels. Apple deprecates the classes for one function, but its samples use them."""

from typing import Any

import numpy as np

from .._ffi.arguments import Bytes, copy_to_numpy, floats, instance, integer, real
from .._ffi.library import ffi
from .._ffi.object import Property
from .._metal.device import MTLDevice
from .._nn.neuron import MPSNNNeuronDescriptor, descriptor_of
from ..enums import MPSCNNNeuronType
from .base import ImageKernel, ParameterProperty
from .gradient import MPSCNNGradientKernel
from .unary import MPSCNNKernel


def _slopes(node: Any) -> bytes | None:
    return descriptor_of(node.parameters.neuron).data


class _NeuronBase(ImageKernel):
    _repr_names = ("neuron_type", "a", "b", "c")

    neuron_type = Property(MPSCNNNeuronType, "Which function it is.")
    a = Property(float, "The function's first parameter.")
    b = Property(float, "The function's second parameter.")
    c = Property(float, "The function's third parameter.")
    data = ParameterProperty(_slopes, "The float32 slopes of a PReLU, or else None.")

    def __init__(self, device: MTLDevice, neuron_descriptor: MPSNNNeuronDescriptor) -> None:
        """Mirrors ``initWithDevice:neuronDescriptor:``."""
        self._make_neuron(device, instance(self._name, "neuron_descriptor", neuron_descriptor, MPSNNNeuronDescriptor))

    def _make_neuron(self, device: object, descriptor: MPSNNNeuronDescriptor) -> None:
        struct = ffi.new("mpsnn_neuron *")
        _keep_alive = descriptor._fill(struct)
        extras: dict[str, object] = {
            "is_deprecated_class": self._apple_class() not in (MPSCNNNeuron, MPSCNNNeuronGradient)
        }
        self._make_kernel(device, {"neuron": struct[0]}, extras=extras, kind=struct.type)


class MPSCNNNeuron(_NeuronBase, MPSCNNKernel):
    """Applies an activation function to each value."""

    def _make_function(self, device: object, type: MPSCNNNeuronType, a: float = 0, b: float = 0, c: float = 0) -> None:
        values = (real(self._name, name, value) for name, value in zip("abc", (a, b, c), strict=True))
        self._make_neuron(device, MPSNNNeuronDescriptor(type, *values))


class MPSCNNNeuronGradient(_NeuronBase, MPSCNNGradientKernel):
    """The gradient of a neuron. It reads the forward source; at 0 a ReLU's slope is 1, unlike PyTorch's."""


class MPSCNNNeuronPReLU(MPSCNNNeuron):
    """A ReLU with a slope for each channel."""

    def __init__(self, device: MTLDevice, a: Bytes, count: int | None = None) -> None:
        """Copies `count` float32 slopes, by default all. Mirrors ``initWithDevice:a:count:``."""
        slopes, most = floats(self._name, "a", a)
        used = most if count is None else integer(self._name, "count", count, 1, most)
        self._make_neuron(
            device, MPSNNNeuronDescriptor.cnn_neuron_prelu_descriptor(copy_to_numpy(slopes, used, np.float32))
        )


class MPSCNNNeuronAbsolute(MPSCNNNeuron):
    """`abs(x)`."""

    def __init__(self, device: MTLDevice) -> None:
        """Mirrors ``initWithDevice:``."""
        self._make_function(device, MPSCNNNeuronType.ABSOLUTE)


class MPSCNNNeuronELU(MPSCNNNeuron):
    """`x`, or `a * (exp(x) - 1)` below 0."""

    def __init__(self, device: MTLDevice, a: float = 1.0) -> None:
        """Mirrors ``initWithDevice:a:``."""
        self._make_function(device, MPSCNNNeuronType.ELU, a)


class MPSCNNNeuronReLU(MPSCNNNeuron):
    """`x`, or `a * x` below 0."""

    def __init__(self, device: MTLDevice, a: float = 0.0) -> None:
        """Mirrors ``initWithDevice:a:``."""
        self._make_function(device, MPSCNNNeuronType.RELU, a)


class MPSCNNNeuronReLUN(MPSCNNNeuron):
    """A ReLU capped at `b`. By default `a` is 1, so ReLU6 needs `a=0`."""

    def __init__(self, device: MTLDevice, a: float = 1.0, b: float = 6.0) -> None:
        """Mirrors ``initWithDevice:a:b:``."""
        self._make_function(device, MPSCNNNeuronType.RELUN, a, b)


class MPSCNNNeuronLinear(MPSCNNNeuron):
    """`a * x + b`."""

    def __init__(self, device: MTLDevice, a: float = 1.0, b: float = 0.0) -> None:
        """Mirrors ``initWithDevice:a:b:``."""
        self._make_function(device, MPSCNNNeuronType.LINEAR, a, b)


class MPSCNNNeuronSigmoid(MPSCNNNeuron):
    """`1 / (1 + exp(-x))`."""

    def __init__(self, device: MTLDevice) -> None:
        """Mirrors ``initWithDevice:``."""
        self._make_function(device, MPSCNNNeuronType.SIGMOID)


class MPSCNNNeuronHardSigmoid(MPSCNNNeuron):
    """`a * x + b`, clamped to [0, 1]."""

    def __init__(self, device: MTLDevice, a: float = 0.2, b: float = 0.5) -> None:
        """Mirrors ``initWithDevice:a:b:``."""
        self._make_function(device, MPSCNNNeuronType.HARD_SIGMOID, a, b)


class MPSCNNNeuronSoftPlus(MPSCNNNeuron):
    """`a * log(1 + exp(b * x))`."""

    def __init__(self, device: MTLDevice, a: float = 1.0, b: float = 1.0) -> None:
        """Mirrors ``initWithDevice:a:b:``."""
        self._make_function(device, MPSCNNNeuronType.SOFT_PLUS, a, b)


class MPSCNNNeuronSoftSign(MPSCNNNeuron):
    """`x / (1 + abs(x))`."""

    def __init__(self, device: MTLDevice) -> None:
        """Mirrors ``initWithDevice:``."""
        self._make_function(device, MPSCNNNeuronType.SOFT_SIGN)


class MPSCNNNeuronTanH(MPSCNNNeuron):
    """`a * tanh(b * x)`."""

    def __init__(self, device: MTLDevice, a: float = 1.0, b: float = 1.0) -> None:
        """Mirrors ``initWithDevice:a:b:``."""
        self._make_function(device, MPSCNNNeuronType.TANH, a, b)


class MPSCNNNeuronPower(MPSCNNNeuron):
    """`(a * x + b) ** c`."""

    def __init__(self, device: MTLDevice, a: float = 1.0, b: float = 0.0, c: float = 1.0) -> None:
        """Mirrors ``initWithDevice:a:b:c:``."""
        self._make_function(device, MPSCNNNeuronType.POWER, a, b, c)


class MPSCNNNeuronExponential(MPSCNNNeuron):
    """`c ** (a * x + b)`, where a `c` of -1 stands for e."""

    def __init__(self, device: MTLDevice, a: float = 1.0, b: float = 0.0, c: float = -1.0) -> None:
        """Mirrors ``initWithDevice:a:b:c:``."""
        self._make_function(device, MPSCNNNeuronType.EXPONENTIAL, a, b, c)


class MPSCNNNeuronLogarithm(MPSCNNNeuron):
    """The logarithm of `a * x + b` to the base `c`, where -1 stands for e."""

    def __init__(self, device: MTLDevice, a: float = 1.0, b: float = 0.0, c: float = -1.0) -> None:
        """Mirrors ``initWithDevice:a:b:c:``."""
        self._make_function(device, MPSCNNNeuronType.LOGARITHM, a, b, c)
