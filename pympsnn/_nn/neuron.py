"""MPSNNNeuronDescriptor."""

from typing import Any

import numpy as np

from .._ffi.arguments import EXPLICIT_ZERO, Bytes, copy_to_numpy, float_bytes, floats, real
from .._ffi.library import check, ffi, lib
from .._ffi.members import Descriptor, Field
from ..enums import MPSCNNNeuronType

_CONSTANT_WITH_ZEROS = {
    MPSCNNNeuronType[name]
    for name in ("LINEAR", "HARD_SIGMOID", "TANH", "SOFT_PLUS", "RELUN", "POWER", "EXPONENTIAL", "LOGARITHM")
}


def neuron_fields(type: Any, a: float, b: float, c: float) -> tuple[int, float, float, float]:
    """Return the first four fields of an mpsnn_neuron."""
    # The C library would take three zeros for parameters that were forgotten.
    return type, a, b, EXPLICIT_ZERO if a == b == c == 0 and type in _CONSTANT_WITH_ZEROS else c


def fill_neuron(struct: Any, type: int, a: float, b: float, c: float, slopes: Bytes | None = None) -> Any:
    """Fill an mpsnn_neuron. The caller must keep the result alive, since the struct points into it."""
    struct.type, struct.a, struct.b, struct.c = neuron_fields(type, a, b, c)
    if slopes is not None:
        slopes, struct.slope_count = floats("MPSNNNeuronDescriptor", "data", slopes)
        struct.slopes = slopes
    return slopes


class KernelLink:
    """The kernel that a descriptor was read from. Copies of the descriptor share it, and pickles leave it out."""

    def __init__(self, kernel: Any = None) -> None:
        self.kernel = kernel

    def __deepcopy__(self, memo: object) -> "KernelLink":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return KernelLink, ()


class MPSNNNeuronDescriptor(Descriptor):
    """An activation function and its parameters. Apple calls an activation function a neuron."""

    _data: bytes | None = None
    _link = KernelLink()

    neuron_type = Field(MPSCNNNeuronType, "The activation function.")
    a = Field(float, "The function's first parameter.")
    b = Field(float, "The function's second parameter.")
    c = Field(float, "The function's third parameter.")

    def __init__(self, type: MPSCNNNeuronType, a: float = 1.0, b: float = 1.0, c: float = 1.0) -> None:
        """Omitted parameters are 1, as in Apple's API. So a ReLU needs `a=0`, or it is the identity.

        Mirrors ``cnnNeuronDescriptorWithType:`` and its overloads with a, b and c.
        """
        self._assign(neuron_type=type, a=a, b=b, c=c)
        if type == MPSCNNNeuronType.PRELU:
            self._require_complete()

    @classmethod
    def cnn_neuron_prelu_descriptor(cls, data: Bytes, no_copy: bool = False) -> "MPSNNNeuronDescriptor":
        """Describe a PReLU, with a float32 negative slope for each channel. The slopes are always copied.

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
        """Fill an mpsnn_neuron. The caller must keep the result alive, since the struct points into it."""
        slopes = self._data if self.neuron_type == MPSCNNNeuronType.PRELU else None
        return fill_neuron(struct, self.neuron_type, self.a, self.b, self.c, slopes)

    def _check(self) -> None:
        if self.neuron_type != MPSCNNNeuronType.PRELU or self._data is not None:  # a PReLU's data may be set next
            self._require_complete()

    def _require_complete(self) -> None:
        struct = ffi.new("mpsnn_neuron *")
        _slopes = self._fill(struct)
        check(lib.mpsnn_check_neuron(struct))


def neuron_with(where: str, type: Any, a: object, b: object, c: object) -> MPSNNNeuronDescriptor:
    """Return the descriptor for a node or kernel class that applies one fixed function."""
    return MPSNNNeuronDescriptor(type, real(where, "a", a), real(where, "b", b), real(where, "c", c))


def fused_neuron_of(kernel: int) -> Any:
    """Return the mpsnn_neuron that a convolution or a matrix kernel applies to its result."""
    struct = ffi.new("mpsnn_neuron *")
    check(lib.mpsnn_kernel_get_neuron(kernel, struct))
    return struct


def descriptor_of(struct: Any) -> MPSNNNeuronDescriptor:
    """Convert an mpsnn_neuron to a descriptor."""
    if struct.type == MPSCNNNeuronType.PRELU:
        return MPSNNNeuronDescriptor.cnn_neuron_prelu_descriptor(
            copy_to_numpy(struct.slopes, struct.slope_count, np.float32)
        )
    return MPSNNNeuronDescriptor(struct.type, struct.a, struct.b, struct.c)


def save_neuron(struct: Any) -> dict[str, Any]:
    """Convert an mpsnn_neuron to plain values."""
    slopes = copy_to_numpy(struct.slopes, struct.slope_count, np.float32) if struct.slope_count else None
    return {"type": struct.type, "a": struct.a, "b": struct.b, "c": struct.c, "slopes": slopes}


def restore_neuron(saved: dict[str, Any], struct: Any) -> Any:
    """Fill an mpsnn_neuron from save_neuron()'s values. The caller must keep the result alive."""
    return fill_neuron(struct, saved["type"], saved["a"], saved["b"], saved["c"], saved["slopes"])
