"""MPSNNGraph.run(), which goes from arrays to arrays in one call."""

import copy
import pickle

import numpy as np
import pytest
from graph_runs import image, times
from refusals import refused
from steps import node_of, trainer_of
from support import assert_close, graph_of

import pympsnn as mps
from pympsnn import layers

LAYOUTS = {
    "dense": lambda x: x,
    "channels first": lambda x: np.ascontiguousarray(x.transpose(0, 3, 1, 2)).transpose(0, 2, 3, 1),
    "with gaps": lambda x: np.repeat(x, 2, axis=2)[:, :, ::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "unaligned": lambda x: np.frombuffer(b"." + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
    "swapped": lambda x: x.astype(x.dtype.newbyteorder()),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (3, 5, 7, 3), (2, 9, 33, 37)])
@pytest.mark.parametrize("dtype", ["f4", "f2", "u1"])
def test_any_layout_gives_the_same_result_and_the_source_is_only_read(device, rng, layout, shape, dtype):
    values = rng.integers(256, size=shape).astype(dtype)
    x, weights = LAYOUTS[layout](values.copy()), rng.standard_normal((2, 1, 1, shape[3]), "f")
    mixed = node_of(layers.Convolution(shape[3], 2, 1, weights=weights, biases=None), times(image(), 2))
    expected = 2 * values.astype(float) / (255 if dtype == "u1" else 1) @ weights[:, 0, 0].T
    assert_close(graph_of(device, mixed).run(x), expected)
    np.testing.assert_array_equal(x, values)
    np.testing.assert_array_equal(mps.MPSImageBatch.from_numpy(device, x).numpy(), values)


def test_each_call_has_its_own_results_and_follows_the_shape_and_the_format(device, rng):
    graph = graph_of(device, times(image(), 3))
    inputs = [rng.standard_normal((n, 2, 4 - n, 5), "f") for n in (1, 2, 1)]
    for x, y in zip(inputs, [*map(graph.run, inputs)], strict=True):
        assert_close(y, 3 * x)
    graph.format = mps.MPSImageFeatureChannelFormat.FLOAT16
    assert_close(graph.run(inputs[1], out=[np.empty(inputs[1].shape, "f2")]), 3 * inputs[1], 2e-3)
    half = graph.run(inputs[0])
    assert half.dtype == np.float16
    assert_close(half, 3 * inputs[0], 2e-3)


@pytest.mark.parametrize("layout", [None, "dense", "channels first"])
def test_several_sources_and_results_come_in_the_graphs_order(device, rng, layout):
    doubled = times(image("a"), 2)
    doubled.result_image.export_from_graph = True
    graph = graph_of(device, mps.MPSNNSubtractionNode(doubled.result_image, image("b")))
    given = {name: rng.standard_normal((2, 3, 4, 5), "f") for name in "ab"}
    out = layout and [LAYOUTS[layout](np.full((2, 3, 4, 5), np.nan, "f")) for _ in range(2)]
    results = graph.run(*(given[name] for name in graph.source_image_handles), out=out)
    assert_close(results, [2 * given["a"] - given["b"], 2 * given["a"]])
    assert not out or all(first is second for first, second in zip(results, out, strict=True))


def test_a_run_sees_the_weights_of_a_step_on_another_queue(device):
    layer = layers.FullyConnected(1, 1, weights=[[1]], biases=None, optimizer=mps.MPSNNOptimizerAdam(device, 0.25))
    graph, training, x = graph_of(device, node_of(layer)), trainer_of(device, node_of(layer)), np.ones((1,) * 4, "f")
    assert graph.run(x).item() == 1
    commands = device.new_command_queue().command_buffer()
    labels = mps.MPSCNNLossLabelsBatch.from_numpy(device, 0 * x)
    training.encode_batch(commands, [mps.MPSImageBatch.from_numpy(device, x)], [labels])
    commands.commit()
    assert_close(graph.run(x).item(), 0.75, 1e-4)


def test_a_graph_that_has_run_can_be_copied_and_pickled(device):
    graph, x = graph_of(device, times(image(), 3)), np.ones((1, 1, 1, 1), "f")
    graph.run(x)
    assert [each.run(x).item() for each in (copy.deepcopy(graph), pickle.loads(pickle.dumps(graph)))] == [3, 3]


def test_bad_arrays_are_refused_and_the_graph_stays_usable(device):
    graph, x = graph_of(device, mps.MPSNNAdditionNode(image("a"), image("b"))), np.ones((2, 3, 4, 5), "f")
    frozen = np.broadcast_to(x.copy(), x.shape)
    for kind, words, sources, out in [
        (ValueError, "takes 2", [x], None),
        (ValueError, "takes 2", [], None),
        (TypeError, "float64", [x, x.astype(float)], None),
        (ValueError, "(batch, height, width, channels)", [x, x[0]], None),
        (ValueError, "first source's 2", [x, x[:1]], None),
        (TypeError, "write run(a, b)", [[x, x]], None),
        (TypeError, "write out=[", [x, x], x.copy()),
        (ValueError, "out[0] is read-only", [x, x], [frozen]),
        (ValueError, "out[0] has gaps", [x, x], [LAYOUTS["with gaps"](x)]),
        (ValueError, "float32 of (2, 3, 4, 5), unless you change the graph's format", [x, x], [x.astype("f2")]),
        (ValueError, "overlaps", [x, x], [x]),
    ]:
        with refused(kind, "MPSNNGraph", words):
            graph.run(*sources, out=out)
    assert_close(graph.run(x, frozen), 2 * np.ones(x.shape))
    with refused(ValueError, "MPSNNGraph.run", "takes labels"):
        trainer_of(device, times(image(), 2)).run(x, x)
