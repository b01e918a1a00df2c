"""Where the elements of one sample lie in memory. Reshapes, transposes and slices only change this description."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .program import Array, Shape


def stride_of(positions: Array) -> int | None:
    """Return the constant step between positions that start at 0, or None. A single position has the step 0."""
    step = int(positions[1]) if len(positions) > 1 else 0
    return step if np.array_equal(positions, step * np.arange(len(positions))) else None


@dataclass(frozen=True, eq=False)
class Layout:
    """Element (i, j, …) lies at `offset + axes[0][i] + axes[1][j] + …`. Each axis starts with 0."""

    axes: tuple[Array, ...]
    offset: int = 0

    @classmethod
    def dense(cls, shape: Shape, order: Sequence[int] | None = None) -> Self:
        """Return the layout that stores the axes in this order, outermost first, with no gaps."""
        order = list(range(len(shape)) if order is None else order)
        strides = {axis: math.prod(shape[inner] for inner in order[i + 1 :]) for i, axis in enumerate(order)}
        return cls(tuple(np.arange(size) * strides[axis] for axis, size in enumerate(shape)))

    @functools.cached_property
    def shape(self) -> Shape:
        return tuple(map(len, self.axes))

    @functools.cached_property
    def strides(self) -> list[int | None]:
        return [stride_of(positions) for positions in self.axes]

    @functools.cached_property
    def _plain_size(self) -> int:
        """The number of elements if they lie in their own order from 0 on, and otherwise 0."""
        return math.prod(self.shape) * self.equals(Layout.dense(self.shape))

    def equals(self, other: "Layout") -> bool:
        return (self.shape, self.offset) == (other.shape, other.offset) and all(
            map(np.array_equal, self.axes, other.axes)
        )

    def merged(self, axes: Sequence[int]) -> Array:
        """Return the positions of several axes, taken as one."""
        return functools.reduce(np.add.outer, (self.axes[axis] for axis in axes), np.zeros(1, int)).ravel()

    def transposed(self, order: Sequence[int]) -> Self:
        return replace(self, axes=tuple(self.axes[axis] for axis in order))

    def taken(self, indices: Array, axis: int) -> Self:
        positions = self.axes[axis][indices]
        axes = (*self.axes[:axis], positions - positions[0], *self.axes[axis + 1 :])
        return type(self)(axes, self.offset + int(positions[0]))

    def reshaped(self, shape: Shape) -> Self | None:
        """Return None if the new axes would not have positions of their own, as when gaps are split unevenly."""
        axes: list[Array] = []
        rest, unread = np.zeros(1, int), list(self.axes)
        for size in shape:
            while len(rest) % size:
                rest = np.add.outer(rest, unread.pop(0)).ravel()
            table = rest.reshape(size, -1)
            if not np.array_equal(table, table[:, :1] + table[0]):
                return None
            axes.append(table[:, 0])
            rest = table[0]
        return replace(self, axes=tuple(axes))

    def _view(self, rows: Array) -> Array | None:
        steps = [stride * rows.itemsize for stride in self.strides if stride is not None]
        if len(steps) < len(self.axes):
            return None
        shape, strides = (len(rows), *self.shape), (rows[0].nbytes, *steps)
        return np.ndarray(shape, rows.dtype, rows, self.offset * rows.itemsize, strides)

    @functools.cached_property
    def _positions(self) -> Array:
        return self.offset + self.merged(range(len(self.axes))).reshape(self.shape)

    def read(self, batch: Array) -> Array:
        """Return each sample's elements from a batch of stored samples, as a view where strides allow."""
        if batch.size == self._plain_size * len(batch):
            return batch.reshape(-1, *self.shape)
        rows = np.ascontiguousarray(batch).reshape(len(batch), -1)
        view = self._view(rows)
        return rows.take(self._positions, axis=1) if view is None else view

    def stored(self, values: Array | float, count: int, size: Shape) -> Array:
        """The inverse of read(), for a layout that covers a sample of this size. `values` may be broadcast."""
        rows = np.empty((count, *size), np.float32)
        if isinstance(values, float):
            rows.fill(values)
        elif self._plain_size and values.size == rows.size:
            return values.astype(np.float32, copy=False).reshape(rows.shape)
        elif (view := self._view(rows.reshape(count, -1))) is None:
            rows.reshape(count, -1)[:, self._positions] = values
        else:
            view[...] = values
        return rows
