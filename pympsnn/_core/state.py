"""MPSState, and the gradient states that show nothing of what they hold."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from .._ffi.arguments import instance, integer
from .._ffi.library import lib
from .._ffi.object import Property, commands_handle, device_handle, label_property, uint_result, wrap_result
from .._metal.resource import Resource, read_count_property
from .image_descriptor import MPSImageDescriptor

if TYPE_CHECKING:
    from .._metal.commands import MTLCommandBuffer
    from .._metal.device import MTLDevice
    from .image import MPSImage
    from .kernel import MPSKernel


class MPSState(Resource):
    """What a kernel needs or leaves besides images. Subclasses say what it holds."""

    _repr_names = ("resource_count", "is_temporary")

    resource_count = Property(int, "How many buffers and images it holds.")
    read_count = read_count_property()
    is_temporary = Property(bool, "Whether it serves one command buffer only. If not, its read count is 0.")
    label = label_property()

    def __init__(self, device: "MTLDevice", buffer_size: int) -> None:
        """Make a permanent state with one buffer. Mirrors ``initWithDevice:bufferSize:``."""
        self._create(
            lib.mpsnn_state_create,
            device_handle(self._name, device),
            integer(self._name, "buffer_size", buffer_size),
        )

    @staticmethod
    def temporary_state(command_buffer: "MTLCommandBuffer", buffer_size: int = 0) -> "MPSState":
        """Make a temporary state with one buffer, or with none if the size is 0.

        Mirrors ``temporaryStateWithCommandBuffer:`` and ``temporaryStateWithCommandBuffer:bufferSize:``.
        """
        where = "MPSState.temporary_state"
        size = integer(where, "buffer_size", buffer_size)
        state: MPSState = wrap_result(lib.mpsnn_state_create, commands_handle(where, command_buffer), size)
        return state

    def buffer_size(self, index: int) -> int:
        """The bytes of the resource at that index, or 0 if it is no buffer. Mirrors ``bufferSizeAtIndex:``."""
        return uint_result(lib.mpsnn_state_buffer_size, self._handle, integer("MPSState.buffer_size", "index", index))

    def destination_image_descriptor(
        self,
        source_images: "Sequence[MPSImage]",
        source_states: "Sequence[MPSState] | None" = None,
        for_kernel: "MPSKernel | None" = None,
        suggested_descriptor: MPSImageDescriptor | None = None,
    ) -> MPSImageDescriptor:
        """The state's say in the size of a kernel's result. A plain state agrees with the suggestion.

        Mirrors ``destinationImageDescriptorForSourceImages:sourceStates:forKernel:suggestedDescriptor:``.
        """
        where = f"{self._name}.destination_image_descriptor"
        return instance(where, "suggested_descriptor", suggested_descriptor, MPSImageDescriptor)


class _KernelState(MPSState):
    _how_to_get = "ask a kernel's result_state() or its encode for one, or export it from a graph"
    __init__ = Resource.__init__
    _keep_alive: object = None  # the Python objects that its kernel refers to


class MPSNNGradientState(_KernelState):
    """What a forward kernel leaves for its gradient."""


class MPSNNBinaryGradientState(_KernelState):
    """What a forward kernel with two sources leaves for its gradients."""


class MPSNNMultiaryGradientState(_KernelState):
    """What a forward kernel with any number of sources leaves for its gradients."""
