"""A graph's nodes as plain values, from which archives are made.

An archive is not to be trusted. So the code here, and never the archive, says which fields of a struct are set, and
every pointer, count and handle comes from an object that was made on the way.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ._abi import check, ffi, lib
from ._arguments import copy_of, fill_floats, floats, integer, memory, shown
from ._bridge import NativeSource
from ._object import NativeObject, get_string, get_uint, new_handle, set_string, wrap
from .data_source import WEIGHT_TYPES
from .errors import MPSUnsupportedError, MPSValueError
from .neuron import restore_neuron, save_neuron
from .nodes.base import MPSNNFilterNode
from .nodes.ports import MPSNNImageNode
from .nodes.walk import inputs_of, nodes_behind, update_style

_SAVING, _RESTORING = "MPSNNGraph.archive", "MPSNNGraph.unarchive"
_MEMBERS = {
    lib.MPSNN_FAMILY_CONVOLUTION: "binary",
    lib.MPSNN_FAMILY_NEURON: "neuron",
    lib.MPSNN_FAMILY_POOLING: "pooling",
    lib.MPSNN_FAMILY_DROPOUT: "dropout",
    lib.MPSNN_FAMILY_LOSS: "loss",
    lib.MPSNN_FAMILY_YOLO_LOSS: "yolo",
    lib.MPSNN_FAMILY_FORWARD_LOSS: "loss",
    lib.MPSNN_FAMILY_NORMALIZATION: "flags",
    lib.MPSNN_FAMILY_LOCAL_NORMALIZATION: "local",
    lib.MPSNN_FAMILY_ARITHMETIC: "arithmetic",
    lib.MPSNN_FAMILY_RESHAPE: "size",
    lib.MPSNN_FAMILY_PAD: "pad",
    lib.MPSNN_FAMILY_UPSAMPLING: "upsampling",
    lib.MPSNN_FAMILY_SCALE: "size",
    lib.MPSNN_FAMILY_REDUCTION: "reduction",
    lib.MPSNN_FAMILY_GRAM_MATRIX: "alpha",
}
_NODE = ("family", "kind", "is_gradient", "operand")
_WEIGHTS = ("convolution", "data_type", "kernel_data_type")
_NORMALIZATION = ("channels", "groups", "epsilon", "gamma", "beta", "mean", "variance")
_STATE_PROPERTIES = ("export_from_graph", "synchronize_resource")
_IMAGE_PROPERTIES = ("format", "image_is_temporary", *_STATE_PROPERTIES)
_NODE_PROPERTIES = ("padding", "training_style", "accumulator_precision")
_NEURON, _FLOATS = ffi.typeof("mpsnn_neuron"), ffi.typeof("mpsnn_floats")
_DEEPEST_HANDLE = 32


def _names(struct: Any) -> list[str]:
    return [name for name, _ in ffi.typeof(struct).fields if name != "reserved"]


def _member_of(family: int) -> list[str]:
    return [_MEMBERS[family]] if family in _MEMBERS else []


def _save_value(value: Any) -> Any:
    if not isinstance(value, ffi.CData):
        return value
    if ffi.typeof(value) is _NEURON:
        return save_neuron(value)
    if ffi.typeof(value) is _FLOATS:
        return copy_of(value.values, value.count, np.float32) if value.values else None
    return list(value) if ffi.typeof(value).kind == "array" else _save_fields(value, _names(value))


def _save_fields(struct: Any, names: Iterable[str]) -> dict[str, Any]:
    return {name: _save_value(getattr(struct, name)) for name in names}


def _restore_fields(saved: dict[str, Any], struct: Any, names: Iterable[str]) -> list[object]:
    """Returns the memory that the struct then points to. Only the two types named here hold a pointer."""
    owners: list[object] = []
    for name in names:
        field = getattr(struct, name)
        kind = ffi.typeof(field) if isinstance(field, ffi.CData) else None
        if kind is _NEURON:
            owners.append(restore_neuron(saved[name], field))
        elif kind is _FLOATS:
            owners.append(fill_floats(_RESTORING, name, saved[name], field))
        elif kind is not None and kind.kind == "struct":
            owners += _restore_fields(saved[name], field, _names(field))
        else:
            setattr(struct, name, saved[name])
    return owners


def _property_id(name: str) -> int:
    return int(getattr(lib, f"MPSNN_PROPERTY_{name.upper()}"))


def _save_properties(node: NativeObject | None, names: Iterable[str]) -> dict[str, int]:
    """Those of the properties that this node has."""
    value, handle = ffi.new("uint64_t *"), node._handle if node else 0
    return {name: value[0] for name in names if lib.mpsnn_get_uint(handle, _property_id(name), value) == lib.MPSNN_OK}


def _restore_properties(saved: dict[str, int], node: NativeObject | None, names: Iterable[str]) -> None:
    for name in names:
        if name in saved:
            check(lib.mpsnn_set_uint(node._handle if node else 0, _property_id(name), saved[name]))


def _save_source(source: NativeSource, family: int) -> dict[str, Any]:
    snapshot = wrap(new_handle(lib.mpsnn_data_source_snapshot, source._handle), NativeSource)
    saved: dict[str, Any] = {"label": get_string(source._handle, lib.MPSNN_PROPERTY_LABEL)}
    if family == lib.MPSNN_FAMILY_NORMALIZATION:
        struct = ffi.new("mpsnn_normalization *")
        check(lib.mpsnn_normalization_source_describe(snapshot._handle, struct))
        return saved | _save_fields(struct, _NORMALIZATION)
    struct = ffi.new("mpsnn_weights *")
    check(lib.mpsnn_data_source_describe(snapshot._handle, struct))
    dtype = np.dtype(WEIGHT_TYPES[struct.data_type])
    saved["weights"] = copy_of(struct.weights, struct.weights_length // dtype.itemsize, dtype)
    saved["biases"] = copy_of(struct.biases, struct.bias_count, np.float32) if struct.biases else None
    return saved | _save_fields(struct, _WEIGHTS)


def _restore_source(saved: dict[str, Any]) -> NativeSource:
    if "convolution" in saved:
        struct, create = ffi.new("mpsnn_weights *"), lib.mpsnn_data_source_create
        _owners = _restore_fields(saved, struct, _WEIGHTS)
        struct.weights = weights = memory(_RESTORING, "weights", saved["weights"], WEIGHT_TYPES[struct.data_type])
        struct.weights_length = len(weights)
        if saved["biases"] is not None:
            biases, struct.bias_count = floats(_RESTORING, "biases", saved["biases"])
            struct.biases = biases
    else:
        struct, create = ffi.new("mpsnn_normalization *"), lib.mpsnn_normalization_source_create
        _owners = _restore_fields(saved, struct, _NORMALIZATION)
    source: NativeSource = wrap(new_handle(create, struct, ffi.NULL), NativeSource)
    set_string(_RESTORING, "label", source._handle, lib.MPSNN_PROPERTY_LABEL, saved["label"])
    return source


def _refusal(what: str, instead: str) -> MPSUnsupportedError:
    return MPSUnsupportedError(f"{_SAVING}: {what}, and an archive holds no code; {instead}")


def refuse_allocator(title: str, name: str, owner: MPSNNImageNode | Any) -> None:
    if get_uint(owner._handle, lib.MPSNN_PROPERTY_ALLOCATOR_CONTEXT):
        what = f"{title} has the custom allocator {type(getattr(owner, name)).__name__} as its {name}"
        raise _refusal(what, "use a default one")


def _refuse_code(node: MPSNNFilterNode) -> None:
    title = node._name if node.label is None else f"{node._name} {node.label!r}"
    if get_uint(node._handle, lib.MPSNN_PROPERTY_PADDING_CONTEXT):
        what = f"{title} has the custom padding {type(node.padding_policy).__name__} as its padding_policy"
        raise _refusal(what, "use an MPSNNDefaultPadding, after an MPSNNPadNode if need be")
    if node._callback_name and get_uint(node._handle, lib.MPSNN_PROPERTY_CALLBACK_CONTEXT):
        kind = node._callback_hook.where if node._callback_hook else "of the C ABI"
        raise _refusal(f"{title} has the callback {kind} as its {node._callback_name}", "make a graph without it")
    if update_style(node) is not None:
        what = f"{title} would update its data source {type(node._describe().weights._source).__name__}"  # type: ignore[union-attr]
        raise _refusal(what, "archive a graph for inference, or one whose training_style is UPDATE_DEVICE_NONE")
    refuse_allocator(f"the result of {title}", "image_allocator", node.result_image)


def _save_node(node: MPSNNFilterNode, places: dict[object, int], sources: list[dict[str, Any]]) -> dict[str, Any]:
    struct, weights, forward = node._describe()
    if weights and weights not in places:
        places[weights] = len(sources)
        sources.append(_save_source(weights, struct.family))
    return _save_fields(struct, _NODE) | {
        "parameters": _save_fields(struct.parameters, _member_of(struct.family)),
        "arrays": [_save_value(array) for array in struct.arrays],
        "data_source": places[weights] if weights else None,
        "state_of": places[forward] if forward else None,
        "sources": [places[image] for image in node._source_images()],
        "label": node.label,
        # A gradient node takes its geometry from the forward node.
        "properties": _save_properties(node, _NODE_PROPERTIES[struct.is_gradient :]),
        "result": _save_properties(node.result_image, _IMAGE_PROPERTIES),
        "state": _save_properties(node._own_state(), _STATE_PROPERTIES),
    }


def save_nodes(results: Sequence[MPSNNImageNode]) -> dict[str, Any]:
    """Images are numbered inputs first, and then each node's result."""
    nodes = nodes_behind(results)
    inputs = inputs_of(nodes)
    for image in inputs:
        refuse_allocator("an input", "image_allocator", image)
    for node in nodes:
        _refuse_code(node)
    places: dict[object, int] = {node: i for i, node in enumerate(nodes)}
    places |= {image: i for i, image in enumerate([*inputs, *(node.result_image for node in nodes)])}
    sources: list[dict[str, Any]] = []
    return {
        "inputs": [_save_properties(image, _IMAGE_PROPERTIES) for image in inputs],
        "nodes": [_save_node(node, places, sources) for node in nodes],
        "data_sources": sources,
        "results": [places[image] for image in results],
    }


