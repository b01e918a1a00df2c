"""The base classes of filter nodes. A filter node is one operation in a graph."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, overload

from .._core.batches import handles_of
from .._ffi.arguments import MaybeNone, bind, instance, wrong_type
from .._ffi.callbacks import Hook, route_callback
from .._ffi.library import check, ffi, lib
from .._ffi.object import (
    NativeObject,
    Property,
    borrow,
    existing_wrapper,
    get_object,
    handle_of,
    label_property,
    list_handles,
    new_reference,
    optional_handle,
    wrap_all,
    wrap_result,
)
from .._nn.padding import HasPadding, MPSNNPadding
from .._nn.serialize import fill_arrays
from .._nn.source_bridge import NativeSource
from ..enums import MPSNNTrainingStyle
from ..errors import MPSValueError
from ..structs import MPSImageCoordinate, MTLSize
from .data_nodes import MPSNNGradientStateNode, MPSNNImageNode, MPSNNStateNode, Origin, image_of
from .links import NODE_POINTER, RawNodes, origins_of, read_link_attributes

GradientHandler = Callable[["MPSNNFilterNode", "MPSNNFilterNode | None", "MPSNNImageNode", "MPSNNImageNode"], object]


def named_images(where: str, name: str, images: Any) -> dict[str, object]:
    """Key a list of image nodes by names for error messages, as _make_node() expects."""
    handles_of(where, name, images, "MPSNNImageNode")
    return {f"{name}[{i}]": image for i, image in enumerate(images)}


class Description(NamedTuple):
    """A node's mpsnn_node, which is valid while the node lives, and the wrappers for its two handles."""

    struct: Any
    weights: NativeSource | None
    forward: "MPSNNFilterNode | None"  # the node whose gradient state this node reads


class MPSNNTrainableNode:
    """A node with weights."""

    training_style = Property(
        MPSNNTrainingStyle,
        "Which of the data source's updates is called, if any. A new gradient node copies the forward node's style.",
        writable=True,
    )


