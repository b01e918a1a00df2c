"""A recurrent training layer's set of weights, whose layout is up to the back end, as one plain matrix for each id."""

from collections.abc import Sequence

import numpy as np

from .._core.matrix import MPSMatrix, MPSMatrixDescriptor, MPSVector, MPSVectorDescriptor
from .._ffi.arguments import Array, instance, items
from .._rnn.training import MPSRNNMatrixTrainingLayer
from ..enums import MPSRNNMatrixId
from ..errors import MPSValueError
from ._slots import Slot, form_of


def _possible_shapes(name: str, inputs: int, outputs: int) -> list[tuple[int, ...]]:
    if name.endswith("BIAS_TERMS"):
        return [(outputs,)]
    if name.endswith("MEMORY_WEIGHTS"):  # the diagonal first, since it would fit in the square too
        return [(outputs,), (outputs, outputs)]
    return [(outputs, inputs if name.endswith("INPUT_WEIGHTS") else outputs)]


def _plain(layer: MPSRNNMatrixTrainingLayer, shape: tuple[int, ...]) -> MPSMatrix:
    rows, columns = (1, *shape)[-2:]
    return MPSMatrix(layer.device, MPSMatrixDescriptor(rows, columns))


def shapes_of(layer: MPSRNNMatrixTrainingLayer) -> dict[MPSRNNMatrixId, tuple[int, ...]]:
    """Apple's layer does not say which ids it has, so this tries to copy each."""
    channels = layer.input_feature_channels, layer.output_feature_channels
    shapes, zeros = {}, layer.create_weight_gradient_matrices()
    candidates = [(each, shape) for each in MPSRNNMatrixId for shape in _possible_shapes(each.name, *channels)]
    plain = {shape: _plain(layer, shape) for shape in {shape for _, shape in candidates}}
    with layer.device.new_command_queue().command_buffer() as commands:
        for matrix_id, shape in candidates:
            if matrix_id not in shapes:
                try:
                    layer.encode_copy_weights(commands, zeros, matrix_id, plain[shape], True)
                except MPSValueError:
                    continue
                shapes[matrix_id] = shape
    return shapes


def set_slots(
    where: str,
    layer: MPSRNNMatrixTrainingLayer,
    matrices: Sequence[MPSMatrix],
    shapes: dict[MPSRNNMatrixId, tuple[int, ...]] | None = None,
) -> dict[str, Slot]:
    """By the name of the id, in lower case. A bias and a diagonal peephole have one axis."""
    queue = instance(where, "layer", layer, MPSRNNMatrixTrainingLayer).device.new_command_queue()
    matrices = [instance(where, "an entry of the set", each, MPSMatrix) for each in items(where, "the set", matrices)]

    def copy(matrix_id: MPSRNNMatrixId, plain: MPSMatrix, is_outward: bool) -> MPSMatrix:
        with queue.command_buffer() as commands:
            layer.encode_copy_weights(commands, matrices, matrix_id, plain, is_outward)
        return plain

    def slot(matrix_id: MPSRNNMatrixId, shape: tuple[int, ...]) -> Slot:
        def read() -> Array:
            for matrix in matrices:  # our queue does not wait for the one that trains them, but numpy() does
                MPSVector(matrix.data, MPSVectorDescriptor(1, matrix.data_type)).numpy()
            return copy(matrix_id, _plain(layer, shape), True).numpy().reshape(shape)

        def write(values: Array) -> None:
            copy(matrix_id, MPSMatrix.from_numpy(layer.device, values.reshape(-1, shape[-1])), False)

        return Slot(form_of(np.dtype(np.float32), shape), read, write)

    return {each.name.lower(): slot(each, shape) for each, shape in (shapes or shapes_of(layer)).items()}
