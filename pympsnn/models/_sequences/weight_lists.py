"""Between a cell's arrays, which stack the gates as PyTorch's do, and the weight lists of Apple's training layer."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import pympsnn as mps

from .architecture import GATES

_PARTS = ("INPUT_WEIGHTS", "RECURRENT_WEIGHTS", "BIAS_TERMS")  # a cell's arrays, of which the last may be absent
_BIASES = 2

Place = tuple[int, int]  # the index of an array, and that of a gate in it


def places_of(cell: str, descriptor: Any, weights: Sequence[mps.MPSMatrix]) -> list[Place] | None:
    """Return where each matrix of a list lies in the arrays, or None if views of the arrays cannot stand for it.

    The layout is up to the back end, so it is read off the list that a descriptor with random weights gave.
    """
    if mps.backend().name == "metal":  # where each encode would copy a view into a new list
        return None
    blocks = {}
    for index, gate in enumerate(GATES[cell]):
        first, second = (getattr(descriptor, f"{gate}{part}_weights").numpy() for part in ("input", "recurrent"))
        for part, values in enumerate((first["weights"], second["weights"], first["biases"][None])):
            blocks[part, index] = values.reshape(len(values), -1)
    listed = [each.numpy() for each in weights]
    places = [place for values in listed for place, block in blocks.items() if np.array_equal(values, block)]
    return places if len(places) == len(listed) and sorted(places) == sorted(blocks) else None


class CopiedList:
    """A list with memory of its own. Apple's copy converts to and from its layout, a gate at a time."""

    def __init__(self, kernel: mps.MPSRNNMatrixTrainingLayer, cell: str, matrices: list[mps.MPSMatrix]) -> None:
        self._kernel, self._matrices, hidden = kernel, matrices, kernel.output_feature_channels
        self._blocks = [
            [
                (mps.MPSRNNMatrixId[f"{gate}_{name}"], (0, i * hidden, 0) if part == _BIASES else (i * hidden, 0, 0))
                for i, gate in enumerate(GATES[cell].values())
            ]
            for part, name in enumerate(_PARTS)
        ]

    def matrices(self, arrays: list[mps.MPSMatrix]) -> list[mps.MPSMatrix]:
        return self._matrices

    def copy(self, commands: mps.MTLCommandBuffer, part: int, array: mps.MPSMatrix, to_array: bool) -> None:
        for matrix_id, origin in self._blocks[part]:
            self._kernel.encode_copy_weights(commands, self._matrices, matrix_id, array, to_array, origin)


class ViewedList:
    """A list of views of the arrays, so that there is nothing to copy unless the list's rows are padded."""

    def __init__(self, places: list[Place], cell: str, matrices: list[mps.MPSMatrix]) -> None:
        self._places = places
        self._latest: tuple[list[mps.MPSMatrix], list[mps.MPSMatrix]] = [], matrices
        self._padded: dict[int, tuple[mps.MPSMatrixCopy, mps.MPSMatrix]] = {}  # what stands for such an array
        for (part, gate), like in zip(places, matrices, strict=True):
            if gate == 0 and part != _BIASES and like.row_bytes != 4 * like.columns:
                size = len(GATES[cell]) * like.rows, like.columns
                padded = mps.MPSMatrix(like.device, mps.MPSMatrixDescriptor(*size, like.row_bytes))
                self._padded[part] = mps.MPSMatrixCopy(like.device, *size), padded

    def matrices(self, arrays: list[mps.MPSMatrix]) -> list[mps.MPSMatrix]:
        def view(place: Place, like: mps.MPSMatrix) -> mps.MPSMatrix:
            part, gate = place
            if part == len(arrays):
                return like
            whole = self._padded[part][1] if part in self._padded else arrays[part]
            row_bytes = 4 * like.columns if part == _BIASES else whole.row_bytes
            descriptor = mps.MPSMatrixDescriptor(like.rows, like.columns, row_bytes)
            return mps.MPSMatrix(whole.data, gate * like.rows * row_bytes, descriptor)

        viewed, matrices = self._latest
        if arrays != viewed:
            matrices = [*map(view, self._places, matrices)]
            self._latest = arrays, matrices
        return matrices

    def copy(self, commands: mps.MTLCommandBuffer, part: int, array: mps.MPSMatrix, to_array: bool) -> None:
        if part in self._padded:
            kernel, padded = self._padded[part]
            source, result = (padded, array) if to_array else (array, padded)
            kernel.encode(commands, mps.MPSMatrixCopyDescriptor(source, result))
