"""The base classes of the matrix kernels."""

import itertools
import operator
from array import array
from typing import Any

from .._core.batches import handles_of
from .._core.kernel import MPSKernel
from .._ffi.arguments import Bytes, floats, member, real, with_explicit_zeros
from .._ffi.library import check, ffi, lib
from .._ffi.object import NativeObject, Property, commands_handle, device_handle, handle_of, optional_handle
from .._metal.device import MTLDevice
from .._nn.neuron import fill_neuron, fused_neuron_of, restore_neuron, save_neuron
from ..enums import MPSCNNNeuronType
from ..structs import MTLOrigin

# One field of mpsnn_matrix_operands: the argument's keyword, for error messages, and its value.
Operand = tuple[str, object]


def operand_handle(where: str, name: str, value: object, *, is_optional: bool) -> int:
    """The keyword `name` says whether the operand is a matrix or a vector."""
    kind = "MPSVector" if name.endswith("vector") else "MPSMatrix"
    return optional_handle(where, name, value, kind) if is_optional else handle_of(where, name, value, kind)


def repeated_handles_of(where: str, name: str, objects: object, class_name: str) -> "array[int]":
    """Like handles_of(), and quick for a long list of one object, as of time steps or of a gather's copies."""
    if type(objects) is list and len(objects) > 4 and all(map(operator.is_, objects, itertools.repeat(objects[0]))):
        return array("Q", handles_of(where, name, objects[:1], class_name)) * len(objects)
    return array("Q", handles_of(where, name, objects, class_name))


def origin_property(matrix: str) -> Property[MTLOrigin]:
    return Property(MTLOrigin, f"The start position in {matrix}: x is the row, y the column, z is 0.", writable=True)


def limit_property(what: str) -> Property[int]:
    return Property(int, f"The maximum number of {what} to use. By default, all are used.", writable=True)


def batch_properties() -> tuple[Property[int], Property[int]]:
    return (
        Property(int, "The first matrix to use, if the operands are batches.", writable=True),
        Property(int, "The maximum number of matrices to use. By default, all are used.", writable=True),
    )


class MatrixKernel(MPSKernel):
    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        own = (name for name, value in vars(cls).items() if isinstance(value, Property) and value.fset)
        cls._copied = (*cls._copied, *own)

    def _make(self, device: MTLDevice, **settings: object) -> None:
        self._create_from(device_handle(self._name, device), settings)

    def _create_from(self, device: int, settings: dict[str, Any]) -> None:
        struct = ffi.new("mpsnn_matrix_kernel *", with_explicit_zeros(settings, "alpha") | {"kind": self._kind})
        self._create(lib.mpsnn_matrix_kernel_create, device, struct)

    def _settings(self) -> dict[str, Any]:
        struct = ffi.new("mpsnn_matrix_kernel *")
        check(lib.mpsnn_matrix_kernel_describe(self._handle, struct))
        names = ("rows", "columns", "interior_columns", "count", "alpha", "beta", "data_layout")
        return {name: getattr(struct, name) for name in names} | {"transposes": list(struct.transposes)}

    def _encode(self, method: str, command_buffer: object, for_weights: bool = False, **operands: Operand) -> None:
        where, struct = f"{self._name}.{method}", ffi.new("mpsnn_matrix_operands *", {"for_weights": for_weights})
        for field, (name, value) in operands.items():
            setattr(struct, field, operand_handle(where, name, value, is_optional=field.startswith("bias")))
        check(lib.mpsnn_matrix_kernel_encode(self._handle, commands_handle(where, command_buffer), struct))


class MPSMatrixUnaryKernel(MatrixKernel):
    """The base of the kernels that read one matrix and write another."""

    __init__ = NativeObject.__init__

    source_matrix_origin = origin_property("the source")
    result_matrix_origin = origin_property("the result")
    batch_start, batch_size = batch_properties()


class MPSMatrixBinaryKernel(MatrixKernel):
    """The base of the kernels that read two matrices. The primary source is an encode's first matrix."""

    __init__ = NativeObject.__init__

    primary_source_matrix_origin = origin_property("the primary source")
    secondary_source_matrix_origin = origin_property("the secondary source")
    result_matrix_origin = origin_property("the result")
    batch_start, batch_size = batch_properties()


def from_device(self: MPSMatrixUnaryKernel | MPSMatrixBinaryKernel, device: MTLDevice) -> None:
    """Mirrors ``initWithDevice:``."""
    self._make(device)


class WithNeuron(MatrixKernel):
    """A matrix kernel that can apply an activation function to its result."""

    def set_neuron_type(
        self,
        neuron_type: MPSCNNNeuronType,
        parameter_a: float = 1.0,
        parameter_b: float = 1.0,
        parameter_c: float = 1.0,
    ) -> None:
        """Choose any activation but PReLU. A ReLU needs `parameter_a=0`, or it is the identity.

        Mirrors ``setNeuronType:parameterA:parameterB:parameterC:``.
        """
        where, given = f"{self._name}.set_neuron_type", zip("abc", (parameter_a, parameter_b, parameter_c), strict=True)
        values = [real(where, f"parameter_{letter}", value) for letter, value in given]
        struct = ffi.new("mpsnn_neuron *")
        fill_neuron(struct, member(where, "neuron_type", neuron_type, MPSCNNNeuronType), *values)
        check(lib.mpsnn_kernel_set_neuron(self._handle, struct))

    def neuron_type(self) -> MPSCNNNeuronType:
        """Return the activation function, which is NONE by default. Mirrors ``neuronType``."""
        return MPSCNNNeuronType(self._neuron().type)

    def _repr_values(self) -> dict[str, object]:
        return {"neuron_type": self.neuron_type()} | super()._repr_values()

    def _neuron(self) -> Any:
        return fused_neuron_of(self._handle)

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"neuron": save_neuron(self._neuron())}

    def _create_from(self, device: int, settings: dict[str, Any]) -> None:
        super()._create_from(device, {name: value for name, value in settings.items() if name != "neuron"})
        if "neuron" in settings:
            struct = ffi.new("mpsnn_neuron *")
            _slopes = restore_neuron(settings["neuron"], struct)
            check(lib.mpsnn_kernel_set_neuron(self._handle, struct))


class WithNeuronGetters(WithNeuron):
    def neuron_parameter_a(self) -> float:
        """The neuron's first parameter. Mirrors ``neuronParameterA``."""
        return float(self._neuron().a)

    def neuron_parameter_b(self) -> float:
        """The neuron's second parameter. Mirrors ``neuronParameterB``."""
        return float(self._neuron().b)

    def neuron_parameter_c(self) -> float:
        """The neuron's third parameter. Mirrors ``neuronParameterC``."""
        return float(self._neuron().c)


class WithPReLU(WithNeuronGetters):
    def set_neuron_to_prelu(self, parameters_a: Bytes) -> None:
        """Choose a PReLU, with a float32 slope for each column. Mirrors ``setNeuronToPReLUWithParametersA:``."""
        struct = ffi.new("mpsnn_neuron *")
        slopes, struct.slope_count = floats(f"{self._name}.set_neuron_to_prelu", "parameters_a", parameters_a)
        struct.type, struct.slopes = MPSCNNNeuronType.PRELU, slopes
        check(lib.mpsnn_kernel_set_neuron(self._handle, struct))
