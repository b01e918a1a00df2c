"""Converts operations and data sources to and from the plain values that archives hold.

An archive is untrusted input. So this code, never the archive, decides which fields of a struct are set, and every
pointer, count and handle comes from an object that was created during the load.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .._ffi.arguments import copy_to_numpy, fill_floats
from .._ffi.library import check, ffi, lib
from .._ffi.object import get_string, set_string, wrap_result
from .._ffi.operations import PARAMETERS_MEMBER
from ..errors import MPSUnsupportedError
from .data_source import WEIGHT_TYPES, fill_weight_arrays
from .neuron import restore_neuron, save_neuron
from .source_bridge import NativeSource

_NODE = ("family", "kind", "is_gradient", "operand")
_WEIGHTS = ("convolution", "data_type", "kernel_data_type")
_NORMALIZATION = ("channels", "groups", "epsilon", "gamma", "beta", "mean", "variance")
_NEURON, _FLOATS = ffi.typeof("mpsnn_neuron"), ffi.typeof("mpsnn_floats")
_HANDLES_OFFSET = ffi.offsetof("mpsnn_node", "weights")


@functools.cache
def _field_types(struct_type: Any) -> dict[str, Any]:
    """Return the C type of each field of a struct or a union, or of one that a pointer points to."""
    kind = struct_type.item if struct_type.kind == "pointer" else struct_type
    return {name: field.type for name, field in kind.fields if name != "reserved"}


def _member_of(node: Any) -> list[str]:
    name = PARAMETERS_MEMBER.get((node.family, node.kind)) or PARAMETERS_MEMBER.get((node.family, None))
    return [name] if name else []


def _save_floats(array: Any) -> Any:
    return copy_to_numpy(array.values, array.count, np.float32) if array.values else None


@functools.cache
def _saver(kind: Any) -> Callable[[Any], Any] | None:
    """Return the function that converts a value of this C type, or None for a number."""
    if kind is _NEURON or kind is _FLOATS:
        return save_neuron if kind is _NEURON else _save_floats
    if kind.kind == "array":
        save_item = _saver(kind.item)
        return (lambda array: [*map(save_item, array)]) if save_item else list
    if kind.kind == "struct":
        savers = [(name, _saver(field)) for name, field in _field_types(kind).items()]
        return lambda struct: {
            name: save(getattr(struct, name)) if save else getattr(struct, name) for name, save in savers
        }
    return None


def save_fields(struct: Any, names: Iterable[str]) -> dict[str, Any]:
    types, saved = _field_types(ffi.typeof(struct)), {}
    for name in names:
        save = _saver(types[name])
        saved[name] = save(getattr(struct, name)) if save else getattr(struct, name)
    return saved


def save_parameters(node: Any) -> dict[str, Any]:
    """Return the fields of the member that an mpsnn_node uses. A member that is a number keeps its own name."""
    saved = save_fields(node.parameters, _member_of(node))
    return next((value for value in saved.values() if isinstance(value, dict)), saved)


def restore_fields(where: str, saved: dict[str, Any], struct: Any, names: Iterable[str]) -> list[object]:
    """Set the named fields. The caller must keep the result alive: neurons and float arrays hold pointers."""
    owners: list[object] = []
    types = _field_types(ffi.typeof(struct))
    for name in names:
        kind = types[name]
        if kind.kind != "struct":
            setattr(struct, name, saved[name])
        elif kind is _NEURON:
            owners.append(restore_neuron(saved[name], getattr(struct, name)))
        elif kind is _FLOATS:
            owners.append(fill_floats(where, name, saved[name], getattr(struct, name)))
        else:
            owners += restore_fields(where, saved[name], getattr(struct, name), _field_types(kind))
    return owners


def save_source(source: NativeSource, family: int | None) -> dict[str, Any]:
    snapshot = wrap_result(lib.mpsnn_data_source_snapshot, source._handle, kind=NativeSource)
    saved: dict[str, Any] = {"label": get_string(source._handle, lib.MPSNN_PROPERTY_LABEL)}
    if family == lib.MPSNN_FAMILY_NORMALIZATION:
        struct = ffi.new("mpsnn_normalization *")
        check(lib.mpsnn_normalization_source_describe(snapshot._handle, struct))
        return saved | save_fields(struct, _NORMALIZATION)
    struct = ffi.new("mpsnn_weights *")
    check(lib.mpsnn_data_source_describe(snapshot._handle, struct))
    dtype = np.dtype(WEIGHT_TYPES[struct.data_type])
    saved["weights"] = copy_to_numpy(struct.weights, struct.weights_length // dtype.itemsize, dtype)
    saved["biases"] = copy_to_numpy(struct.biases, struct.bias_count, np.float32) if struct.biases else None
    return saved | save_fields(struct, _WEIGHTS)


def restore_source(where: str, saved: dict[str, Any], callbacks: Any = ffi.NULL) -> NativeSource:
    if "convolution" in saved:
        struct, create = ffi.new("mpsnn_weights *"), lib.mpsnn_data_source_create
        _owners = restore_fields(where, saved, struct, _WEIGHTS)
        _arrays = fill_weight_arrays(where, struct, {"weights": saved["weights"], "biases": saved["biases"]})
    else:
        struct, create = ffi.new("mpsnn_normalization *"), lib.mpsnn_normalization_source_create
        _owners = restore_fields(where, saved, struct, _NORMALIZATION)
    source: NativeSource = wrap_result(create, struct, callbacks, kind=NativeSource)
    set_string(where, "label", source._handle, lib.MPSNN_PROPERTY_LABEL, saved["label"])
    return source


def fill_arrays(where: str, arrays: dict[str, object] | None, node: Any) -> list[object]:
    """Fill the arrays of an mpsnn_node, given by their arguments' names. The caller must keep the result alive."""
    return [fill_floats(where, *entry, node.arrays[i]) for i, entry in enumerate((arrays or {}).items())]


def save_operation(node: Any) -> dict[str, Any]:
    """Convert an mpsnn_node to plain values, leaving out its handles."""
    parameters = save_fields(node.parameters, _member_of(node))
    return save_fields(node, _NODE) | {"parameters": parameters, "arrays": [*map(_save_floats, node.arrays)]}


def operation_key(node: Any) -> tuple[bytes, int, int]:
    """Return a key that is equal only for two live mpsnn_node structs that save_operation() converts alike."""
    return ffi.buffer(node, _HANDLES_OFFSET)[:], node.is_gradient, node.operand


def restore_operation(where: str, saved: dict[str, Any], node: Any) -> list[object]:
    """Fill an mpsnn_node from save_operation()'s values. The caller must keep the result alive."""
    owners = restore_fields(where, saved, node, _NODE)
    node.keeps_zeros = True
    owners += restore_fields(where, saved["parameters"], node.parameters, _member_of(node))
    for values, array in zip(saved["arrays"], node.arrays, strict=True):
        if values is not None:
            owners.append(fill_floats(where, "an array", values, array))
    return owners


def cannot_archive_code(where: str, what: str, instead: str) -> MPSUnsupportedError:
    return MPSUnsupportedError(f"{where}: {what}, and an archive holds no code; {instead}")
