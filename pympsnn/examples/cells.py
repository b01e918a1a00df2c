"""Carries LSTM and GRU weights, and sequences, between NumPy and the recurrent layers."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

import pympsnn as mps
from pympsnn import layers

Floats = NDArray[np.float32]
SIGMOID, TANH = mps.MPSCNNNeuronType.SIGMOID, mps.MPSCNNNeuronType.TANH

DESCRIPTORS = {"lstm": mps.MPSLSTMDescriptor, "gru": mps.MPSGRUDescriptor}
# Each gate's name in the descriptor, its name among the matrix ids, and its neuron, of which there is no default.
GATES = {
    "lstm": [
        ("input_gate", "LSTM_INPUT_GATE", SIGMOID),
        ("forget_gate", "LSTM_FORGET_GATE", SIGMOID),
        ("cell_gate", "LSTM_MEMORY_GATE", TANH),
        ("output_gate", "LSTM_OUTPUT_GATE", SIGMOID),
    ],
    "gru": [
        ("recurrent_gate", "GRU_RECURRENT_GATE", SIGMOID),
        ("input_gate", "GRU_INPUT_GATE", SIGMOID),
        ("output_gate", "GRU_OUTPUT_GATE", TANH),
    ],
}


class GateWeights(layers.FullyConnected):
    """One matrix of a gate, as a 1 x 1 convolution. The input matrix also brings the gate's biases and neuron."""

    def __init__(
        self, matrix: Floats, biases: Floats | None = None, neuron: mps.MPSCNNNeuronType = mps.MPSCNNNeuronType.NONE
    ) -> None:
        outputs, inputs = matrix.shape
        super().__init__(inputs, outputs, weights=matrix, biases=biases, neuron=mps.MPSNNNeuronDescriptor(neuron))


class Cell(NamedTuple):
    """A recurrent cell's weights, with the gates in PyTorch's order."""

    kind: str
    input_weights: Floats  # gates, outputs, inputs
    recurrent_weights: Floats  # gates, outputs, outputs
    bias_terms: Floats  # gates, outputs

    @staticmethod
    def random(kind: str, inputs: int, outputs: int, rng: np.random.Generator) -> "Cell":
        limit: float = outputs**-0.5

        def draw(*shape: int) -> Floats:
            return rng.uniform(-limit, limit, (len(GATES[kind]), outputs, *shape)).astype(np.float32)

        return Cell(kind, draw(inputs), draw(outputs), draw())

    def descriptor(self) -> mps.MPSRNNDescriptor:
        _, outputs, inputs = self.input_weights.shape
        descriptor: mps.MPSRNNDescriptor = DESCRIPTORS[self.kind](inputs, outputs)
        descriptor.use_float32_weights = True  # the default, half precision, cannot be trained
        for i, (gate, _, neuron) in enumerate(GATES[self.kind]):
            setattr(descriptor, f"{gate}_input_weights", GateWeights(self.input_weights[i], self.bias_terms[i], neuron))
            setattr(descriptor, f"{gate}_recurrent_weights", GateWeights(self.recurrent_weights[i]))
        return descriptor

    @staticmethod
    def read(
        kind: str, queue: mps.MTLCommandQueue, layer: mps.MPSRNNMatrixTrainingLayer, weights: list[mps.MPSMatrix]
    ) -> "Cell":
        """Copy out a set of the layer's weights or gradients, whose own layout is opaque."""
        inputs, outputs = layer.input_feature_channels, layer.output_feature_channels
        shapes = {
            "INPUT_WEIGHTS": (outputs, inputs),
            "RECURRENT_WEIGHTS": (outputs, outputs),
            "BIAS_TERMS": (1, outputs),
        }
        copies = {part: [zeros(queue.device, *shape) for _ in GATES[kind]] for part, shape in shapes.items()}
        with mps.MPSCommandBuffer(queue) as commands:
            for part, matrices in copies.items():
                for (_, gate, _), matrix in zip(GATES[kind], matrices, strict=True):
                    matrix_id = mps.MPSRNNMatrixId[f"{gate}_{part}"]
                    layer.encode_copy_weights(commands, weights, matrix_id, matrix, copy_from_weights_to_matrix=True)
        input_weights, recurrent_weights, biases = (np.stack([m.numpy() for m in part]) for part in copies.values())
        return Cell(kind, input_weights, recurrent_weights, biases[:, 0])


def zeros(device: mps.MTLDevice, rows: int, columns: int) -> mps.MPSMatrix:
    return mps.MPSMatrix(device, mps.MPSMatrixDescriptor(rows, columns))


class SequenceBuffer:
    """A sequence in one buffer. A dense kernel takes it `whole`; a recurrent layer takes `matrices` at `offsets`."""

    def __init__(self, device: mps.MTLDevice, steps: int, rows: int, columns: int) -> None:
        self.shape = (steps, rows, columns)
        self.whole = zeros(device, steps * rows, columns)
        self.buffer = self.whole.data
        step = mps.MPSMatrix(self.buffer, mps.MPSMatrixDescriptor(rows, columns))
        self.matrices = [step] * steps
        self.offsets = [t * step.matrix_bytes for t in range(steps)]

    def fill(self, values: ArrayLike) -> None:
        """Overwrite it from the CPU. This does not wait, so no unfinished command buffer may be using it."""
        np.frombuffer(self.buffer.contents(), np.float32).reshape(self.shape)[:] = values
        self.buffer.did_modify_range((0, self.buffer.length))

    def numpy(self) -> Floats:
        return self.whole.numpy().reshape(self.shape)
