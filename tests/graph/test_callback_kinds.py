"""A callback of every kind may raise, call back in, or drop the last reference to its graph."""

import gc
import traceback
import weakref

import numpy as np
import pytest
from callback_nodes import forward_loss, gram, with_allocator
from graph_runs import Allocator, Style, Transform, encode, image, kept, result_of, times, with_policy
from norm_sources import BatchNorm, having
from support import Layer, assign, graph_of

import pympsnn as mps

CPU, GPU = Style.UPDATE_DEVICE_CPU, Style.UPDATE_DEVICE_GPU
INPUTS = dict.fromkeys("xt", np.arange(24, dtype="f").reshape(1, 2, 2, 6))


def convolution(method, style=GPU):
    def make(hook):
        source = having(Layer, **{method: lambda *_: hook()})(np.ones((2, 1, 1, 6)))
        return assign(mps.MPSCNNConvolutionNode(image(), source), training_style=style).training_graph()[0]

    return make


def normalization(method, style=GPU):
    def make(hook):
        source = having(BatchNorm, **{method: lambda *_: hook()})(np.random.default_rng(0))
        return assign(source.node(image()), training_style=style).training_graph()[0]

    return make


def one_channel():
    return mps.MPSNNReductionFeatureChannelsMaxNode(image()).result_image


# Each function makes a node whose graph calls `hook()`.
KINDS = {
    "load": convolution("load"),
    "purge": convolution("purge"),
    "update": convolution("update"),
    "update on the CPU": convolution("update_on_cpu", CPU),
    "normalization's load": normalization("load"),
    "gamma and beta": normalization("update_gamma_and_beta"),
    "mean and variance": normalization("update_mean_and_variance"),
    "gamma and beta on the CPU": normalization("update_gamma_and_beta_on_cpu", CPU),
    "mean and variance on the CPU": normalization("update_mean_and_variance_on_cpu", CPU),
    "padding": lambda hook: with_policy(times(image(), 2), lambda *_: hook()),
    "allocator": lambda hook: with_allocator(Allocator(lambda on, how, _: hook() or mps.MPSImage(on.device, how))),
    "loss weight": lambda hook: forward_loss(lambda *_: hook() or 2),
    "alpha": lambda hook: gram(lambda *_: hook() or 2),
    "transform": lambda hook: mps.MPSNNBilinearScaleNode(
        one_channel(), Transform(lambda *_: hook() or (1, 1, 0, 0)), (2, 2, 1)
    ),
    "completed handler": lambda hook: times(image(), 2),
}


class GraphWithCallback:
    """A graph with one kind of callback. When `action` is set, the callback runs it once."""

    def __init__(self, device, kind):
        self.kind, self.action, self.queue = kind, None, device.new_command_queue()
        self.graph = graph_of(device, kept(KINDS[kind](self.hook), "result"))
        self.expected = self.run()

    def hook(self, *_):
        action, self.action = self.action, None
        if action:
            action()

    def run(self):
        graph = self.graph
        graph.reload_from_data_sources()
        with self.queue.command_buffer() as commands:
            result = encode(graph, commands, **INPUTS).images["result"]
            del graph
            if self.kind == "completed handler":
                commands.add_completed_handler(self.hook)
        return result.numpy()

    def check(self, action):
        self.action = action
        np.testing.assert_array_equal(self.run(), self.expected)
        assert self.action is None


@pytest.fixture(params=KINDS)
def example(request, device):
    return GraphWithCallback(device, request.param)


def test_a_callback_may_raise(example):
    def culprit():
        raise SystemExit  # not a subclass of Exception

    with pytest.raises(SystemExit) as caught:
        example.check(culprit)
    assert traceback.extract_tb(caught.tb)[-1].name == "culprit"
    example.check(lambda: None)


def test_a_callback_may_call_the_library(device, example):
    def action():
        graph = graph_of(device, times(image(), 3))
        commands = example.queue.command_buffer()
        results.append(encode(graph, commands, **INPUTS).images[graph.result_handle])
        commands.commit()
        if "CPU" not in example.kind:  # a CPU update may not wait
            np.testing.assert_array_equal(result_of(graph, **INPUTS), 3 * INPUTS["x"])

    results = []
    example.check(action)
    np.testing.assert_array_equal(results[0].numpy(), 3 * INPUTS["x"])


def test_a_callback_may_drop_its_graph(example):
    def action():
        del example.graph
        gc.collect()

    graph = weakref.ref(example.graph)
    example.check(action)
    assert graph() is None


def test_a_node_handler_may_raise_call_the_library_and_drop_its_nodes(device):
    def handler(gradient, *_):
        nodes.clear()
        gc.collect()
        assert result_of(graph_of(device, times(image(), 3)), x=one).item() == 3
        if failures:
            raise failures.pop()

    one, failures, nodes = np.ones((1, 1, 1, 1), "f"), [LookupError()], [times(times(image(), 2).result_image, 5)]
    with pytest.raises(LookupError):
        nodes[0].training_graph(node_handler=handler)
    nodes.append(times(times(image(), 2).result_image, 5))
    assert result_of(graph_of(device, *nodes[0].training_graph(node_handler=handler)), x=one).item() == 100
