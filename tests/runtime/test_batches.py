"""A batch is one native object until something asks for its elements, which may happen at any time."""

import gc

import numpy as np
import pytest
from graph_runs import image, times
from support import assert_close, graph_of, needs_engine

import pympsnn as mps
from pympsnn import capi

SQUARES = mps.MPSCNNLossDescriptor(mps.MPSCNNLossType.MEAN_SQUARED_ERROR, mps.MPSCNNReductionType.SUM)
MOMENTS = ["before the encode", "before the commit", "after the commit", "after a read", "never"]


@pytest.mark.parametrize("moment", MOMENTS)
@pytest.mark.parametrize("which", ["images", "labels", "losses", "results"])
def test_asking_for_the_elements_changes_no_value(device, rng, moment, which):
    x, y = rng.standard_normal((2, 3, 2, 4, 5), "f")
    graph = graph_of(device, mps.MPSCNNLossNode(times(image(), 2).result_image, SQUARES))
    labels = mps.MPSCNNLossLabelsBatch.from_numpy(device, y)
    batches = {"images": mps.MPSImageBatch.from_numpy(device, x), "labels": labels, "losses": labels.loss_images()}

    def reach(now):
        if now == moment:
            list(batches.get(which, ()))

    commands = device.new_command_queue().command_buffer()
    reach("before the encode")
    batches["results"] = graph.encode_batch(commands, [batches["images"]], [labels])
    reach("before the commit")
    commands.commit()
    reach("after the commit")
    expected = {"images": x, "losses": ((2 * x - y) ** 2).sum((1, 2, 3), keepdims=True), "results": 2 * (2 * x - y)}
    for name, values in expected.items():
        assert_close(batches[name].numpy(), values)
    reach("after a read")
    for name, values in expected.items():
        assert_close([each.numpy() for each in batches[name]], values)
    assert labels[1].loss_image() is batches["losses"][1]


def test_a_write_to_an_element_reaches_the_batch_and_the_element_outlives_it(device):
    graph, batch = graph_of(device, times(image(), 2)), mps.MPSImageBatch.from_numpy(device, np.ones((3, 1, 1, 2), "f"))
    middle = batch[1]
    middle.write_bytes(np.float32([5, 6]), mps.MPSDataLayout.HEIGHT_X_WIDTH_X_FEATURE_CHANNELS, 0)
    with device.new_command_queue().command_buffer() as commands:
        results = graph.encode_batch(commands, [batch])
    assert results.numpy().ravel().tolist() == [2, 2, 10, 12, 2, 2]
    del batch, results
    gc.collect()
    assert middle.numpy().ravel().tolist() == [5, 6]


@needs_engine  # Apple's graph takes an array of images
def test_the_number_of_objects_does_not_grow_with_the_batch(device):
    graph, queue = graph_of(device, mps.MPSCNNLossNode(image(), SQUARES)), device.new_command_queue()

    def objects_of_a_step(size):
        x = np.ones((size, 1, 1, 2), "f")
        images, labels = mps.MPSImageBatch.from_numpy(device, x), mps.MPSCNNLossLabelsBatch.from_numpy(device, x)
        with mps.MPSCommandBuffer(queue) as commands:
            results = graph.encode_batch(commands, [images], [labels])
        assert not results.numpy().any()
        assert not labels.loss_images().numpy().any()
        gc.collect()
        return capi.live_objects()

    assert objects_of_a_step(2) == objects_of_a_step(300)
