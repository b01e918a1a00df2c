"""The state of a graph for pickle and copy.deepcopy(). Unlike an archive, it holds Python objects as they are.

It has two sets of nodes, because the user may have changed theirs since the graph was made: one with the graph's
settings, from which the copy is built, and one with the user's, which pympsnn.debug shows.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .._ffi.callbacks import with_commits_paused
from .._ffi.library import check, lib
from .._ffi.object import borrow, get_uint
from .._metal.device import MTLDevice, device_named
from .._nn.data_source import bridge_to
from .._nn.normalization_source import normalization_bridge_to
from .._nn.serialize import restore_source, save_source
from .._nn.source_bridge import NativeSource, SourceBridge
from .._nodes.base import MPSNNFilterNode, MPSNNGradientFilterNode
from .._nodes.data_nodes import MPSNNImageNode, image_of
from .._nodes.links import RawNodes
from .._nodes.traversal import inputs_of, nodes_up_to, topological_order
from ..errors import MPSStateError, MPSUnsupportedError, MPSValueError
from .serialize import own_state, restore_structure, save_structure, title_of
from .unsaved_weights import refuse_unsaved_weights

if TYPE_CHECKING:
    from .graph import MPSNNGraph

_WHERE = "MPSNNGraph"
_VERSION = 1
# The attributes that belong to one native object, so a copy creates its own.
_NOT_COPIED = frozenset(
    {"_reference", "_handle", "_origins", "_forward_node", "_is_adopted", "_output_attributes", "_bridge"}
    | {"_padding_hook", "_callback_hook", "_allocator_hook"}
    | {"_keep_alive", "_origin", "_updates_on_cpu", "_loaded_at", "_queue", "_async_failure", "_result_types"}
)
_NOTHING: dict[str, Any] = {}  # one object, which a pickle holds once
_CONTEXTS = {
    "_padding_hook": lib.MPSNN_PROPERTY_PADDING_CONTEXT,
    "_callback_hook": lib.MPSNN_PROPERTY_CALLBACK_CONTEXT,
    "_allocator_hook": lib.MPSNN_PROPERTY_ALLOCATOR_CONTEXT,
}


class _Device:
    """A deep copy stays on the same device, and a pickle looks the device up by name."""

    def __init__(self, device: MTLDevice | str) -> None:
        self.device = device_named(device) if isinstance(device, str) else device

    def __deepcopy__(self, memo: object) -> "_Device":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _Device, (self.device.name,)


# Pickles name this function and _Device by their module, so neither may move.
def empty_graph(kind: "type[MPSNNGraph]") -> "MPSNNGraph":
    return kind.__new__(kind)


def _has_c_code(what: str) -> MPSUnsupportedError:
    return MPSUnsupportedError(f"{_WHERE}: {what} of the C ABI, which cannot be pickled or deep-copied; use copy()")


def _save_python(owner: Any) -> dict[str, Any]:
    """Save what only Python knows of a node or a graph."""
    attributes = vars(owner)
    for name, context in _CONTEXTS.items():
        if name in attributes and attributes[name] is None and get_uint(owner._handle, context):
            raise _has_c_code(f"an {owner._name} has a callback")
    saved = {"attributes": {name: value for name, value in attributes.items() if name not in _NOT_COPIED}}
    if hook := attributes.get("_allocator_hook"):
        saved["allocator"] = hook.target
    if (hook := attributes.get("_padding_hook")) and not isinstance(owner, MPSNNGradientFilterNode):
        saved["padding"] = hook.target
    if attributes.get("_callback_hook"):
        saved["callback"] = owner._saved_callback()
    if isinstance(owner, MPSNNImageNode) and owner.stop_gradient:
        saved["attributes"]["stop_gradient"] = True
    return saved if len(saved) > 1 or saved["attributes"] else _NOTHING


def _restore_python(owner: Any, saved: dict[str, Any]) -> None:
    if "allocator" in saved:
        owner._set_allocator("the allocator", saved["allocator"])
    if "padding" in saved:
        owner._set_policy("padding_policy", saved["padding"])
    if "callback" in saved:
        owner._restore_callback(saved["callback"])
    for name, value in saved.get("attributes", {}).items():
        object.__setattr__(owner, name, value)


def _save_output(node: MPSNNFilterNode, handle: int, *settings: int) -> dict[str, Any]:
    """_save_python() for a node's image or state. Most never had a wrapper, and have none of the `settings`."""
    if handle in node._output_attributes or any(get_uint(handle, which) for which in settings):
        return _save_python(borrow(handle))
    return _NOTHING


def _handles(images: Sequence[MPSNNImageNode]) -> list[int]:
    return [image._handle for image in images]


def _save_nodes(
    nodes: Sequence[MPSNNFilterNode],
    inputs: Sequence[MPSNNImageNode],
    results: Sequence[MPSNNImageNode],
    sources: Sequence[NativeSource],
) -> dict[str, Any]:
    with RawNodes() as raw:
        links = {node._handle: raw.links(node._handle) for node in nodes}
        structure = save_structure(raw, links, _handles(inputs), _handles(results), sources)
        python = [_save_python(owner) for owner in (*nodes, *inputs)]
        for node in nodes:
            image = raw.result(lib.mpsnn_get_object, node._handle, lib.MPSNN_PROPERTY_RESULT_IMAGE)
            settings = lib.MPSNN_PROPERTY_ALLOCATOR_CONTEXT, lib.MPSNN_PROPERTY_STOP_GRADIENT
            python.append(_save_output(node, image, *settings))
        for node, entry in zip(nodes, structure["nodes"], strict=True):
            python.append(_save_output(node, own_state(raw, node._handle, entry["family"])))
    for node, entry in zip(nodes, structure["nodes"], strict=True):
        if node._padding_hook:
            entry["properties"].pop("padding", None)  # the policy gives it
    return structure | {
        "classes": [type(each) for each in (*inputs, *nodes)],
        "python": python,
    }


