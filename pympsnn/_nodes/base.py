"""What all filter nodes share."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, overload

from .._core.batches import handles_of
from .._ffi.arguments import MaybeNone, bind, fill_floats, wrong_type
from .._ffi.callbacks import Hook
from .._ffi.library import check, define_callback, ffi, lib
from .._ffi.object import (
    NativeObject,
    Property,
    borrow,
    get_object,
    handle_of,
    label_property,
    list_handles,
    optional_handle,
    wrap,
    wrap_all,
    wrap_result,
)
from .._nn.padding import HasPadding, MPSNNPadding
from .._nn.source_bridge import NativeSource
from ..enums import MPSNNTrainingStyle
from ..errors import MPSValueError
from ..structs import MPSImageCoordinate, MTLSize
from .data_nodes import MPSNNGradientStateNode, MPSNNImageNode, MPSNNStateNode, attribute_owners

GradientHandler = Callable[["MPSNNFilterNode", "MPSNNFilterNode | None", "MPSNNImageNode", "MPSNNImageNode"], object]


def named_images(where: str, name: str, images: Any) -> dict[str, object]:
    """A list of image nodes as _make_node() takes them."""
    handles_of(where, name, images, "MPSNNImageNode")
    return {f"{name}[{i}]": image for i, image in enumerate(images)}


class Description(NamedTuple):
    """An mpsnn_node, which holds while its node lives, and the owners of its two handles."""

    struct: Any
    weights: NativeSource | None
    forward: "MPSNNFilterNode | None"  # the node whose state it reads


class MPSNNTrainableNode:
    """A node with weights."""

    training_style = Property(
        MPSNNTrainingStyle,
        "Which of the data source's updates is called, if any. A gradient node copies it when made.",
        writable=True,
    )


class MPSNNFilterNode(HasPadding):
    """One operation of a graph. A graph copies its settings when the graph is made."""

    _callback_name: ClassVar[str | None] = None  # what gives it a callback, in the classes that can have one
    _callback_hook: Hook[Any] | None = None

    label = label_property()

    def _attach(self, handle: int) -> None:
        super()._attach(handle)
        lists = (lib.MPSNN_PROPERTY_SOURCE_IMAGE_NODES, lib.MPSNN_PROPERTY_SOURCE_STATE_NODES)
        self._inputs = [attribute_owners(list_handles(lib.mpsnn_get_list, handle, which)) for which in lists]
        self._output_attributes: dict[
            int, dict[str, Any]
        ] = {}  # the attributes of its own image and state nodes, by handle
        if self._callback_name:
            self._callback_hook = Hook.of(handle, lib.MPSNN_PROPERTY_CALLBACK_CONTEXT)

    def _make_node(
        self,
        images: dict[str, object],
        parameters: object = (),
        arrays: dict[str, object] | None = None,
        **fields: int,
    ) -> None:
        """The images and the arrays come by the names of their arguments, and the rest as an mpsnn_node has it."""
        if self._kind is None:
            NativeObject.__init__(self)
        handles = [handle_of(self._name, name, image, "MPSNNImageNode") for name, image in images.items()]
        struct = ffi.new("mpsnn_node *", fields | {"family": self._family, "kind": self._kind, "keeps_zeros": True})
        struct.parameters, struct.is_gradient = parameters, isinstance(self, MPSNNGradientFilterNode)
        _keep_alive = [
            fill_floats(self._name, *given, struct.arrays[i]) for i, given in enumerate((arrays or {}).items())
        ]
        self._create(lib.mpsnn_node_create, struct, handles, len(handles))

    def _describe(self) -> Description:
        struct = ffi.new("mpsnn_node *")
        check(lib.mpsnn_node_describe(self._handle, struct))
        weights, state = wrap(struct.weights, NativeSource), wrap(struct.state)
        return Description(struct, weights, state._producer if state else None)

    def _repr_values(self) -> dict[str, object]:
        struct, weights, _ = self._describe()
        own = {"data_source": weights._source} if weights and weights._source is not None else {}
        if struct.family in (lib.MPSNN_FAMILY_RESHAPE, lib.MPSNN_FAMILY_SCALE):
            own["size"] = MTLSize(*(getattr(struct.parameters.size, side) for side in ("width", "height", "channels")))
        elif struct.family == lib.MPSNN_FAMILY_PAD:
            for name, size in (("before", struct.parameters.pad.before), ("after", struct.parameters.pad.after)):
                own[f"padding_size_{name}"] = MPSImageCoordinate(size.width, size.height, size.channels)
        elif struct.family == lib.MPSNN_FAMILY_CONCATENATION and not struct.is_gradient:
            own["sources"] = len(self._source_images())
        return own | super()._repr_values()

    def _source_images(self) -> list[MPSNNImageNode]:
        return wrap_all(
            list_handles(lib.mpsnn_get_list, self._handle, lib.MPSNN_PROPERTY_SOURCE_IMAGE_NODES), MPSNNImageNode
        )

    def _prepare_for_graph(self) -> None:
        """Fix the settings that only Python knows, since the graph that is about to be made cannot copy them."""

    def _own_state(self) -> MPSNNStateNode | None:
        state: MPSNNStateNode | None = get_object(self._handle, lib.MPSNN_PROPERTY_RESULT_STATE)
        return state

    def _source(self, source: object) -> int:
        return handle_of(self._name, "source", source, "MPSNNImageNode")

    @property
    def result_image(self) -> MPSNNImageNode:
        """The image that it produces. Mirrors ``resultImage``."""
        image: MPSNNImageNode = get_object(self._handle, lib.MPSNN_PROPERTY_RESULT_IMAGE, MPSNNImageNode)
        return image

    @property
    def result_state(self) -> Any:
        """The state that it produces, if any. Mirrors ``resultState``."""
        return get_object(self._handle, lib.MPSNN_PROPERTY_RESULT_STATE)

    @property
    def result_states(self) -> list[MPSNNStateNode] | MaybeNone:
        """The states that it produces, if any. Mirrors ``resultStates``."""
        return None if (state := self.result_state) is None else [state]

    @property
    def padding_policy(self) -> MPSNNPadding:
        """What decides its result's size. Even pooling defaults to SIZE_SAME. Mirrors ``paddingPolicy``."""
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
        """Make its gradient node, given the gradient of its result. Arithmetic and concatenation need the plural.

        Mirrors ``gradientFilterWithSource:`` and ``gradientFilterWithSources:``.
        """
        incoming = self._incoming("gradient_filter", source, sources)
        node: MPSNNGradientFilterNode = wrap_result(lib.mpsnn_node_gradient, self._handle, incoming)
        return node

    def gradient_filters(
        self,
        source: MPSNNImageNode | Sequence[MPSNNImageNode] | None = None,
        *,
        sources: Sequence[MPSNNImageNode] | None = None,
    ) -> "list[MPSNNGradientFilterNode]":
        """Make a gradient node for each of its sources, but for a loss's weights.

        Mirrors ``gradientFiltersWithSource:`` and ``gradientFiltersWithSources:``.
        """
        incoming = self._incoming("gradient_filters", source, sources)
        return wrap_all(list_handles(lib.mpsnn_node_gradients, self._handle, incoming))

    def training_graph(
        self, source_gradient: MPSNNImageNode | None = None, node_handler: GradientHandler | None = None
    ) -> "list[MPSNNFilterNode] | MaybeNone":
        """Build the backward pass from here to the inputs, and return its last nodes, or None if there are none.

        `node_handler(gradient node, forward node, forward source, incoming gradient)` sees each new node before
        the next is made. The forward node is None for an addition that joins the gradients of an image with several
        readers. Without a handler, each gradient image gets the handle of its forward image.
        Mirrors ``trainingGraphWithSourceGradient:nodeHandler:``.
        """
        where = f"{self._name}.training_graph"
        if node_handler is not None and not callable(node_handler):
            raise wrong_type(where, "node_handler", node_handler, "a function or None")
        incoming = optional_handle(where, "source_gradient", source_gradient, "MPSNNImageNode")
        token = next(_tokens)
        _backward_passes[token] = (node_handler or _copy_handle, [])
        try:
            context = ffi.cast("void *", token)
            ends = list_handles(
                lib.mpsnn_node_training_graph, self._handle, incoming, lib.pympsnn_gradient_handler, context
            )
            return wrap_all(ends) or None
        finally:
            del _backward_passes[token]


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

    def _make_gradient(
        self, source_gradient: object, source_image: object, state: object, parameters: object = (), operand: int = 0
    ) -> None:
        images = {"source_gradient": source_gradient, "source_image": source_image}
        handle = handle_of(self._name, "gradient_state", state, "MPSNNGradientStateNode")
        self._make_node(images, parameters, state=handle, operand=operand)

    def _forward_parameters(self, state: object, defaults: dict[str, Any]) -> Any:
        """A copy of those of the state's node. A state of the wrong kind gives the defaults, and is refused later."""
        forward = state._producer if isinstance(state, MPSNNStateNode) else None
        struct = forward._describe().struct if forward else None
        given = struct.parameters if struct and struct.family == self._family else defaults
        return ffi.new("mpsnn_node_parameters *", given)[0]


