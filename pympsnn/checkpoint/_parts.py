"""From the objects that a user names to the slots that a checkpoint keeps."""

import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._core.kernel import MPSKernel
from .._core.matrix import DTYPES, MPSMatrix, MPSVector
from .._ffi.arguments import instance, items, safe_repr, wrong_type
from .._graph.graph import MPSNNGraph
from .._io import archive as _archive
from .._kernels.dropout import MPSCNNDropout, MPSCNNDropoutGradient
from .._matrix.random import MPSMatrixRandom
from .._metal.buffer import MTLBuffer
from .._nn.convolution import MPSCNNConvolutionWeightsAndBiasesState
from .._nn.normalization import MPSCNNNormalizationGammaAndBetaState, MPSCNNNormalizationMeanAndVarianceState
from .._rnn.states import MPSRNNRecurrentMatrixState
from .._rnn.training import MPSRNNMatrixTrainingLayer
from ..errors import MPSTypeError, MPSValueError
from ..optimizer_base import MPSNNOptimizer
from ._kernels import random_slot, trained_sources
from ._slots import OPTIMIZERS, Slot, array_slot, buffer_slot, elements_slot, optimizer_slot
from ._weight_sets import set_slots

_DEEPEST = 32
_BUFFERS = {
    MPSCNNConvolutionWeightsAndBiasesState: ("weights", "biases"),
    MPSCNNNormalizationGammaAndBetaState: ("gamma", "beta"),
    MPSCNNNormalizationMeanAndVarianceState: ("mean", "variance"),
}


class RecurrentSet:
    """A training layer's set of weights or of moments, to be kept by matrix id, since its layout is the back end's.

    So is the number of its matrices. If each has an optimizer, give those too: they are kept as one.
    """

    def __init__(
        self,
        layer: MPSRNNMatrixTrainingLayer,
        matrices: Sequence[MPSMatrix],
        optimizers: Sequence[MPSNNOptimizer] = (),
    ) -> None:
        where = type(self).__name__
        self._parts: dict[str, object] = dict(set_slots(where, layer, matrices))
        given = items(where, "optimizers", optimizers)
        if checked := [instance(where, "an entry of optimizers", each, MPSNNOptimizer) for each in given]:
            self._parts["optimizer"] = optimizer_slot(where, checked)

    def checkpoint_parts(self) -> dict[str, object]:
        """What a checkpoint keeps of it."""
        return dict(self._parts)


def _generator_slot(generator: np.random.Generator) -> Slot:
    bits = generator.bit_generator
    return Slot(
        f"a generator on {type(bits).__name__}",
        lambda: json.loads(json.dumps(bits.state, default=np.ndarray.tolist)),
        lambda state: setattr(bits, "state", state),
    )


def _children(thing: Any) -> Mapping[Any, object] | None:
    if isinstance(thing, Mapping):
        return thing
    if isinstance(thing, (list, tuple)):
        return dict(enumerate(thing))
    if isinstance(thing, (MPSNNGraph, MPSCNNDropout, MPSMatrixRandom)):
        return {"random": random_slot(thing)}
    if isinstance(thing, MPSCNNDropoutGradient):  # it takes its mask from a state
        return {}
    if isinstance(thing, MPSRNNRecurrentMatrixState):
        outputs = itertools.takewhile(bool, map(thing.get_recurrent_output_matrix, itertools.count()))
        return {i: {"output": h, "memory_cell": thing.get_memory_cell_matrix(i)} for i, h in enumerate(outputs)}
    for kind, names in _BUFFERS.items():
        if isinstance(thing, kind):
            return {name: getattr(thing, name) for name in names}
    return None


