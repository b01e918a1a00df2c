"""Matrices and vectors, and their descriptors."""

import functools
from collections.abc import Sequence
from typing import Any, ClassVar, Self, overload

import numpy as np

from .._ffi.arguments import Array, array, bind, instance, integer, member, require_readable_as
from .._ffi.library import check, ffi, lib, wait
from .._ffi.members import Descriptor, Field
from .._ffi.object import Property, commands_handle, device_handle, get_object, get_uints, handle_of
from .._metal.buffer import MTLBuffer
from .._metal.commands import MTLCommandBuffer
from .._metal.device import MTLDevice
from .._metal.resource import Resource, as_array, prefetch, read_count_property
from ..enums import MPSDataType
from .dlpack import DLPackArray, import_one

_INTEGERS = [f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]
DATA_TYPES = {np.dtype(name.lower()): MPSDataType[name] for name in ("FLOAT32", "FLOAT16", *_INTEGERS, "BOOL")}
DATA_TYPES[np.dtype(np.complex64)] = MPSDataType.COMPLEX_FLOAT32
DTYPES: dict[MPSDataType, np.dtype[Any]] = {data_type: dtype for dtype, data_type in DATA_TYPES.items()} | {
    MPSDataType.UNORM8: np.dtype(np.uint8),
    MPSDataType.COMPLEX_FLOAT16: np.dtype([("real", np.float16), ("imag", np.float16)]),
}


def _strides(where: str, name: str, count: int, data_type: object) -> tuple[int, int]:
    """Return two strides in bytes for `count` elements: the tightly packed one, and the one Apple recommends."""
    return _row_bytes(integer(where, name, count), member(where, "data_type", data_type, MPSDataType))


@functools.lru_cache(1024)
def _row_bytes(count: int, data_type: MPSDataType) -> tuple[int, int]:
    out = ffi.new("uint64_t[2]")
    check(lib.mpsnn_row_bytes(count, data_type, out, out + 1))
    return out[0] * count, out[1]


class MPSMatrixDescriptor(Descriptor):
    """The shape and memory layout of a row-major matrix, or of a batch of matrices."""

    rows = Field(int, "The number of rows in each matrix.")
    columns = Field(int, "The number of columns in each matrix.")
    matrices = Field(int, "How many matrices there are.", writable=False)
    data_type = Field(MPSDataType, "The type of each element.")
    row_bytes = Field(int, "The stride between rows, in bytes.")
    matrix_bytes = Field(int, "The stride between matrices. Other setters do not update it.", writable=False)

    @overload
    def __init__(
        self,
        rows: int,
        columns: int,
        row_bytes: int | None = None,
        data_type: MPSDataType = MPSDataType.FLOAT32,
        *,
        matrices: int = 1,
        matrix_bytes: int | None = None,
    ) -> None: ...
    @overload
    def __init__(
        self, rows: int, columns: int, matrices: int, row_bytes: int, matrix_bytes: int, data_type: MPSDataType
    ) -> None: ...
    @overload
    def __init__(
        self, dimensions: int, columns: int, row_bytes: int | None = None, data_type: MPSDataType = MPSDataType.FLOAT32
    ) -> None: ...
    def __init__(self, *args: object, **kwargs: object) -> None:
        """By default, rows and matrices are tightly packed. `dimensions` is the older name of `rows`.

        Mirrors ``matrixDescriptorWithRows:columns:rowBytes:dataType:``, its overload for several matrices, and
        ``matrixDescriptorWithDimensions:columns:rowBytes:dataType:``.
        """
        where, named = "MPSMatrixDescriptor", {name for name, value in kwargs.items() if value is not None}
        first = "dimensions" if "dimensions" in named else "rows"
        if len(args) == 3 and isinstance(args[2], MPSDataType):
            rest = ("data_type", "row_bytes", "matrices", "matrix_bytes")
        elif len(args) > 4 or "row_bytes" in named or (len(args) == 4 and "data_type" in named):
            rest = ("matrices", "row_bytes", "matrix_bytes", "data_type")
        else:
            rest = ("row_bytes", "data_type", "matrices", "matrix_bytes")
        given = bind(where, args, (first, "columns", *rest), kwargs)
        columns, row_bytes, matrices, step = (
            given[name] for name in ("columns", "row_bytes", "matrices", "matrix_bytes")
        )
        data_type = MPSDataType.FLOAT32 if given["data_type"] is None else given["data_type"]
        if row_bytes is None:
            row_bytes = _strides(where, "columns", columns, data_type)[0]
        matrices = 1 if matrices is None else matrices
        self._assign(rows=given[first], columns=columns, matrices=matrices, data_type=data_type, row_bytes=row_bytes)
        self._is_tight = step is None
        self._assign(matrix_bytes=self.rows * self.row_bytes if step is None else step)

    @staticmethod
    def row_bytes_for_columns(columns: int, data_type: MPSDataType) -> int:
        """Return Apple's recommended row stride. Mirrors ``rowBytesForColumns:dataType:``."""
        return _strides("MPSMatrixDescriptor", "columns", columns, data_type)[1]

    @staticmethod
    def row_bytes_from_columns(columns: int, data_type: MPSDataType) -> int:
        """The older name of row_bytes_for_columns(). Mirrors ``rowBytesFromColumns:dataType:``."""
        return MPSMatrixDescriptor.row_bytes_for_columns(columns, data_type)

    def _struct(self) -> Any:
        # A single matrix never uses the stride between matrices, so a stale default is replaced here, not refused.
        values = self._values
        rows, matrices, row_bytes = values["rows"], values["matrices"], values["row_bytes"]
        step = min(rows * row_bytes, 2**64 - 1) if self._is_tight and matrices == 1 else values["matrix_bytes"]
        fields = (rows, values["columns"], matrices, row_bytes, step, values["data_type"])
        return ffi.new("mpsnn_matrix_descriptor *", fields)

    def _bytes(self) -> int:
        return self.matrices * int(self._struct().matrix_bytes)


