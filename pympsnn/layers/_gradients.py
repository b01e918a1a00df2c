"""Separating the backward pass from the optimizer's step."""

import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._core.matrix import MPSMatrix, MPSMatrixDescriptor, MPSVector, MPSVectorDescriptor
from .._ffi.arguments import instance, items, real
from .._matrix.arithmetic import MPSMatrixVectorMultiplication
from .._metal.commands import MTLCommandBuffer
from ..errors import MPSStateError, MPSValueError
from ._base import Floats, Layer, as_floats
from ._normalization import BatchNormalization

_ALIGNMENT = 64  # elements; each array then starts on a boundary that Metal accepts
_ROW = 1024  # the finiteness check sums rows of this many elements, so that it reads back little
_GRADIENTS, _AVERAGES = 1, 2  # the bits of LayerOptimizer.collected


def _elements(tensor: MPSVector | MPSMatrix) -> int:
    count = tensor.length if isinstance(tensor, MPSVector) else tensor.rows * tensor.columns
    return -(-count // _ALIGNMENT) * _ALIGNMENT


class Gradients:
    """Holds the gradients of some layers in one buffer, so that a program can act between backward pass and step.

    The buffer has `size` gradients, and then the running averages that the batch normalizations will have.
    """

    def __init__(self, layers: Iterable[Layer] | Mapping[Any, Layer]) -> None:
        """`layers` is a list or a dict of layers on one device. Those that are frozen are left out."""
        given = items("Gradients", "layers", layers.values() if isinstance(layers, Mapping) else layers)
        kind: Any = Layer
        checked: list[Layer] = [instance("Gradients", f"layers[{i}]", each, kind) for i, each in enumerate(given)]
        self._layers = list({each: None for each in checked if each.optimizer})
        devices = {each.optimizer.device for each in self._layers if each.optimizer}
        if len(devices) != 1:
            raise MPSValueError(f"Gradients: layers have optimizers on {len(devices)} devices; they must have one")
        (device,) = devices

        trained = {each: each._trained_tensors() for each in self._layers}
        averaged = {each: each._averages() for each in self._layers if isinstance(each, BatchNormalization)}
        tensors: list[Any] = [*itertools.chain(*trained.values(), *averaged.values())]
        ends = list(itertools.accumulate(map(_elements, tensors), initial=0))
        self.size = ends[sum(map(len, trained.values()))]
        rows = math.ceil(ends[-1] / _ROW) or 1
        self._all = MPSMatrix(device, MPSMatrixDescriptor(rows, _ROW))
        views = map(self._view, tensors, ends)
        self._gradients = {each: [next(views) for _ in own] for each, own in trained.items()}
        self._averages = {each: [next(views) for _ in own] for each, own in averaged.items()}

        self._summer = MPSMatrixVectorMultiplication(device, rows=rows, columns=_ROW)
        self._ones = MPSVector.from_numpy(device, np.ones(_ROW, np.float32))
        self._sums = MPSVector(device, MPSVectorDescriptor(rows))
        self._due_steps: list[Layer] = []
        self._due_averages: list[BatchNormalization] = []

    def _view(self, like: MPSVector | MPSMatrix, start: int) -> Any:
        if isinstance(like, MPSVector):
            return MPSVector(self._all.data, 4 * start, MPSVectorDescriptor(like.length))
        return MPSMatrix(self._all.data, 4 * start, MPSMatrixDescriptor(like.rows, like.columns))

    @contextlib.contextmanager
    def collect(self, command_buffer: MTLCommandBuffer, scale: float = 1.0) -> Iterator[None]:
        """Start from zeros. An update in the block adds `scale` times its gradient, and takes no step."""
        where = "Gradients.collect"
        instance(where, "command_buffer", command_buffer, MTLCommandBuffer)
        if not 0 < real(where, "scale", scale) < math.inf:
            raise MPSValueError(f"{where}: scale is {scale}; it must be finite, and above 0")
        if busy := [each for each in self._layers if each._is_collected]:
            raise MPSStateError(f"{where}: the gradients of {busy[0]!r} are already being collected; end that block")
        blit = command_buffer.blit_command_encoder()
        blit.fill(self._all.data, (0, self._all.data.length), 0)
        blit.end_encoding()
        self._due_steps, self._due_averages = [], []  # the buffer may keep the last step's values if the block raises
        averages: dict[Any, list[MPSVector]] = self._averages
        try:
            for each in self._layers:
                each._is_collected = True
                each._layer_optimizer.collect(self._gradients[each], averages.get(each, ()), scale)
            yield
            pairs = {each: each._layer_optimizer.collected for each in self._layers}
        finally:
            for each in self._layers:
                each._layer_optimizer.collect()
                each._is_collected = False
        self._summer.encode(command_buffer, self._all, self._ones, self._sums)
        self._due_steps = [each for each in self._gradients if pairs[each] & _GRADIENTS]
        self._due_averages = [each for each in self._averages if pairs[each] & _AVERAGES]

    def reached(self) -> set[Layer]:
        """Return the layers that step() will change: those that the last collect() gave gradients or averages."""
        return {*self._due_steps, *self._due_averages}

    def are_finite(self) -> bool:
        """Wait for the collected values, and return whether they had no infinity or NaN."""
        return bool(np.isfinite(self._sums.numpy()).all())

    def numpy(self) -> Floats:
        """Wait for the collected values, and return a flat copy of the buffer. Zeros lie between the arrays."""
        return self._all.numpy().ravel()

    def assign(self, values: ArrayLike) -> None:
        """Replace the buffer's values by an array like that of numpy()."""
        new = as_floats("Gradients.assign", "values", values, (self._all.rows * _ROW,))
        self.are_finite()  # waits for the collection, which would overwrite the new values
        self._all._fill(new)
        sums = 0 if np.isfinite(new).all() else math.nan
        self._sums = MPSVector.from_numpy(self._all.device, np.full(self._all.rows, sums, np.float32))

    def step(self, command_buffer: MTLCommandBuffer) -> None:
        """Encode the optimizer steps and the running averages that the last collect() held back."""
        instance("Gradients.step", "command_buffer", command_buffer, MTLCommandBuffer)
        if any(each._is_collected for each in self._layers):
            raise MPSStateError("Gradients.step: the gradients are still being collected; call it after that block")
        for layer in self._due_steps:
            layer._descend(command_buffer, self._gradients[layer])
        for each in self._due_averages:
            _copy(command_buffer, self._averages[each], each._averages())


def _copy(commands: MTLCommandBuffer, sources: list[MPSVector], destinations: list[MPSVector]) -> None:
    blit = commands.blit_command_encoder()
    for source, destination in zip(sources, destinations, strict=True):
        blit.copy(source.data, source.offset, destination.data, destination.offset, 4 * source.length)
    blit.end_encoding()