def _entry(entries: Sequence[Any], index: object) -> Any:
    return entries[integer(_RESTORING, "an index of data", index, highest=len(entries) - 1)]


def restore_nodes(saved: dict[str, Any]) -> list[MPSNNImageNode]:
    """The results of new nodes, from save_nodes()'s values."""
    sources = [_restore_source(source) for source in saved["data_sources"]]
    images: list[MPSNNImageNode] = []
    nodes: list[MPSNNFilterNode] = []
    for properties in saved["inputs"]:
        images.append(MPSNNImageNode())
        _restore_properties(properties, images[-1], _IMAGE_PROPERTIES)
    for entry in saved["nodes"]:
        struct = ffi.new("mpsnn_node *")
        owners = _restore_fields(entry, struct, _NODE)
        owners += _restore_fields(entry["parameters"], struct.parameters, _member_of(struct.family))
        for values, array in zip(entry["arrays"], struct.arrays, strict=True):
            owners.append(fill_floats(_RESTORING, "an array", values, array))
        if entry["data_source"] is not None:
            struct.weights = _entry(sources, entry["data_source"])._handle
        if entry["state_of"] is not None:
            struct.state = _entry(nodes, entry["state_of"]).result_state._handle
        handles = [_entry(images, index)._handle for index in entry["sources"]]
        node: MPSNNFilterNode = wrap(new_handle(lib.mpsnn_node_create, struct, handles, len(handles)))
        node.label = entry["label"]
        _restore_properties(entry["properties"], node, _NODE_PROPERTIES)
        _restore_properties(entry["result"], node.result_image, _IMAGE_PROPERTIES)
        _restore_properties(entry["state"], node._own_state(), _STATE_PROPERTIES)
        nodes.append(node)
        images.append(node.result_image)
    return [_entry(images, index) for index in saved["results"]]


def save_handle(name: str, value: Any, depth: int = 0) -> object:
    """A node's handle in JSON's terms, which cannot tell a tuple from a list."""
    if type(value) in (type(None), bool, int, float, str):
        return value
    if type(value) not in (tuple, list) or depth == _DEEPEST_HANDLE:
        what = f"{name} has the handle {shown(value)} ({type(value).__name__})"
        raise _refusal(what, "use None, a bool, an int, a float, a str, or tuples or lists of them")
    return {type(value).__name__: [save_handle(name, item, depth + 1) for item in value]}


def restore_handle(saved: Any, depth: int = 0) -> object:
    if saved is None or isinstance(saved, (int, float, str)):
        return saved
    if depth == _DEEPEST_HANDLE:
        raise MPSValueError(f"{_RESTORING}: data has a handle that is too deep; it must be the result of archive()")
    ((kind, items),) = saved.items()
    return {"tuple": tuple, "list": list}[kind](restore_handle(item, depth + 1) for item in items)
