"""Our side of one recurrent layer: its forward pass, and its gradients for the inputs and the weights."""

from typing import NamedTuple

import numpy as np

import pympsnn as mps
from pympsnn.examples.cells import Cell, Floats, SequenceBuffer
from pympsnn.examples.layers import Format


class RecurrentShape(NamedTuple):
    kind: str
    steps: int
    rows: int
    inputs: int
    outputs: int

    def training(self, device: mps.MTLDevice, format: Format, scale: int) -> "Training":
        """A training layer has only float32, whatever the format."""
        return Training(device, self._replace(steps=scale * self.steps))


class RecurrentBenchmark:
    def __init__(self, device: mps.MTLDevice, shape: RecurrentShape) -> None:
        rng, (kind, steps, rows, inputs, outputs) = np.random.default_rng(0), shape
        self.queue, self.cell = device.new_command_queue(), Cell.random(kind, inputs, outputs, rng)
        self.batch, self.output_gradient = (
            rng.standard_normal((steps, rows, n), np.float32) for n in (inputs, outputs)
        )
        self.x, self.dx, self.h, self.dh = (
            SequenceBuffer(device, steps, rows, n) for n in (inputs, inputs, outputs, outputs)
        )


class Inference(RecurrentBenchmark):
    def __init__(self, device: mps.MTLDevice, shape: RecurrentShape) -> None:
        super().__init__(device, shape)
        self.layer = mps.MPSRNNMatrixInferenceLayer(device, self.cell.descriptor())

    def step(self) -> Floats:
        x, h = self.x, self.h
        x.fill(self.batch)
        with mps.MPSCommandBuffer(self.queue) as commands:
            self.layer.encode_sequence(
                commands, x.matrices, h.matrices, source_offsets=x.offsets, destination_offsets=h.offsets
            )
        return h.numpy()

    def results(self) -> list[Floats]:
        return [self.step()]


class Training(RecurrentBenchmark):
    def __init__(self, device: mps.MTLDevice, shape: RecurrentShape) -> None:
        super().__init__(device, shape)
        self.weights: list[mps.MPSMatrix] = []
        self.layer = mps.MPSRNNMatrixTrainingLayer(device, self.cell.descriptor(), self.weights)
        self.layer.training_state_is_temporary = True
        self.gradients = self.layer.create_weight_gradient_matrices()

    def step(self) -> Floats:
        """Returns the gradient for the batch."""
        x, dx, h, dh = self.x, self.dx, self.h, self.dh
        x.fill(self.batch)
        dh.fill(self.output_gradient)
        states: list[mps.MPSRNNMatrixTrainingState] = []
        with mps.MPSCommandBuffer(self.queue) as commands:
            self.layer.encode_forward_sequence(
                commands,
                x.matrices,
                h.matrices,
                states,
                self.weights,
                source_offsets=x.offsets,
                destination_offsets=h.offsets,
            )
            self.layer.encode_gradient_sequence(
                commands,
                x.matrices,
                dh.matrices,
                dx.matrices,
                self.gradients,
                states,
                self.weights,
                forward_source_offsets=x.offsets,
                source_gradient_offsets=dh.offsets,
                destination_offsets=dx.offsets,
            )
        return dx.numpy()

    def results(self) -> list[Floats]:
        """The layer's result, and the gradients for the batch and for each part of the cell."""
        dx = self.step()
        gradients = Cell.read(self.cell.kind, self.queue, self.layer, self.gradients)
        return [self.h.numpy(), dx, *gradients[1:]]
