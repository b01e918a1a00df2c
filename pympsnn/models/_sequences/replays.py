"""Inference that repeats the encodes of an earlier call with the same shape, on the same kernels and matrices."""

from collections import OrderedDict
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np

import pympsnn as mps
from pympsnn import layers

from .._lowering.program import Array
from .encoder import Call, Workspace
from .passes import Pass
from .ragged import Packing

_KEPT = 256  # shapes
_MOST_STEPS, _MOST_BYTES = 256, 2**16  # of a replay's input and output. A larger call would gain little.


class _Replay(NamedTuple):
    calls: list[Call]
    upload: mps.MTLBuffer  # the features, or a gather's offsets: a row that starts with each row of the batch
    dtype: np.dtype[np.generic]
    read: Callable[[], Array]

    def encode(self, commands: mps.MTLCommandBuffer, rows: Array) -> None:
        rows = rows.reshape(len(rows), -1)
        values = np.frombuffer(self.upload.contents(), self.dtype).reshape(len(rows), -1)
        values[:, : rows.shape[1]] = rows
        self.upload.did_modify_range((0, values.nbytes))
        for encode, arguments in self.calls:
            encode(commands, *arguments)


class Replays:
    """Only batches of one length are kept, since a ragged batch's lengths seldom come again."""

    def __init__(self, arrays: Iterable[layers.Matrix], workspace: Workspace) -> None:
        self._arrays, self._workspace = [*arrays], workspace
        self._latest: tuple[list[int | None], OrderedDict[tuple[int, int], _Replay]] = [], OrderedDict()

    def infer(
        self,
        committing: AbstractContextManager[mps.MTLCommandBuffer],
        new_pass: Callable[[mps.MTLCommandBuffer, Packing], Pass],
        packing: Packing,
        rows: Array,
    ) -> Array:
        """Return the outputs for these packed rows."""
        # With the count of buffers, no replay goes on holding one that has been outgrown.
        stamp, (kept_stamp, kept) = [self._workspace.made, *[each.version for each in self._arrays]], self._latest
        if stamp != kept_stamp:
            kept = OrderedDict()
            self._latest = stamp, kept
        # A replay is taken out until its result is read, so no other thread or later call overwrites what is in use.
        key = packing.samples, len(rows)
        may_repeat = packing.is_even and len(packing.counts) <= _MOST_STEPS and None not in stamp
        replay = kept.pop(key, None) if may_repeat else None
        with committing as commands:
            if replay:
                replay.encode(commands, rows)
                read = replay.read
            else:
                passes = new_pass(commands, packing)
                encoder = passes.encoder
                encoder.calls = [] if may_repeat else None
                read = encoder.download(y := passes.forward(rows))
                if encoder.calls and (upload := encoder.uploads[0]).data.length + 4 * y.rows * y.columns <= _MOST_BYTES:
                    replay = _Replay(encoder.calls, upload.data, upload.dtype, read)
        outputs = read()
        if replay:
            if len(kept) >= _KEPT:
                kept.popitem(last=False)  # the one unused for longest
            kept[key] = replay
        return outputs