class MPSNNFilterNode(HasPadding):
    """One operation of a graph. A graph copies the node's settings when the graph is created."""

    _callback_name: ClassVar[str | None] = None  # the setting that gives the node a callback, if it has one
    _callback_hook: Hook[Any] | None = None
    _is_adopted = False  # whether the C library was asked for its links and hooks
    _serial = 0  # orders normalization nodes by creation, which is how nodes on one layer update its statistics

    # See links.py.
    _origins: tuple[Origin, ...]  # of the source images
    _forward_node: "MPSNNFilterNode | None"  # the node whose gradient state this node reads
    _bridge: NativeSource | None
    _output_attributes: dict[int, dict[str, Any]]  # the __dict__ of each output node, by handle

    label = label_property()

    def _attach(self, handle: int) -> None:
        attributes = self.__dict__
        if "_output_attributes" in attributes:  # _link_new() has set them all
            return
        super()._attach(handle)
        attributes["_is_adopted"] = True
        if "_origins" not in attributes:
            attributes.update(read_link_attributes(handle))
        attributes["_output_attributes"] = {}
        if self._callback_name:
            self._callback_hook = Hook.of(handle, lib.MPSNN_PROPERTY_CALLBACK_CONTEXT)

    def _link_new(
        self, origins: Sequence[Origin], bridge: NativeSource | None, forward: "MPSNNFilterNode | None" = None
    ) -> None:
        """Do _attach()'s work without asking the C library. A new node has no callbacks but those of `forward`."""
        attributes = self.__dict__
        attributes["_origins"], attributes["_forward_node"], attributes["_bridge"] = tuple(origins), forward, bridge
        attributes["_padding_hook"] = forward and forward._padding_hook
        if self._callback_name:
            attributes["_callback_hook"] = forward and forward._callback_hook
        attributes["_output_attributes"] = {}

    def _make_node(
        self,
        images: dict[str, Any],
        parameters: object = (),
        arrays: dict[str, object] | None = None,
        weights: NativeSource | None = None,
        **fields: int,
    ) -> None:
        """Create the native node. `images` and `arrays` are keyed by argument name, and `fields` by struct field."""
        if (kind := self._kind) is None:
            NativeObject.__init__(self)
        handles, origins = [], []
        for name, image in images.items():
            if not isinstance(image, MPSNNImageNode):
                instance(self._name, name, image, MPSNNImageNode)
            handles.append(image._handle)
            origins.append(image._producer or image)
        struct = ffi.new(NODE_POINTER, (self._family, kind, parameters))
        struct.keeps_zeros = True
        for name, value in fields.items():
            setattr(struct, name, value)
        struct.is_gradient = is_gradient = isinstance(self, MPSNNGradientFilterNode)
        if weights:
            struct.weights = weights._handle
        _keep_alive = arrays and fill_arrays(self._name, arrays, struct)
        reference = new_reference(lib.mpsnn_node_create, struct, handles, len(handles))
        # The C library may give a node that has a state other sources and weights, so _attach() asks for those.
        if not (is_gradient or struct.state or self._handle):
            self._link_new(origins, weights)
        self._take_reference(reference)

    def _describe(self) -> Description:
        struct = ffi.new(NODE_POINTER)
        check(lib.mpsnn_node_describe(self._handle, struct))
        lib.mpsnn_release_all([struct.weights, struct.state], 2)
        return Description(struct, self._bridge, self._forward_node)

    def _repr_values(self) -> dict[str, object]:
        struct, weights, _ = self._describe()
        own = {"data_source": weights._source} if weights and weights._source is not None else {}
        if struct.family in (lib.MPSNN_FAMILY_RESHAPE, lib.MPSNN_FAMILY_SCALE):
            own["size"] = MTLSize(*(getattr(struct.parameters.size, side) for side in ("width", "height", "channels")))
        elif struct.family == lib.MPSNN_FAMILY_PAD:
            for name, size in (("before", struct.parameters.pad.before), ("after", struct.parameters.pad.after)):
                own[f"padding_size_{name}"] = MPSImageCoordinate(size.width, size.height, size.channels)
        elif struct.family == lib.MPSNN_FAMILY_CONCATENATION and not struct.is_gradient:
            own["sources"] = len(self._origins)
        return own | super()._repr_values()

    def _source_images(self) -> list[MPSNNImageNode]:
        return [*map(image_of, self._origins)]

    def _prepare_for_graph(self) -> None:
        """Capture any settings of the callback that only Python knows, since the native graph cannot copy those."""

    def _saved_callback(self) -> Any:
        """Return what _restore_callback() needs to give another node the same callback, or None."""
        return self._callback_hook and self._callback_hook.target

    def _restore_callback(self, saved: Any) -> None:
        setattr(self, str(self._callback_name), saved)

    def _own_state(self) -> MPSNNStateNode | None:
        state: MPSNNStateNode | None = get_object(self._handle, lib.MPSNN_PROPERTY_RESULT_STATE)
        return state

    @property
    def result_image(self) -> MPSNNImageNode:
        """The image that the node produces. Mirrors ``resultImage``."""
        reference = new_reference(lib.mpsnn_get_object, self._handle, lib.MPSNN_PROPERTY_RESULT_IMAGE)
        image: MPSNNImageNode | None = existing_wrapper(reference[0])
        if image is None:
            image = MPSNNImageNode.__new__(MPSNNImageNode)
            attributes = image.__dict__
            attributes["_producer"] = self
            if not self._is_adopted:  # only a copied node's image can have an allocator before it has a wrapper
                attributes["_allocator_hook"] = None
            image._take_reference(reference)
        return image

    @property
    def result_state(self) -> Any:
        """The state that the node produces, or None. Mirrors ``resultState``."""
        return get_object(self._handle, lib.MPSNN_PROPERTY_RESULT_STATE)

    @property
    def result_states(self) -> list[MPSNNStateNode] | MaybeNone:
        """The states that the node produces, or None. Mirrors ``resultStates``."""
        return None if (state := self.result_state) is None else [state]

    @property
    def padding_policy(self) -> MPSNNPadding:
        """The policy that sizes the result. Unlike PyTorch's, convolutions and poolings default to SIZE_SAME.

        Mirrors ``paddingPolicy``.
        """
        return self._get_policy()

    @padding_policy.setter
    def padding_policy(self, policy: MPSNNPadding) -> None:
        self._set_policy("padding_policy", policy)

    def _incoming(self, method: str, source: object, sources: object) -> int:
        where = f"{self._name}.{method}"
        given = bind(where, () if source is None else (source,), ("sources",), {"sources": sources})["sources"]
        handles = handles_of(where, "sources", given if isinstance(given, Sequence) else [given], "MPSNNImageNode")
        if len(handles) != 1:
            raise MPSValueError(f"{where}: sources has {len(handles)} images; it takes just the incoming gradient")
        return int(handles[0])

    @overload
    def gradient_filter(self, source: MPSNNImageNode) -> "MPSNNGradientFilterNode": ...
    @overload
    def gradient_filter(self, sources: Sequence[MPSNNImageNode]) -> "MPSNNGradientFilterNode": ...
    def gradient_filter(self, source: object = None, *, sources: object = None) -> "MPSNNGradientFilterNode":  # type: ignore[misc]
        """Create this node's gradient node, given the gradient of its result.

        Arithmetic and concatenation nodes have several gradient nodes, so they need gradient_filters().
        Mirrors ``gradientFilterWithSource:`` and ``gradientFilterWithSources:``.
        """
        incoming = self._incoming("gradient_filter", source, sources)
        return wrap_result(lib.mpsnn_node_gradient, self._handle, incoming)

    @overload
    def gradient_filters(self, source: MPSNNImageNode) -> "list[MPSNNGradientFilterNode]": ...
    @overload
    def gradient_filters(self, sources: Sequence[MPSNNImageNode]) -> "list[MPSNNGradientFilterNode]": ...
    def gradient_filters(self, source: object = None, *, sources: object = None) -> "list[MPSNNGradientFilterNode]":  # type: ignore[misc]
        """Create one gradient node for each source of this node, except for a loss's weights.

        Mirrors ``gradientFiltersWithSource:`` and ``gradientFiltersWithSources:``.
        """
        incoming = self._incoming("gradient_filters", source, sources)
        return wrap_all(list_handles(lib.mpsnn_node_gradients, self._handle, incoming))

    def training_graph(
        self, source_gradient: MPSNNImageNode | None = None, node_handler: GradientHandler | None = None
    ) -> "list[MPSNNFilterNode] | MaybeNone":
        """Build the backward pass from this node to the inputs. Returns its last nodes, or None if there are none.

        `node_handler(gradient_node, forward_node, forward_source, incoming_gradient)` is called for each new node,
        before the next node is created. `forward_node` is None for an addition that sums the gradients of an image with
        several consumers. Without a handler, each gradient image gets the handle of its forward image.
        Mirrors ``trainingGraphWithSourceGradient:nodeHandler:``.
        """
        where = f"{self._name}.training_graph"
        if node_handler is not None and not callable(node_handler):
            raise wrong_type(where, "node_handler", node_handler, "a function or None")
        incoming = optional_handle(where, "source_gradient", source_gradient, "MPSNNImageNode")
        with RawNodes() as raw:
            hook = _GradientHook(node_handler, raw)
            handler = (lib.pympsnn_gradient_handler, hook.context)
            return wrap_all(list_handles(lib.mpsnn_node_training_graph, self._handle, incoming, *handler)) or None


