"""Image, state and filter nodes."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, overload

from .._abi import ffi, lib, shielded
from .._arguments import merge, wrong_type
from .._object import (
    NativeObject,
    Property,
    borrow,
    get_object,
    handle_of,
    label_property,
    list_handles,
    new_handle,
    optional_handle,
    wrap,
    wrappers,
)
from ..allocators import MPSImageAllocator, default_allocator, makes_temporaries
from ..batches import handles_of
from ..enums import MPSImageFeatureChannelFormat, MPSNNTrainingStyle
from ..errors import MPSValueError
from ..padding import MPSNNDefaultPadding, MPSNNPadding, padding_value

GradientHandler = Callable[["MPSNNFilterNode", "MPSNNFilterNode | None", "MPSNNImageNode", "MPSNNImageNode"], object]


def _existing_wrappers(handles: list[int]) -> list[object]:
    """Gives the handles back. Wrappers hold what only Python knows, so each keeps those of its inputs alive."""
    found = [wrappers.get(handle) for handle in handles]
    lib.mpsnn_release_all(handles, len(handles))
    return found


class MPSHandle:
    """Names an input or an export of a graph. Any Python object will do as well."""

    def label(self) -> str | None:
        """A description for people. Mirrors ``label``."""
        return None


class _Port(NativeObject):
    _tag: object = None

    def _adopt(self, handle: int) -> None:
        super()._adopt(handle)
        self._producer = _existing_wrappers([new_handle(lib.mpsnn_get_object, handle, lib.MPSNN_PROPERTY_PRODUCER)])

    @property
    def handle(self) -> Any:
        """Any object, by which a graph lists this node. Mirrors ``handle``."""
        return self._tag

    @handle.setter
    def handle(self, value: Any) -> None:
        self._tag = value


class MPSNNImageNode(_Port):
    """The place of an image in a graph: an input, or a filter's result."""

    _shown = ("handle",)

    format = Property(
        MPSImageFeatureChannelFormat,
        "What it is rounded to; NONE takes the graph's. Later nodes copy it.",
        writable=True,
    )
    export_from_graph = Property(bool, "Whether an encode adds it to `intermediate_images`.", writable=True)
    synchronize_resource = Property(bool, "Whether an encode synchronizes it for the CPU.", writable=True)
    stop_gradient = Property(bool, "Whether training_graph() stops short of its producer.", writable=True)
    _image_is_temporary = Property(bool, "Which default allocator it has.", writable=True)

    def __init__(self, handle: object = None) -> None:
        """Make an input. Mirrors ``initWithHandle:`` and ``nodeWithHandle:``."""
        self._create(lib.mpsnn_image_node_create)
        self._tag = handle

    @classmethod
    def exported_node(cls, handle: object = None) -> "MPSNNImageNode":
        """Make an input that is also exported. Mirrors ``exportedNodeWithHandle:``."""
        node = cls(handle)
        node.export_from_graph = True
        return node

    @property
    def image_allocator(self) -> MPSImageAllocator:
        """What makes it when it is exported: temporaries, unless you set MPSImage's. Mirrors ``imageAllocator``."""
        return default_allocator(is_temporary=self._image_is_temporary)

    @image_allocator.setter
    def image_allocator(self, allocator: MPSImageAllocator) -> None:
        self._image_is_temporary = makes_temporaries(self._name, "image_allocator", allocator)


class MPSNNStateNode(_Port):
    """The place of a state in a graph."""

    _made_by = "take a filter node's result_state"


class MPSNNGradientStateNode(MPSNNStateNode):
    """What a forward node leaves for its gradient node."""


class MPSNNTrainableNode:
    """A node with weights."""

    training_style = Property(
        MPSNNTrainingStyle,
        "Whether the data source's update() is called. A gradient node copies it when made.",
        writable=True,
    )


