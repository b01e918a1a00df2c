"""Converts a graph's nodes to and from the plain values that archives hold."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from .._ffi.arguments import integer, safe_repr
from .._ffi.library import check, ffi, lib
from .._ffi.object import borrow, get_uint, wrap_result
from .._nn.serialize import (
    cannot_archive_code,
    operation_key,
    restore_operation,
    restore_source,
    save_operation,
    save_source,
)
from .._nn.source_bridge import NativeSource
from .._nodes.base import MPSNNFilterNode
from .._nodes.data_nodes import MPSNNImageNode, image_of
from .._nodes.links import NODE_POINTER, Links, RawNodes
from .._nodes.traversal import update_style_of
from ..errors import MPSUnsupportedError, MPSValueError


def _ids(*names: str) -> dict[str, int]:
    return {name: getattr(lib, f"MPSNN_PROPERTY_{name.upper()}") for name in names}


_SAVING, _RESTORING = "MPSNNGraph.archive", "MPSNNGraph.unarchive"
_STATE_PROPERTIES = _ids("export_from_graph", "synchronize_resource")
_IMAGE_PROPERTIES = _ids("format", "image_is_temporary") | _STATE_PROPERTIES
_NODE_PROPERTIES = _ids("padding", "training_style", "accumulator_precision")
_WITH_LABELS = (lib.MPSNN_FAMILY_LOSS, lib.MPSNN_FAMILY_YOLO_LOSS)
_MAX_HANDLE_DEPTH = 32


def _refusal(what: str, instead: str) -> MPSUnsupportedError:
    return cannot_archive_code(_SAVING, what, instead)


def refuse_allocator(title: str, name: str, owner: MPSNNImageNode | Any) -> None:
    if get_uint(owner._handle, lib.MPSNN_PROPERTY_ALLOCATOR_CONTEXT):
        what = f"{title} has the custom allocator {type(getattr(owner, name)).__name__} as its {name}"
        raise _refusal(what, "use a default one")


def title_of(node: MPSNNFilterNode) -> str:
    return node._name if node.label is None else f"{node._name} {node.label!r}"


def _refuse_code(handle: int, image: int, struct: Any) -> None:
    """Raise if a filter node, whose result is `image`, would call Python. Only such a node gets a wrapper."""
    if get_uint(handle, lib.MPSNN_PROPERTY_PADDING_CONTEXT):
        node = borrow(handle)
        what = f"{title_of(node)} has the custom padding {type(node.padding_policy).__name__} as its padding_policy"
        raise _refusal(what, "use an MPSNNDefaultPadding, after an MPSNNPadNode if need be")
    if get_uint(handle, lib.MPSNN_PROPERTY_CALLBACK_CONTEXT):
        node = borrow(handle)
        kind = node._callback_hook.where if node._callback_hook else "of the C ABI"
        what = f"{title_of(node)} has the callback {kind} as its {node._callback_name}"
        raise _refusal(what, "make a graph without it")
    weights = borrow(struct.weights, NativeSource) if struct.is_gradient and struct.weights else None
    if weights and update_style_of(handle, weights) is not None:
        what = f"{title_of(borrow(handle))} would update its data source {type(weights._source).__name__}"
        raise _refusal(what, "archive a graph for inference, or one whose training_style is UPDATE_DEVICE_NONE")
    if get_uint(image, lib.MPSNN_PROPERTY_ALLOCATOR_CONTEXT):
        refuse_allocator(f"the result of {title_of(borrow(handle))}", "image_allocator", borrow(image))


def own_state(raw: RawNodes, node: int, family: int) -> int:
    """Return the node's gradient state, a loss's labels, or 0."""
    which = lib.MPSNN_PROPERTY_INPUT_LABELS if family in _WITH_LABELS else lib.MPSNN_PROPERTY_RESULT_STATE
    return raw.result(lib.mpsnn_get_object, node, which)


def _properties_of(node: int, is_gradient: bool) -> dict[str, int]:
    """Return those of _NODE_PROPERTIES that the node has. A gradient node takes its padding from the forward node."""
    value = ffi.new("uint64_t *")
    ids = list(_NODE_PROPERTIES.items())[is_gradient:]
    return {name: which for name, which in ids if lib.mpsnn_get_uint(node, which, value) == lib.MPSNN_OK}


def _sources_of(nodes: Iterable[Links]) -> dict[NativeSource, int]:
    """Return the nodes' data sources, each with the family of a node that reads it."""
    families = {struct.weights: struct.family for struct, _, _ in nodes if struct.weights}
    return {borrow(handle, NativeSource): family for handle, family in families.items()}


def save_structure(
    raw: RawNodes,
    nodes: Mapping[int, Links],
    inputs: Sequence[int],
    results: Sequence[int],
    sources: Iterable[NativeSource],
    check_node: Callable[[int, int, Any], None] | None = None,
) -> dict[str, Any]:
    """Save what the C library knows of the nodes. Images are numbered: first the inputs, then each node's result."""
    value = ffi.new("uint64_t *")

    def read(handle: int, ids: dict[str, int]) -> dict[str, int]:
        saved = {}
        for name, which in ids.items():
            check(lib.mpsnn_get_uint(handle, which, value))
            saved[name] = value[0]
        return saved

    images = {origin: i for i, origin in enumerate([*inputs, *nodes])}
    source_indices = {source._handle: i for i, source in enumerate(sources)}
    operations: dict[object, dict[str, Any]] = {}  # most nodes repeat another node's operation
    properties: dict[object, dict[str, int]] = {}  # asking for a property that a node lacks is slow
    entries = []
    for node, (struct, origins, forward) in nodes.items():
        image = raw.result(lib.mpsnn_get_object, node, lib.MPSNN_PROPERTY_RESULT_IMAGE)
        if check_node:
            check_node(node, image, struct)
        if (key := operation_key(struct)) not in operations:
            operations[key] = save_operation(struct)
        entry = operations[key].copy()
        family, is_gradient = group = struct.family, struct.is_gradient
        if group not in properties:
            properties[group] = _properties_of(node, is_gradient)
        state = 0 if is_gradient else own_state(raw, node, family)
        entry["data_source"] = source_indices[struct.weights] if struct.weights else None
        entry["state_of"] = images[forward] - len(inputs) if forward else None
        entry["sources"] = tuple(map(images.__getitem__, origins))
        entry["label"] = raw.label(node)
        entry["properties"] = read(node, properties[group])
        entry["result"] = read(image, _IMAGE_PROPERTIES)
        entry["state"] = read(state, _STATE_PROPERTIES) if state else {}
        entries.append(entry)
    return {
        "inputs": [read(image, _IMAGE_PROPERTIES) for image in inputs],
        "nodes": entries,
        "results": [images[raw.origin(image)] for image in results],
    }


