"""Reading and replacing the state of each kind of object that a checkpoint can hold."""

import json
import weakref
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from .._core.kernel import MPSKernel
from .._core.matrix import DTYPES, MPSMatrix, MPSVector
from .._ffi.arguments import Array, integer
from .._ffi.library import check, lib
from .._ffi.object import get_tuple, get_uint
from .._graph.graph import MPSNNGraph
from .._metal.buffer import MTLBuffer
from .._nodes.dropout import MPSCNNDropoutNode
from ..errors import MPSValueError
from ..optimizer_base import MPSNNOptimizer
from ..optimizers import MPSNNOptimizerAdam, MPSNNOptimizerRMSProp, MPSNNOptimizerStochasticGradientDescent

OPTIMIZERS = (MPSNNOptimizerStochasticGradientDescent, MPSNNOptimizerRMSProp, MPSNNOptimizerAdam)
_dropout_counts: weakref.WeakKeyDictionary[MPSNNGraph, int] = weakref.WeakKeyDictionary()


class Accessor(NamedTuple):
    """The getter and setter of one checkpoint entry, whose value is an array or a dict of JSON values."""

    spec: str  # the type and shape, in words. It is saved, and a restore requires the same text.
    read: Callable[[], Any]  # waits for the GPU work that writes the value
    write: Callable[[Any], None]  # does not wait, so call read() first


@lru_cache
def _name_of(dtype: np.dtype[Any]) -> str:
    return dtype.name  # NumPy works this out in Python each time, which takes longer than reading a small array


def array_spec(dtype: np.dtype[Any], shape: Sequence[int]) -> str:
    return f"{_name_of(dtype)} of shape {tuple(shape)}"


def array_accessor(values: Array) -> Accessor:
    return Accessor(array_spec(values.dtype, values.shape), partial(np.copy, values), partial(np.copyto, values))


def matrix_accessor(target: MPSVector | MPSMatrix, shape: tuple[int, ...] | None = None) -> Accessor:
    """Access a matrix or a vector, and leave the rest of its buffer alone. `shape` defaults to that of numpy()."""
    dtype = DTYPES[target.data_type]
    sizes: tuple[int, ...]
    byte_strides: tuple[int, ...]
    if isinstance(target, MPSMatrix):
        sizes, byte_strides = (target.matrices, target.rows, target.columns), (target.matrix_bytes, target.row_bytes)
    else:
        sizes, byte_strides = (target.vectors, target.length), (target.vector_bytes,)
    array_shape = shape or (sizes[1:] if sizes[0] == 1 else sizes)

    def write(new: Array) -> None:
        buffer = target.data
        strides = (*byte_strides, dtype.itemsize)
        length = sum((size - 1) * step for size, step in zip(sizes, strides, strict=True)) + dtype.itemsize
        if length == new.size * dtype.itemsize:
            buffer._write(target.offset, np.asarray(new, dtype).reshape(sizes))
            return
        np.ndarray(sizes, dtype, buffer.contents(), target.offset, strides)[...] = new.reshape(sizes)
        buffer.did_modify_range((target.offset, length))

    return Accessor(array_spec(dtype, array_shape), lambda: target.numpy().reshape(array_shape), write)


def buffer_accessor(buffer: MTLBuffer) -> Accessor:
    """Access a buffer as float32, or as bytes if its length is not a multiple of 4."""
    dtype = np.dtype(np.uint8 if buffer.length % 4 else np.float32)

    def write(new: Array) -> None:
        buffer._write(0, np.asarray(new, dtype))

    return Accessor(array_spec(dtype, [buffer.length // dtype.itemsize]), lambda: buffer.numpy(dtype), write)


def optimizer_accessor(where: str, optimizers: Sequence[MPSNNOptimizer]) -> Accessor:
    """Access the mutable settings of optimizers that step together, and so must have the same settings."""

    def state_of(optimizer: MPSNNOptimizer) -> tuple[str, dict[str, Any]]:
        kind = next(kind for kind in OPTIMIZERS if isinstance(optimizer, kind))
        names = ["learning_rate", "apply_gradient_clipping", *(["time_step"] if kind is MPSNNOptimizerAdam else [])]
        return f"an {kind.__name__}", {name: getattr(optimizer, name) for name in names}

    spec, fields = state_of(optimizers[0])

    def read() -> dict[str, Any]:
        first, *others = map(state_of, optimizers)
        if different := [other for other in others if other != first]:
            raise MPSValueError(f"{where}: one optimizer is {first} and another {different[0]}; they must be alike")
        return first[1]

    def write(new: dict[str, Any]) -> None:
        for optimizer in optimizers:
            for name in fields:
                setattr(optimizer, name, new[name])

    return Accessor(spec, read, write)


def dropout_count(graph: MPSNNGraph) -> int:
    if graph not in _dropout_counts:
        _dropout_counts[graph] = sum(isinstance(node, MPSCNNDropoutNode) for node in graph._nodes()[0])
    return _dropout_counts[graph]


def random_accessor(kernel: MPSKernel) -> Accessor:
    """Access a graph's or a kernel's stream position and its seeds, which a dropout node draws at random by default."""
    spec, count = f"the random state of an {kernel._apple_class().__name__}", 1
    if isinstance(kernel, MPSNNGraph):
        count = dropout_count(kernel)
        spec += f" with {count} dropout nodes"

    def read() -> dict[str, Any]:
        position = get_uint(kernel._handle, lib.MPSNN_PROPERTY_RANDOM_POSITION)
        return {"seeds": get_tuple(kernel._handle, lib.MPSNN_PROPERTY_RANDOM_SEEDS, count), "position": position}

    def write(new: dict[str, Any]) -> None:
        seeds = [integer(kernel._name, "a seed", seed) for seed in new["seeds"]]
        position = integer(kernel._name, "position", new["position"], highest=2**60)
        check(lib.mpsnn_set_uint(kernel._handle, lib.MPSNN_PROPERTY_RANDOM_POSITION, position))
        check(lib.mpsnn_set_tuple(kernel._handle, lib.MPSNN_PROPERTY_RANDOM_SEEDS, seeds, len(seeds)))

    return Accessor(spec, read, write)


def generator_accessor(generator: np.random.Generator) -> Accessor:
    bits = generator.bit_generator
    return Accessor(
        f"a generator on {type(bits).__name__}",
        lambda: json.loads(json.dumps(bits.state, default=np.ndarray.tolist)),
        lambda state: setattr(bits, "state", state),
    )
