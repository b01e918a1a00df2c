"""Matrices and vectors, and their descriptors."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, overload

import numpy as np

from .._ffi.arguments import Array, array, bind, instance, integer, member, require_readable_as
from .._ffi.library import check, ffi, lib, wait
from .._ffi.members import Descriptor, Field
from .._ffi.object import Property, commands_handle, device_handle, handle_of
from .._metal.buffer import MTLBuffer
from .._metal.resource import Resource, as_array, prefetch, read_count_property
from ..enums import MPSDataType

if TYPE_CHECKING:
    from .._metal.commands import MTLCommandBuffer
    from .._metal.device import MTLDevice

_PLAIN = (
    "FLOAT32",
    "FLOAT16",
    "INT8",
    "INT16",
    "INT32",
    "INT64",
    "UINT8",
    "UINT16",
    "UINT32",
    "UINT64",
    "BOOL",
)
DATA_TYPES = {np.dtype(name.lower()): MPSDataType[name] for name in _PLAIN} | {
    np.dtype(np.complex64): MPSDataType.COMPLEX_FLOAT32
}
DTYPES: dict[MPSDataType, np.dtype[Any]] = {data_type: dtype for dtype, data_type in DATA_TYPES.items()} | {
    MPSDataType.UNORM8: np.dtype(np.uint8),
    MPSDataType.COMPLEX_FLOAT16: np.dtype([("real", np.float16), ("imag", np.float16)]),
}


def _strides(where: str, name: str, count: int, data_type: object) -> tuple[int, int]:
    """The bytes of `count` elements: tight, and as Apple recommends."""
    return _row_bytes(integer(where, name, count), member(where, "data_type", data_type, MPSDataType))


@functools.lru_cache
def _row_bytes(count: int, data_type: MPSDataType) -> tuple[int, int]:
    out = ffi.new("uint64_t[2]")
    check(lib.mpsnn_row_bytes(count, data_type, out, out + 1))
    return out[0] * count, out[1]


class MPSMatrixDescriptor(Descriptor):
    """The shape and layout of a matrix, or of several in a row."""

    rows = Field(int, "Rows of one matrix.")
    columns = Field(int, "Columns of one matrix.")
    matrices = Field(int, "How many matrices there are.", writable=False)
    data_type = Field(MPSDataType, "The type of each element.")
    row_bytes = Field(int, "The step from one row to the next.")
    matrix_bytes = Field(int, "The step from one matrix to the next. Later changes leave it alone.", writable=False)

    def __init__(
        self,
        rows: int,
        columns: int,
        row_bytes: int | None = None,
        data_type: MPSDataType = MPSDataType.FLOAT32,
        *,
        matrices: int = 1,
        matrix_bytes: int | None = None,
    ) -> None:
        """Both steps are tight unless given.

        Mirrors ``matrixDescriptorWithRows:columns:rowBytes:dataType:`` and its form for several matrices.
        """
        where = "MPSMatrixDescriptor"
        if isinstance(row_bytes, MPSDataType):
            data_type = row_bytes
            row_bytes = None
        if row_bytes is None:
            row_bytes = _strides(where, "columns", columns, data_type)[0]
        self._assign(rows=rows, columns=columns, matrices=matrices, data_type=data_type, row_bytes=row_bytes)
        self._is_tight = matrix_bytes is None
        self._assign(matrix_bytes=self.rows * self.row_bytes if matrix_bytes is None else matrix_bytes)

    @staticmethod
    def row_bytes_for_columns(columns: int, data_type: MPSDataType) -> int:
        """The row step that Apple recommends. Mirrors ``rowBytesForColumns:dataType:``."""
        return _strides("MPSMatrixDescriptor", "columns", columns, data_type)[1]

    @staticmethod
    def row_bytes_from_columns(columns: int, data_type: MPSDataType) -> int:
        """The older name of row_bytes_for_columns(). Mirrors ``rowBytesFromColumns:dataType:``."""
        return MPSMatrixDescriptor.row_bytes_for_columns(columns, data_type)

    def _struct(self) -> Any:
        # With a single matrix the step to the next is never taken, so one left stale by a change does no harm.
        follows = self._is_tight and self.matrices == 1
        step = min(self.rows * self.row_bytes, 2**64 - 1) if follows else self.matrix_bytes
        values = (self.rows, self.columns, self.matrices, self.row_bytes, step, self.data_type)
        return ffi.new("mpsnn_matrix_descriptor *", values)

    def _bytes(self) -> int:
        return self.matrices * int(self._struct().matrix_bytes)


class MPSVectorDescriptor(Descriptor):
    """The length and layout of a vector, or of several in a row."""

    length = Field(int, "Elements of one vector.")
    vectors = Field(int, "How many vectors there are.", writable=False)
    data_type = Field(MPSDataType, "The type of each element.")
    vector_bytes = Field(int, "The step from one vector to the next. Later changes leave it alone.", writable=False)

    def __init__(
        self,
        length: int,
        data_type: MPSDataType = MPSDataType.FLOAT32,
        *,
        vectors: int = 1,
        vector_bytes: int | None = None,
    ) -> None:
        """The step is tight unless given.

        Mirrors ``vectorDescriptorWithLength:dataType:`` and its form for several vectors.
        """
        self._assign(length=length, vectors=vectors, data_type=data_type)
        self._is_tight = vector_bytes is None
        self._assign(vector_bytes=self._tight_bytes() if vector_bytes is None else vector_bytes)

    @staticmethod
    def vector_bytes_for_length(length: int, data_type: MPSDataType) -> int:
        """The step that Apple recommends. Mirrors ``vectorBytesForLength:dataType:``."""
        return _strides("MPSVectorDescriptor", "length", length, data_type)[1]

    def _tight_bytes(self) -> int:
        return _strides("MPSVectorDescriptor", "length", self.length, self.data_type)[0]

    def _struct(self) -> Any:
        values = self._values
        length, vectors, data_type = values["length"], values["vectors"], values["data_type"]
        step = _row_bytes(length, data_type)[0] if self._is_tight and vectors == 1 else values["vector_bytes"]
        return ffi.new("mpsnn_vector_descriptor *", (length, vectors, step, data_type))

    def _bytes(self) -> int:
        return self.vectors * int(self._struct().vector_bytes)


class _BufferView(Resource):
    """A view of a buffer as typed elements."""

    _descriptor: ClassVar[Any]
    _constructor: ClassVar[Any]

    device: "Property[MTLDevice]" = Property(None, "The device that holds it.")
    data_type = Property(MPSDataType, "The type of each element.")
    offset = Property(int, "Where it starts in its buffer, in bytes.")
    data: Property[MTLBuffer] = Property(None, "The buffer that holds it.")

    def _make(self, owner: int, offset: object, descriptor: object, name: str = "descriptor") -> None:
        struct = instance(self._name, name, descriptor, self._descriptor)._struct()
        self._create(self._constructor, owner, integer(self._name, "offset", offset), struct)

    def _make_permanent(self, args: Sequence[object], **kwargs: object) -> None:
        if kwargs["buffer"] is None and not (args and isinstance(args[0], MTLBuffer)):
            given = bind(self._name, args, ("device", "descriptor"), kwargs)
            self._make(device_handle(self._name, given["device"]), 0, given["descriptor"])
            return
        offset_first = len(args) > 1 and not isinstance(args[1], Descriptor)
        order = ("buffer", "offset", "descriptor") if offset_first else ("buffer", "descriptor", "offset")
        given = bind(self._name, args, order, kwargs)
        buffer = handle_of(self._name, "buffer", given["buffer"], "MTLBuffer")
        self._make(buffer, 0 if given["offset"] is None else given["offset"], given["descriptor"])
        if given["buffer"]._unsupported_dtype is not None:
            require_readable_as(self._name, "buffer", given["buffer"], DTYPES[self.data_type])

    def _fill(self, values: Array) -> None:
        self.data._write(0, values)

    def _read(self, shape: tuple[int, ...], steps: tuple[int, ...]) -> Array:
        """A copy, without the first axis if that has one entry."""
        wait(lib.mpsnn_wait_readable, [self._handle], 1)
        dtype = DTYPES[self.data_type]
        values: Array = np.ndarray(shape, dtype, self.data._peek(), self.offset, (*steps, dtype.itemsize))
        return np.array(values[0] if shape[0] == 1 else values, order="C")

    __array__ = as_array


class MPSMatrix(_BufferView):
    """Rows and columns in a buffer."""

    _descriptor, _constructor = MPSMatrixDescriptor, lib.mpsnn_matrix_create
    _repr_names = ("rows", "columns", "data_type")

    rows = Property(int, "Rows of one matrix.")
    columns = Property(int, "Columns of one matrix.")
    matrices = Property(int, "How many matrices it holds.")
    row_bytes = Property(int, "The step from one row to the next.")
    matrix_bytes = Property(int, "The step from one matrix to the next.")

    @overload
    def __init__(self, device: "MTLDevice", descriptor: MPSMatrixDescriptor) -> None: ...
    @overload
    def __init__(self, buffer: MTLBuffer, descriptor: MPSMatrixDescriptor) -> None: ...
    @overload
    def __init__(self, buffer: MTLBuffer, offset: int, descriptor: MPSMatrixDescriptor) -> None: ...
    def __init__(
        self,
        *args: object,
        device: object = None,
        buffer: object = None,
        offset: object = None,
        descriptor: object = None,
    ) -> None:
        """Make one of zeros on a device, or view a buffer.

        Mirrors ``initWithDevice:descriptor:``, ``initWithBuffer:descriptor:`` and its form with an offset.
        """
        self._make_permanent(args, device=device, buffer=buffer, offset=offset, descriptor=descriptor)

    @staticmethod
    def from_numpy(device: "MTLDevice", values: Array) -> "MPSMatrix":
        """A new, tight matrix with a copy of the array, in the same type."""
        shapes = {2: "(rows, columns)", 3: "(matrices, rows, columns)"}
        values = array("MPSMatrix.from_numpy", "values", values, shapes, DATA_TYPES)
        device_handle("MPSMatrix.from_numpy", device)  # the constructor would take a buffer too
        matrices, rows, columns = (1, *values.shape)[-3:]
        matrix = MPSMatrix(
            device, MPSMatrixDescriptor(rows, columns, None, DATA_TYPES[values.dtype], matrices=matrices)
        )
        matrix._fill(values)
        return matrix

    def numpy(self) -> Array:
        """A copy as (rows, columns), or (matrices, rows, columns). Waits for the work that writes it."""
        return self._read((self.matrices, self.rows, self.columns), (self.matrix_bytes, self.row_bytes))


class MPSVector(_BufferView):
    """A row of elements in a buffer."""

    _descriptor, _constructor = MPSVectorDescriptor, lib.mpsnn_vector_create
    _repr_names = ("length", "data_type")

    length = Property(int, "Elements of one vector.")
    vectors = Property(int, "How many vectors it holds.")
    vector_bytes = Property(int, "The step from one vector to the next.")

    @overload
    def __init__(self, device: "MTLDevice", descriptor: MPSVectorDescriptor) -> None: ...
    @overload
    def __init__(self, buffer: MTLBuffer, descriptor: MPSVectorDescriptor) -> None: ...
    @overload
    def __init__(self, buffer: MTLBuffer, offset: int, descriptor: MPSVectorDescriptor) -> None: ...
    def __init__(
        self,
        *args: object,
        device: object = None,
        buffer: object = None,
        offset: object = None,
        descriptor: object = None,
    ) -> None:
        """Make one of zeros on a device, or view a buffer.

        Mirrors ``initWithDevice:descriptor:``, ``initWithBuffer:descriptor:`` and its form with an offset.
        """
        self._make_permanent(args, device=device, buffer=buffer, offset=offset, descriptor=descriptor)

    @staticmethod
    def from_numpy(device: "MTLDevice", values: Array) -> "MPSVector":
        """A new, tight vector with a copy of the array, in the same type."""
        values = array("MPSVector.from_numpy", "values", values, {1: "(length,)", 2: "(vectors, length)"}, DATA_TYPES)
        device_handle("MPSVector.from_numpy", device)
        vectors, length = (1, *values.shape)[-2:]
        vector = MPSVector(device, MPSVectorDescriptor(length, DATA_TYPES[values.dtype], vectors=vectors))
        vector._fill(values)
        return vector

    def numpy(self) -> Array:
        """A copy as (length,), or (vectors, length). Waits for the work that writes it."""
        return self._read((self.vectors, self.length), (self.vector_bytes,))


class MPSTemporaryMatrix(MPSMatrix):
    """A matrix that serves one command buffer, and gives its memory back after its last read."""

    read_count = read_count_property()

    def __init__(self, command_buffer: "MTLCommandBuffer", matrix_descriptor: MPSMatrixDescriptor) -> None:
        """Mirrors ``temporaryMatrixWithCommandBuffer:matrixDescriptor:``."""
        self._make(commands_handle(self._name, command_buffer), 0, matrix_descriptor, "matrix_descriptor")

    @staticmethod
    def prefetch_storage(
        command_buffer: "MTLCommandBuffer", matrix_descriptor_list: Sequence[MPSMatrixDescriptor]
    ) -> None:
        """Announce temporaries to come. Mirrors ``prefetchStorageWithCommandBuffer:matrixDescriptorList:``."""
        where = "MPSTemporaryMatrix.prefetch_storage"
        prefetch(where, command_buffer, "matrix_descriptor_list", matrix_descriptor_list, MPSMatrixDescriptor)


class MPSTemporaryVector(MPSVector):
    """A vector that serves one command buffer, and gives its memory back after its last read."""

    read_count = read_count_property()

    def __init__(self, command_buffer: "MTLCommandBuffer", descriptor: MPSVectorDescriptor) -> None:
        """Mirrors ``temporaryVectorWithCommandBuffer:descriptor:``."""
        self._make(commands_handle(self._name, command_buffer), 0, descriptor)

    @staticmethod
    def prefetch_storage(command_buffer: "MTLCommandBuffer", descriptor_list: Sequence[MPSVectorDescriptor]) -> None:
        """Announce temporaries to come. Mirrors ``prefetchStorageWithCommandBuffer:descriptorList:``."""
        prefetch(
            "MPSTemporaryVector.prefetch_storage",
            command_buffer,
            "descriptor_list",
            descriptor_list,
            MPSVectorDescriptor,
        )