def _slot(where: str, name: str, thing: object, is_written: bool) -> Slot:
    if isinstance(thing, (MPSVector, MPSMatrix, np.ndarray)):
        dtype = thing.dtype if isinstance(thing, np.ndarray) else DTYPES.get(thing.data_type)
        if dtype is None or _archive.dtype_name(dtype) is None:
            raise MPSTypeError(f"{where}: {name} holds {dtype}; it must hold floats, integers or booleans")
        if not isinstance(thing, np.ndarray):
            return elements_slot(thing)
        if not thing.size or (is_written and not thing.flags.writeable):
            raise MPSValueError(f"{where}: {name} is {'read-only' if thing.size else 'empty'}; it must not be")
        return array_slot(thing)
    if isinstance(thing, MTLBuffer):
        return buffer_slot(thing)
    if isinstance(thing, OPTIMIZERS):
        return optimizer_slot(where, [thing])
    if isinstance(thing, np.random.Generator):
        return _generator_slot(thing)
    if isinstance(thing, MPSRNNMatrixTrainingLayer):
        wanted = "a checkpoint.RecurrentSet, since the layer itself keeps no weights"
    elif isinstance(thing, MPSKernel):
        wanted = "its data sources instead, and restore() takes kernels as `reload`"
    elif isinstance(thing, (int, float, str, np.generic)):
        wanted = "among the `values` instead, since it cannot be restored in place"
    else:
        wanted = (
            "a layer, a graph, a vector, matrix, buffer, state, optimizer, array or generator, "
            "or have checkpoint_parts()"
        )
    raise wrong_type(where, name, thing, wanted)


def _leaves(
    where: str, path: tuple[str, ...], thing: Any, seen: dict[int, tuple[tuple[str, ...], object]]
) -> Iterator[tuple[str, object]]:
    """`seen` gets each object on the way, with its path, by its id."""
    name = ".".join(path)
    seen.setdefault(id(thing), (path, thing))
    if len(path) > _DEEPEST:
        raise MPSValueError(f"{where}: {path[0]} is more than {_DEEPEST} levels deep; it must not contain itself")
    if hasattr(thing, "checkpoint_parts") and not isinstance(thing, type):
        thing = thing.checkpoint_parts()
        if not isinstance(thing, Mapping):
            raise wrong_type(where, f"what checkpoint_parts() of {name or 'objects'} returned", thing, "a dict")
    children = None if isinstance(thing, Slot) else _children(thing)
    if children is None and not path:
        raise wrong_type(where, "objects", thing, "a dict of layers and the like by name, or have checkpoint_parts()")
    if children is None:
        yield name, thing
    for key, child in (children or {}).items():
        if not isinstance(key, (str, int)) or not str(key).isprintable():
            raise wrong_type(where, f"a key of {name or 'objects'}", key, "a printable string or an integer")
        if child is not None:
            yield from _leaves(where, (*path, str(key)), child, seen)


class Parts(NamedTuple):
    slots: dict[str, Slot]  # each by the keys that lead to it, joined with dots
    graphs: list[MPSNNGraph]


def parts_of(where: str, objects: object, *, is_written: bool) -> Parts:
    seen: dict[int, tuple[tuple[str, ...], object]] = {}
    leaves = list(_leaves(where, (), objects, seen))
    graphs = {path: thing for path, thing in seen.values() if isinstance(thing, MPSNNGraph)}
    unsaved = []
    # Whoever saves a graph expects its training to be kept, so its layers come along unless they are listed.
    for path, graph in graphs.items():
        for index, source in enumerate(trained_sources(graph)):
            if not hasattr(source, "checkpoint_parts"):
                unsaved.append((".".join(path), source))
            elif id(source) not in seen:
                leaves += _leaves(where, (*path, "layers", str(index)), source, seen)
    slots: dict[str, Slot] = {}
    for name, thing in leaves:
        if name in slots or name == "__metadata__":
            raise MPSValueError(f"{where}: the name {safe_repr(name)} is taken; each object needs one of its own")
        slots[name] = thing if isinstance(thing, Slot) else _slot(where, name, thing, is_written)
    if unsaved and all(isinstance(thing, (Slot, MPSKernel, np.random.Generator)) for _, thing in leaves):
        name, source = unsaved[0]
        raise MPSTypeError(
            f"{where}: {name or 'the graph'} has the data source {type(source).__name__}, whose weights would be lost; "
            "list its vectors among the objects, or give it a method checkpoint_parts()"
        )
    return Parts(slots, list(graphs.values()))
