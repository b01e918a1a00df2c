"""MPSState, and the gradient states whose contents are opaque."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from .._ffi.arguments import instance, integer
from .._ffi.library import lib
from .._ffi.object import Property, commands_handle, device_handle, label_property, uint_result, wrap_result
from .._metal.commands import MTLCommandBuffer
from .._metal.device import MTLDevice
from .._metal.resource import Resource, read_count_property
from .image_descriptor import MPSImageDescriptor

if TYPE_CHECKING:
    from .image import MPSImage
    from .kernel import MPSKernel


class MPSState(Resource):
    """Data besides images that a kernel reads or writes, such as labels, weights or tensors saved for backward."""

    _repr_names = ("resource_count", "is_temporary")

    resource_count = Property(int, "How many buffers and images the state holds.")
    read_count = read_count_property()
    is_temporary = Property(bool, "True if valid in one command buffer only. Otherwise read_count is 0.")
    label = label_property()

    def __init__(self, device: MTLDevice, buffer_size: int) -> None:
        """Create a permanent state with one buffer. Mirrors ``initWithDevice:bufferSize:``."""
        self._create(
            lib.mpsnn_state_create, device_handle(self._name, device), integer(self._name, "buffer_size", buffer_size)
        )

    @staticmethod
    def temporary_state(command_buffer: MTLCommandBuffer, buffer_size: int = 0) -> "MPSState":
        """Create a temporary state with one buffer, or with no buffer if the size is 0.

        Mirrors ``temporaryStateWithCommandBuffer:`` and ``temporaryStateWithCommandBuffer:bufferSize:``.
        """
        where = "MPSState.temporary_state"
        size = integer(where, "buffer_size", buffer_size)
        return wrap_result(lib.mpsnn_state_create, commands_handle(where, command_buffer), size)

    def buffer_size(self, index: int) -> int:
        """Return the size of the resource at the index, or 0 if it is not a buffer. Mirrors ``bufferSizeAtIndex:``."""
        return uint_result(lib.mpsnn_state_buffer_size, self._handle, integer("MPSState.buffer_size", "index", index))

    def destination_image_descriptor(
        self,
        source_images: "Sequence[MPSImage]",
        source_states: "Sequence[MPSState] | None" = None,
        for_kernel: "MPSKernel | None" = None,
        suggested_descriptor: MPSImageDescriptor | None = None,
    ) -> MPSImageDescriptor:
        """Let the state adjust the size of a kernel's result. MPSState itself returns the suggestion.

        Mirrors ``destinationImageDescriptorForSourceImages:sourceStates:forKernel:suggestedDescriptor:``.
        """
        where = f"{self._name}.destination_image_descriptor"
        return instance(where, "suggested_descriptor", suggested_descriptor, MPSImageDescriptor)


class _KernelState(MPSState):
    _how_to_get = "ask a kernel's result_state() or its encode for one, or export it from a graph"
    __init__ = Resource.__init__
    _keep_alive: object = None  # keeps the state's kernel, or its graph's Python objects, alive


class MPSNNGradientState(_KernelState):
    """What a forward kernel saves for its gradient kernel, like PyTorch's `ctx`."""


class MPSNNBinaryGradientState(_KernelState):
    """What a forward kernel with two sources saves for its gradient kernels."""


class MPSNNMultiaryGradientState(_KernelState):
    """What a forward kernel with any number of sources saves for its gradient kernels."""
