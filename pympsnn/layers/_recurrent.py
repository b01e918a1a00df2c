"""A recurrent training layer together with what it is trained with."""

from typing import Any

import numpy as np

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
from ._cells import id_name
from ._convolution import FullyConnected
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
        if not self._ids:
            raise MPSValueError(
                f"{where}: descriptor has no data source to train; give its gates some, or make it with layers.cell()"
            )
        self._slots, self._descriptor = self._slots_of(self.weights), descriptor

    def descriptor(self) -> MPSRNNDescriptor:
        """The cell with the weights that it has now, for an MPSRNNMatrixInferenceLayer. It waits for training."""
        made, arrays = self._descriptor.copy(), self.numpy()
        unused = np.zeros((made.output_feature_channels, made.input_feature_channels))  # in unit transform mode
        for name in (name for gate in made._gates for name in gate if getattr(made, name) is not None):
            key = id_name(type(made), name)
            weights = arrays.get(key, unused).reshape(made.output_feature_channels, -1)
            biases = arrays.get(key.replace("input_weights", "bias_terms")) if name.endswith("input_weights") else None
            neuron = getattr(made, name).descriptor().fused_neuron_descriptor
            source = FullyConnected(weights.shape[1], len(weights), weights=weights, biases=biases, neuron=neuron)
            setattr(made, name, source)
        return made

    def _slots_of(self, elements: Any) -> dict[str, Slot]:
        return set_slots(type(self).__name__, self.kernel, elements, self._ids)

    def update(self, command_buffer: MTLCommandBuffer) -> None:
        """Encode a step of the weights, by the gradients."""
        self._stepper.encode_each(command_buffer, self.gradients, self.weights)
