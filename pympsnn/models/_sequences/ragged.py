"""Sequences of unequal length on the CPU: the forms in which a user gives them, and their packed order."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

import pympsnn as mps

from .._arrays import as_array, as_batch, shown
from .._lowering.program import Array
from .architecture import Architecture

Sequences = Array | list[Array]  # an array's first axes are the samples and the steps


class Packing:
    """As in a PackedSequence, the rows go step by step, and within a step from the longest sequence to the shortest."""

    is_even = False

    def __init__(self, lengths: Array) -> None:
        self.samples, self._order = len(lengths), np.argsort(-lengths, kind="stable")
        self._ends, sorted_lengths = np.cumsum(lengths), lengths[self._order]
        counts = len(lengths) - np.cumsum(np.bincount(lengths))[:-1]
        self.counts: list[int] = counts.tolist()  # of the rows of each step
        self._starts = np.cumsum(counts) - counts
        steps = np.repeat(np.arange(len(counts)), counts)
        ranks = np.arange(len(steps)) - self._starts[steps]
        self._places = (self._ends - lengths)[self._order][ranks] + steps  # in the concatenated sequences
        self.reversal = self._starts[sorted_lengths[ranks] - 1 - steps] + ranks  # the row at the other end

    def offsets(self, first: int, row_bytes: int) -> list[int]:
        """Where each step starts, in bytes."""
        offsets: list[int] = (first + row_bytes * self._starts).tolist()
        return offsets

    def last_rows(self) -> Array:
        rows: Array = self.reversal[: self.samples]
        return rows

    def packed(self, sequences: Sequences) -> Array:
        rows: Array = np.concatenate(sequences)[self._places]
        return rows

    def unpacked(self, rows: Array) -> list[Array]:
        return np.split(rows[np.argsort(self._places)], self._ends[:-1])

    def sorted(self, samples: Array) -> Array:
        return samples[self._order]

    def unsorted(self, samples: Array) -> Array:
        return samples[np.argsort(self._order)]


class EvenPacking(Packing):
    """Sequences of one length need no sorting, and reversing the list of steps reverses each of them."""

    is_even = True

    def __init__(self, samples: int, steps: int) -> None:
        self.samples, self.counts = samples, [samples] * steps

    def offsets(self, first: int, row_bytes: int) -> list[int]:
        step_bytes = self.samples * row_bytes
        return [*range(first, first + len(self.counts) * step_bytes, step_bytes)]

    def last_rows(self) -> Array:
        return np.arange((len(self.counts) - 1) * self.samples, len(self.counts) * self.samples)

    def packed(self, sequences: Sequences) -> Array:
        array = np.asarray(sequences)
        return array.swapaxes(0, 1).reshape(-1, *array.shape[2:])

    def unpacked(self, rows: Array) -> list[Array]:
        return [*np.ascontiguousarray(rows.reshape(len(self.counts), self.samples, -1).swapaxes(0, 1))]

    def sorted(self, samples: Array) -> Array:
        return samples

    unsorted = sorted


def packing_of(sequences: Sequences) -> Packing:
    lengths = sequences.shape[1:2] if isinstance(sequences, np.ndarray) else [*map(len, sequences)]
    return EvenPacking(len(sequences), lengths[0]) if len(set(lengths)) == 1 else Packing(np.array(lengths))


def has_lengths(x: Any, architecture: Architecture) -> bool:
    """Whether x is a padded array and its lengths. In a pair of sequences, the first would have an axis fewer."""
    axes = 2 if architecture.vocabulary else 3
    return isinstance(x, tuple | list) and len(x) == 2 and getattr(x[0], "ndim", None) == axes


def is_listed(value: Any) -> bool:
    """Whether the value has its sequences one by one. A PackedSequence is a tuple too."""
    return isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.dtype == object)


def samples_of(where: str, name: str, value: Any, batch_first: bool) -> Sequences:
    utilities = sys.modules.get("torch.nn.utils.rnn")
    if utilities and isinstance(value, utilities.PackedSequence):
        value = utilities.unpack_sequence(value)
    if is_listed(value):
        sequences = [as_array(where, f"{name}[{i}]", each) for i, each in enumerate(value)]
        if not sequences:
            raise mps.MPSValueError(f"{where}: {name} is empty; it must have at least one sequence")
        for i, each in enumerate(sequences):
            if not (each.ndim and each.size) or each.shape[1:] != sequences[0].shape[1:]:
                raise mps.MPSValueError(
                    f"{where}: {name}[{i}] has the shape {each.shape}; "
                    f"each entry of {name} must be a sequence of one step or more, and all steps must have one shape"
                )
        return sequences
    if (array := as_batch(where, name, value)).ndim < 2:
        raise mps.MPSValueError(
            f"{where}: {name} has the shape {array.shape}; it must have an axis of samples and one of steps, "
            "or be a list of sequences"
        )
    return array if batch_first else array.swapaxes(0, 1)


def _without_padding(where: str, padded: Any, given: Any, batch_first: bool) -> list[Array]:
    lengths, steps = as_array(where, "lengths", given), min(map(len, padded))
    if (
        lengths.dtype.kind not in "iu"
        or lengths.shape != (len(padded),)
        or not 1 <= min(lengths) <= max(lengths) <= steps
    ):
        raise mps.MPSValueError(
            f"{where}: lengths is {shown(lengths.tolist())}; with batch_first={batch_first}, x has {len(padded)} "
            f"samples, so it must be as many integers from 1 to {steps}"
        )
    return [each[:length] for each, length in zip(padded, lengths, strict=True)]


def inputs_of(where: str, x: Any, lengths: Any, architecture: Architecture) -> Sequences:
    """Return the checked sequences, without any padding."""
    sequences, vocabulary = samples_of(where, "x", x, architecture.batch_first), architecture.vocabulary
    if lengths is not None:
        sequences = _without_padding(where, sequences, lengths, architecture.batch_first)
    step = () if vocabulary else (architecture.features,)
    for each in [sequences[0]] if isinstance(sequences, np.ndarray) else sequences:
        if each.shape[1:] != step or (vocabulary and each.dtype.kind not in "iu"):
            wanted = "integer token ids of (steps,)" if vocabulary else f"features of (steps, {architecture.features})"
            raise mps.MPSValueError(f"{where}: x has a {each.dtype} sequence of {each.shape}; it must be {wanted}")
    if not vocabulary:
        return sequences
    if isinstance(sequences, np.ndarray):
        tokens = sequences = sequences.astype(np.int64, copy=False)
    else:
        sequences = [each.astype(np.int64, copy=False) for each in sequences]
        tokens = np.concatenate(sequences)
    if np.count_nonzero(wrong := tokens.view(np.uint64) >= vocabulary):  # which a negative token is too
        raise mps.MPSValueError(
            f"{where}: x has the token {tokens[wrong][0]}; the vocabulary has 0 to {vocabulary - 1}"
        )
    return sequences


def padded_like(x: Any, sequences: Sequence[Array], batch_first: bool) -> Array:
    padded = np.zeros((*np.shape(x)[:2], sequences[0].shape[1]), np.float32)
    for row, values in zip(padded if batch_first else padded.swapaxes(0, 1), sequences, strict=True):
        row[: len(values)] = values
    return padded


def step_targets(where: str, targets: Sequences, inputs: Sequences) -> list[Array]:
    """Return a target for each step of the inputs. Only an array of targets may have padding."""
    cut = [y[: len(x)] for x, y in zip(inputs, targets, strict=True)] if isinstance(targets, np.ndarray) else targets
    for i, (x, y) in enumerate(zip(inputs, cut, strict=True)):
        if len(x) != len(y):
            raise mps.MPSValueError(
                f"{where}: sample {i} has {len(x)} steps in x and {len(y)} in y; with per_step it must have as many"
            )
    return cut