class MPSNNGradientFilterNode(MPSNNFilterNode):
    """The backward pass of a filter node. It takes its window and padding from the forward node."""

    def _make_gradient(
        self, source_gradient: object, source_image: object, state: object, parameters: object = (), **fields: int
    ) -> None:
        images = {"source_gradient": source_gradient, "source_image": source_image}
        handle = handle_of(self._name, "gradient_state", state, "MPSNNGradientStateNode")
        self._make_node(images, parameters, None, None, state=handle, **fields)

    def _forward_parameters(self, state: object, defaults: dict[str, Any]) -> Any:
        """Copy the parameters of the state's node. A state of the wrong family gives `defaults`, and raises later."""
        forward = state._producer if isinstance(state, MPSNNStateNode) else None
        struct = forward._describe().struct if forward else None
        given = struct.parameters if struct and struct.family == self._family else defaults
        return ffi.new("mpsnn_node_parameters *", given)[0]


class PlainFilterNode(MPSNNFilterNode):
    """A node that has one source and no settings."""

    def __init__(self, source: MPSNNImageNode) -> None:
        """Mirrors ``initWithSource:``."""
        self._make_node({"source": source})


class PlainGradientNode(MPSNNGradientFilterNode):
    """A gradient node that takes all its settings from the forward node."""

    _operand: ClassVar[int] = 0

    def __init__(
        self, source_gradient: MPSNNImageNode, source_image: MPSNNImageNode, gradient_state: MPSNNGradientStateNode
    ) -> None:
        """Mirrors ``initWithSourceGradient:sourceImage:gradientState:``."""
        self._make_gradient(source_gradient, source_image, gradient_state, operand=self._operand)


