"""Turi Create's activity classifier: a convolution over each window of readings, an LSTM, and two dense layers.

A sequence is a float32 image of height 1, with a pixel for each reading and a channel for each sensor.
"""

import math

import numpy as np
from numpy.typing import NDArray

import pympsnn as mps
from pympsnn import layers
from pympsnn.examples._activity.kernel_layers import (
    BatchNormalization,
    Convolution,
    Dropout,
    Images,
    KernelClassifier,
    ReLU,
    Trainable,
)
from pympsnn.examples._common.aliases import CHANNELS_LAST, Floats, Format
from pympsnn.examples._common.sequences import Steps, TrainingStates, encode_backward, encode_forward

FILTERS, HIDDEN, DENSE_UNITS = 64, 200, 128
EPSILON = 0.001
NO_LABEL = -1  # the label of a window that is only padding
Labels = NDArray[np.int64]


class BatchFirstBuffer(Steps):
    """A batch in one buffer, with a sequence in each row. Each step is a strided view, so nothing is transposed."""

    def __init__(self, device: mps.MTLDevice, rows: int, steps: int, channels: int) -> None:
        self.whole = mps.MPSMatrix(device, mps.MPSMatrixDescriptor(rows, steps * channels))
        step = mps.MPSMatrix(self.whole.data, mps.MPSMatrixDescriptor(rows, channels, self.whole.row_bytes))
        self.matrices, self.offsets = [step] * steps, [4 * t * channels for t in range(steps)]
        self.image_descriptor = mps.MPSImageDescriptor(Format.FLOAT32, steps, 1, channels)


class LSTM:
    """The recurrent layer works on matrices, so the images are copied in and out."""

    def __init__(self, device: mps.MTLDevice, layer: layers.Recurrent, rows: int, steps: int) -> None:
        self.layer = layer
        self.states: TrainingStates = []
        inputs, outputs = layer.kernel.input_feature_channels, layer.kernel.output_feature_channels
        self.x, self.dx, self.h, self.dh = (
            BatchFirstBuffer(device, rows, steps, n) for n in (inputs, inputs, outputs, outputs)
        )
        self.to_matrix = mps.MPSImageCopyToMatrix(device, CHANNELS_LAST)
        self.to_images = mps.MPSMatrixCopyToImage(device, CHANNELS_LAST)

    def images_of(self, commands: mps.MTLCommandBuffer, sequences: BatchFirstBuffer) -> Images:
        allocator = mps.MPSTemporaryImage.default_allocator()
        images = allocator.image_batch(commands, sequences.image_descriptor, self.to_images, sequences.whole.rows)
        self.to_images.encode_batch(commands, sequences.whole, images)
        return images

    def forward(self, commands: mps.MTLCommandBuffer, images: Images) -> Images:
        self.to_matrix.encode_batch(commands, images, self.x.whole)
        self.states = encode_forward(commands, self.layer, self.x, self.h)
        return self.images_of(commands, self.h)

    predict = forward

    def backward(self, commands: mps.MTLCommandBuffer, gradients: Images) -> Images:
        self.to_matrix.encode_batch(commands, gradients, self.dh.whole)
        encode_backward(commands, self.layer, self.states, self.x, self.dh, self.dx)
        return self.images_of(commands, self.dx)

    def update(self, commands: mps.MTLCommandBuffer) -> None:
        self.layer.update(commands)


class ActivityClassifier:
    """Predicts the activity in each window. Every batch has the same shape: (rows, steps, window, sensors)."""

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
        adam = mps.MPSNNOptimizerAdam(device, learning_rate)

        def convolution(name: str, width: int, inputs: int, outputs: int) -> Convolution:
            size, weights = (1, width), rng.uniform(-1, 1, (outputs, 1, width, inputs)) / (width * inputs) ** 0.5
            source = layers.Convolution(inputs, outputs, size, stride=size, weights=weights, optimizer=adam, label=name)
            return Convolution(device, source, mps.MPSNNPaddingMethod.SIZE_VALID_ONLY)

        def dropout(keep_probability: float) -> list[Dropout]:
            return [Dropout(device, keep_probability, int(rng.integers(2**31)))] if has_dropout else []

        cell = layers.cell("lstm", FILTERS, HIDDEN, seed=rng)
        sequence: list[Trainable] = [
            convolution("conv", window, sensors, FILTERS),
            ReLU(device),
            *dropout(0.8),
            LSTM(device, layers.Recurrent(cell, optimizer=adam), self.rows, steps),
            convolution("dense0", 1, HIDDEN, DENSE_UNITS),
            BatchNormalization(device, layers.BatchNormalization(DENSE_UNITS, epsilon=EPSILON, optimizer=adam)),
            ReLU(device),
            *dropout(0.5),
            convolution("dense1", 1, DENSE_UNITS, classes),
        ]
        # MEAN changes only the reported loss. The gradient is that of the sum over all windows; Adam ignores its scale.
        loss = mps.MPSCNNLossDescriptor(mps.MPSCNNLossType.SOFT_MAX_CROSS_ENTROPY, mps.MPSCNNReductionType.MEAN)
        self.network = KernelClassifier(queue, sequence, loss)

    def step(self, readings: Floats, labels: Labels) -> float:
        """Train on one batch, with labels of (rows, steps). Returns the mean loss of the windows that have a label."""
        one_hot = (labels[:, None, :, None] == np.arange(self.classes)).astype(np.float32)
        weights = one_hot.max(axis=3, keepdims=True).repeat(self.classes, axis=3)  # 0 for NO_LABEL
        targets = mps.MPSCNNLossLabelsBatch.from_numpy(self.device, one_hot, weights)
        return self.network.step(_as_images(readings), targets) * float(labels.shape[1] / one_hot.sum())

    def probabilities(self, readings: Floats) -> Floats:
        """Predict any number of sequences. Returns an array of (sequences, steps, classes)."""
        # np.resize fills the last batch by starting again from the first sequence.
        indices = np.resize(np.arange(len(readings)), (math.ceil(len(readings) / self.rows), self.rows))
        batches = [self.network.probabilities(_as_images(readings[batch])) for batch in indices]
        return np.concatenate(batches)[: len(readings), 0]


def _as_images(readings: Floats) -> Floats:
    return readings.reshape(len(readings), 1, -1, readings.shape[-1])
