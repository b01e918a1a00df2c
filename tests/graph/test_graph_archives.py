"""Copies and archives of graphs."""

import contextlib
import gzip
import json

import numpy as np
import pytest
from archives import corrupted, header_of, rewritten
from graph_runs import (
    TEMPORARY,
    Allocator,
    Alpha,
    Style,
    Transform,
    Weight,
    exported,
    image,
    kept,
    result_of,
    run,
    times,
    with_policy,
)
from networks import Regression, normal, padded, squared_loss
from node_samples import SAMPLES, sample_graph, sample_inputs, with_labels
from norm_sources import BatchNorm, having
from refusals import refused
from support import REMAKES, ROOT, Layer, assert_close, assign, graph_of, run_code

import pympsnn as mps

Graph, Format = mps.MPSNNGraph, mps.MPSImageFeatureChannelFormat
each_remake = pytest.mark.parametrize("remake", [REMAKES["copy"], REMAKES["archive"]], ids=["copy", "archive"])


def lists_of(graph):
    names = ("source_image", "source_state", "intermediate_image", "result_state")
    return [graph.result_handle, *(getattr(graph, f"{name}_handles") for name in names)]


@pytest.mark.parametrize("name", SAMPLES)
def test_every_family_survives(device, rng, name):
    graph = sample_graph(device, rng, name)
    others = graph.copy(), Graph.unarchive(data := graph.archive(), device)
    expected = run(graph, **sample_inputs()).arrays()
    assert all(np.isfinite(values).all() for values in expected.values())
    for other in others:
        assert (lists_of(other), other.archive()) == (lists_of(graph), data)
        np.testing.assert_equal(run(other, **sample_inputs()).arrays(), expected)


def test_an_archive_gives_the_same_results_in_a_new_process(device, rng, tmp_path):
    graph = sample_graph(device, rng, *SAMPLES)
    (tmp_path / "graph").write_bytes(graph.archive())
    code = """
        from graph_runs import run
        from node_samples import sample_inputs
        with open("graph", "rb") as file:
            graph = mps.MPSKernel.unarchive(file.read(), mps.MTLCreateSystemDefaultDevice())
        np.savez("results", **run(graph, **sample_inputs()).arrays())
    """
    run_code(code, cwd=tmp_path)
    with np.load(tmp_path / "results.npz") as results:
        np.testing.assert_equal(dict(results), run(graph, **sample_inputs()).arrays())


def test_a_file_of_version_1_still_opens(device, rng):
    graph = Graph.unarchive((ROOT / "tests/data/graph-version-1.safetensors").read_bytes(), device)
    assert (graph.label, *lists_of(graph)) == ("old", ("dx", 1), ["x"], ["labels"], ["y"], ["state"])
    x, t = normal(rng, 2, 3, 2, 2, 2)
    outputs, w = run(graph, x=x, labels=t), np.array([[1, 2], [3, 4]])
    y = 2 * x + np.maximum((x @ w.T + [0.5, -0.5] - [1, 2]) / [2, 4] * [3, 5] + [-1, 1], 0)
    d = 2 * (y - t) * (y > 2 * x + 1e-9) * [3 / 2, 5 / 4]
    assert_close(outputs.arrays()["y"], y)
    assert_close(outputs.arrays()["dx", 1], 4 * (y - t) + d @ w)
    assert_close(outputs.states["state"][0].gradient_for_biases.numpy(), d.sum((0, 1, 2)))


def test_every_family_is_archived_as_the_first_release_did(device):
    """The file is that release's archive of a graph of all its samples."""
    data = gzip.decompress((ROOT / "tests/data/families-version-1.safetensors.gz").read_bytes())
    assert Graph.unarchive(data, device).archive() == data


@each_remake
def test_settings_exports_and_handles_survive(device, remake):
    handles = [None, True, -3, 0.5, "größe", ("a", [1, (None,)]), [], "tensor", 2**70, float("inf")]
    first = mps.MPSNNConcatenationNode([image(handle) for handle in handles])
    assign(first.result_image, handle="first", export_from_graph=True, format=Format.UNORM8)
    second = assign(
        kept(mps.MPSCNNFullyConnectedNode(first.result_image, Layer(np.ones((1, 1, 1, 40)))), 2), label="mine"
    )
    exported(second.result_state, ("state",))
    loss = with_labels(squared_loss(second.result_image), ["labels"])
    graph = Graph(device, [loss.result_image, second.result_image], [False, True])
    settings = {"label": "graph", "options": mps.MPSKernelOptions.INSERT_DEBUG_GROUPS, "format": Format.UNORM16}
    settings |= {"output_state_is_temporary": True, "destination_image_allocator": TEMPORARY}
    other = remake(assign(graph, **settings))
    assert repr(lists_of(other)) == repr([None, handles, [["labels"]], ["first", 2], [("state",)]])
    assert ({name: getattr(other, name) for name in settings}, other.result_image_is_needed) == (settings, False)

    labels = mps.MPSCNNLossLabelsBatch.from_numpy(device, np.zeros((1, 1), "f"))
    good, bad = (mps.MPSImage.from_numpy(device, np.ones((1, width, 1), "f")) for width in (1, 2))
    with mps.MPSCommandBuffer(device.new_command_queue()) as commands:
        assert other.encode(commands, [good] * 10, labels, exports := []) is None
        assert [type(each) for each in exports] == [mps.MPSTemporaryImage, mps.MPSImage]
        assert exports[0].feature_channel_format == Format.UNORM8
        with refused(ValueError, "MPSCNNFullyConnectedNode", "mine"):
            other.encode(commands, [bad] * 10, labels)


