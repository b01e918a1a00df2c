"""The base class and helpers of images, matrices, vectors and states."""

from typing import Any

from numpy.typing import DTypeLike

from .._ffi.arguments import Array, instance, items
from .._ffi.library import check, lib
from .._ffi.object import NativeObject, Property, commands_handle, get_uint
from ..errors import MPSValueError
from .commands import MTLCommandBuffer


class Resource(NativeObject):
    def synchronize(self, command_buffer: MTLCommandBuffer) -> None:
        """Encode a copy of managed storage back to the CPU.

        Reads work without this call. On a discrete GPU it saves the read a separate download.
        Mirrors ``synchronizeOnCommandBuffer:``.
        """
        check(lib.mpsnn_synchronize(commands_handle(f"{self._name}.synchronize", command_buffer), [self._handle], 1))

    def resource_size(self) -> int:
        """Return the size of the storage in bytes. Mirrors ``resourceSize``."""
        return get_uint(self._handle, lib.MPSNN_PROPERTY_RESOURCE_SIZE)


def read_count_property() -> Property[int]:
    return Property(int, "How many more encodes may read the temporary. At 0 its memory is freed.", writable=True)


def as_array(self: Any, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
    """Implements `__array__` for a class that has numpy()."""
    if copy is False:
        raise MPSValueError(f"{type(self).__name__}: copy is False; its values can only be read as a copy")
    values: Array = self.numpy()
    return values if dtype is None else values.astype(dtype, copy=False)


def prefetch(where: str, command_buffer: object, name: str, descriptors: object, kind: Any) -> None:
    """Tell a command buffer the total size of the temporaries that the descriptors describe."""
    total = sum(instance(where, f"an entry of {name}", each, kind)._bytes() for each in items(where, name, descriptors))
    check(lib.mpsnn_command_buffer_prefetch(commands_handle(where, command_buffer), min(total, 2**64 - 1)))