class MPSNNFilterNode(NativeObject):
    """One operation of a graph. A graph copies its settings when the graph is made."""

    _policy: MPSNNPadding | None = None

    label = label_property()
    _padding = Property(int, "The policy's value.", writable=True)

    def _adopt(self, handle: int) -> None:
        super()._adopt(handle)
        lists = (lib.MPSNN_PROPERTY_SOURCE_IMAGE_NODES, lib.MPSNN_PROPERTY_SOURCE_STATE_NODES)
        self._inputs = [_existing_wrappers(list_handles(lib.mpsnn_get_list, handle, which)) for which in lists]
        self._result_image: MPSNNImageNode = get_object(handle, lib.MPSNN_PROPERTY_RESULT_IMAGE)
        self._result_state: MPSNNStateNode | None = get_object(handle, lib.MPSNN_PROPERTY_RESULT_STATE)

    def _source(self, source: object) -> int:
        return handle_of(self._name, "source", source, "MPSNNImageNode")

    @property
    def result_image(self) -> MPSNNImageNode:
        """The image that it produces. Mirrors ``resultImage``."""
        return self._result_image

    @property
    def result_state(self) -> MPSNNStateNode | None:
        """The state that it produces, if any. Mirrors ``resultState``."""
        return self._result_state

    @property
    def result_states(self) -> list[MPSNNStateNode] | None:
        """The states that it produces, if any. Mirrors ``resultStates``."""
        return None if self._result_state is None else [self._result_state]

    @property
    def padding_policy(self) -> MPSNNPadding:
        """What decides its result's size. Even pooling defaults to SIZE_SAME. Mirrors ``paddingPolicy``."""
        return self._policy or MPSNNDefaultPadding._from_value(self._padding)

    @padding_policy.setter
    def padding_policy(self, policy: MPSNNPadding) -> None:
        self._padding = padding_value(self._name, policy)
        self._policy = policy

    @overload
    def gradient_filter(self, source: MPSNNImageNode) -> "MPSNNGradientFilterNode": ...
    @overload
    def gradient_filter(self, sources: Sequence[MPSNNImageNode]) -> "MPSNNGradientFilterNode": ...
    def gradient_filter(self, source: object = None, *, sources: object = None) -> "MPSNNGradientFilterNode":  # type: ignore[misc]
        """Make its gradient node, given the gradient of its result.

        Mirrors ``gradientFilterWithSource:`` and ``gradientFilterWithSources:``.
        """
        where = f"{self._name}.gradient_filter"
        given = merge(where, () if source is None else (source,), ("sources",), {"sources": sources})["sources"]
        handles = handles_of(where, "sources", given if isinstance(given, Sequence) else [given], "MPSNNImageNode")
        if len(handles) != 1:
            raise MPSValueError(f"{where}: sources has {len(handles)} images; it takes just the incoming gradient")
        node: MPSNNGradientFilterNode = wrap(new_handle(lib.mpsnn_node_gradient, self._handle, handles[0]))
        return node

    def gradient_filters(
        self,
        source: MPSNNImageNode | Sequence[MPSNNImageNode] | None = None,
        *,
        sources: Sequence[MPSNNImageNode] | None = None,
    ) -> "list[MPSNNGradientFilterNode]":
        """Make a gradient node for each of its sources.

        Mirrors ``gradientFiltersWithSource:`` and ``gradientFiltersWithSources:``.
        """
        return [self.gradient_filter(source, sources=sources)]  # type: ignore[call-overload]

    def training_graph(
        self, source_gradient: MPSNNImageNode | None = None, node_handler: GradientHandler | None = None
    ) -> "list[MPSNNFilterNode] | None":
        """Build the backward pass from here to the inputs, and return its last nodes, or None if there are none.

        `node_handler(gradient node, forward node, forward source, incoming gradient)` sees each new node before
        the next is made. Without one, each gradient image gets the handle of its forward image.
        Mirrors ``trainingGraphWithSourceGradient:nodeHandler:``.
        """
        where = f"{self._name}.training_graph"
        if node_handler is not None and not callable(node_handler):
            raise wrong_type(where, "node_handler", node_handler, "a function or None")
        incoming = optional_handle(where, "source_gradient", source_gradient, "MPSNNImageNode")
        token = next(_tokens)
        _walks[token] = (node_handler or _copy_handle, [])
        try:
            context = ffi.cast("void *", token)
            ends = list_handles(
                lib.mpsnn_node_training_graph, self._handle, incoming, lib.pympsnn_gradient_handler, context
            )
            return [wrap(end) for end in ends] or None
        finally:
            del _walks[token]


class MPSNNGradientFilterNode(MPSNNFilterNode):
    """The backward half of a filter node. It takes its geometry from the forward node."""

    def _gradient_inputs(self, source_gradient: object, source_image: object, state: object) -> tuple[int, Any]:
        """The source and the mpsnn_gradient_inputs of a C constructor."""
        incoming = handle_of(self._name, "source_gradient", source_gradient, "MPSNNImageNode")
        inputs = ffi.new(
            "mpsnn_gradient_inputs *",
            (incoming, handle_of(self._name, "gradient_state", state, "MPSNNGradientStateNode")),
        )
        return handle_of(self._name, "source_image", source_image, "MPSNNImageNode"), inputs


# The handler of each training_graph() in progress, and the nodes that it has seen, which must outlive the walk.
_walks: dict[int, tuple[GradientHandler, list[object]]] = {}
_tokens = itertools.count(1)


def _copy_handle(gradient: MPSNNFilterNode, _forward: object, source: MPSNNImageNode, _incoming: object) -> None:
    gradient.result_image.handle = source.handle


def _visit(context: Any, *handles: int) -> None:
    handler, seen = _walks[int(ffi.cast("uintptr_t", context))]
    nodes = [borrow(handle) if handle else None for handle in handles]
    seen.append(nodes[0])
    handler(*nodes)  # type: ignore[arg-type]


ffi.def_extern("pympsnn_gradient_handler")(lambda *arguments: shielded(_visit, *arguments))
