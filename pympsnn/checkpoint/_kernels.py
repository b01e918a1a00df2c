"""What a checkpoint needs of graphs, dropout kernels and random kernels."""

from typing import Any

from .._core.kernel import MPSKernel
from .._ffi.arguments import integer
from .._ffi.library import check, lib
from .._ffi.object import get_tuple, get_uint
from .._graph.graph import MPSNNGraph
from .._nodes.dropout import MPSCNNDropoutNode
from ._accessors import Accessor


def trained_sources(graph: MPSNNGraph) -> list[object]:
    """Each of its Python data sources that has an update, once."""
    bridges = (node._describe().weights for node in graph._nodes()[0])
    return list({id(each._source): each._source for each in bridges if each and each._styles}.values())


def random_accessor(kernel: MPSKernel) -> Accessor:
    """Its seeds, which a dropout node picks at random by default, and its position in their streams."""
    spec, count = f"the random state of an {kernel._apple_class().__name__}", 1
    if isinstance(kernel, MPSNNGraph):
        count = sum(isinstance(node, MPSCNNDropoutNode) for node in kernel._nodes()[0])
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
