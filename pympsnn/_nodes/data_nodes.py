"""Image nodes and state nodes, which stand for the data that flows between filter nodes."""

from typing import TYPE_CHECKING, Any, TypeAlias

from .._core.allocators import HasAllocator, MPSImageAllocator
from .._ffi.library import lib
from .._ffi.object import NativeObject, Property, get_object
from .._ffi.protocols import UserProtocol
from ..enums import MPSImageFeatureChannelFormat

if TYPE_CHECKING:
    from .base import MPSNNFilterNode

# Where an image comes from: its producer, or the image itself if it is an input.
Origin: TypeAlias = "MPSNNFilterNode | MPSNNImageNode"

_set = object.__setattr__  # faster than StrictAttributes.__setattr__


class MPSHandle(UserProtocol):
    """Names an input or an exported value of a graph. Any other Python object can serve as a handle too."""

    def label(self) -> str | None:
        """Return a readable description. Mirrors ``label``."""
        return None


class _DataNode(NativeObject):
    """An image node or a state node.

    It keeps its producer alive. The producer keeps only the data node's `__dict__`, so there is no reference cycle.
    """

    __slots__ = ("_producer",)
    _producer: "MPSNNFilterNode | None"
    _user_handle: object = None

    synchronize_resource = Property(bool, "Whether exporting also synchronizes the data for the CPU.", writable=True)

    def _attach(self, handle: int) -> None:
        attributes = self.__dict__
        # A producer that wraps its own result puts itself here, to save the question.
        node = attributes.pop("_producer", None) or get_object(handle, lib.MPSNN_PROPERTY_PRODUCER)
        _set(self, "_producer", node)
        if node is None:
            super()._attach(handle)
        elif handle in (outputs := node._output_attributes):
            _set(self, "__dict__", outputs[handle])
        else:
            if "_allocator_hook" not in attributes:
                super()._attach(handle)
            outputs[handle] = attributes

    def _repr_values(self) -> dict[str, object]:
        own = {"handle": self._user_handle, "of": self._producer}
        return {name: value for name, value in own.items() if value is not None} | super()._repr_values()

    @property
    def handle(self) -> Any:
        """Any object. A graph identifies its inputs and exports by their handles. Mirrors ``handle``."""
        return self._user_handle

    @handle.setter
    def handle(self, value: Any) -> None:
        self._user_handle = value


class MPSNNImageNode(_DataNode, HasAllocator):
    """A symbolic image in a graph: an input, or the result of a filter node."""

    # As an origin, an image reads nothing.
    _origins: "tuple[Origin, ...]" = ()
    _forward_node: "MPSNNFilterNode | None" = None

    format = Property(
        MPSImageFeatureChannelFormat,
        "The format that the image is rounded to. NONE means the graph's format. Nodes created from it inherit it.",
        writable=True,
    )
    export_from_graph = Property(bool, "Whether an encode appends it to `intermediate_images`.", writable=True)
    stop_gradient = Property(bool, "Whether training_graph() stops here, like detach().", writable=True)

    def __init__(self, handle: object = None) -> None:
        """Create an input. Mirrors ``initWithHandle:`` and ``nodeWithHandle:``."""
        self._create(lib.mpsnn_image_node_create)
        self._user_handle = handle

    @classmethod
    def exported_node(cls, handle: object = None) -> "MPSNNImageNode":
        """Create an input that is also exported. Mirrors ``exportedNodeWithHandle:``."""
        node = cls(handle)
        node.export_from_graph = True
        return node

    @property
    def image_allocator(self) -> MPSImageAllocator:
        """The allocator for an export. The default creates temporary images, which numpy() cannot read.

        Mirrors ``imageAllocator``.
        """
        return self._allocator()

    @image_allocator.setter
    def image_allocator(self, allocator: MPSImageAllocator) -> None:
        self._set_allocator("image_allocator", allocator)


def image_of(origin: Origin) -> MPSNNImageNode:
    return origin if isinstance(origin, MPSNNImageNode) else origin.result_image


class MPSNNStateNode(_DataNode):
    """A symbolic state in a graph."""

    _how_to_get = "take a filter node's result_state"

    export_from_graph = Property(bool, "Whether an encode appends it to `destination_states`.", writable=True)


class MPSNNGradientStateNode(MPSNNStateNode):
    """What a forward node saves for its gradient node."""


class MPSNNBinaryGradientStateNode(MPSNNStateNode):
    """What a forward node with two sources saves for its gradient nodes."""


class MPSNNMultiaryGradientStateNode(MPSNNStateNode):
    """What a forward node with any number of sources saves for its gradient nodes."""
