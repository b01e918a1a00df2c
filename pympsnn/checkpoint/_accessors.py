"""Places whose contents can be read and replaced. A checkpoint is made of these."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._core.matrix import DTYPES, MPSMatrix, MPSVector
from .._ffi.arguments import Array
from .._metal.buffer import MTLBuffer
from ..errors import MPSValueError
from ..optimizer_base import MPSNNOptimizer
from ..optimizers import MPSNNOptimizerAdam, MPSNNOptimizerRMSProp, MPSNNOptimizerStochasticGradientDescent

OPTIMIZERS = (MPSNNOptimizerStochasticGradientDescent, MPSNNOptimizerRMSProp, MPSNNOptimizerAdam)


class Accessor(NamedTuple):
    """It holds an array, or else a dict of plain values."""

    spec: str  # in words. What is written must have been read from a slot of the same form.
    read: Callable[[], Any]  # waits for the work that writes it
    write: Callable[[Any], None]  # does not wait, so read first


def array_spec(dtype: np.dtype[Any], shape: Sequence[int]) -> str:
    return f"{dtype.name} of shape {tuple(shape)}"


def array_accessor(values: Array) -> Accessor:
    return Accessor(array_spec(values.dtype, values.shape), partial(np.copy, values), partial(np.copyto, values))


def matrix_accessor(target: MPSVector | MPSMatrix, shape: tuple[int, ...] | None = None) -> Accessor:
    """Its own elements and no others of the buffer, as numpy() gives them or in another shape."""
    dtype = DTYPES[target.data_type]
    sizes: tuple[int, ...]
    steps: tuple[int, ...]
    if isinstance(target, MPSMatrix):
        sizes, steps = (target.matrices, target.rows, target.columns), (target.matrix_bytes, target.row_bytes)
    else:
        sizes, steps = (target.vectors, target.length), (target.vector_bytes,)
    shown = shape or (sizes[1:] if sizes[0] == 1 else sizes)

    def write(new: Array) -> None:
        buffer = target.data
        strides = (*steps, dtype.itemsize)
        length = sum((size - 1) * step for size, step in zip(sizes, strides, strict=True)) + dtype.itemsize
        if length == new.size * dtype.itemsize:
            buffer._write(target.offset, np.asarray(new, dtype).reshape(sizes))
            return
        np.ndarray(sizes, dtype, buffer.contents(), target.offset, strides)[...] = new.reshape(sizes)
        buffer.did_modify_range((target.offset, length))

    return Accessor(array_spec(dtype, shown), lambda: target.numpy().reshape(shown), write)


def buffer_accessor(buffer: MTLBuffer) -> Accessor:
    """As MTLBuffer.numpy() takes it, or as bytes if it is no whole number of floats."""
    dtype = np.dtype(np.uint8 if buffer.length % 4 else np.float32)

    def write(new: Array) -> None:
        buffer._write(0, np.asarray(new, dtype))

    return Accessor(array_spec(dtype, [buffer.length // dtype.itemsize]), lambda: buffer.numpy(dtype), write)


def optimizer_accessor(where: str, optimizers: Sequence[MPSNNOptimizer]) -> Accessor:
    """What can change in optimizers that step together."""

    def state_of(optimizer: MPSNNOptimizer) -> tuple[str, dict[str, Any]]:
        kind = next(kind for kind in OPTIMIZERS if isinstance(optimizer, kind))
        names = ["learning_rate", "apply_gradient_clipping", *(["time_step"] if kind is MPSNNOptimizerAdam else [])]
        return f"an {kind.__name__}", {name: getattr(optimizer, name) for name in names}

    spec, fields = state_of(optimizers[0])

    def read() -> dict[str, Any]:
        first, *others = map(state_of, optimizers)
        if odd := [other for other in others if other != first]:
            raise MPSValueError(f"{where}: one optimizer is {first} and another {odd[0]}; they must be alike")
        return first[1]

    def write(new: dict[str, Any]) -> None:
        for optimizer in optimizers:
            for name in fields:
                setattr(optimizer, name, new[name])

    return Accessor(spec, read, write)