class MPSVectorDescriptor(Descriptor):
    """The length and memory layout of a vector, or of a batch of vectors."""

    length = Field(int, "The number of elements in each vector.")
    vectors = Field(int, "How many vectors there are.", writable=False)
    data_type = Field(MPSDataType, "The type of each element.")
    vector_bytes = Field(int, "The stride between vectors. Other setters do not update it.", writable=False)

    @overload
    def __init__(
        self,
        length: int,
        data_type: MPSDataType = MPSDataType.FLOAT32,
        *,
        vectors: int = 1,
        vector_bytes: int | None = None,
    ) -> None: ...
    @overload
    def __init__(self, length: int, vectors: int, vector_bytes: int, data_type: MPSDataType) -> None: ...
    def __init__(self, *args: object, **kwargs: object) -> None:
        """By default, vectors are tightly packed.

        Mirrors ``vectorDescriptorWithLength:dataType:`` and its overload for several vectors.
        """
        is_long = len(args) > 2 or kwargs.get("data_type") is not None
        rest = ("vectors", "vector_bytes", "data_type") if is_long else ("data_type", "vectors", "vector_bytes")
        given = bind("MPSVectorDescriptor", args, ("length", *rest), kwargs)
        vectors, step, data_type = given["vectors"], given["vector_bytes"], given["data_type"]
        self._assign(
            length=given["length"],
            vectors=1 if vectors is None else vectors,
            data_type=MPSDataType.FLOAT32 if data_type is None else data_type,
        )
        self._is_tight = step is None
        self._assign(vector_bytes=self._tight_bytes() if step is None else step)

    @staticmethod
    def vector_bytes_for_length(length: int, data_type: MPSDataType) -> int:
        """Return Apple's recommended stride. Mirrors ``vectorBytesForLength:dataType:``."""
        return _strides("MPSVectorDescriptor", "length", length, data_type)[1]

    def _tight_bytes(self) -> int:
        return _strides("MPSVectorDescriptor", "length", self.length, self.data_type)[0]

    def _struct(self) -> Any:
        values = self._values
        length, vectors, data_type = values["length"], values["vectors"], values["data_type"]
        step = _row_bytes(length, data_type)[0] if self._is_tight and vectors == 1 else values["vector_bytes"]
        return ffi.new("mpsnn_vector_descriptor *", (length, vectors, step, data_type))

    def _bytes(self) -> int:
        return self.vectors * max(int(self._struct().vector_bytes), self._tight_bytes())


class _Size(Property[int]):
    """A size that never changes, and that the code around an encode reads again and again."""

    def _read(self, instance: Any) -> Any:
        attributes = instance.__dict__
        if (size := attributes.get(self.name)) is None:
            size = attributes[self.name] = super()._read(instance)
        return size


def _layout_ids_of(*names: str) -> list[int]:
    """Return the ids of the properties that a read needs. `names` are the axes, and then the strides."""
    return [getattr(lib, f"MPSNN_PROPERTY_{name}") for name in ("DATA_TYPE", "OFFSET", *names)]


