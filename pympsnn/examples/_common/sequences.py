"""Stores a batch of sequences in the form that a recurrent layer takes, and encodes the layer's two passes."""

import numpy as np
from numpy.typing import ArrayLike

import pympsnn as mps
from pympsnn import layers
from pympsnn.examples._common.aliases import Floats

TrainingStates = list[mps.MPSRNNMatrixTrainingState]


class Steps:
    """A recurrent layer takes a matrix and a byte offset for each step, so all the steps can share one buffer."""

    matrices: list[mps.MPSMatrix]
    offsets: list[int]


class SequenceBuffer(Steps):
    """An array of (steps, rows, columns). A matrix kernel takes `whole`, which stacks all the steps."""

    def __init__(self, device: mps.MTLDevice, steps: int, rows: int, columns: int) -> None:
        self.shape = (steps, rows, columns)
        self.whole = mps.MPSMatrix(device, mps.MPSMatrixDescriptor(steps * rows, columns))
        self.buffer = self.whole.data
        step = mps.MPSMatrix(self.buffer, mps.MPSMatrixDescriptor(rows, columns))
        self.matrices = [step] * steps
        self.offsets = [t * step.matrix_bytes for t in range(steps)]

    def fill(self, values: ArrayLike) -> None:
        """Overwrite the buffer from the CPU. This does not wait, so no unfinished command buffer may be using it."""
        np.frombuffer(self.buffer.contents(), np.float32).reshape(self.shape)[:] = values
        self.buffer.did_modify_range((0, self.buffer.length))

    def numpy(self) -> Floats:
        return self.whole.numpy().reshape(self.shape)


def encode_forward(
    commands: mps.MTLCommandBuffer,
    layer: layers.Recurrent,
    x: Steps,
    h: Steps,
    first_state: mps.MPSRNNRecurrentMatrixState | None = None,
    last_states: list[mps.MPSRNNRecurrentMatrixState] | None = None,
) -> TrainingStates:
    """Encode the forward pass from `x` into `h`, and return the states that the backward pass needs."""
    states: TrainingStates = []
    layer.kernel.encode_forward_sequence(
        commands,
        x.matrices,
        h.matrices,
        states,
        layer.weights,
        source_offsets=x.offsets,
        destination_offsets=h.offsets,
        recurrent_input_state=first_state,
        recurrent_output_states=last_states,
    )
    return states


def encode_backward(
    commands: mps.MTLCommandBuffer, layer: layers.Recurrent, states: TrainingStates, x: Steps, dh: Steps, dx: Steps
) -> None:
    """Encode the backward pass from the gradient `dh` into `dx` and `layer.gradients`."""
    layer.kernel.encode_gradient_sequence(
        commands,
        x.matrices,
        dh.matrices,
        dx.matrices,
        layer.gradients,
        states,
        layer.weights,
        forward_source_offsets=x.offsets,
        source_gradient_offsets=dh.offsets,
        destination_offsets=dx.offsets,
    )
