"""MPSImageAllocator, and the two allocators that MPS provides."""

import abc
from typing import TYPE_CHECKING

from ._arguments import instance, integer, wrong_type
from ._object import commands_of
from .batches import MPSImageBatch
from .commands import MTLCommandBuffer
from .errors import MPSUnsupportedError
from .image import MPSImage, create_images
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
        return self.image_batch(command_buffer, image_descriptor, kernel, 1)[0]

    def image_batch(
        self, command_buffer: MTLCommandBuffer, image_descriptor: MPSImageDescriptor, kernel: "MPSKernel", count: int
    ) -> MPSImageBatch:
        where = "MPSImageAllocator"
        commands, device = commands_of(where, command_buffer), command_buffer.device
        owner = commands if self.is_temporary else device._handle
        struct = instance(where, "image_descriptor", image_descriptor, MPSImageDescriptor)._struct()
        return MPSImageBatch._owning(create_images(owner, struct, integer(where, "count", count)))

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