class PlainGradientNode(MPSNNGradientFilterNode):
    """One that takes all its settings from the forward node."""

    _operand: ClassVar[int] = 0

    def __init__(
        self, source_gradient: MPSNNImageNode, source_image: MPSNNImageNode, gradient_state: MPSNNGradientStateNode
    ) -> None:
        """Mirrors ``initWithSourceGradient:sourceImage:gradientState:``."""
        self._make_gradient(source_gradient, source_image, gradient_state, operand=self._operand)


# The handler of each training_graph() in progress, and the nodes that it has seen, which must outlive the walk.
_backward_passes: dict[int, tuple[GradientHandler, list[object]]] = {}
_tokens = itertools.count(1)


def _copy_handle(gradient: MPSNNFilterNode, _forward: object, source: MPSNNImageNode, _incoming: object) -> None:
    gradient.result_image.handle = source.handle


def _visit(context: Any, *handles: int) -> int:
    handler, seen = _backward_passes[int(ffi.cast("uintptr_t", context))]
    kinds = (None, None, MPSNNImageNode, MPSNNImageNode)
    nodes = [borrow(handle, kind) if handle else None for handle, kind in zip(handles, kinds, strict=True)]
    seen.append(nodes[0])
    handler(*nodes)  # type: ignore[arg-type]
    return 0


define_callback("pympsnn_gradient_handler", _visit)
