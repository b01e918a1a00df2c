"""Coverage feedback: jumps between lines in the Python that reads archives, and branches in the native code."""

import ctypes
import re
import struct
import sys
from pathlib import Path

import numpy as np

import pympsnn

PACKAGE = str(Path(pympsnn.__file__).parent)
READERS = re.compile(r"(_io/archive|serialize|checkpoint/\w+)\.py$")


class LineJumps(set):
    """The set of jumps seen so far. Use it as a context manager around the code to trace."""

    def __init__(self):
        self.tracers = {}

    def tracer_for(self, code):
        name = code.co_filename
        if not name.startswith(PACKAGE) or not (READERS.search(name) or code.co_name in ("unarchive", "_create_from")):
            return None
        before, add, place = 0, self.add, len(self.tracers)

        def trace(frame, event, _):
            nonlocal before
            add((place, before, before := frame.f_lineno, event))
            return trace

        return trace

    def __enter__(self):
        def on_call(frame, _event, _):
            try:
                return tracers[id(frame.f_code)][0]
            except KeyError:  # the code is kept, so that its id stays its own
                return tracers.setdefault(id(frame.f_code), (self.tracer_for(frame.f_code), frame.f_code))[0]

        tracers = self.tracers
        sys.settrace(on_call)

    def __exit__(self, *_):
        sys.settrace(None)


def _counters(path, base):
    """The section in which clang counts a library's branches."""
    with open(path, "rb") as file:
        table, size, count, names = struct.unpack("<40xQ10xHHH", file.read(64))
        file.seek(table)
        sections = [struct.unpack_from("<I12xQQQ", file.read(size)) for _ in range(count)]
        for name, address, _, length in sections:
            file.seek(sections[names][2] + name)
            if file.read(15) == b"__sancov_cntrs\0":
                return np.frombuffer((ctypes.c_uint8 * length).from_address(base + address), np.uint8)
    raise SystemExit(f"{path} counts no branches; run this through ./build.sh check-fuzz")


class Branches:
    """Its length is the number of branches that the core and the engine have taken so far."""

    def __init__(self):
        maps = Path("/proc/self/maps").read_text()
        libraries = re.findall(r"^(\w+)-\w+ \S+ 0+ \S+ \d+ +(.*/libmpsnn\w*\.so)$", maps, re.MULTILINE)
        self.counters = [_counters(path, int(base, 16)) for path, base in {p: b for b, p in libraries[::-1]}.items()]
        self.seen = [np.zeros_like(each) for each in self.counters]

    def __len__(self):
        pairs = zip(self.seen, self.counters, strict=True)
        return sum(int(np.count_nonzero(np.bitwise_or(seen, counters, out=seen))) for seen, counters in pairs)
