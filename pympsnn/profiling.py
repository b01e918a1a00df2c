"""Where the portable engine's time goes, operation by operation.

with profiling.record(device) as profile:
    train_for_a_while()
print(profile)
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from ._ffi.library import check, ffi, lib
from ._ffi.object import device_handle
from ._metal.device import MTLDevice

__all__ = ["Entry", "Profile", "record"]


@dataclass(frozen=True)
class Entry:
    """All the runs of one operation at one shape."""

    name: str
    """The class of a node or a kernel, or words such as "load images"."""
    label: str | None
    """Of the node, or else of its forward node. The work of an update has that of its gradient node."""
    shape: tuple[int, ...]
    """Of the result. For a node that is the batch size, height, width and channels."""
    calls: int
    seconds: float
    """Of all the calls together."""
    flops: float
    """The floating-point operations of all the calls, by the textbook and whatever the kernel saves."""

    @property
    def mean_seconds(self) -> float:
        """The time of one call."""
        return self.seconds / self.calls

    @property
    def gigaflops_per_second(self) -> float:
        """The nominal speed."""
        return _speed(self.flops, self.seconds)


@dataclass
class Profile:
    """What record() measured. It prints as a table, and is empty until the block ends."""

    entries: list[Entry] = field(default_factory=list)
    """In the order in which they first ran."""

    @property
    def seconds(self) -> float:
        """The time of all the work, without what the host did between."""
        return sum(entry.seconds for entry in self.entries)

    @property
    def flops(self) -> float:
        """The nominal floating-point operations of all the work."""
        return sum(entry.flops for entry in self.entries)

    def __str__(self) -> str:
        total = self.seconds
        rows = [("operation", "result", "calls", "mean, ms", "share", "GFLOP/s")]
        rows += [
            (
                entry.name if entry.label is None else f"{entry.name} {entry.label!r}",
                "x".join(map(str, entry.shape)),
                str(entry.calls),
                f"{1000 * entry.mean_seconds:.4f}",
                f"{entry.seconds / (total or 1):.1%}",
                f"{entry.gigaflops_per_second:.1f}" if entry.flops else "",
            )
            for entry in self.entries
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, "<<>>>>", widths, strict=True)).rstrip()
            for row in rows
        ]
        return "\n".join([*lines, f"{1000 * total:.3f} ms in all, at {_speed(self.flops, total):.1f} GFLOP/s"])


@contextmanager
def record(device: MTLDevice) -> Iterator[Profile]:
    """Time the work of every command buffer that any thread commits inside the block, and wait for it at the end.

    One profile is recorded at a time. On Metal it raises MPSUnsupportedError.
    """
    handle, profile = device_handle("profiling.record", device), Profile()
    check(lib.mpsnn_profile_begin(handle))
    try:
        yield profile
    finally:
        check(lib.mpsnn_profile_end(handle))
    # The engine runs the buffers of all queues in one order, so this one ends last.
    with device.new_command_queue().command_buffer():
        pass
    profile.entries = _read(handle)


def _speed(flops: float, seconds: float) -> float:
    return flops / seconds / 1e9 if seconds else 0.0


def _read(device: int) -> list[Entry]:
    count = ffi.new("size_t *")
    while True:
        entries = ffi.new("mpsnn_profile_entry[]", count[0])
        check(lib.mpsnn_profile_read(device, entries, len(entries), count))
        if count[0] <= len(entries):
            return [_entry_of(entry) for entry in entries[0 : count[0]]]


def _entry_of(entry: Any) -> Entry:
    name, label = (ffi.string(text).decode(errors="replace") for text in (entry.name, entry.label))
    return Entry(name, label or None, tuple(filter(None, entry.shape)), entry.calls, entry.seconds, entry.flops)
