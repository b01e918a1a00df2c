"""Copies between matrices, and between matrices and images."""

from collections.abc import Sequence
from typing import Any, overload

import numpy as np

from .._core.batches import handles_of
from .._core.image import MPSImage
from .._core.matrix import MPSMatrix, MPSVector
from .._ffi.arguments import bind, boolean, instance, integer, integers, member
from .._ffi.library import check, ffi, lib
from .._ffi.members import StrictAttributes
from .._ffi.object import Property, commands_handle, device_handle, handle_of, optional_handle
from .._metal.commands import MTLCommandBuffer
from .._metal.device import MTLDevice
from ..enums import MPSDataLayout
from ..errors import MPSValueError
from ..structs import MPSMatrixCopyOffsets
from .base import MatrixKernel, origin_property, repeated_handles_of

_NO_OFFSETS = MPSMatrixCopyOffsets(0, 0, 0, 0)
_UINT32_MAX = 2**32 - 1
_WORDS = ffi.sizeof("mpsnn_matrix_copy") // 8  # of which the first two are the handles


class MPSMatrixCopyDescriptor(StrictAttributes):
    """A list of block copies. They run in any order, so no destination block may overlap any other block."""

    _count, _offset = 1, 0
    _offset_vector: MPSVector | None = None
    _array: Any = None  # the mpsnn_matrix_copy of each operation, once all are set

    @overload
    def __init__(
        self, source_matrix: MPSMatrix, destination_matrix: MPSMatrix, offsets: Sequence[int] = _NO_OFFSETS
    ) -> None: ...
    @overload
    def __init__(self, device: MTLDevice, count: int) -> None: ...
    @overload
    def __init__(
        self,
        source_matrices: Sequence[MPSMatrix],
        destination_matrices: Sequence[MPSMatrix],
        offset_vector: MPSVector | None = None,
        offset: int = 0,
    ) -> None: ...
    def __init__(self, *args: object, **kwargs: object) -> None:
        """Describe one copy, reserve `count` copies for set_copy_operation(), or describe a list of copies.

        `offset_vector` holds four uint32 offsets for each copy, starting `offset` bytes in.
        Mirrors ``descriptorWithSourceMatrix:destinationMatrix:offsets:``, ``initWithDevice:count:`` and
        ``initWithSourceMatrices:destinationMatrices:offsetVector:offset:``.
        """
        where, first = type(self).__name__, args[0] if args else None
        self._operations: dict[int, tuple[MPSMatrix, MPSMatrix, tuple[int, ...]]] = {}
        if isinstance(first, MTLDevice) or kwargs.get("device") is not None:
            given = bind(where, args, ("device", "count"), kwargs)
            device_handle(where, given["device"])
            self._count = integer(where, "count", given["count"], 1, _UINT32_MAX)
        elif isinstance(first, Sequence) or kwargs.get("source_matrices") is not None:
            order = ("source_matrices", "destination_matrices", "offset_vector", "offset")
            self._set_all(where, **bind(where, args, order, kwargs))
        else:
            given = bind(where, args, ("source_matrix", "destination_matrix", "offsets"), kwargs)
            source, destination, offsets = given.values()
            self.set_copy_operation(0, source, destination, _NO_OFFSETS if offsets is None else offsets)

    def _set_all(
        self, where: str, source_matrices: Any, destination_matrices: Any, offset_vector: Any, offset: object
    ) -> None:
        sources = repeated_handles_of(where, "source_matrices", source_matrices, "MPSMatrix")
        destinations = repeated_handles_of(where, "destination_matrices", destination_matrices, "MPSMatrix")
        if not 0 < len(destinations) == len(sources):
            raise MPSValueError(
                f"{where}: source_matrices has {len(sources)} entries and destination_matrices {len(destinations)}; "
                "they must have as many, and at least one"
            )
        self._count, self._listed = len(sources), (*source_matrices, *destination_matrices)  # to keep them alive
        words = np.zeros((len(sources), _WORDS), np.uint64)  # a gather lists thousands, which cffi would fill slowly
        words[:, 0], words[:, 1] = sources, destinations
        self._array = ffi.from_buffer("mpsnn_matrix_copy[]", words)
        optional_handle(where, "offset_vector", offset_vector, "MPSVector")
        self._offset_vector, self._offset = offset_vector, 0 if offset is None else integer(where, "offset", offset)

    def set_copy_operation(
        self, index: int, source_matrix: MPSMatrix, destination_matrix: MPSMatrix, offsets: Sequence[int] = _NO_OFFSETS
    ) -> None:
        """Set one copy. The offsets count rows and columns of the matrices as stored, before any transposition.

        Mirrors ``setCopyOperationAtIndex:sourceMatrix:destinationMatrix:offsets:``.
        """
        where = type(self).__name__
        a, b, at = operation = (
            instance(where, "source_matrix", source_matrix, MPSMatrix),
            instance(where, "destination_matrix", destination_matrix, MPSMatrix),
            integers(where, "offsets", offsets, MPSMatrixCopyOffsets, highest=_UINT32_MAX),
        )
        self._operations[place := integer(where, "index", index, 0, self._count - 1)] = operation
        if self._array is not None:
            self._array[place] = (a._handle, b._handle, *at)

    def _copies(self, where: str) -> Any:
        if self._array is not None:
            return self._array
        try:
            operations = [self._operations[index] for index in range(self._count)]
        except KeyError as index:
            raise MPSValueError(
                f"{where}: operation {index} of copy_descriptor was never set; call set_copy_operation() for each"
            ) from None
        self._array = ffi.new("mpsnn_matrix_copy[]", [(a._handle, b._handle, *at) for a, b, at in operations])
        return self._array

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self._count}>"