@each_remake
def test_settings_are_the_graphs_and_weights_are_the_sources(device, rng, remake):
    layer, x = Layer(np.full((1, 1, 1, 1), 2)), normal(rng, 1, 3, 3, 1)
    convolution = mps.MPSCNNConvolutionNode(source := image(), layer)
    total = assign(mps.MPSNNAdditionNode(convolution.result_image, source), bias=1)
    graph = graph_of(device, pool := mps.MPSCNNPoolingMaxNode(total.result_image, 1))
    total.bias, source.handle, total.result_image.format, layer.values = 9, "new", Format.FLOAT16, 2 * layer.values
    padded(pool, 32).result_image.export_from_graph = True
    other = remake(graph)
    assert lists_of(other) == lists_of(graph)
    assert_close(result_of(other, x=x), 5 * x + 1)
    assert_close(result_of(graph, x=x), 3 * x + 1)
    layer.values = 2 * layer.values
    other.reload_from_data_sources()
    assert_close(result_of(other, x=x), (9 if remake is REMAKES["copy"] else 5) * x + 1)


@each_remake
def test_an_explicit_gradient_node_keeps_settings_of_its_own(device, rng, remake):
    product = mps.MPSNNMultiplicationNode(image(), y := image("y"))
    gradient = mps.MPSNNMultiplicationGradientNode(image("dy"), y, product.result_state, False)
    x, y, dy = normal(rng, 3, 2, 1, 3, 2)
    other = remake(graph_of(device, assign(gradient, primary_scale=3)))
    assert_close(result_of(other, x=x, y=y, dy=dy), 3 * dy * y)


def test_a_copy_trains_through_the_same_source(device):
    net, control = (Regression(device, np.random.default_rng(4)).build() for _ in range(2))
    assert net.step() == control.step()
    net.graph = net.graph.copy()
    assert [net.step(), net.step()] == [control.step(), control.step()]


def trained(source, **settings):
    return assign(source.node(image()), label="mine", **settings).training_graph()[0]


def allocated(node):
    assign(node.result_image, export_from_graph=True, image_allocator=Allocator())
    return times(node.result_image, 1)


def on_cpu(rng):
    source = having(BatchNorm, update_mean_and_variance_on_cpu=lambda *_: True)(rng, 4)
    return trained(source, training_style=Style.UPDATE_DEVICE_CPU)


UNSAVED = {
    "handle": (lambda rng: kept(times(image(), 1), frozenset([7])), ["frozenset({7})"]),
    "inner handle": (lambda rng: kept(times(image(), 1), ("a", b"bytes")), ["b'bytes'"]),
    "padding": (lambda rng: assign(with_policy(times(image(), 1), lambda *_: None), label="mine"), ["mine", "padding"]),
    "allocator": (lambda rng: allocated(kept(times(image(), 1), "export")), ["allocator"]),
    "loss": (
        lambda rng: assign(SAMPLES["forward_loss"](image(), rng), property_call_back=Weight(lambda *_: 2)),
        ["MPSNNForwardLossNode"],
    ),
    "gram": (
        lambda rng: assign(SAMPLES["gram_matrix"](image(), rng), property_call_back=Alpha(lambda *_: 2)),
        ["MPSNNGramMatrixCalculationNode"],
    ),
    "transform": (
        lambda rng: mps.MPSNNBilinearScaleNode(image(), Transform(lambda *_: (2, 1, 1, 0)), (3, 3, 1)),
        ["MPSNNBilinearScaleNode"],
    ),
    "update": (lambda rng: trained(having(BatchNorm, update_gamma_and_beta=lambda *_: None)(rng, 4)), ["BatchNorm"]),
    "update on the cpu": (on_cpu, ["BatchNorm"]),
}


@pytest.mark.parametrize("name", UNSAVED)
def test_what_holds_python_objects_is_copied_but_not_archived(device, rng, name):
    make, words = UNSAVED[name]
    graph = graph_of(device, make(rng))
    with refused(mps.MPSUnsupportedError, "MPSNNGraph", *words):
        graph.archive()
    np.testing.assert_equal(run(graph.copy(), **sample_inputs()).arrays(), run(graph, **sample_inputs()).arrays())


def test_the_graphs_own_allocator_is_copied_but_not_archived(device):
    graph = assign(graph_of(device, times(image(), 1)), destination_image_allocator=Allocator())
    assert graph.copy().destination_image_allocator is graph.destination_image_allocator
    with refused(mps.MPSUnsupportedError, "MPSNNGraph", "destination_image_allocator"):
        graph.archive()


def test_a_source_that_the_graph_does_not_update_is_saved_by_value(device, rng):
    net = Regression(device, rng).build()
    net.step()
    other = Graph.unarchive(graph_of(device, net.node).archive(), device)
    assert_close(
        result_of(other, x=net.x)[:, 0, 0], net.x[:, 0, 0] @ net.layer.weights()[:, 0, 0].T + net.layer.bias_terms()
    )


@pytest.mark.parametrize("name", ["binary_terms", "stored_batch_norm", "loss"])
def test_any_structure_opens_or_raises_our_error(device, rng, name):
    data, opened = sample_graph(device, rng, name).archive(), 0
    structures = list(corrupted(json.loads(header_of(data)[0]["__metadata__"]["structure"])))
    for structure in structures:
        with contextlib.suppress(mps.MPSError):
            graph = mps.MPSKernel.unarchive(rewritten(data, lambda _, new=structure: new), device)
            opened += 1
            with mps.MPSCommandBuffer(device.new_command_queue()) as commands:
                sources = [mps.MPSImageBatch.from_numpy(device, sample_inputs()["x"])] * len(graph.source_image_handles)
                graph.encode_batch(commands, sources)
    assert 0 < opened < len(structures) / 2
