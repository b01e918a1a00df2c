"""A program that trains a network and an LSTM, with a checkpoint after each step, and resumes from any that it finds.

    python resumable.py FILE STEPS [CALL STEP]

Given CALL, it stops for good in that call of the os module while it saves that step, and says so, to be killed.
"""

import os
import sys
import time

import numpy as np

import pympsnn as mps
from pympsnn import checkpoint, layers, pytorch

FLOAT32 = mps.MPSImageFeatureChannelFormat.FLOAT32


class Training:
    """A run with every optimizer, every kind of state, a decaying learning rate, and batches from a generator."""

    def __init__(self, device, seed=0):
        self.queue, self.rng, self.step_count = device.new_command_queue(), np.random.default_rng(seed), 0
        self.adam, rms_prop = mps.MPSNNOptimizerAdam(device, 0.01), mps.MPSNNOptimizerRMSProp(device, 0.01)
        descent = mps.MPSNNOptimizerStochasticGradientDescent(device, 0.01, momentum_scale=0.9)
        self.layers = {
            "conv": layers.Convolution(2, 4, 3, optimizer=self.adam, seed=self.rng, half_precision=True),
            "batch": layers.BatchNormalization(4, optimizer=self.adam),
            "group": layers.GroupNormalization(4, groups=2, optimizer=rms_prop),
            "dense": layers.FullyConnected((3, 2, 4), 3, optimizer=descent, seed=self.rng),
        }
        image = mps.MPSNNImageNode()
        stems = ("Convolution", "BatchNormalization", "GroupNormalization", "FullyConnected")
        for stem, layer in zip(stems, self.layers.values(), strict=True):
            image = getattr(mps, f"MPSCNN{stem}Node")(image, layer).result_image
        loss = mps.MPSCNNLossDescriptor(mps.MPSCNNLossType.MEAN_SQUARED_ERROR, mps.MPSCNNReductionType.SUM)
        self.graph = mps.MPSNNGraph(device, mps.MPSCNNLossNode(image, loss).training_graph()[0].result_image, False)
        self.graph.format = FLOAT32
        shapes = {"weight_ih": (12, 2), "weight_hh": (12, 3), "bias_ih": (12,)}
        (cell,) = pytorch.recurrent_from_torch({name: self.draw(*shape) / 2 for name, shape in shapes.items()})
        self.lstm = layers.Recurrent(cell, optimizer=self.adam)

    def checkpoint_parts(self):
        return self.layers | {"lstm": self.lstm, "rng": self.rng}

    def draw(self, *shape):
        return self.rng.standard_normal(shape, np.float32)

    def step(self):
        device, lstm, states = self.queue.device, self.lstm, []
        images = mps.MPSImageBatch.from_numpy(device, self.draw(5, 3, 2, 2))
        labels = mps.MPSCNNLossLabelsBatch.from_numpy(device, self.draw(5, 3))
        xs, hs, dhs = ([mps.MPSMatrix.from_numpy(device, each) for each in self.draw(3, 2, n)] for n in (2, 3, 3))
        commands = self.queue.command_buffer()
        self.graph.encode_batch(commands, [images], [labels])
        lstm.kernel.encode_forward_sequence(commands, xs, hs, states, lstm.weights)
        lstm.kernel.encode_gradient_sequence(commands, xs, dhs, None, lstm.gradients, states, lstm.weights)
        lstm.update(commands)
        commands.commit()  # no wait here, since checkpoint.save() must wait by itself
        self.adam.learning_rate *= 0.9
        self.step_count += 1

    def save(self, path):
        checkpoint.save(path, self, {"step": self.step_count})

    def restore(self, path):
        self.step_count = checkpoint.restore(path, self, reload=self.graph)["step"]


def stop_in(call):
    real = getattr(os, call)

    def stop(*arguments):
        if call == "write":
            real(arguments[0], arguments[1][: len(arguments[1]) // 2])
        print("stopped", flush=True)
        time.sleep(600)

    setattr(os, call, stop)


def main(path, steps, call=None, stop_step=None):
    training = Training(mps.MTLCreateSystemDefaultDevice())
    if os.path.exists(path):
        training.restore(path)
    print("from", training.step_count, flush=True)
    while training.step_count < int(steps):
        training.step()
        if str(training.step_count) == stop_step:
            stop_in(call)
        training.save(path)


if __name__ == "__main__":
    main(*sys.argv[1:])
