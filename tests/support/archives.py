"""Helpers that take archives apart and corrupt them."""

import hashlib
import json
import struct

import pytest


def header_of(data):
    (length,) = struct.unpack("<Q", data[:8])
    return json.loads(data[8 : 8 + length], parse_constant=pytest.fail), data[8 + length :]


def packed(header):
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text


def rewritten(data, change):
    """The archive with another structure, and a checksum to match."""
    tensors, payload = header_of(data)
    metadata = tensors.pop("__metadata__")
    metadata["structure"] = json.dumps(change(json.loads(metadata["structure"])))
    return sealed(metadata, tensors, payload)


def sealed(metadata, tensors, payload):
    """An archive of these parts, with a checksum to match."""
    checked = metadata["structure"] + json.dumps(tensors, sort_keys=True)
    checksum = hashlib.sha256(checked.encode() + payload).hexdigest()
    return packed({"__metadata__": metadata | {"sha256": checksum}} | tensors) + payload


def corrupted(value):
    """Yields copies of a JSON value, each with one part replaced by something wrong or left out."""
    yield from (None, -1, 2**70, 9000, "x", [], [[1]], {}, {"tensor": "0"}, {"tensor": "none"})
    if isinstance(value, dict):
        for name in value:
            yield {other: part for other, part in value.items() if other != name}
            yield from (value | {name: part} for part in corrupted(value[name]))
    if isinstance(value, list):
        yield value * 2
        for i in range(len(value)):
            yield from ([*value[:i], part, *value[i + 1 :]] for part in corrupted(value[i]))
