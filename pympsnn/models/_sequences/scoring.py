"""The shared losses on the rows of a matrix. Apple's loss kernel takes images, so each row becomes a pixel."""

import math
from collections.abc import Callable

import numpy as np

import pympsnn as mps

from .._lowering.tensor import MAX_CHANNELS
from .._training.losses import Loss, Target, descriptor_of
from .encoder import Encoder

_WIDTH = 64  # pixels of an image; with a fixed size, ragged batches share their plans
_LAYOUT = mps.MPSDataLayout.HEIGHT_X_WIDTH_X_FEATURE_CHANNELS


def _loss_kernel(device: mps.MTLDevice, name: str) -> mps.MPSCNNLoss:
    return mps.MPSCNNLoss(device, descriptor_of(Loss(name)))  # a loss's options are all in its target


def _image_descriptor(_: mps.MTLDevice, width: int, channels: int) -> mps.MPSImageDescriptor:
    return mps.MPSImageDescriptor(mps.MPSImageFeatureChannelFormat.FLOAT32, width, 1, channels)


def encode_loss(
    encoder: Encoder, outputs: mps.MPSMatrix, loss: Loss, target: Target, factor: float
) -> tuple[mps.MPSMatrix, Callable[[], float]]:
    """Return the gradient of the outputs, and the function that waits for the loss."""
    commands, device, rows, columns = encoder.commands, encoder.device, outputs.rows, outputs.columns
    if columns > MAX_CHANNELS and loss.name == "cross_entropy":
        return _wide_cross_entropy(encoder, outputs, target, factor)
    channels = min(columns, MAX_CHANNELS)  # the other losses are elementwise, so a row may span several pixels
    width = min(_WIDTH, pixels := math.ceil(rows * columns / channels))
    shape = (math.ceil(pixels / width), 1, width, channels)
    # The last image is filled up with valid labels of weight 0.
    weights = np.zeros(shape, np.float32)
    weights.ravel()[: rows * columns].reshape(rows, columns)[:] = target.weights * factor
    labels = mps.MPSCNNLossLabelsBatch.from_numpy(
        device, np.resize(target.labels.astype("f", copy=False), shape), weights
    )
    if weights.size == rows * columns:
        source, result = outputs, encoder.empty(rows, columns)
    else:
        source = result = encoder.copy(outputs, encoder.zeros(math.ceil(weights.size / columns), columns))
    flat, flat_result = (encoder.reshaped(each, len(weights), width * channels) for each in (source, result))
    descriptor = encoder.kernel(_image_descriptor, width, channels)
    images, gradients = ([mps.MPSTemporaryImage(commands, descriptor) for _ in weights] for _ in range(2))
    encoder.kernel(mps.MPSMatrixCopyToImage, _LAYOUT).encode_batch(commands, flat, images)
    encoder.kernel(_loss_kernel, loss.name).encode_batch(commands, images, labels, gradients)
    encoder.kernel(mps.MPSImageCopyToMatrix, _LAYOUT).encode_batch(commands, gradients, flat_result)
    terms = labels.loss_images()
    mps.MPSImageBatchSynchronize(terms, commands)
    return encoder.top(result, rows), lambda: float(terms.numpy().sum(dtype=np.float64))


def _wide_cross_entropy(
    encoder: Encoder, logits: mps.MPSMatrix, target: Target, factor: float
) -> tuple[mps.MPSMatrix, Callable[[], float]]:
    """A pixel cannot hold all the classes, so the matrix kernels take the log-softmax."""
    logarithms, result = (encoder.empty(logits.rows, logits.columns) for _ in range(2))
    mps.MPSMatrixLogSoftMax(encoder.device).encode(encoder.commands, logits, logarithms)
    terms = target._replace(labels=np.ones_like(target.labels), weights=target.labels * target.weights)
    gradient, wait = encode_loss(encoder, logarithms, Loss("nll"), terms, factor)
    mps.MPSMatrixLogSoftMaxGradient(encoder.device).encode(encoder.commands, gradient, logarithms, result)
    return result, wait
