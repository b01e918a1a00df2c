"""Stores a batch of sequences in the form that the recurrent layers take."""

import numpy as np
from numpy.typing import ArrayLike

import pympsnn as mps
from pympsnn.examples._common.aliases import Floats


class SequenceBuffer:
    """An array of (steps, rows, columns) in one buffer, with two views of it.

    A matrix kernel takes `whole`, which stacks all the steps. A recurrent layer takes `matrices` and `offsets`.
    """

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
