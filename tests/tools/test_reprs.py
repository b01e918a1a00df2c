"""Every exported class has a repr that names it, and tells objects apart by their main settings."""

import inspect
import re
import subprocess
import sys

import numpy as np
import pytest
from graph_runs import Alpha, Policy, image, times
from kernel_cases import KINDS
from node_cases import CASES
from node_cases.case import Inputs
from node_samples import SAMPLES, Loss, loss_settings, sample_graph
from support import Layer, assign, graph_of

import pympsnn as mps
from pympsnn import debug

MIXINS = {"MPSImageSizeEncodingState", "MPSNNTrainableNode"}  # their instances get a repr from another base class


def assert_is_useful(made):
    text = repr(made)
    assert type(made).__name__ in text
    assert re.search(r" at 0x|\n", text) is None, text
    assert len(text) < 1500, text


def test_no_class_has_the_default_repr():
    classes = {name for name in mps.__all__ if inspect.isclass(getattr(mps, name))}
    assert {name for name in classes if getattr(mps, name).__repr__ is object.__repr__} == MIXINS


def test_every_node_and_its_ports(device, rng):
    nodes = [row.node for row in debug.summary(sample_graph(device, rng, *SAMPLES)).rows]
    for case in {case.name: case for case in CASES}.values():
        nodes.append(case.node(Inputs(), case.arrays()))
        if case.has_gradient and case.gradient_name:
            nodes += nodes[-1].gradient_filters(image("dy"))
    for node in nodes:
        for each in (node, getattr(node, "result_image", node), getattr(node, "result_state", None) or node):
            assert_is_useful(each)
    assert len({type(node) for node in nodes}) > 90


def test_every_kernel(device):
    for case in KINDS:
        arrays = case.arrays()
        assert_is_useful(case.kernel(device, arrays))
        if case.has_gradient:
            assert_is_useful(case.gradient_kernel(device, arrays, case.node_case.differentiated()[0]))


def test_every_class_that_a_device_or_nothing_makes(device):
    made = []
    for name in set(mps.__all__) - MIXINS:
        kind = getattr(mps, name)
        for arguments in [(device,), ()] if inspect.isclass(kind) and not issubclass(kind, BaseException) else []:
            try:
                made.append(kind(*arguments))
            except (TypeError, ValueError, mps.MPSError):
                continue
    for each in made:
        assert_is_useful(each)
    assert len(made) > 50


class Named(Layer):
    def label(self):
        return self.name


WEIGHTS = np.ones((1, 1, 1, 1))
EXPECTED = {
    "<MPSCNNNeuronReLUNode 'a\\nb' neuron_type=RELU a=0.1 b=0.0 c=0.0>": lambda _: assign(
        mps.MPSCNNNeuronReLUNode(image(), 0.1), label="a\nb"
    ),
    "<MPSCNNConvolutionNode data_source=<Named 'first', an MPSCNNConvolutionDataSource>>": lambda _: (
        mps.MPSCNNConvolutionNode(image(), assign(Named(WEIGHTS), name="first"))
    ),
    "<Named, an MPSCNNConvolutionDataSource>": lambda _: Named(WEIGHTS),  # whose label() raises
    "<Policy, an MPSNNPadding>": lambda _: Policy(None),
    "<Alpha, an MPSNNGramMatrixCallback>": lambda _: Alpha(None),
    "<MPSNNImageNode of=<MPSCNNSoftMaxNode> stop_gradient=True format=FLOAT32>": lambda _: assign(
        mps.MPSCNNSoftMaxNode(image()).result_image, stop_gradient=True, format=mps.MPSImageFeatureChannelFormat.FLOAT32
    ),
    "<MPSNNAdditionNode secondary_scale=2.0 minimum_value=0.0>": lambda _: assign(
        mps.MPSNNAdditionNode(image(), image()), secondary_scale=2, minimum_value=0
    ),
    "<MPSNNReshapeNode size=MTLSize(width=2, height=3, depth=4)>": lambda _: mps.MPSNNReshapeNode(image(), 2, 3, 4),
    "<MPSCNNLossNode loss_type=HUBER reduction_type=SUM weight=0.5>": lambda _: mps.MPSCNNLossNode(
        image(), loss_settings(Loss.HUBER, weight=0.5)
    ),
    "<MPSNNGraph nodes=1 source_image_handles=['x'] format=FLOAT32>": lambda d: graph_of(d, times(image(), 2)),
    "<MPSMatrixMultiplication rows=2 columns=3 interior_columns=4 alpha=1.0 beta=0.0 transpose_right=True>": lambda d: (
        mps.MPSMatrixMultiplication(d, 2, 3, 4, transpose_right=True)
    ),
    "<MPSMatrixSoftMax source_rows=5>": lambda d: assign(mps.MPSMatrixSoftMax(d), source_rows=5),
    "<MPSMatrixFullyConnected neuron_type=NONE alpha=3.0>": lambda d: assign(mps.MPSMatrixFullyConnected(d), alpha=3),
}


@pytest.mark.parametrize("expected", EXPECTED)
def test_what_a_repr_shows(device, expected):
    assert repr(EXPECTED[expected](device)) == expected


def test_a_handle_or_a_label_cannot_run_away():
    node = image()
    node.handle = [node]
    assert repr(node) == "<MPSNNImageNode handle=[...]>"
    assert len(repr(assign(times(image("x" * 10**6), 2), label="y" * 10**6).result_image)) < 300


def test_a_graph_draws_itself_after_importing_only_the_package():
    script = """
import sys
import pympsnn as mps
graph = mps.MPSNNGraph(mps.MTLCreateSystemDefaultDevice(), mps.MPSCNNSoftMaxNode(mps.MPSNNImageNode()).result_image)
assert "pympsnn.debug" not in sys.modules
assert "SoftMax" in graph._repr_svg_() and graph._repr_svg_() in graph._repr_html_()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