class MPSMatrixCopy(MatrixKernel):
    """Copies equally sized blocks between matrices of one data type, which may be any type."""

    _repr_names = ("copy_rows", "copy_columns")

    copy_rows = Property(int, "The rows of each block, before any transposition.")
    copy_columns = Property(int, "The columns of each block, before any transposition.")
    sources_are_transposed = Property(bool, "Whether the source blocks are stored transposed.")
    destinations_are_transposed = Property(bool, "Whether the destination blocks are written transposed.")

    def __init__(
        self,
        device: MTLDevice,
        copy_rows: int,
        copy_columns: int,
        sources_are_transposed: bool = False,
        destinations_are_transposed: bool = False,
    ) -> None:
        """Mirrors ``initWithDevice:copyRows:copyColumns:sourcesAreTransposed:destinationsAreTransposed:``."""
        where = self._name
        self._make(
            device,
            rows=integer(where, "copy_rows", copy_rows),
            columns=integer(where, "copy_columns", copy_columns),
            transposes=[
                boolean(where, "sources_are_transposed", sources_are_transposed),
                boolean(where, "destinations_are_transposed", destinations_are_transposed),
            ],
        )

    def encode(
        self,
        command_buffer: MTLCommandBuffer,
        copy_descriptor: MPSMatrixCopyDescriptor,
        row_permute_indices: MPSVector | None = None,
        row_permute_offset: int = 0,
        column_permute_indices: MPSVector | None = None,
        column_permute_offset: int = 0,
    ) -> None:
        """Encode the copies. With uint32 indices, row or column i goes to `indices[offset + i]` of the block.

        Mirrors ``encodeToCommandBuffer:copyDescriptor:`` and its overload with permutations.
        """
        where = f"{self._name}.encode"
        descriptor = instance(where, "copy_descriptor", copy_descriptor, MPSMatrixCopyDescriptor)
        vectors = {
            "offsets": optional_handle(where, "offset_vector", descriptor._offset_vector, "MPSVector"),
            "offsets_byte_offset": descriptor._offset,
            "row_order": optional_handle(where, "row_permute_indices", row_permute_indices, "MPSVector"),
            "row_order_start": integer(where, "row_permute_offset", row_permute_offset),
            "column_order": optional_handle(where, "column_permute_indices", column_permute_indices, "MPSVector"),
            "column_order_start": integer(where, "column_permute_offset", column_permute_offset),
        }
        copies, struct = descriptor._copies(where), ffi.new("mpsnn_copy_vectors *", vectors)
        check(
            lib.mpsnn_matrix_copy_encode(
                self._handle, commands_handle(where, command_buffer), copies, len(copies), struct
            )
        )


