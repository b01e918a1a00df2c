"""Flattening the nested objects that a user passes into named accessors."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from .._core.kernel import MPSKernel
from .._core.matrix import DTYPES, MPSMatrix, MPSVector
from .._ffi.arguments import safe_repr, wrong_type
from .._graph.graph import MPSNNGraph
from .._io import archive as _archive
from .._kernels.dropout import MPSCNNDropout, MPSCNNDropoutGradient
from .._matrix.random import MPSMatrixRandom
from .._metal.buffer import MTLBuffer
from .._nn.convolution import MPSCNNConvolutionWeightsAndBiasesState
from .._nn.normalization import MPSCNNNormalizationGammaAndBetaState, MPSCNNNormalizationMeanAndVarianceState
from .._rnn.states import MPSRNNRecurrentImageState, MPSRNNRecurrentMatrixState
from .._rnn.training import MPSRNNMatrixTrainingLayer
from ..errors import MPSTypeError, MPSValueError
from . import _accessors
from ._accessors import OPTIMIZERS, Accessor
from ._recurrent import image_state_accessors

_MAX_DEPTH = 32
_STATE_BUFFERS = {
    MPSCNNConvolutionWeightsAndBiasesState: ("weights", "biases"),
    MPSCNNNormalizationGammaAndBetaState: ("gamma", "beta"),
    MPSCNNNormalizationMeanAndVarianceState: ("mean", "variance"),
}


def _children(item: Any) -> Mapping[Any, object] | None:
    """The members of a container by key, or None for a leaf."""
    if isinstance(item, Mapping):
        return item
    if isinstance(item, (list, tuple)):
        return dict(enumerate(item))
    if isinstance(item, (MPSNNGraph, MPSCNNDropout, MPSMatrixRandom)):
        return {"random": _accessors.random_accessor(item)}
    if isinstance(item, MPSCNNDropoutGradient):  # the kernel draws nothing; its mask comes from a state
        return {}
    if isinstance(item, MPSRNNRecurrentMatrixState):
        outputs = itertools.takewhile(bool, map(item.get_recurrent_output_matrix, itertools.count()))
        return {i: {"output": h, "memory_cell": item.get_memory_cell_matrix(i)} for i, h in enumerate(outputs)}
    if isinstance(item, MPSRNNRecurrentImageState):
        return image_state_accessors(item)
    for kind, names in _STATE_BUFFERS.items():
        if isinstance(item, kind):
            return {name: getattr(item, name) for name in names}
    return None


def _accessor_of(where: str, name: str, item: object, is_written: bool) -> Accessor:
    if isinstance(item, (MPSVector, MPSMatrix, np.ndarray)):
        dtype = item.dtype if isinstance(item, np.ndarray) else DTYPES.get(item.data_type)
        if dtype is None or _archive.dtype_name(dtype) is None:
            raise MPSTypeError(f"{where}: {name} holds {dtype}; it must hold floats, integers or booleans")
        if not isinstance(item, np.ndarray):
            return _accessors.matrix_accessor(item)
        if not item.size or (is_written and not item.flags.writeable):
            raise MPSValueError(f"{where}: {name} is {'read-only' if item.size else 'empty'}; it must not be")
        return _accessors.array_accessor(item)
    if isinstance(item, MTLBuffer):
        return _accessors.buffer_accessor(item)
    if isinstance(item, OPTIMIZERS):
        return _accessors.optimizer_accessor(where, [item])
    if isinstance(item, np.random.Generator):
        return _accessors.generator_accessor(item)
    if isinstance(item, MPSRNNMatrixTrainingLayer):
        wanted = "a checkpoint.RecurrentSet, since the layer itself keeps no weights"
    elif isinstance(item, MPSKernel):
        wanted = "its data sources instead, and restore() takes kernels as `reload`"
    elif isinstance(item, (int, float, str, np.generic)):
        wanted = "among the `values` instead, since it cannot be restored in place"
    else:
        wanted = (
            "a layer, a graph, a vector, matrix, buffer, state, optimizer, array or generator, "
            "or have checkpoint_parts()"
        )
    raise wrong_type(where, name, item, wanted)


def _leaves(
    where: str, path: tuple[str, ...], item: Any, seen: dict[int, tuple[tuple[str, ...], object]]
) -> Iterator[tuple[str, object]]:
    """Yield each leaf with its dotted name. `seen` maps the id of each visited object to its path and the object."""
    name = ".".join(path)
    seen.setdefault(id(item), (path, item))
    if len(path) > _MAX_DEPTH:
        raise MPSValueError(f"{where}: {path[0]} is more than {_MAX_DEPTH} levels deep; it must not contain itself")
    if hasattr(item, "checkpoint_parts") and not isinstance(item, type):
        item = item.checkpoint_parts()
        if not isinstance(item, Mapping):
            raise wrong_type(where, f"what checkpoint_parts() of {name or 'objects'} returned", item, "a dict")
    children = None if isinstance(item, Accessor) else _children(item)
    if children is None and not path:
        raise wrong_type(where, "objects", item, "a dict of layers and the like by name, or have checkpoint_parts()")
    if children is None:
        yield name, item
    for key, child in (children or {}).items():
        if not isinstance(key, (str, int)) or not str(key).isprintable():
            raise wrong_type(where, f"a key of {name or 'objects'}", key, "a printable string or an integer")
        if child is not None:
            yield from _leaves(where, (*path, str(key)), child, seen)


def _trained_sources(graph: MPSNNGraph) -> list[object]:
    """The graph's Python data sources that have an update method, without duplicates."""
    bridges = (node._bridge for node in graph._nodes()[0])
    return list({id(each._source): each._source for each in bridges if each and each._styles}.values())


def collect(where: str, objects: object, *, is_written: bool) -> tuple[dict[str, Accessor], list[MPSNNGraph]]:
    """Return an accessor for each leaf by its dotted name, and the graphs. `is_written` is true for a restore."""
    seen: dict[int, tuple[tuple[str, ...], object]] = {}
    leaves = list(_leaves(where, (), objects, seen))
    graphs = {path: item for path, item in seen.values() if isinstance(item, MPSNNGraph)}
    unsaved = []
    # A user who saves a graph expects its weights to be saved, so trained layers that are not listed are added.
    for path, graph in graphs.items():
        for index, source in enumerate(_trained_sources(graph)):
            if not hasattr(source, "checkpoint_parts"):
                unsaved.append((".".join(path), source))
            elif id(source) not in seen:
                leaves += _leaves(where, (*path, "layers", str(index)), source, seen)
    accessors: dict[str, Accessor] = {}
    for name, item in leaves:
        if name in accessors or name == "__metadata__":
            raise MPSValueError(f"{where}: the name {safe_repr(name)} is taken; each object needs one of its own")
        accessors[name] = item if isinstance(item, Accessor) else _accessor_of(where, name, item, is_written)
    if unsaved and all(isinstance(item, (Accessor, MPSKernel, np.random.Generator)) for _, item in leaves):
        name, source = unsaved[0]
        raise MPSTypeError(
            f"{where}: {name or 'the graph'} has the data source {type(source).__name__}, whose weights would be lost; "
            "list its vectors among the objects, or give it a method checkpoint_parts()"
        )
    return accessors, list(graphs.values())