class _Nil:
    """Answers every message with itself, and is false, like Objective-C's nil."""

    def __getattr__(self, name: str) -> "_Nil":
        return self

    def __setattr__(self, name: str, value: object) -> None:
        pass

    def __call__(self, *args: object, **kwargs: object) -> "_Nil":
        return self

    def __bool__(self) -> bool:
        return False


class _GradientHook(Hook[GradientHandler | None]):
    """Wraps each new node of one training_graph() call, and passes it to the handler."""

    def __init__(self, handler: GradientHandler | None, raw: RawNodes) -> None:
        super().__init__(handler)
        self._raw = raw
        self._new_nodes: list[object] = []  # the wrappers hold the handler's settings, so they must outlive the call
        self._classes: dict[type, type[MPSNNFilterNode]] = {}  # of the new nodes, by the class of their forward node

    def _visit(self, new: int, forward: int, source: int, incoming: int) -> None:
        *origins, source_origin = map(borrow, origins_of(*self._raw.sources(new, source)))
        forward_node = borrow(forward) if forward else None
        if (kind := self._classes.get(type(forward_node))) is None:
            kind = self._classes[type(forward_node)] = self._raw.class_of(new)
        node = kind.__new__(kind)
        node._link_new(origins, forward_node and forward_node._bridge, forward_node)
        node._take_reference(new_reference(lib.pympsnn_retain_into, new))
        self._new_nodes.append(node)
        if self.target is not None:
            _call_handler(self.target, [node, forward_node, borrow(source), borrow(incoming)])
        elif (handle := _handle_of_image(source, source_origin)) is not None:
            node.result_image.handle = handle


def _handle_of_image(image: int, origin: Origin) -> object:
    """Return an image's `handle` without creating a wrapper for the image."""
    if isinstance(origin, MPSNNImageNode):
        return origin.handle
    attributes = origin._output_attributes.get(image)
    return attributes.get("_user_handle") if attributes else None


def _call_handler(handler: GradientHandler, nodes: list[Any]) -> None:
    try:
        handler(*nodes)
    except AttributeError as error:
        # Apple's header gives an addition no forward node, but shipped handlers use that node without checking.
        if not (nodes[1] is None and error.obj is None and hasattr(MPSNNFilterNode, error.name or "")):
            raise
        nodes[1] = _Nil()
        handler(*nodes)


route_callback("pympsnn_gradient_handler", "a node handler", "_visit")
