"""A recurrent training layer together with what it is trained with."""

from typing import Any

from .._arguments import instance
from .._slots import Slot
from .._weight_sets import set_slots, shapes_of
from ..commands import MTLCommandBuffer
from ..enums import MPSDataType
from ..errors import MPSValueError
from ..matrix import MPSMatrix
from ..optimizer_base import MPSNNOptimizer
from ..recurrent.descriptors import MPSRNNDescriptor
from ..recurrent.training import MPSRNNMatrixTrainingLayer
from ._base import Layer
from ._stepper import Stepper, checked_optimizer


class Recurrent(Layer):
    """Give `weights` and `gradients` to the encodes of `kernel`, and then call update().

    Its arrays have the names of the matrix ids, in lower case.
    """

    kernel: MPSRNNMatrixTrainingLayer
    weights: list[MPSMatrix]
    gradients: list[MPSMatrix]

    def __init__(self, descriptor: MPSRNNDescriptor, *, optimizer: MPSNNOptimizer, label: str | None = None) -> None:
        """It starts from the descriptor's data sources, and always keeps float32 weights."""
        where = type(self).__name__
        self._adopt(checked_optimizer(where, optimizer), label)
        descriptor = instance(where, "descriptor", descriptor, MPSRNNDescriptor).copy()
        descriptor.use_float32_weights = True
        self.weights = []
        self.kernel = MPSRNNMatrixTrainingLayer(optimizer.device, descriptor, self.weights)
        if any(matrix.data_type != MPSDataType.FLOAT32 for matrix in self.weights):
            raise MPSValueError(f"{where}: descriptor has a FLOAT16 data source; all must be FLOAT32 to be trained")
        self.gradients = self.kernel.create_weight_gradient_matrices()
        self._stepper = Stepper(optimizer, self.kernel.create_weight_gradient_matrices)
        self._ids = shapes_of(self.kernel)
        self._shapes = {matrix_id.name.lower(): shape for matrix_id, shape in self._ids.items()}
        self._slots = self._slots_of(self.weights)

    def _slots_of(self, elements: Any) -> dict[str, Slot]:
        return set_slots(type(self).__name__, self.kernel, elements, self._ids)

    def update(self, command_buffer: MTLCommandBuffer) -> None:
        """Encode a step of the weights, by the gradients."""
        self._stepper.encode_each(command_buffer, self.gradients, self.weights)
