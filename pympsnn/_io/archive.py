"""The archive format: the safetensors layout, with the object described in its metadata. See docs/python.md."""

import dataclasses
import json
import struct
from collections.abc import Iterable
from typing import Any

import numpy as np

from .._ffi.arguments import Array, Bytes, memory
from .._ffi.library import ffi
from ..errors import MPSValueError

VERSION = 1
MAX_BYTES, MAX_HEADER_BYTES = 32 << 30, 512 << 20  # bytes
_LENGTH = struct.Struct("<Q")
_DTYPES = {f"{kind.upper()}{8 * size}": f"<{kind}{size}" for kind in "fiu" for size in (2, 4, 8)}
_DTYPES |= {"I8": "i1", "U8": "u1", "BOOL": "?"}


@dataclasses.dataclass
class Named:
    """An array to store under this tensor name. Other arrays get numbers as their names."""

    name: str
    values: Array


def dtype_name(dtype: np.dtype[Any]) -> str | None:
    """Return the safetensors name of a dtype, or None if an archive cannot hold it."""
    name = "BOOL" if dtype.kind == "b" else f"{dtype.kind.upper()}{8 * dtype.itemsize}"
    return name if name in _DTYPES and dtype.kind in "bfiu" else None


def _checksum(structure: str, tensors: dict[str, Any], payload: Iterable[Any]) -> str:
    import hashlib  # loading OpenSSL would slow down every import of the package

    digest = hashlib.sha256(structure.encode())
    digest.update(json.dumps(tensors, sort_keys=True).encode())
    for part in payload:
        digest.update(part)
    return digest.hexdigest()


def require_size(where: str, what: str, length: int, limit: int = MAX_BYTES) -> None:
    if length > limit:
        raise MPSValueError(f"{where}: {what} takes {length:,} bytes; the limit is {limit:,}, so save it in parts")


def write(structure: dict[str, Any], where: str = "archive") -> bytes:
    """Serialize a JSON structure. Each array in it is stored as a tensor, and replaced by {"tensor": name}."""
    return b"".join(parts(structure, where))


def parts(structure: dict[str, Any], where: str) -> list[bytes | memoryview]:
    """Return write()'s bytes in parts. They are views of the arrays, so a file can be written without a copy."""
    tensors: dict[str, Any] = {}
    arrays: list[tuple[Array, str]] = []
    length = 0

    def store_tensor(entry: Array | Named) -> dict[str, str]:
        nonlocal length
        name, values = (entry.name, entry.values) if isinstance(entry, Named) else (str(len(tensors)), entry)
        dtype = str(dtype_name(values.dtype))
        arrays.append((values, _DTYPES[dtype]))
        tensors[name] = {"dtype": dtype, "shape": list(values.shape), "data_offsets": [length, length + values.nbytes]}
        length += values.nbytes
        return {"tensor": name}

    text = json.dumps(structure, sort_keys=True, default=store_tensor, check_circular=False)
    require_size(where, "the archive", len(text) + length)  # before any array is copied
    payload = [np.ascontiguousarray(values, dtype).reshape(-1).view(np.uint8).data for values, dtype in arrays]
    metadata = {
        "format": "pympsnn",
        "version": str(VERSION),
        "structure": text,
        "sha256": _checksum(text, tensors, payload),
    }
    header = json.dumps({"__metadata__": metadata} | tensors).encode()
    header += b" " * (-len(header) % 8)
    require_size(where, "the archive's header", len(header), MAX_HEADER_BYTES)
    require_size(where, "the archive", _LENGTH.size + len(header) + length)
    return [_LENGTH.pack(len(header)), header, *payload]


def _structure(text: str, tensors: dict[str, Any], payload: memoryview) -> dict[str, Any]:
    unused_bytes = len(payload)

    def load_tensor(entry: dict[str, Any]) -> object:
        nonlocal unused_bytes
        if "tensor" not in entry or len(entry) > 1:
            return entry
        tensor = tensors[entry["tensor"]]
        start, end = tensor["data_offsets"]
        values = np.frombuffer(payload[start:end], _DTYPES[tensor["dtype"]]).reshape(tensor["shape"])
        unused_bytes -= values.nbytes
        # Both would let a small file claim a huge size: an empty array with many rows, and tensors that share bytes.
        if not values.size or unused_bytes < 0:
            raise ValueError
        return values

    return dict(json.loads(text, object_hook=load_tensor))


def read(where: str, data: Bytes, name: str = "data", maker: str = "archive()") -> dict[str, Any]:
    """Verify an archive and return its structure. For errors, `maker` names what should have written the data."""

    def refuse(cause: str) -> MPSValueError:
        return MPSValueError(f"{where}: {name} {cause}; it must be the unchanged result of {maker}")

    given = memory(where, "data", data)
    require_size(where, "data", len(given))
    raw = ffi.buffer(given)
    if len(raw) <= _LENGTH.size:
        raise refuse(f"is not an archive, or is cut short, with {len(raw)} bytes")
    if raw[_LENGTH.size : _LENGTH.size + 1] != b"{":
        raise refuse("is not an archive")
    end = _LENGTH.size + _LENGTH.unpack_from(raw)[0]
    if end > len(raw):
        raise refuse(f"is cut short, with {len(raw)} of {end} bytes")
    require_size(where, f"the header of {name}", end - _LENGTH.size, MAX_HEADER_BYTES)
    try:
        tensors = json.loads(raw[_LENGTH.size : end])
        metadata = tensors.pop("__metadata__")
        if metadata["format"] != "pympsnn":
            raise ValueError
        version = int(metadata["version"])
        # Anything but bytes is copied, so that the caller cannot change it after the checksum is verified.
        payload = memoryview(data)[end:] if type(data) is bytes else memoryview(raw[end:])
        is_intact = version == VERSION and metadata["sha256"] == _checksum(metadata["structure"], tensors, [payload])
        structure = _structure(metadata["structure"], tensors, payload) if is_intact else {}
        needed = end + max((int(each["data_offsets"][1]) for each in tensors.values() if version == VERSION), default=0)
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        raise refuse("is damaged, or not an archive of pympsnn") from None
    if version > VERSION:
        raise MPSValueError(
            f"{where}: {name} has format version {version}, and this pympsnn reads {VERSION}; upgrade it"
        )
    if not is_intact and needed > len(raw):
        raise refuse(f"is cut short, with {len(raw)} of {needed} bytes, so its checksum fails")
    if not is_intact:
        raise refuse("does not match its checksum")
    return structure
