"""What the recurrent layers leave for later encodes."""

from .._core.matrix import MPSMatrix
from .._core.state import MPSState
from .._ffi.arguments import integer
from .._ffi.library import lib
from .._ffi.object import get_list
from .._metal.resource import Resource


class MPSRNNRecurrentMatrixState(MPSState):
    """Carries a sequence from one encode to the next. It has the rows of its own step.

    A forward pass leaves its output and memory cell in one. What a gradient pass leaves serves only to chain chunks.
    """

    _how_to_get = "an encode appends it to recurrent_output_states"
    __init__ = Resource.__init__

    def _matrix(self, method: str, property_id: int, layer_index: int) -> MPSMatrix | None:
        index, matrices = (
            integer(f"{self._name}.{method}", "layer_index", layer_index),
            get_list(self._handle, property_id),
        )
        matrix: MPSMatrix | None = matrices[index] if index < len(matrices) else None
        return matrix

    def get_recurrent_output_matrix(self, layer_index: int = 0) -> MPSMatrix | None:
        """The output of that layer, or None if there is no such layer.

        Mirrors ``getRecurrentOutputMatrixForLayerIndex:``.
        """
        return self._matrix("get_recurrent_output_matrix", lib.MPSNN_PROPERTY_RECURRENT_OUTPUT_MATRICES, layer_index)

    def get_memory_cell_matrix(self, layer_index: int = 0) -> MPSMatrix | None:
        """That layer's memory cell, or None unless it is an LSTM. Mirrors ``getMemoryCellMatrixForLayerIndex:``."""
        return self._matrix("get_memory_cell_matrix", lib.MPSNN_PROPERTY_MEMORY_CELL_MATRICES, layer_index)


class MPSRNNMatrixTrainingState(MPSState):
    """What one step of a forward pass leaves for its gradient. It is stale once an encode writes the weights."""

    _how_to_get = "encode_forward_sequence() appends it to training_states"
    __init__ = Resource.__init__