def _restore_nodes(
    saved: dict[str, Any], sources: Sequence[NativeSource]
) -> tuple[list[MPSNNImageNode], list[MPSNNFilterNode]]:
    inputs, nodes = restore_structure(saved, sources, saved["classes"])
    python = iter(saved["python"])  # of the nodes, the inputs, the nodes' images, and their states
    for owner in (*nodes, *inputs):
        _restore_python(owner, next(python))
    for output_of in (image_of, lambda node: node._own_state()):
        for node in nodes:
            if entry := next(python):
                _restore_python(output_of(node), entry)
    return inputs, nodes


def _save_source(source: NativeSource, family: int) -> tuple[str, object, Any]:
    if isinstance(source, SourceBridge):
        return *source._recipe(), source._source
    return "values", None, save_source(source, family)


def _restore_source(kind: str, argument: Any, source: Any) -> NativeSource:
    if kind == "convolution":
        return bridge_to(_WHERE, "weights", source, is_binary=argument)
    if kind == "normalization":
        return normalization_bridge_to(_WHERE, source, argument)
    return restore_source(_WHERE, source)


def _creation_order(nodes: Sequence[MPSNNFilterNode]) -> list[int]:
    """Return an order in which to create copies of the nodes, which keeps that of the nodes with a `_serial`."""
    first = sorted((node for node in nodes if node._serial), key=lambda node: node._serial)
    positions = {node: i for i, node in enumerate(nodes)}
    return [positions[node] for node in nodes_up_to([*first, *nodes])]


def save_graph(graph: "MPSNNGraph") -> dict[str, Any]:
    results, needed = graph._copy_results()
    built = topological_order(results)
    shown, inputs = graph._nodes()
    sources = {node._bridge: node._describe().struct.family for node in built if node._bridge}
    for node in built if graph._origin is None else ():
        weights = node._bridge
        if isinstance(node, MPSNNGradientFilterNode) and weights and weights._source is None:
            raise _has_c_code(f"{title_of(node)} may update a data source")
    refuse_unsaved_weights(sources, graph._loaded_at)
    order = _creation_order(shown)
    return {
        "version": _VERSION,
        "device": _Device(graph.device),
        "data_sources": [_save_source(*entry) for entry in sources.items()],
        "built": _save_nodes([built[i] for i in order], inputs_of(built, results), results, list(sources)),
        "shown": _save_nodes([shown[i] for i in order], inputs, (), list(sources)),
        "order": order,
        "needed": needed,
        "properties": {name: getattr(graph, name) for name in (*graph._copied, "_image_is_temporary")},
        "python": _save_python(graph),
        # Like a layer's copy, it counts only committed work.
        "position": with_commits_paused(lambda: get_uint(graph._handle, lib.MPSNN_PROPERTY_RANDOM_POSITION)),
    }


def _restore_origin(graph: "MPSNNGraph", state: dict[str, Any], sources: Sequence[NativeSource]) -> None:
    saved = state["shown"]
    try:
        inputs, nodes = _restore_nodes(saved, sources)
    except MPSValueError:  # the user has since given a node settings that its gradient node would refuse
        inputs, nodes = _restore_nodes(saved | {"nodes": _with_built_parameters(state)}, sources)
    by_position = dict(zip(state["order"], nodes, strict=True))
    graph._origin = [by_position[i] for i in range(len(nodes))], inputs


def _with_built_parameters(state: dict[str, Any]) -> list[dict[str, Any]]:
    pairs = zip(state["shown"]["nodes"], state["built"]["nodes"], strict=True)
    return [shown | {"parameters": built["parameters"]} for shown, built in pairs]


def restore_graph(graph: "MPSNNGraph", state: dict[str, Any]) -> None:
    if state["version"] != _VERSION:
        raise MPSValueError(f"{_WHERE}: the pickle has version {state['version']}; this release reads {_VERSION}")
    try:
        sources = [_restore_source(*entry) for entry in state["data_sources"]]
        inputs, nodes = _restore_nodes(state["built"], sources)
        origins = [*inputs, *nodes]
        results = [image_of(origins[index]) for index in state["built"]["results"]]
        graph._build(state["device"].device._handle, results, state["needed"])
    except AttributeError as error:
        if getattr(error.obj, "__dict__", True):
            raise
        raise MPSStateError(
            f"{_WHERE}: the copy must read its data sources, but they need a {type(error.obj).__name__} that holds the "
            "graph and is not restored yet; put the graph first, as in copy.deepcopy((model.graph, model))"
        ) from error
    _restore_origin(graph, state, sources)
    for name, value in state["properties"].items():
        setattr(graph, name, value)
    _restore_python(graph, state["python"])
    check(lib.mpsnn_set_uint(graph._handle, lib.MPSNN_PROPERTY_RANDOM_POSITION, state["position"]))
