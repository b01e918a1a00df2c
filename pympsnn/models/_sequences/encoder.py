"""Operations on the rows of matrices, by the kernels whose meaning on Metal is certain."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import pympsnn as mps
from pympsnn import layers

from .._lowering.program import Array
from .ragged import Packing

_BLOCK = 128  # rows of one product in sums_by_key()
_KEPT = 512  # views of a buffer, descriptors, and kernels

Call = tuple[Callable[..., None], tuple[Any, ...]]  # an encode, and its arguments after the command buffer
Steps = tuple[list[mps.MPSMatrix], list[int]]  # as a recurrent layer takes them: each step's matrix and byte offset

_descriptor = functools.lru_cache(_KEPT)(mps.MPSMatrixDescriptor)


class _Buffer:
    def __init__(self, device: mps.MTLDevice, capacity: int, columns: int) -> None:
        self.capacity, self.columns = capacity, columns
        self.data = data = mps.MPSMatrix(device, _descriptor(capacity, columns)).data
        self.view = functools.lru_cache(_KEPT)(
            lambda rows, width, stride=columns: mps.MPSMatrix(data, _descriptor(rows, width, 4 * stride))
        )


def _scaling(device: mps.MTLDevice, scale: float) -> mps.MPSMatrixNeuron:
    kernel: mps.MPSMatrixNeuron = mps.MPSMatrixNeuron(device)
    kernel.alpha = scale
    return kernel


def _relu_gradient(device: mps.MTLDevice) -> mps.MPSMatrixNeuronGradient:
    kernel: mps.MPSMatrixNeuronGradient = mps.MPSMatrixNeuronGradient(device)
    kernel.set_neuron_type(mps.MPSCNNNeuronType.RELU, 0, 0, 0)
    return kernel


def _vector_of(_: mps.MTLDevice, row: mps.MPSMatrix) -> mps.MPSVector:
    return mps.MPSVector(row.data, mps.MPSVectorDescriptor(row.columns))


class Workspace:
    """The memory, the views and the kernels that all batches reuse. Making them takes longer than a small step."""

    def __init__(self, device: mps.MTLDevice) -> None:
        self.device = device
        self.buffers: dict[tuple[int, int], _Buffer] = {}  # by the columns, and the number among those as wide
        self.made = 0  # buffers, with those that were outgrown
        self.kernel: Callable[..., Any] = functools.lru_cache(_KEPT)(lambda make, *sizes: make(device, *sizes))


class Encoder:
    """Encodes into one command buffer. The next one overwrites its results, so the CPU must not read them."""

    # If this is a list, run() appends to it. Whoever encodes in another way meanwhile must set it to None.
    calls: list[Call] | None = None

    def __init__(self, commands: mps.MTLCommandBuffer, workspace: Workspace) -> None:
        self.commands, self.device, self.kernel = commands, workspace.device, workspace.kernel
        self._workspace = workspace
        self.uploads: list[mps.MPSMatrix | mps.MPSVector] = []
        self._counts: dict[int, int] = {}  # of the buffers in use, by their columns
        self._buffers: dict[mps.MPSMatrix, _Buffer] = {}

    def run(self, encode: Callable[..., None], *arguments: Any) -> None:
        encode(self.commands, *arguments)
        if self.calls is not None:
            self.calls.append((encode, arguments))

    def weights(self, array: layers.Matrix) -> mps.MPSMatrix:
        return array.matrix(self.device, read_only=True)

    def empty(self, rows: int, columns: int) -> mps.MPSMatrix:
        self._counts[columns] = number = self._counts.get(columns, 0) + 1
        pool = self._workspace.buffers
        buffer = pool.get(key := (columns, number))
        if not buffer or buffer.capacity < rows:
            buffer = pool[key] = _Buffer(self.device, rows * 5 // 4 if buffer else rows, columns)
            self._workspace.made += 1
        matrix: mps.MPSMatrix = buffer.view(rows, columns)
        self._buffers[matrix] = buffer
        return matrix

    def zeros(self, rows: int, columns: int) -> mps.MPSMatrix:
        matrix, blit = self.empty(rows, columns), self.commands.blit_command_encoder()
        blit.fill(self._buffers[matrix].data, (0, 4 * rows * columns), 0)
        blit.end_encoding()
        return matrix

    def top(self, matrix: mps.MPSMatrix, rows: int) -> mps.MPSMatrix:
        """Return the first rows of a result of this encoder."""
        buffer = self._buffers[matrix]
        view: mps.MPSMatrix = buffer.view(rows, buffer.columns)
        self._buffers[view] = buffer
        return view

    def reshaped(self, matrix: mps.MPSMatrix, rows: int, columns: int) -> mps.MPSMatrix:
        """Return another view of a result of this encoder, which only kernels can take."""
        view: mps.MPSMatrix = self._buffers[matrix].view(rows, columns, columns)
        return view

    def upload(self, values: Array) -> mps.MPSMatrix:
        self.uploads.append(matrix := mps.MPSMatrix.from_numpy(self.device, values.astype(np.float32, copy=False)))
        return matrix

    def download(self, source: mps.MPSMatrix) -> Callable[[], Array]:
        """Return the function that waits for the values."""
        result = self.copy(source, mps.MPSMatrix(self.device, _descriptor(source.rows, source.columns)))
        self.run(result.synchronize)  # a later read would queue behind the next command buffer
        return result.numpy

    def indices(self, values: Array) -> mps.MPSVector:
        vector = mps.MPSVector.from_numpy(self.device, values.astype(np.uint32, copy=False).ravel())
        self.uploads.append(vector)
        return vector

    def steps(self, matrix: mps.MPSMatrix, packing: Packing, width: int, column: int = 0) -> Steps:
        """Return `width` columns of a result of this encoder, from `column` on."""
        buffer = self._buffers[matrix]
        views = (
            [buffer.view(packing.samples, width)] * len(packing.counts)
            if packing.is_even
            else [*map(buffer.view, packing.counts, itertools.repeat(width))]
        )
        return views, packing.offsets(4 * column, 4 * buffer.columns)

    def copy(
        self,
        source: mps.MPSMatrix,
        result: mps.MPSMatrix,
        source_column: int = 0,
        result_column: int = 0,
        swaps: mps.MPSVector | None = None,
    ) -> mps.MPSMatrix:
        """Copy as much as both matrices have. `swaps` is a permutation of the rows that is its own inverse.

        Apple does not say whether a permutation names sources or destinations, and for such a one it does not matter.
        """
        kernel = self.kernel(mps.MPSMatrixCopy, min(source.rows, result.rows), min(source.columns, result.columns))
        descriptor = mps.MPSMatrixCopyDescriptor(source, result, (0, source_column, 0, result_column))
        self.run(kernel.encode, descriptor, swaps)
        return result

    def copy_rows(
        self, source: mps.MPSMatrix, rows: Array, result: mps.MPSMatrix, places: Array, sides: int = 1
    ) -> mps.MPSMatrix:
        """result[places] = source[rows]. With several `sides`, each block of columns has its own row of indices."""
        width, offsets = source.columns // sides, np.zeros((sides, rows.shape[-1], 4), np.uint32)
        offsets[..., 0], offsets[..., 2] = rows, places
        for side in range(1, sides):
            offsets[side, :, 1::2] = side * width
        count = offsets.size // 4
        copies = mps.MPSMatrixCopyDescriptor([source] * count, [result] * count, self.indices(offsets))
        self.run(self.kernel(mps.MPSMatrixCopy, 1, width).encode, copies)
        return result

    def gather(self, source: mps.MPSMatrix, rows: Array) -> mps.MPSMatrix:
        return self.copy_rows(source, rows, self.empty(len(rows), source.columns), np.arange(len(rows)))

    def sums_by_key(self, source: mps.MPSMatrix, rows: Array, keys: Array, count: int) -> mps.MPSMatrix:
        """Return `count` rows, of which row k is the sum of the source's `rows` whose key is k.

        Sorted by key, a block of rows adds to only a block of sums. So the one-hot products take linear time.
        """
        result = self.zeros(count, source.columns)
        if not len(rows):
            return result
        order, size = np.argsort(keys), -(-len(rows) // _BLOCK) * _BLOCK
        keys, positions, is_new = keys[order], np.arange(len(rows)), np.ones(len(rows), bool)
        is_new[1:] = keys[1:] != keys[:-1]
        distinct, groups = keys[is_new], is_new.cumsum() - 1
        firsts, one_hot = groups[::_BLOCK], np.zeros((size, _BLOCK), np.float32)
        one_hot[positions, groups - firsts[positions // _BLOCK]] = 1
        left, right = self.upload(one_hot), self.gather(source, rows[order].take(np.arange(size), mode="wrap"))
        sums = self.zeros(int(firsts[-1]) + _BLOCK, source.columns)
        kernel = self.kernel(mps.MPSMatrixMultiplication, True, False, _BLOCK, source.columns, _BLOCK, 1, 1)
        for block, first in enumerate(firsts.tolist()):
            kernel.left_matrix_origin = kernel.right_matrix_origin = block * _BLOCK, 0, 0
            kernel.result_matrix_origin = first, 0, 0
            kernel.encode(self.commands, left, right, sums)
        return self.copy_rows(sums, np.arange(len(distinct)), result, distinct)

    def product(
        self, left: mps.MPSMatrix, right: mps.MPSMatrix, *, transpose_left: bool = False, transpose_right: bool = False
    ) -> mps.MPSMatrix:
        rows, interior = (left.columns, left.rows) if transpose_left else (left.rows, left.columns)
        result = self.empty(rows, right.rows if transpose_right else right.columns)
        kernel = self.kernel(
            mps.MPSMatrixMultiplication, transpose_left, transpose_right, rows, result.columns, interior
        )
        self.run(kernel.encode, left, right, result)
        return result

    def sum(self, terms: Sequence[mps.MPSMatrix]) -> mps.MPSMatrix:
        if len(terms) == 1:
            return terms[0]
        result = self.empty(terms[0].rows, terms[0].columns)
        self.run(self.kernel(mps.MPSMatrixSum, len(terms), result.rows, result.columns).encode, terms, result)
        return result

    def affine(self, source: mps.MPSMatrix, scale: float = 1, bias: mps.MPSMatrix | None = None) -> mps.MPSMatrix:
        """`bias` is one row, which is added to each."""
        result = self.empty(source.rows, source.columns)
        self.run(self.kernel(_scaling, scale).encode, source, bias and self.kernel(_vector_of, bias), result)
        return result

    def where_positive(self, condition: mps.MPSMatrix, source: mps.MPSMatrix) -> mps.MPSMatrix:
        """Zero the source elsewhere, by a ReLU's gradient, as matrices have no elementwise product."""
        result = self.empty(source.rows, source.columns)
        self.run(self.kernel(_relu_gradient).encode, source, condition, None, result)
        return result
