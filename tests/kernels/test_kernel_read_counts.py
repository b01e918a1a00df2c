"""What an encode takes from the temporaries that it reads, and what becomes of those that nothing reads."""

import gc

import numpy as np
import pytest
import reference
from kernel_cases import KINDS
from kernel_cases.case import batch, permanent
from kernel_cases.shorthands import descriptor, image, kept, neuron, temporary
from networks import normal
from norm_sources import BatchNorm
from refusals import refused
from support import Layer, assert_close

import pympsnn as mps
from pympsnn import capi


def temporaries(commands, values, read_count):
    return [temporary(commands, each, read_count) for each in values]


def counts(*batches):
    return {each.read_count for batch in batches for each in batch}


@pytest.mark.parametrize("read_count", [1, 2])
def test_a_shortcut_reads_its_source_twice(device, queue, rng, read_count):
    x, w = normal(rng, 1, 4, 5, 4), normal(rng, 4, 3, 3, 4)
    add = permanent(mps.MPSCNNAdd(device))
    with mps.MPSCommandBuffer(queue) as commands:
        trunk = mps.MPSCNNNeuronReLU(device, 0).encode(commands, image(device, x[0]))
        trunk.read_count, trunk.label = read_count, "trunk"
        branch = mps.MPSCNNConvolution(device, Layer(w)).encode(commands, trunk)
        if read_count == 1:
            with refused(mps.MPSStateError, "MPSCNNAdd", "secondary", "trunk", "read_count is 0"):
                add.encode(commands, branch, trunk)
            assert branch.read_count == 1
            return
        y = add.encode(commands, branch, trunk)
        assert counts([trunk, branch]) == {0}
    x = np.maximum(x, 0)
    assert_close(y.numpy(), (x + reference.Convolution(x, w).result)[0])


@pytest.mark.parametrize("case", KINDS, ids=repr)
def test_every_kernel_takes_one_read_of_each_source(device, queue, rng, case):
    arrays = case.arrays()
    kernel, expected = case.kernel(device, arrays), case.result(device, arrays)
    kernel.destination_image_allocator = mps.MPSTemporaryImage.default_allocator()
    with mps.MPSCommandBuffer(queue) as commands:
        sources = {name: temporaries(commands, arrays[name], 3) for name in case.sources}
        y, states = case.encode(commands, kernel, images := dict(sources), arrays, with_states=case.has_gradient)
        assert (counts(*sources.values()), counts(y)) == ({2}, {1})
        if case.has_gradient:
            mps.MPSImageBatchIncrementReadCount(y, 2)
            operand, images["y"] = case.node_case.differentiated()[0], y
            dy, source = temporaries(commands, normal(rng, *expected.shape), 2), case.forward_image(images, operand)
            (before,) = counts(source)
            case.encode_gradient(commands, case.gradient_kernel(device, arrays, operand), dy, images, states, operand)
            assert (counts(dy), counts(source)) == ({1}, {before - 1})
        result = kept(commands, y)
    np.testing.assert_array_equal(result.numpy(), expected)


def test_an_image_that_is_given_twice_is_read_once(device, queue):
    with mps.MPSCommandBuffer(queue) as commands:
        x = temporary(commands, [[[3, 4]]], 3)
        square = permanent(mps.MPSCNNMultiply(device)).encode(commands, x, x)
        assert x.read_count == 2
        copies = kept(commands, [x, x, x])
        assert x.read_count == 1
    assert (square.numpy().ravel().tolist(), copies.numpy().ravel().tolist()) == ([9, 16], [3, 4] * 3)


def test_writing_takes_no_read_and_an_empty_clip_takes_its_own(device, queue):
    copy = mps.MPSNNSlice(device)
    with mps.MPSCommandBuffer(queue) as commands:
        x, y = temporary(commands, [[[3]]], 2), mps.MPSTemporaryImage(commands, descriptor(1, 1, 1))
        copy.encode(commands, x, destination_image=y)
        copy.clip_rect = ((0, 0, 0), (0, 0, 1))
        copy.encode(commands, x, destination_image=y)
        assert (x.read_count, y.read_count) == (0, 1)
        result = kept(commands, y)
    assert result.numpy().item() == 3


def test_memory_that_is_given_back_is_not_reused_too_soon(device, queue, rng):
    """Each temporary is read again several encodes later, while others of its size come and go."""
    x, step, add = normal(rng, 5, 6, 7), mps.MPSCNNNeuronLinear(device, 0.5, 1), mps.MPSCNNAdd(device)
    with mps.MPSCommandBuffer(queue) as commands:
        images, values = [temporary(commands, x * i, 1) for i in range(4)], [x.astype(float) * i for i in range(4)]
        for _ in range(40):
            i, j = rng.choice(len(images), 2, replace=False)
            images[j].read_count += 1
            images[i], values[i] = (
                step.encode(commands, add.encode(commands, images[i], images[j])),
                (values[i] + values[j]) / 2 + 1,
            )
        results = kept(commands, images)
    assert_close(results.numpy(), values)


