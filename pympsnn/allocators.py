"""MPSImageAllocator, and the two allocators that MPS provides."""

import abc
from typing import TYPE_CHECKING

from ._arguments import integer, wrong_type
from ._object import commands_of
from .batches import MPSImageBatch
from .commands import MTLCommandBuffer
from .errors import MPSUnsupportedError
from .image import MPSImage, MPSTemporaryImage
from .image_descriptor import MPSImageDescriptor

if TYPE_CHECKING:
    from .kernel import MPSKernel


class MPSImageAllocator(abc.ABC):
    """Makes the images that a kernel writes."""

    @abc.abstractmethod
    def image(
        self, command_buffer: MTLCommandBuffer, image_descriptor: MPSImageDescriptor, kernel: "MPSKernel"
    ) -> MPSImage:
        """Make one image. Mirrors ``imageForCommandBuffer:imageDescriptor:kernel:``."""

    def image_batch(
        self,
        command_buffer: MTLCommandBuffer,
        image_descriptor: MPSImageDescriptor,
        kernel: "MPSKernel",
        count: int,
    ) -> MPSImageBatch:
        """Make several, by default one at a time.

        Mirrors ``imageBatchForCommandBuffer:imageDescriptor:kernel:count:``.
        """
        total = integer(f"{type(self).__name__}.image_batch", "count", count)
        return MPSImageBatch(self.image(command_buffer, image_descriptor, kernel) for _ in range(total))


class _DefaultAllocator(MPSImageAllocator):
    def __init__(self, *, is_temporary: bool) -> None:
        self.is_temporary = is_temporary

    def image(
        self, command_buffer: MTLCommandBuffer, image_descriptor: MPSImageDescriptor, kernel: "MPSKernel"
    ) -> MPSImage:
        commands_of("MPSImageAllocator.image", command_buffer)
        if self.is_temporary:
            return MPSTemporaryImage(command_buffer, image_descriptor)
        return MPSImage(command_buffer.device, image_descriptor)

    def __repr__(self) -> str:
        return f"{'MPSTemporaryImage' if self.is_temporary else 'MPSImage'}.default_allocator()"


_DEFAULTS = (_DefaultAllocator(is_temporary=False), _DefaultAllocator(is_temporary=True))


def default_allocator(*, is_temporary: bool) -> MPSImageAllocator:
    return _DEFAULTS[is_temporary]


def makes_temporaries(where: str, name: str, allocator: object) -> bool:
    """Which of the default allocators this is. A graph takes no other."""
    if isinstance(allocator, _DefaultAllocator):
        return allocator.is_temporary
    if not isinstance(allocator, MPSImageAllocator):
        raise wrong_type(where, name, allocator, "an MPSImageAllocator")
    raise MPSUnsupportedError(f"{where}: {name} is {allocator!r}; a graph takes {_DEFAULTS[0]} or {_DEFAULTS[1]}")
