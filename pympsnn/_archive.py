"""The archive format: the safetensors layout, with the object described in its metadata. See docs/python.md."""

import hashlib
import json
import struct
from typing import Any

from ._abi import ffi
from ._arguments import Bytes, memory
from .errors import MPSValueError

VERSION = 1
_LENGTH = struct.Struct("<Q")


def _checksum(structure: str, tensors: dict[str, Any], payload: bytes) -> str:
    index = json.dumps(tensors, sort_keys=True)
    return hashlib.sha256(structure.encode() + index.encode() + payload).hexdigest()


def write(structure: dict[str, Any]) -> bytes:
    text = json.dumps(structure, sort_keys=True)
    metadata = {
        "format": "pympsnn",
        "version": str(VERSION),
        "structure": text,
        "sha256": _checksum(text, {}, b""),
    }
    header = json.dumps({"__metadata__": metadata}).encode()
    header += b" " * (-len(header) % 8)
    return _LENGTH.pack(len(header)) + header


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
        structure = dict(json.loads(metadata["structure"])) if is_whole else {}
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError):
        raise refuse("is damaged, or not an archive of pympsnn") from None
    if version > VERSION:
        raise MPSValueError(f"{where}: data has format version {version}, and this pympsnn reads {VERSION}; upgrade it")
    if not is_whole:
        raise refuse("does not match its checksum")
    return structure
