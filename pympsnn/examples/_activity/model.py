"""Turi Create's activity classifier: a convolution over each window of readings, an LSTM, and two dense layers.

A sequence is a float32 image of height 1, with a pixel for each reading and a channel for each sensor.
"""

import numpy as np
from numpy.typing import NDArray

import pympsnn as mps
from pympsnn.examples import layers
from pympsnn.examples._activity.kernel_layers import (
    BatchNormalization,
    Convolution,
    Dropout,
    Images,
    KernelClassifier,
    ReLU,
    Trainable,
)
from pympsnn.examples.cells import Cell, zeros
from pympsnn.examples.layers import Floats, Format

FILTERS, HIDDEN, DENSE_UNITS = 64, 200, 128
EPSILON = 0.001
NO_LABEL = -1  # of a window that only fills its sequence up
CHANNELS_LAST = mps.MPSDataLayout.HEIGHT_X_WIDTH_X_FEATURE_CHANNELS
Labels = NDArray[np.int64]


class BatchFirstBuffer:
    """A batch in one buffer, with a sequence in each row. Views at offsets pick the steps, so nothing is transposed."""

    def __init__(self, device: mps.MTLDevice, rows: int, steps: int, channels: int) -> None:
        self.whole = zeros(device, rows, steps * channels)
        step = mps.MPSMatrix(self.whole.data, mps.MPSMatrixDescriptor(rows, channels, self.whole.row_bytes))
        self.matrices, self.offsets = [step] * steps, [4 * t * channels for t in range(steps)]
        self.image = mps.MPSImageDescriptor(Format.FLOAT32, steps, 1, channels)


