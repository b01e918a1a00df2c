"""MTLBuffer."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .._ffi.arguments import Array, integers, require_readable_as, wrong_type
from .._ffi.library import check, ffi, lib, wait
from .._ffi.object import NativeObject, Property
from ..enums import MTLStorageMode
from ..errors import MPSValueError
from ..structs import NSRange
from .resource import as_array


class MTLBuffer(NativeObject):
    """Untyped memory of a device."""

    _how_to_get = "call device.new_buffer()"
    _repr_names = ("length", "storage_mode")
    _unsupported_dtype: np.dtype[Any] | None = None

    length = Property(int, "Its size in bytes.")
    storage_mode = Property(MTLStorageMode, "Whether the CPU shares it, has a copy of it, or cannot reach it.")

    def contents(self) -> memoryview:
        """The CPU's side, as writable bytes that keep the buffer alive. Mirrors ``contents``.

        They show the results of finished work, and work sees what was written to them before its commit. On a GPU
        with memory of its own that takes time in each commit that uses the buffer, for as long as the view lives.
        """
        start, length, handle = ffi.new("void **"), ffi.new("size_t *"), ffi.cast("mpsnn_handle", self._handle)
        if status := lib.mpsnn_buffer_map(handle, start, length):
            check(status)
        mapping = ffi.gc(handle, lib.mpsnn_buffer_unmap)
        # This destructor does nothing but hold the two, and it runs no Python, in which Ctrl-C would be lost.
        pointer = ffi.gc(start[0], {0: (self, mapping)}.get)
        return memoryview(ffi.buffer(pointer, length[0]))

    def _peek(self) -> Any:
        """Its bytes, to be copied at once. Unlike contents(), this costs later commits nothing."""
        start, length = ffi.new("void **"), ffi.new("size_t *")
        check(lib.mpsnn_buffer_peek(self._handle, start, length))
        return ffi.buffer(start[0], length[0])

    def _write(self, offset: int, values: Array) -> None:
        check(lib.mpsnn_buffer_write(self._handle, offset, ffi.from_buffer(values.ravel()), values.nbytes))

    def numpy(self, dtype: DTypeLike = np.float32) -> Array:
        """A flat copy of its bytes, taken as `dtype`. Waits for the work that writes it."""
        where = "MTLBuffer.numpy"
        try:
            element = np.dtype(dtype)
        except (TypeError, ValueError):
            element = np.dtype(object)
        if element.kind not in "biufc":
            raise wrong_type(where, "dtype", dtype, "a NumPy type of numbers")
        if element != np.uint8:
            require_readable_as(where, "the buffer", self, element)
        if self.length % element.itemsize:
            raise MPSValueError(
                f"{where}: dtype is {element}; its {element.itemsize} bytes must divide the length {self.length}"
            )
        wait(lib.mpsnn_wait_readable, [self._handle], 1)
        return np.frombuffer(self._peek(), element).copy()

    __array__ = as_array

    def did_modify_range(self, range: NSRange | tuple[int, int]) -> None:
        """Say that the CPU wrote these bytes, so that their upload can start at once. Mirrors ``didModifyRange:``."""
        check(
            lib.mpsnn_buffer_did_modify(self._handle, *integers("MTLBuffer.did_modify_range", "range", range, NSRange))
        )