class _BufferView(Resource, DLPackArray):
    """The base of matrices and vectors: a typed view of an MTLBuffer."""

    _descriptor: ClassVar[Any]
    _constructor: ClassVar[Any]
    _layout_ids: ClassVar[list[int]]

    device: Property[MTLDevice] = Property(None, "The device that holds the data.")
    data_type = Property(MPSDataType, "The type of each element.")
    offset = Property(int, "Where the data starts in the buffer, in bytes.")
    data: Property[MTLBuffer] = Property(None, "The underlying buffer.")

    def _make(self, owner: int, offset: object, descriptor: object, name: str = "descriptor") -> None:
        struct = instance(self._name, name, descriptor, self._descriptor)._struct()
        self._create(self._constructor, owner, integer(self._name, "offset", offset), struct)

    def _make_permanent(self, args: Sequence[object], kwargs: dict[str, object]) -> None:
        if kwargs.get("buffer") is None and not (args and isinstance(args[0], MTLBuffer)):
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

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of what numpy() returns."""
        return DTYPES[self.data_type]

    @classmethod
    def _holding(cls, device: int, struct: Any, values: Array) -> Self:
        """Create one with a copy of the values. A Python descriptor would cost more than a small copy."""
        view = cls.__new__(cls)
        view._create(cls._constructor, device, 0, struct)
        view._fill(values)
        return view

    def _buffer(self) -> MTLBuffer:
        """`data`, without asking the C library for its class."""
        buffer: MTLBuffer = get_object(self._handle, lib.MPSNN_PROPERTY_DATA, MTLBuffer)
        return buffer

    def _fill(self, values: Array) -> None:
        self._buffer()._write(0, values)

    def _read(self) -> Array:
        """Return a copy of the elements. A first axis of size 1 is dropped."""
        wait(lib.mpsnn_wait_readable, [self._handle], 1)
        data_type, offset, *layout = get_uints(self._handle, self._layout_ids)
        dtype, axes = DTYPES[data_type], (len(layout) + 1) // 2
        shape, steps = layout[:axes], (*layout[axes:], dtype.itemsize)
        values: Array = np.ndarray(shape, dtype, self._buffer()._peek(), offset, steps)
        return np.array(values[0] if shape[0] == 1 else values, order="C")

    __array__ = as_array


class MPSMatrix(_BufferView):
    """A row-major matrix, or a batch of matrices, in a buffer."""

    _descriptor, _constructor = MPSMatrixDescriptor, lib.mpsnn_matrix_create
    _layout_ids = _layout_ids_of("MATRICES", "ROWS", "COLUMNS", "MATRIX_BYTES", "ROW_BYTES")
    _repr_names = ("rows", "columns", "data_type")

    rows = _Size(int, "The number of rows in each matrix.")
    columns = _Size(int, "The number of columns in each matrix.")
    matrices = Property(int, "The number of matrices in the batch.")
    row_bytes = Property(int, "The stride between rows, in bytes.")
    matrix_bytes = Property(int, "The stride between matrices, in bytes.")

    @overload
    def __init__(self, device: MTLDevice, descriptor: MPSMatrixDescriptor) -> None: ...
    @overload
    def __init__(self, buffer: MTLBuffer, descriptor: MPSMatrixDescriptor) -> None: ...
    @overload
    def __init__(self, buffer: MTLBuffer, offset: int, descriptor: MPSMatrixDescriptor) -> None: ...
    def __init__(self, *args: object, **kwargs: object) -> None:
        """Create a matrix of zeros on a device, or a view of an existing buffer.

        Mirrors ``initWithDevice:descriptor:``, ``initWithBuffer:descriptor:`` and its overload with an offset.
        """
        self._make_permanent(args, kwargs)

    @staticmethod
    def from_numpy(device: MTLDevice, values: Array) -> "MPSMatrix":
        """Create a tightly packed matrix that holds a copy of the array, in the same dtype."""
        shapes = {2: "(rows, columns)", 3: "(matrices, rows, columns)"}
        values = array("MPSMatrix.from_numpy", "values", values, shapes, DATA_TYPES)
        handle, data_type = device_handle("MPSMatrix.from_numpy", device), DATA_TYPES[values.dtype]
        matrices, rows, columns = (1, *values.shape)[-3:]
        row_bytes = _row_bytes(columns, data_type)[0]
        fields = (rows, columns, matrices, row_bytes, rows * row_bytes, data_type)
        return MPSMatrix._holding(handle, ffi.new("mpsnn_matrix_descriptor *", fields), values)

    @staticmethod
    def from_dlpack(device: MTLDevice, tensor: object, *, copy: bool | None = None) -> "MPSMatrix":
        """Like from_numpy(), for any DLPack tensor. It shares the tensor's memory if the layout allows."""
        return import_one(MPSMatrix, lib.MPSNN_DLPACK_TO_MATRIX, device, tensor, copy)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of what numpy() returns."""
        return (self.matrices, self.rows, self.columns)[self.matrices == 1 :]

    def numpy(self) -> Array:
        """Return a (rows, columns) or (matrices, rows, columns) copy. Waits for the work that writes it."""
        return self._read()


class MPSVector(_BufferView):
    """A vector, or a batch of vectors, in a buffer."""

    _descriptor, _constructor = MPSVectorDescriptor, lib.mpsnn_vector_create
    _layout_ids = _layout_ids_of("VECTORS", "LENGTH", "VECTOR_BYTES")
    _repr_names = ("length", "data_type")

    length = Property(int, "The number of elements in each vector.")
    vectors = Property(int, "The number of vectors in the batch.")
    vector_bytes = Property(int, "The stride between vectors, in bytes.")

    @overload
    def __init__(self, device: MTLDevice, descriptor: MPSVectorDescriptor) -> None: ...
    @overload
    def __init__(self, buffer: MTLBuffer, descriptor: MPSVectorDescriptor) -> None: ...
    @overload
    def __init__(self, buffer: MTLBuffer, offset: int, descriptor: MPSVectorDescriptor) -> None: ...
    def __init__(self, *args: object, **kwargs: object) -> None:
        """Create a vector of zeros on a device, or a view of an existing buffer.

        Mirrors ``initWithDevice:descriptor:``, ``initWithBuffer:descriptor:`` and its overload with an offset.
        """
        self._make_permanent(args, kwargs)

    @staticmethod
    def from_numpy(device: MTLDevice, values: Array) -> "MPSVector":
        """Create a tightly packed vector that holds a copy of the array, in the same dtype."""
        values = array("MPSVector.from_numpy", "values", values, {1: "(length,)", 2: "(vectors, length)"}, DATA_TYPES)
        handle, data_type = device_handle("MPSVector.from_numpy", device), DATA_TYPES[values.dtype]
        vectors, length = (1, *values.shape)[-2:]
        fields = (length, vectors, _row_bytes(length, data_type)[0], data_type)
        return MPSVector._holding(handle, ffi.new("mpsnn_vector_descriptor *", fields), values)

    @staticmethod
    def from_dlpack(device: MTLDevice, tensor: object, *, copy: bool | None = None) -> "MPSVector":
        """Like from_numpy(), for any DLPack tensor. It shares the tensor's memory if the layout allows."""
        return import_one(MPSVector, lib.MPSNN_DLPACK_TO_VECTOR, device, tensor, copy)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of what numpy() returns."""
        return (self.vectors, self.length)[self.vectors == 1 :]

    def numpy(self) -> Array:
        """Return a (length,) or (vectors, length) copy. Waits for the work that writes the vector."""
        return self._read()


class MPSTemporaryMatrix(MPSMatrix):
    """A matrix that is valid in one command buffer only. Its memory is reused after its last read."""

    read_count = read_count_property()

    def __init__(self, command_buffer: MTLCommandBuffer, matrix_descriptor: MPSMatrixDescriptor) -> None:
        """Mirrors ``temporaryMatrixWithCommandBuffer:matrixDescriptor:``."""
        self._make(commands_handle(self._name, command_buffer), 0, matrix_descriptor, "matrix_descriptor")

    @staticmethod
    def prefetch_storage(
        command_buffer: MTLCommandBuffer, matrix_descriptor_list: Sequence[MPSMatrixDescriptor]
    ) -> None:
        """Hint at upcoming temporaries. Mirrors ``prefetchStorageWithCommandBuffer:matrixDescriptorList:``."""
        where = "MPSTemporaryMatrix.prefetch_storage"
        prefetch(where, command_buffer, "matrix_descriptor_list", matrix_descriptor_list, MPSMatrixDescriptor)


class MPSTemporaryVector(MPSVector):
    """A vector that is valid in one command buffer only. Its memory is reused after its last read."""

    read_count = read_count_property()

    def __init__(self, command_buffer: MTLCommandBuffer, descriptor: MPSVectorDescriptor) -> None:
        """Mirrors ``temporaryVectorWithCommandBuffer:descriptor:``."""
        self._make(commands_handle(self._name, command_buffer), 0, descriptor)

    @staticmethod
    def prefetch_storage(command_buffer: MTLCommandBuffer, descriptor_list: Sequence[MPSVectorDescriptor]) -> None:
        """Hint at upcoming temporaries. Mirrors ``prefetchStorageWithCommandBuffer:descriptorList:``."""
        where = "MPSTemporaryVector.prefetch_storage"
        prefetch(where, command_buffer, "descriptor_list", descriptor_list, MPSVectorDescriptor)
