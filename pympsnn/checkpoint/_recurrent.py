"""A recurrent training layer's set of weights, whose layout is up to the back end, as one plain matrix for each id."""

from collections.abc import Sequence

import numpy as np

from .._core.matrix import MPSMatrix, MPSMatrixDescriptor, MPSVector, MPSVectorDescriptor
from .._ffi.arguments import Array, instance, items
from .._ffi.library import check, ffi, lib
from .._rnn.training import MPSRNNMatrixTrainingLayer
from ..enums import MPSRNNMatrixId
from ._accessors import Accessor, array_spec


def _plain(layer: MPSRNNMatrixTrainingLayer, shape: tuple[int, ...]) -> MPSMatrix:
    rows, columns = (1, *shape)[-2:]
    return MPSMatrix(layer.device, MPSMatrixDescriptor(rows, columns))


def matrix_shapes(layer: MPSRNNMatrixTrainingLayer) -> dict[MPSRNNMatrixId, tuple[int, ...]]:
    """The shape of each matrix that the layer has, by id. Biases and diagonal peephole weights have one axis."""
    found, count = ffi.new("mpsnn_rnn_matrix_shape[]", lib.MPSNN_RNN_MOST_WEIGHTS), ffi.new("size_t *")
    check(lib.mpsnn_rnn_matrix_shapes(layer._handle, found, len(found), count))
    shapes: dict[MPSRNNMatrixId, tuple[int, ...]] = {}
    for entry in found[0 : count[0]]:
        matrix_id = MPSRNNMatrixId(entry.matrix_id)
        is_vector = entry.rows == 1 and matrix_id.name.endswith(("BIAS_TERMS", "MEMORY_WEIGHTS"))
        shapes[matrix_id] = (entry.columns,) if is_vector else (entry.rows, entry.columns)
    return shapes


def weight_list_accessors(
    where: str,
    layer: MPSRNNMatrixTrainingLayer,
    matrices: Sequence[MPSMatrix],
    shapes: dict[MPSRNNMatrixId, tuple[int, ...]] | None = None,
) -> dict[str, Accessor]:
    """By the name of the id, in lower case. A bias and a diagonal peephole have one axis."""
    queue = instance(where, "layer", layer, MPSRNNMatrixTrainingLayer).device.new_command_queue()
    matrices = [instance(where, "an entry of the set", each, MPSMatrix) for each in items(where, "the set", matrices)]

    def copy(matrix_id: MPSRNNMatrixId, plain: MPSMatrix, is_outward: bool) -> MPSMatrix:
        with queue.command_buffer() as commands:
            layer.encode_copy_weights(commands, matrices, matrix_id, plain, is_outward)
        return plain

    def accessor(matrix_id: MPSRNNMatrixId, shape: tuple[int, ...]) -> Accessor:
        def read() -> Array:
            for matrix in matrices:  # our queue does not wait for the one that trains them, but numpy() does
                MPSVector(matrix.data, MPSVectorDescriptor(1, matrix.data_type)).numpy()
            return copy(matrix_id, _plain(layer, shape), True).numpy().reshape(shape)

        def write(values: Array) -> None:
            copy(matrix_id, MPSMatrix.from_numpy(layer.device, values.reshape(-1, shape[-1])), False)

        return Accessor(array_spec(np.dtype(np.float32), shape), read, write)

    return {each.name.lower(): accessor(each, shape) for each, shape in (shapes or matrix_shapes(layer)).items()}
