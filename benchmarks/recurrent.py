"""pympsnn's side of one recurrent layer: the forward pass, and the gradients for the inputs and the weights."""

from typing import NamedTuple

import numpy as np

import pympsnn as mps
from pympsnn import layers
from pympsnn.examples._common.aliases import Floats, Format
from pympsnn.examples._common.sequences import SequenceBuffer, encode_backward, encode_forward


class RecurrentShape(NamedTuple):
    kind: str
    steps: int
    rows: int
    inputs: int
    outputs: int

    def training(self, device: mps.MTLDevice, format: Format, scale: int) -> "Training":
        """`format` is ignored, since a recurrent layer trains only in float32."""
        return Training(device, self._replace(steps=scale * self.steps))


def gate_arrays(queue: mps.MTLCommandQueue, layer: layers.Recurrent, matrices: list[mps.MPSMatrix]) -> list[Floats]:
    """Copy out a layer's weights or gradients, as the input weights, the recurrent weights and the biases.

    Each array stacks the gates in the order of their matrix ids. For an LSTM that is PyTorch's order.
    """
    copies = {
        mps.MPSRNNMatrixId[name.upper()]: mps.MPSMatrix.from_numpy(queue.device, np.atleast_2d(values))
        for name, values in layer.numpy().items()
    }
    with mps.MPSCommandBuffer(queue) as commands:
        for matrix_id, copy in copies.items():
            layer.kernel.encode_copy_weights(commands, matrices, matrix_id, copy, copy_from_weights_to_matrix=True)
    parts = ("INPUT_WEIGHTS", "RECURRENT_WEIGHTS", "BIAS_TERMS")
    return [np.stack([copies[each].numpy() for each in sorted(copies) if each.name.endswith(part)]) for part in parts]


class RecurrentBenchmark:
    def __init__(self, device: mps.MTLDevice, shape: RecurrentShape) -> None:
        rng, (kind, steps, rows, inputs, outputs) = np.random.default_rng(0), shape
        self.queue, self.shape = device.new_command_queue(), shape
        unused = mps.MPSNNOptimizerStochasticGradientDescent(device, 0)  # a timed step ends with the gradients
        self.layer = layers.Recurrent(layers.cell(kind, inputs, outputs, seed=rng), optimizer=unused)
        self.batch, self.output_gradient = (
            rng.standard_normal((steps, rows, n), np.float32) for n in (inputs, outputs)
        )
        self.x, self.dx, self.h, self.dh = (
            SequenceBuffer(device, steps, rows, n) for n in (inputs, inputs, outputs, outputs)
        )


class Inference(RecurrentBenchmark):
    def __init__(self, device: mps.MTLDevice, shape: RecurrentShape) -> None:
        super().__init__(device, shape)
        self.kernel = mps.MPSRNNMatrixInferenceLayer(device, self.layer.descriptor())

    def step(self) -> Floats:
        x, h = self.x, self.h
        x.fill(self.batch)
        with mps.MPSCommandBuffer(self.queue) as commands:
            self.kernel.encode_sequence(
                commands, x.matrices, h.matrices, source_offsets=x.offsets, destination_offsets=h.offsets
            )
        return h.numpy()

    def results(self) -> list[Floats]:
        return [self.step()]


class Training(RecurrentBenchmark):
    def __init__(self, device: mps.MTLDevice, shape: RecurrentShape) -> None:
        super().__init__(device, shape)
        self.layer.kernel.training_state_is_temporary = True

    def step(self) -> Floats:
        """Returns the gradient for the batch."""
        self.x.fill(self.batch)
        self.dh.fill(self.output_gradient)
        with mps.MPSCommandBuffer(self.queue) as commands:
            states = encode_forward(commands, self.layer, self.x, self.h)
            encode_backward(commands, self.layer, states, self.x, self.dh, self.dx)
        return self.dx.numpy()

    def results(self) -> list[Floats]:
        """The layer's output, the gradient for the batch, and the gradients for the weights and biases."""
        dx = self.step()
        return [self.h.numpy(), dx, *gate_arrays(self.queue, self.layer, self.layer.gradients)]