class _ImageCopy(MatrixKernel):
    _repr_names = ("data_layout",)

    data_layout = Property(MPSDataLayout, "The order of an image's elements in its matrix row.")

    def __init__(
        self, device: MTLDevice, data_layout: MPSDataLayout = MPSDataLayout.FEATURE_CHANNELS_X_HEIGHT_X_WIDTH
    ) -> None:
        """Channels come first by default, as in Apple's API. Mirrors ``initWithDevice:dataLayout:``."""
        self._make(device, data_layout=member(self._name, "data_layout", data_layout, MPSDataLayout))

    def _copy(self, where: str, command_buffer: object, images: Any, name: str, matrix: object) -> None:
        commands, handle = commands_handle(where, command_buffer), handle_of(where, name, matrix, "MPSMatrix")
        check(lib.mpsnn_image_copy_encode(self._handle, commands, images, len(images), handle))


class MPSImageCopyToMatrix(_ImageCopy):
    """Flattens each image into one row of a matrix of the same element type."""

    destination_matrix_origin = origin_property("the matrix")
    destination_matrix_batch_index = Property(int, "Which matrix of a batch is written.", writable=True)

    def encode(self, command_buffer: MTLCommandBuffer, source_image: MPSImage, destination_matrix: MPSMatrix) -> None:
        """Encode a copy of every image that one MPSImage holds.

        Mirrors ``encodeToCommandBuffer:sourceImage:destinationMatrix:``.
        """
        where = f"{self._name}.encode"
        image = handle_of(where, "source_image", source_image, "MPSImage")
        self._copy(where, command_buffer, [image], "destination_matrix", destination_matrix)

    def encode_batch(
        self, command_buffer: MTLCommandBuffer, source_images: Sequence[MPSImage], destination_matrix: MPSMatrix
    ) -> None:
        """Encode the copy of a batch. Mirrors ``encodeBatchToCommandBuffer:sourceImages:destinationMatrix:``."""
        where = f"{self._name}.encode_batch"
        images = handles_of(where, "source_images", source_images, "MPSImage")
        self._copy(where, command_buffer, images, "destination_matrix", destination_matrix)


class MPSMatrixCopyToImage(_ImageCopy):
    """Copies each row of a matrix into an image of the same element type."""

    source_matrix_origin = origin_property("the matrix")
    source_matrix_batch_index = Property(int, "Which matrix of a batch is read.", writable=True)

    def encode(self, command_buffer: MTLCommandBuffer, source_matrix: MPSMatrix, destination_image: MPSImage) -> None:
        """Encode a copy into every image that one MPSImage holds.

        Mirrors ``encodeToCommandBuffer:sourceMatrix:destinationImage:``.
        """
        where = f"{self._name}.encode"
        image = handle_of(where, "destination_image", destination_image, "MPSImage")
        self._copy(where, command_buffer, [image], "source_matrix", source_matrix)

    def encode_batch(
        self, command_buffer: MTLCommandBuffer, source_matrix: MPSMatrix, destination_images: Sequence[MPSImage]
    ) -> None:
        """Encode the copy into a batch. Mirrors ``encodeBatchToCommandBuffer:sourceMatrix:destinationImages:``."""
        where = f"{self._name}.encode_batch"
        images = handles_of(where, "destination_images", destination_images, "MPSImage")
        self._copy(where, command_buffer, images, "source_matrix", source_matrix)
