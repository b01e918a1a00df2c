"""Makes each allocation of a training step fail in turn, and prints how many steps failed.

test_allocation_failure.py runs this with the failing allocator preloaded. A step that may fail has a learning rate of
0, so however much of it ran, the model must afterwards learn as a fresh one does.
"""

import contextlib
import ctypes
import gc
import itertools
import sys
import time

import numpy as np
from cells import Cell
from networks import normal, squared_loss
from norm_sources import BatchNorm
from recurrent import Trainer
from support import TrainedLayer, graph_of

import pympsnn as mps
from pympsnn import capi
from pympsnn.examples._activity import kernel_layers

ALLOCATOR = ctypes.CDLL(None)
ALLOCATOR.fail_allocations.argtypes = [ctypes.c_int64] * 2
DEVICE = mps.MTLCreateSystemDefaultDevice()
SAME = mps.MPSNNPaddingMethod.SIZE_SAME


class Model:
    def __init__(self):
        self.queue, self.optimizer = DEVICE.new_command_queue(), mps.MPSNNOptimizerStochasticGradientDescent(DEVICE, 0)
        self.build(np.random.default_rng(0))

    def step(self, rate, waits=True):
        """With `waits`, this thread runs the commands while it waits. Otherwise the queue's thread runs them."""
        self.optimizer.set_learning_rate(rate)
        with mps.MPSCommandBuffer(self.queue) as commands:
            result = self.encode(commands)
            if not waits:
                commands.commit()
                while commands.status < mps.MTLCommandBufferStatus.COMPLETED:
                    time.sleep(1e-4)
        return result.numpy()

    def learn(self):
        return [self.step(2**-12), self.step(0)]


class Images(Model):
    """The convolution is large enough for the engine to share it between threads."""

    def build(self, rng):
        self.x, self.targets, self.normalization = normal(rng, 2, 12, 12, 8), normal(rng, 2, 3), BatchNorm(rng, 16)
        self.layers = [
            TrainedLayer(self.optimizer, normal(rng, *shape) / 8, normal(rng, shape[0]))
            for shape in [(16, 3, 3, 8), (3, 6, 6, 16)]
        ]
        self.connect()

    def encode(self, commands):
        labels = mps.MPSCNNLossLabelsBatch.from_numpy(DEVICE, self.targets)
        self.encode_batch(commands, mps.MPSImageBatch.from_numpy(DEVICE, self.x), labels)
        return labels.loss_images()


class Graph(Images):
    def connect(self):
        node = mps.MPSCNNConvolutionNode(mps.MPSNNImageNode(), self.layers[0])
        node = mps.MPSCNNNeuronReLUNode(self.normalization.node(node.result_image).result_image)
        node = mps.MPSCNNFullyConnectedNode(mps.MPSCNNPoolingMaxNode(node.result_image, 2).result_image, self.layers[1])
        self.graph = graph_of(DEVICE, *squared_loss(node.result_image).training_graph(), needed=False)

    def encode_batch(self, commands, images, labels):
        self.graph.encode_batch(commands, [images], [labels])


class Kernels(Images):
    def connect(self):
        first, last = self.layers
        window = (DEVICE, 2, 2, 2, 2)
        self.kernels = [
            kernel_layers.Convolution(DEVICE, first, SAME, first.state),
            kernel_layers.KernelLayer(mps.MPSCNNPoolingMax(*window), mps.MPSCNNPoolingMaxGradient(*window)),
            kernel_layers.Convolution(DEVICE, last, None, last.state),
        ]
        settings = mps.MPSCNNLossDescriptor(mps.MPSCNNLossType.MEAN_SQUARED_ERROR, mps.MPSCNNReductionType.SUM)
        self.loss = mps.MPSCNNLoss(DEVICE, settings)

    def encode_batch(self, commands, images, labels):
        for layer in self.kernels:
            images = layer.forward(commands, images)
        gradients = self.loss.encode_batch(commands, images, labels=labels)
        for layer in reversed(self.kernels):
            gradients = layer.backward(commands, gradients)
        for layer in self.kernels:
            layer.update(commands)


class LSTM(Model):
    def build(self, rng):
        cell = Cell(rng, "lstm", 8, 32)
        self.trainer, (self.xs, self.dhs) = Trainer(self.queue, cell), cell.data(rng, (24, 9))

    def encode(self, commands):
        trainer = self.trainer
        dxs, _ = trainer.backward(commands, trainer.forward(commands, self.xs), self.dhs)
        for gradient, weights in zip(trainer.gradients, trainer.weights, strict=True):
            self.optimizer.encode(commands, gradient, weights, None, weights)
        return dxs[0]


def sweep(next_model, failures, check, stride, **options):
    """Fails each allocation of a step in turn.

    Returns the errors, which are fewer if the step survives some failures.
    """
    errors = []
    for passes in itertools.count(0, stride):
        model, result = next_model(), None
        ALLOCATOR.fail_allocations(passes, failures)
        try:
            result = model.step(0, **options)
        except mps.MPSMemoryError as error:
            errors.append(str(error))
        finally:
            has_failed = ALLOCATOR.stop_failing_allocations() > 0
        assert check(model, result), f"wrong after {passes} allocations had passed, and up to {failures} had failed"
        if not has_failed:
            break
    assert result is not None
    return errors


def sweep_commits(method, failures):
    """A failed commit must leave its command buffer intact and open, or else committed.

    Returns how many stayed open.
    """
    model, still_open = LSTM(), 0
    expected = model.step(0)
    for passes in itertools.count():
        commands = mps.MPSCommandBuffer(model.queue)
        root, result = commands.root_command_buffer, model.encode(commands)
        temporary = mps.MPSTemporaryVector(commands, mps.MPSVectorDescriptor(1, mps.MPSDataType.FLOAT32))
        ALLOCATOR.fail_allocations(passes, failures)
        with contextlib.suppress(mps.MPSMemoryError):
            getattr(commands, method)()
        has_failed = ALLOCATOR.stop_failing_allocations() > 0
        if root.status == mps.MTLCommandBufferStatus.NOT_ENQUEUED:
            still_open += 1
            assert temporary.read_count == 1
            model.encode(commands)
            getattr(commands, method)()
        root.wait_until_completed()
        assert isinstance(root.error, MemoryError) or np.array_equal(result.numpy(), expected)
        if not has_failed:
            break
    return still_open


def in_use():
    gc.collect()
    return capi.live_objects(), DEVICE.current_allocated_size


def main(kind, stride):
    def agree(found, wanted):
        return np.allclose(found, wanted, rtol=2e-5, atol=1e-6)

    def learns(model, result):
        return (result is None or agree(result, expected[0])) and agree(model.learn(), expected)

    def steps(model, result):
        return agree(model.step(0) if result is None else result, expected[0])

    expected = kind().learn()
    assert not agree(*expected)
    before = in_use()
    # A first step allocates the plans, and one allocation fails in it. In the later steps every allocation from the nth
    # on fails, so there is no memory for reporting the error either.
    first, warmed_up = sweep(kind, 1, learns, stride), [kind()]
    warmed_up[0].step(0)
    later = sweep(lambda: warmed_up[0], 2**60, steps, stride, waits=False)
    assert learns(warmed_up.pop(), None)
    assert in_use() == before
    print(len(first), len(later), sum("engine ran out" in error for error in first))


if __name__ == "__main__":
    main(globals()[sys.argv[1]], int(sys.argv[2]))