def _flat(matrix: mps.MPSMatrix) -> mps.MPSVector:
    return mps.MPSVector(matrix.data, mps.MPSVectorDescriptor(matrix.rows * matrix.row_bytes // 4))


class LSTM:
    """The recurrent layer works on matrices, so the images are copied in and out."""

    def __init__(self, device: mps.MTLDevice, cell: Cell, rows: int, steps: int, learning_rate: float) -> None:
        self.weights: list[mps.MPSMatrix] = []
        self.layer = mps.MPSRNNMatrixTrainingLayer(device, cell.descriptor(), self.weights)
        self.states: list[mps.MPSRNNMatrixTrainingState] = []
        self.gradients, momenta, velocities = (self.layer.create_weight_gradient_matrices() for _ in range(3))
        self.updates = [  # an Adam counts each encode as a step, so each matrix has its own
            (mps.MPSNNOptimizerAdam(device, learning_rate), [_flat(matrix) for matrix in matrices])
            for matrices in zip(self.gradients, self.weights, momenta, velocities, strict=True)
        ]
        _, outputs, inputs = cell.input_weights.shape
        self.x, self.dx, self.h, self.dh = (
            BatchFirstBuffer(device, rows, steps, n) for n in (inputs, inputs, outputs, outputs)
        )
        self.to_matrix = mps.MPSImageCopyToMatrix(device, CHANNELS_LAST)
        self.to_images = mps.MPSMatrixCopyToImage(device, CHANNELS_LAST)

    def images_of(self, commands: mps.MTLCommandBuffer, sequences: BatchFirstBuffer) -> Images:
        allocator = mps.MPSTemporaryImage.default_allocator()
        images = allocator.image_batch(commands, sequences.image, self.to_images, sequences.whole.rows)
        self.to_images.encode_batch(commands, sequences.whole, images)
        return images

    def forward(self, commands: mps.MTLCommandBuffer, images: Images) -> Images:
        x, h, self.states = self.x, self.h, []
        self.to_matrix.encode_batch(commands, images, x.whole)
        self.layer.encode_forward_sequence(
            commands,
            x.matrices,
            h.matrices,
            self.states,
            self.weights,
            source_offsets=x.offsets,
            destination_offsets=h.offsets,
        )
        return self.images_of(commands, h)

    predict = forward

    def backward(self, commands: mps.MTLCommandBuffer, gradients: Images) -> Images:
        self.to_matrix.encode_batch(commands, gradients, self.dh.whole)
        self.layer.encode_gradient_sequence(
            commands,
            self.x.matrices,
            self.dh.matrices,
            self.dx.matrices,
            self.gradients,
            self.states,
            self.weights,
            forward_source_offsets=self.x.offsets,
            source_gradient_offsets=self.dh.offsets,
            destination_offsets=self.dx.offsets,
        )
        return self.images_of(commands, self.dx)

    def update(self, commands: mps.MTLCommandBuffer) -> None:
        for adam, (gradient, values, momentum, velocity) in self.updates:
            adam.encode(commands, gradient, values, momentum, velocity, result_values_vector=values)


class ActivityClassifier:
    """For batches of one shape: (rows, steps, window, sensors). It names the activity in each window."""

    def __init__(
        self,
        queue: mps.MTLCommandQueue,
        shape: tuple[int, int, int, int],
        classes: int,
        learning_rate: float,
        rng: np.random.Generator,
        *,
        has_dropout: bool = True,
    ) -> None:
        device, (self.rows, steps, window, sensors) = queue.device, shape
        self.device, self.classes = device, classes

        def adam() -> mps.MPSNNOptimizerAdam:
            return mps.MPSNNOptimizerAdam(device, learning_rate)

        def convolution(name: str, width: int, inputs: int, outputs: int) -> Convolution:
            weights = (rng.uniform(-1, 1, (outputs, 1, width, inputs)) / (width * inputs) ** 0.5).astype(np.float32)
            biases = np.zeros(outputs, np.float32)
            source = layers.Convolution(device, name, weights, biases, format=Format.FLOAT32, optimizer=adam())
            source.sizes.stride_in_pixels_x = width
            return Convolution(device, source, source.state, mps.MPSNNPaddingMethod.SIZE_VALID_ONLY)

        def dropout(keep_probability: float) -> list[Dropout]:
            return [Dropout(device, keep_probability, int(rng.integers(2**31)))] if has_dropout else []

        ones, nothing = np.ones(DENSE_UNITS, np.float32), np.zeros(DENSE_UNITS, np.float32)
        terms = layers.BatchNormalization(device, "bn", ones, nothing, nothing, ones, optimizer=adam(), epsilon=EPSILON)
        row: list[Trainable] = [
            convolution("conv", window, sensors, FILTERS),
            ReLU(device),
            *dropout(0.8),
            LSTM(device, Cell.random("lstm", FILTERS, HIDDEN, rng), self.rows, steps, learning_rate),
            convolution("dense0", 1, HIDDEN, DENSE_UNITS),
            BatchNormalization(device, terms),
            ReLU(device),
            *dropout(0.5),
            convolution("dense1", 1, DENSE_UNITS, classes),
        ]
        # The mean is only reported: the gradient is that of the sum over all windows, whose size Adam ignores.
        loss = mps.MPSCNNLossDescriptor(mps.MPSCNNLossType.SOFT_MAX_CROSS_ENTROPY, mps.MPSCNNReductionType.MEAN)
        self.network = KernelClassifier(queue, row, loss)

    def step(self, readings: Floats, labels: Labels) -> float:
        """Learn from a batch, with labels as (rows, steps). Returns the mean loss of the windows that have one."""
        one_hot = (labels[:, None, :, None] == np.arange(self.classes)).astype(np.float32)
        weights = one_hot.max(axis=3, keepdims=True).repeat(self.classes, axis=3)
        targets = mps.MPSCNNLossLabelsBatch.from_numpy(self.device, one_hot, weights)
        return self.network.step(_as_images(readings), targets) * float(labels.shape[1] / one_hot.sum())

    def probabilities(self, readings: Floats) -> Floats:
        """As (sequences, steps, classes), for any number of sequences."""
        places = np.arange(-(-len(readings) // self.rows) * self.rows) % len(readings)  # whole batches
        batches = [self.network.probabilities(_as_images(readings[batch])) for batch in places.reshape(-1, self.rows)]
        return np.concatenate(batches)[: len(readings), 0]


def _as_images(readings: Floats) -> Floats:
    return readings.reshape(len(readings), 1, -1, readings.shape[-1])
