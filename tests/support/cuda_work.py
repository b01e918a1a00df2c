"""Computations that the CUDA tests run both in their own process and in a child with other settings."""

import numpy as np
from networks import Regression, normal
from resumable import Training

import pympsnn as mps
from pympsnn import pytorch


def matmul(device, a, b, c, transposes=(False, False)):
    kernel = mps.MPSMatrixMultiplication(
        device,
        transpose_left=transposes[0],
        transpose_right=transposes[1],
        result_rows=len(a),
        result_columns=b.shape[1],
        interior_columns=len(b),
        alpha=0.5,
        beta=2,
    )
    matrices = [
        mps.MPSMatrix.from_numpy(device, values.T if is_transposed else values)
        for values, is_transposed in zip((a, b, c), (*transposes, False), strict=True)
    ]
    with device.new_command_queue().command_buffer() as commands:
        kernel.encode(commands, *matrices)
    return matrices[2].numpy()


def changing_steps(device):
    """Trains with new inputs in every step, and a changing rate and batch size.

    Returns the losses and final weights.
    """
    rng, losses = np.random.default_rng(0), []
    net, training = Regression(device, rng).build(), Training(device)
    for step, size in enumerate([5] * 6 + [3] * 4 + [5, 3, 300, 5, 5, 300, 300, 3]):
        net.x, net.targets = normal(rng, size, 1, 1, 3), normal(rng, size, 2)
        net.layer.optimizer.learning_rate = 0.1 / size / (1 + step // 3)
        losses.append(net.step())
        training.step()
    return np.concatenate([losses, net.layer.weights().ravel(), weights_of(training)])


def weights_of(training):
    """All the weights but two.

    A bias before a normalization has only rounding noise for a gradient, which Adam magnifies and the running mean then
    follows.
    """
    named = pytorch.state_dict(training.layers)
    return np.concatenate([named[name].ravel() for name in named if name not in ("conv.bias", "batch.running_mean")])
