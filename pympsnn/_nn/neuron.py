"""MPSNNNeuronDescriptor."""

from typing import Any

import numpy as np

from .._ffi.arguments import EXPLICIT_ZERO, Bytes, copy_to_numpy, float_bytes, floats
from .._ffi.library import check, ffi, lib
from .._ffi.members import Descriptor, Field
from ..enums import MPSCNNNeuronType

_CONSTANT_WITH_ZEROS = {
    MPSCNNNeuronType[name]
    for name in ("LINEAR", "HARD_SIGMOID", "TANH", "SOFT_PLUS", "RELUN", "POWER", "EXPONENTIAL", "LOGARITHM")
}


def fill_neuron(struct: Any, type: int, a: float, b: float, c: float) -> None:
    """The C library would take three zeros for parameters that were forgotten."""
    struct.type, struct.a, struct.b, struct.c = type, a, b, c
    if a == b == c == 0 and type in _CONSTANT_WITH_ZEROS:
        struct.c = EXPLICIT_ZERO


class MPSNNNeuronDescriptor(Descriptor):
    """An activation function and its parameters."""

    _data: bytes | None = None

    neuron_type = Field(MPSCNNNeuronType, "Which function it is.")
    a = Field(float, "Its first parameter.")
    b = Field(float, "Its second parameter.")
    c = Field(float, "Its third parameter.")

    def __init__(self, type: MPSCNNNeuronType, a: float = 1.0, b: float = 1.0, c: float = 1.0) -> None:
        """Every parameter left out is 1, as Apple's are: a ReLU needs `a=0`, or it changes nothing.

        Mirrors ``cnnNeuronDescriptorWithType:`` and its forms with a, b and c.
        """
        self._assign(neuron_type=type, a=a, b=b, c=c)

    @classmethod
    def cnn_neuron_prelu_descriptor(cls, data: Bytes, no_copy: bool = False) -> "MPSNNNeuronDescriptor":
        """A ReLU with a float32 slope for each channel, always copied.

        Mirrors ``cnnNeuronPReLUDescriptorWithData:noCopy:``.
        """
        descriptor = cls(MPSCNNNeuronType.NONE)
        descriptor.data = data
        descriptor.neuron_type = MPSCNNNeuronType.PRELU
        return descriptor

    @property
    def data(self) -> bytes | None:
        """The float32 slopes of a PReLU. Mirrors ``data``."""
        return self._data

    @data.setter
    def data(self, value: Bytes | None) -> None:
        self._data = None if value is None else float_bytes("MPSNNNeuronDescriptor", "data", value)

    def _fill(self, struct: Any) -> Any:
        """Fill an mpsnn_neuron. Returns the memory that it then points to."""
        fill_neuron(struct, self.neuron_type, self.a, self.b, self.c)
        if self.neuron_type != MPSCNNNeuronType.PRELU or self._data is None:
            return None
        slopes, struct.slope_count = floats("MPSNNNeuronDescriptor", "data", self._data)
        struct.slopes = slopes
        return slopes

    def _check(self) -> None:
        struct = ffi.new("mpsnn_neuron *")
        _slopes = self._fill(struct)
        check(lib.mpsnn_check_neuron(struct))


def descriptor_of(struct: Any) -> MPSNNNeuronDescriptor:
    """The descriptor of an mpsnn_neuron."""
    if struct.type == MPSCNNNeuronType.PRELU:
        return MPSNNNeuronDescriptor.cnn_neuron_prelu_descriptor(
            copy_to_numpy(struct.slopes, struct.slope_count, np.float32)
        )
    return MPSNNNeuronDescriptor(struct.type, struct.a, struct.b, struct.c)


def save_neuron(struct: Any) -> dict[str, Any]:
    """An mpsnn_neuron as plain values."""
    slopes = copy_to_numpy(struct.slopes, struct.slope_count, np.float32) if struct.slope_count else None
    return {"type": struct.type, "a": struct.a, "b": struct.b, "c": struct.c, "slopes": slopes}


def restore_neuron(saved: dict[str, Any], struct: Any) -> Any:
    """Fill an mpsnn_neuron from save_neuron()'s values. Returns the memory that it then points to."""
    fill_neuron(struct, saved["type"], saved["a"], saved["b"], saved["c"])
    if saved["slopes"] is None:
        return None
    slopes, struct.slope_count = floats("MPSNNNeuronDescriptor", "data", saved["slopes"])
    struct.slopes = slopes
    return slopes
