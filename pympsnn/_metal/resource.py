"""What images, matrices, vectors and states share."""

from typing import TYPE_CHECKING, Any

from numpy.typing import DTypeLike

from .._ffi.arguments import Array, instance, items
from .._ffi.library import check, lib
from .._ffi.object import NativeObject, Property, commands_handle, get_uint
from ..errors import MPSValueError

if TYPE_CHECKING:
    from .commands import MTLCommandBuffer


class Resource(NativeObject):
    def synchronize(self, command_buffer: "MTLCommandBuffer") -> None:
        """Encode the copy of managed storage back to the CPU. Mirrors ``synchronizeOnCommandBuffer:``.

        No read needs it, but on a GPU with memory of its own it spares the read a download.
        """
        check(lib.mpsnn_synchronize(commands_handle(f"{self._name}.synchronize", command_buffer), [self._handle], 1))

    def resource_size(self) -> int:
        """How many bytes its storage takes. Mirrors ``resourceSize``."""
        return get_uint(self._handle, lib.MPSNN_PROPERTY_RESOURCE_SIZE)


def read_count_property() -> Property[int]:
    return Property(int, "How many more encodes may read it. At 0 its contents are gone.", writable=True)


def as_array(self: Any, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
    """`__array__`, for a class with numpy()."""
    if copy is False:
        raise MPSValueError(f"{type(self).__name__}: copy is False; its values can only be read as a copy")
    values: Array = self.numpy()
    return values if dtype is None else values.astype(dtype, copy=False)


def prefetch(where: str, command_buffer: object, name: str, descriptors: object, kind: Any) -> None:
    """Tell a command buffer the total size of the temporaries that these descriptors would make."""
    total = sum(instance(where, f"an entry of {name}", each, kind)._bytes() for each in items(where, name, descriptors))
    check(lib.mpsnn_command_buffer_prefetch(commands_handle(where, command_buffer), min(total, 2**64 - 1)))