def save_nodes(raw: RawNodes, results: Sequence[int]) -> dict[str, Any]:
    """Save the nodes that the result images depend on, with the values of their data sources."""
    ends = [raw.origin(image) for image in results]
    nodes = raw.walk([end for end, image in zip(ends, results, strict=True) if end != image])
    origins = [*(origin for _, read, _ in nodes.values() for origin in read), *ends]
    inputs = list({origin: None for origin in origins if origin not in nodes})
    for image in inputs:
        refuse_allocator("an input", "image_allocator", borrow(image))
    sources = _sources_of(nodes.values())
    return save_structure(raw, nodes, inputs, results, sources, _refuse_code) | {
        "data_sources": [save_source(*entry) for entry in sources.items()]
    }


def _entry(entries: Sequence[Any], index: object) -> Any:
    return entries[integer(_RESTORING, "an index of data", index, highest=len(entries) - 1)]


def _restore_properties(saved: dict[str, int], handle: int, ids: dict[str, int]) -> None:
    for name, which in ids.items():
        if name in saved:
            check(lib.mpsnn_set_uint(handle, which, saved[name]))


def restore_structure(
    saved: dict[str, Any], sources: Sequence[NativeSource], classes: Iterable[Any] = ()
) -> tuple[list[MPSNNImageNode], list[MPSNNFilterNode]]:
    """Create inputs and nodes from save_structure()'s values. `classes` may give those of the inputs and the nodes."""
    inputs: list[MPSNNImageNode] = []
    kinds = iter(classes)
    for properties in saved["inputs"]:
        inputs.append(wrap_result(lib.mpsnn_image_node_create, kind=next(kinds, MPSNNImageNode)))
        _restore_properties(properties, inputs[-1]._handle, _IMAGE_PROPERTIES)
    images, nodes = [image._handle for image in inputs], list[MPSNNFilterNode]()
    with RawNodes() as raw:
        for entry in saved["nodes"]:
            struct = ffi.new(NODE_POINTER)
            _owners = restore_operation(_RESTORING, entry, struct)
            if entry["data_source"] is not None:
                struct.weights = _entry(sources, entry["data_source"])._handle
            if entry["state_of"] is not None:
                forward = _entry(nodes, entry["state_of"])._handle
                struct.state = raw.result(lib.mpsnn_get_object, forward, lib.MPSNN_PROPERTY_RESULT_STATE)
                if not struct.state:
                    raise KeyError("state_of")
            handles = [_entry(images, index) for index in entry["sources"]]
            node = raw.result(lib.mpsnn_node_create, struct, handles, len(handles))
            image = raw.result(lib.mpsnn_get_object, node, lib.MPSNN_PROPERTY_RESULT_IMAGE)
            nodes.append(raw.new_wrapper(node, raw.links(node), next(kinds, None)))
            if entry["label"] is not None:
                nodes[-1].label = entry["label"]
            _restore_properties(entry["properties"], node, _NODE_PROPERTIES)
            _restore_properties(entry["result"], image, _IMAGE_PROPERTIES)
            _restore_properties(entry["state"], own_state(raw, node, struct.family), _STATE_PROPERTIES)
            images.append(image)
    return inputs, nodes


def restore_nodes(saved: dict[str, Any]) -> list[MPSNNImageNode]:
    """Create nodes from save_nodes()'s values, and return their result images."""
    inputs, nodes = restore_structure(saved, [restore_source(_RESTORING, source) for source in saved["data_sources"]])
    origins = [*inputs, *nodes]
    return [image_of(_entry(origins, index)) for index in saved["results"]]


def save_handle(name: str, value: Any, depth: int = 0) -> object:
    """Convert a node's `handle` to JSON. Tuples and lists are tagged, because JSON cannot tell them apart."""
    if type(value) in (type(None), bool, int, float, str):
        return value
    if type(value) not in (tuple, list) or depth == _MAX_HANDLE_DEPTH:
        what = f"{name} has the handle {safe_repr(value)} ({type(value).__name__})"
        raise _refusal(what, "use None, a bool, an int, a float, a str, or tuples or lists of them")
    return {type(value).__name__: [save_handle(name, item, depth + 1) for item in value]}


def restore_handle(saved: Any, depth: int = 0) -> object:
    if saved is None or isinstance(saved, (int, float, str)):
        return saved
    if depth == _MAX_HANDLE_DEPTH:
        raise MPSValueError(f"{_RESTORING}: data has a handle that is too deep; it must be the result of archive()")
    ((kind, items),) = saved.items()
    return {"tuple": tuple, "list": list}[kind](restore_handle(item, depth + 1) for item in items)
