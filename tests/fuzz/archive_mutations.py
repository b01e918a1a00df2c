"""Mutations of an archive. Nearly all get a valid checksum, so that they reach the code behind that check."""

import functools
import json
import math
import struct

from archives import header_of, packed, sealed

INTEGERS = [*range(20), -1, 32, 64, 268435472, 268435488]
INTEGERS += [2**bits + step for bits in (8, 14, 16, 31, 32, 63, 64) for step in (-1, 0, 1)] + [-(2**63), 10**400]
REALS = [0.0, -0.0, 0.5, 1.0, -1.0, 1e-46, 1e9, 3e38, 1e300, math.inf, -math.inf, math.nan]
TEXTS = ["", "0", "x" * 300, "\0", "\ud800", "%s%n{}", "F16", "U32", "__class__", "MPSKernel", "MPSImage", "1" * 5000]
NESTS = [
    functools.reduce(lambda inner, _: wrap(inner), range(60), 0) for wrap in (lambda x: [x], lambda x: {"list": [x]})
]
BAD_TYPES = [None, True, False, [], {}, [[]], [None], [0, 1], {"tensor": "0"}, {"tensor": []}, {"tuple": "ab"}, *NESTS]
WORDS = [struct.pack("<f", value) for value in (math.nan, math.inf, -1, 0, 3e38, -3e38, 1e-40)]


def _paths(value, path=()):
    yield path, value
    if isinstance(value, (dict, list)):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from _paths(value[key], (*path, key))


def _changed(value, path, change):
    """A copy with `change` applied at `path`, or at the part of `path` that earlier mutations have left."""
    try:
        inner = value[path[0]]
        other = value.copy()
    except (LookupError, TypeError, AttributeError):
        return change(value)
    other[path[0]] = _changed(inner, path[1:], change)
    return other


class Parts:
    """The parts of a parsed archive. They are never modified."""

    def __init__(self, metadata, structure, tensors, payload):
        self.metadata, self.structure, self.tensors, self.payload = metadata, structure, tensors, payload

    @classmethod
    def of(cls, data):
        tensors, payload = header_of(data)
        metadata = tensors.pop("__metadata__")
        return cls(metadata, json.loads(metadata["structure"]), tensors, payload)

    @functools.cached_property
    def paths(self):
        return [path for path, _ in _paths(self.structure)]

    def sealed(self):
        return sealed(self.metadata | {"structure": json.dumps(self.structure)}, self.tensors, self.payload)


class Mutator:
    def __init__(self, random, seeds):
        self.random, self.seen = random, {}  # the values that each key has in any good archive
        for parts in seeds:
            for path, value in _paths(parts.structure):
                self.seen.setdefault(path[-1] if path else None, {})[repr(value)] = value
        self.seen = {key: list(values.values()) for key, values in self.seen.items()}

    def value(self, old, key):
        choice, draw = self.random.choice, self.random.random()
        if draw < 0.2 and key in self.seen:
            return choice(self.seen[key])
        if draw < 0.45:
            return choice(choice([INTEGERS, REALS, TEXTS, BAD_TYPES, BAD_TYPES]))
        if isinstance(old, dict) and old:
            name = choice(list(old))
            return {other: part for other, part in old.items() if other != name}
        if isinstance(old, list) and old:
            at = self.random.randrange(len(old))
            return choice([old[:at] + old[at + 1 :], [*old, old[at]][:80], old[at:] + old[:at], old[:at]])
        if isinstance(old, int):
            return choice([choice(INTEGERS), choice(INTEGERS), old + 1, old - 1])
        return choice(REALS if isinstance(old, float) else TEXTS if isinstance(old, str) else INTEGERS)

    def tree(self, tree, paths=None):
        path = self.random.choice(paths or [path for path, _ in _paths(tree)])
        return _changed(tree, path, lambda old: self.value(old, path[-1] if path else None))

    def bytes(self, data, insertions, step=1):
        at, insertion = self.random.randrange(0, len(data) + 1, step), self.random.choice(insertions)
        return data[:at] + insertion + (b"" if self.random.random() < 0.1 else data[at + len(insertion) :])

    def mutate(self, parts):
        """The mutated bytes, and their parts if they can be mutated further."""
        structure, tensors, payload, draw = parts.structure, parts.tensors, parts.payload, self.random.random()
        if draw < 0.04:
            insertions = [self.random.randbytes(1), b"[" * 2000, b'"', b"\\", b"\xff" * 8, bytes(8)]
            return self.bytes(parts.sealed(), insertions), None
        if draw < 0.07:
            return packed(self.tree(header_of(parts.sealed())[0])) + payload, None
        if draw < 0.09:
            text = self.bytes(json.dumps(structure).encode(), [b"[" * 2000, b"9" * 5000, b"1e999", b"-", b"]", b"0"])
            return sealed(parts.metadata | {"structure": text.decode()}, tensors, payload), None
        if draw < 0.15 and tensors:
            name = self.random.choice(list(tensors))
            tensors = tensors | {name: self.tree(tensors[name])}
        elif draw < 0.18 and payload:
            payload = self.bytes(payload, WORDS, 4)
        else:
            for _ in range(self.random.choice([1, 1, 2, 3])):
                structure = self.tree(structure, parts.paths)
        changed = Parts(parts.metadata, structure, tensors, payload)
        return changed.sealed(), changed