def test_a_spent_state_is_refused(device, queue, rng):
    x, relu = image(device, normal(rng, 2, 3, 4)), neuron("RELU", 0)
    backward = mps.MPSCNNNeuronGradient(device, relu)
    with mps.MPSCommandBuffer(queue) as commands:
        y, state = mps.MPSCNNNeuron(device, relu).encode(commands, x, destination_state_is_temporary=True)
        y.read_count = 2
        backward.encode(commands, y, x, state)
        with refused(mps.MPSStateError, "MPSCNNNeuronGradient", "state", "read_count is 0"):
            backward.encode(commands, y, x, state)
        assert y.read_count == 1


def test_an_average_poolings_gradient_needs_only_the_size_of_its_source(device, queue):
    x, dy, sizes = image(device, np.ones((2, 4, 1))), image(device, [[[4], [8]]]), (2, 2, 2, 2)
    with mps.MPSCommandBuffer(queue) as commands:
        _, state = mps.MPSCNNPoolingAverage(device, *sizes).encode(commands, x, destination_state_is_temporary=True)
        unwritten = mps.MPSTemporaryImage(commands, descriptor(2, 4, 1))
        dx = permanent(mps.MPSCNNPoolingAverageGradient(device, *sizes)).encode(commands, dy, unwritten, state)
    assert dx.numpy()[..., 0].tolist() == [[1, 1, 2, 2]] * 2


class Network:
    """Encoded as for training: every layer leaves a state, and keeps its source for its gradient."""

    def __init__(self, device, rng):
        self.normalization = mps.MPSCNNBatchNormalization(device, BatchNorm(rng))
        self.statistics = mps.MPSCNNBatchNormalizationStatistics(device)
        self.layers = [
            mps.MPSCNNConvolution(device, Layer(normal(rng, 6, 3, 3, 6))),
            mps.MPSCNNNeuron(device, neuron("RELU", 0)),
            mps.MPSCNNPoolingMax(device, 2, 2, 2, 2),
            mps.MPSCNNDropout(device, 1, 1, (1, 1, 1)),
            mps.MPSCNNFullyConnected(device, Layer(normal(rng, 5, 4, 4, 6))),
        ]
        kinds = mps.MPSCNNLossType.SOFT_MAX_CROSS_ENTROPY, mps.MPSCNNReductionType.SUM
        self.loss = mps.MPSCNNLoss(device, mps.MPSCNNLossDescriptor(*kinds))

    def forward(self, commands, x, labels):
        images = [mps.MPSTemporaryImage(commands, descriptor(8, 8, 6)) for _ in x]
        state = self.normalization.temporary_result_state(commands, x[0], None, images[0])
        state.read_count = 3
        self.statistics.encode_batch(commands, x, state)
        self.normalization.encode_batch(commands, x, state, images)
        unread = [state]
        for layer in self.layers:
            mps.MPSImageBatchIncrementReadCount(images, 1)
            unread.append(images)
            images, states = layer.encode_batch(commands, images, destination_state_is_temporary=True)
            unread.append(states)
        return [*unread, self.loss.encode_batch(commands, images, labels)]


@pytest.mark.parametrize("dropped", ["at once", "after the work", "with the work"])
def test_a_training_network_that_runs_only_forward_leaks_nothing(device, queue, rng, dropped):
    network, x = Network(device, rng), batch(device, normal(rng, 3, 8, 8, 6))

    def step(dropped):
        labels, commands = mps.MPSCNNLossLabelsBatch.from_numpy(device, np.eye(3, 5, dtype="f")), queue.command_buffer()
        unread = network.forward(commands, x, labels)
        if dropped == "at once":
            unread.clear()
        if dropped == "with the work":
            return None
        commands.commit()
        commands.wait_until_completed()
        return labels.loss_images().numpy()

    def footprint(steps):
        for _ in range(steps):
            step(dropped)
        return capi.live_objects(), device.current_allocated_size

    expected = step("after the work")
    gc.collect()
    gc.disable()  # a step must free its objects without the cycle collector
    try:
        assert footprint(3) == footprint(30)
    finally:
        gc.enable()
    assert (expected > 0).any()
    np.testing.assert_array_equal(step("at once"), expected)
