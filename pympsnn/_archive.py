"""The archive format: the safetensors layout, with the object described in its metadata. See docs/python.md."""

import hashlib
import json
import struct
from typing import Any

import numpy as np

from ._abi import ffi
from ._arguments import Array, Bytes, memory
from .errors import MPSValueError

VERSION = 1
_LENGTH = struct.Struct("<Q")
_DTYPES = {"F32": "<f4", "F16": "<f2", "U32": "<u4"}


def _checksum(structure: str, tensors: dict[str, Any], payload: bytes | bytearray) -> str:
    index = json.dumps(tensors, sort_keys=True)
    return hashlib.sha256(structure.encode() + index.encode() + payload).hexdigest()


def write(structure: dict[str, Any]) -> bytes:
    """Each array of the structure becomes a tensor, and leaves {"tensor": its name} in its place."""
    tensors: dict[str, Any] = {}
    payload = bytearray()

    def hoist(values: Array) -> dict[str, str]:
        name, start, dtype = str(len(tensors)), len(payload), f"{values.dtype.kind.upper()}{8 * values.itemsize}"
        payload.extend(values.astype(_DTYPES[dtype]).tobytes())
        tensors[name] = {"dtype": dtype, "shape": list(values.shape), "data_offsets": [start, len(payload)]}
        return {"tensor": name}

    text = json.dumps(structure, sort_keys=True, default=hoist)
    metadata = {
        "format": "pympsnn",
        "version": str(VERSION),
        "structure": text,
        "sha256": _checksum(text, tensors, payload),
    }
    header = json.dumps({"__metadata__": metadata} | tensors).encode()
    header += b" " * (-len(header) % 8)
    return _LENGTH.pack(len(header)) + header + payload


def _structure(text: str, tensors: dict[str, Any], payload: bytes) -> dict[str, Any]:
    def lower(entry: dict[str, Any]) -> object:
        if entry.keys() != {"tensor"}:
            return entry
        tensor = tensors[entry["tensor"]]
        start, end = tensor["data_offsets"]
        values = np.frombuffer(memoryview(payload)[start:end], _DTYPES[tensor["dtype"]]).reshape(tensor["shape"])
        if not values.size:  # such an array could claim any number of rows
            raise ValueError
        return values

    return dict(json.loads(text, object_hook=lower))


def read(where: str, data: Bytes) -> dict[str, Any]:
    def refuse(cause: str) -> MPSValueError:
        return MPSValueError(f"{where}: data {cause}; it must be the unchanged result of archive()")

    raw = bytes(ffi.buffer(memory(where, "data", data)))
    if raw[_LENGTH.size : _LENGTH.size + 1] != b"{":
        raise refuse("is not an archive")
    end = _LENGTH.size + _LENGTH.unpack_from(raw)[0]
    if end > len(raw):
        raise refuse(f"is cut short, with {len(raw)} of {end} bytes")
    try:
        tensors = json.loads(raw[_LENGTH.size : end])
        metadata = tensors.pop("__metadata__")
        if metadata["format"] != "pympsnn":
            raise ValueError
        version = int(metadata["version"])
        is_whole = version == VERSION and metadata["sha256"] == _checksum(metadata["structure"], tensors, raw[end:])
        structure = _structure(metadata["structure"], tensors, raw[end:]) if is_whole else {}
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError):
        raise refuse("is damaged, or not an archive of pympsnn") from None
    if version > VERSION:
        raise MPSValueError(f"{where}: data has format version {version}, and this pympsnn reads {VERSION}; upgrade it")
    if not is_whole:
        raise refuse("does not match its checksum")
    return structure
