"""Image and state nodes: what filter nodes read and produce."""

from typing import TYPE_CHECKING, Any

from .._core.allocators import HasAllocator, MPSImageAllocator
from .._ffi.library import lib
from .._ffi.object import NativeObject, Property, existing_wrapper, get_object, uint_result
from .._ffi.repr import UserProtocol
from ..enums import MPSImageFeatureChannelFormat

if TYPE_CHECKING:
    from .base import MPSNNFilterNode


def attribute_owners(handles: list[int]) -> list[object]:
    """What holds the Python attributes of these ports: an input's own wrapper, and else its filter node's.

    It releases the handles, and makes no wrapper, since a long chain of them would be too deep for recursion.
    """
    producers = [uint_result(lib.mpsnn_get_object, node_handle, lib.MPSNN_PROPERTY_PRODUCER) for node_handle in handles]
    found = [
        existing_wrapper(producer or node_handle) for node_handle, producer in zip(handles, producers, strict=True)
    ]
    held = [*handles, *filter(None, producers)]
    lib.mpsnn_release_all(held, len(held))
    return found


class MPSHandle(UserProtocol):
    """Names an input or an export of a graph. Any Python object will do as well."""

    def label(self) -> str | None:
        """A description for people. Mirrors ``label``."""
        return None


class _DataNode(NativeObject):
    """A port keeps its filter node alive. The node keeps only the port's attributes, so that there is no cycle."""

    __slots__ = ("_producer",)
    _producer: "MPSNNFilterNode | None"
    _user_handle: object = None

    synchronize_resource = Property(
        bool, "Whether an encode that exports it synchronizes it for the CPU.", writable=True
    )

    def _attach(self, handle: int) -> None:
        self._producer = node = get_object(handle, lib.MPSNN_PROPERTY_PRODUCER)
        if node is not None and handle in node._output_attributes:
            self.__dict__ = node._output_attributes[handle]
            return
        super()._attach(handle)
        if node is not None:
            node._output_attributes[handle] = self.__dict__

    def _repr_values(self) -> dict[str, object]:
        own = {"handle": self._user_handle, "of": self._producer}
        return {name: value for name, value in own.items() if value is not None} | super()._repr_values()

    @property
    def handle(self) -> Any:
        """Any object, by which a graph lists this node. Mirrors ``handle``."""
        return self._user_handle

    @handle.setter
    def handle(self, value: Any) -> None:
        self._user_handle = value


class MPSNNImageNode(_DataNode, HasAllocator):
    """The place of an image in a graph: an input, or a filter's result."""

    format = Property(
        MPSImageFeatureChannelFormat,
        "What it is rounded to; NONE takes the graph's. Later nodes copy it.",
        writable=True,
    )
    export_from_graph = Property(bool, "Whether an encode adds it to `intermediate_images`.", writable=True)
    stop_gradient = Property(bool, "Whether training_graph() stops short of its producer.", writable=True)

    def __init__(self, handle: object = None) -> None:
        """Make an input. Mirrors ``initWithHandle:`` and ``nodeWithHandle:``."""
        self._create(lib.mpsnn_image_node_create)
        self._user_handle = handle

    @classmethod
    def exported_node(cls, handle: object = None) -> "MPSNNImageNode":
        """Make an input that is also exported. Mirrors ``exportedNodeWithHandle:``."""
        node = cls(handle)
        node.export_from_graph = True
        return node

    @property
    def image_allocator(self) -> MPSImageAllocator:
        """What makes it when it is exported: temporaries, unless you set another. Mirrors ``imageAllocator``."""
        return self._allocator()

    @image_allocator.setter
    def image_allocator(self, allocator: MPSImageAllocator) -> None:
        self._set_allocator("image_allocator", allocator)


class MPSNNStateNode(_DataNode):
    """The place of a state in a graph."""

    _how_to_get = "take a filter node's result_state"

    export_from_graph = Property(bool, "Whether an encode adds it to `destination_states`.", writable=True)


class MPSNNGradientStateNode(MPSNNStateNode):
    """What a forward node leaves for its gradient node."""


class MPSNNBinaryGradientStateNode(MPSNNStateNode):
    """What a forward node with two sources leaves for its gradient nodes."""


class MPSNNMultiaryGradientStateNode(MPSNNStateNode):
    """What a forward node with any number of sources leaves for its gradient nodes."""
