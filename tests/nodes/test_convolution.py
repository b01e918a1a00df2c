"""Convolutions and fully connected layers, against NumPy in float64."""

import numpy as np
import pytest
import reference
from networks import Spy, backward, forward, normal, padded
from reference import FULL, SAME, TENSORFLOW_SAME, TENSORFLOW_VALID, to_half
from support import Layer, assert_close, assign, graph_of, needs_engine, run_graph

import pympsnn as mps

HALF = mps.MPSImageFeatureChannelFormat.FLOAT16


def check_convolution(
    device, rng, shape, outputs, kernel, stride=(1, 1), dilation=(1, 1), method=SAME, groups=1, kind=None
):
    x, w, b = normal(rng, *shape), normal(rng, outputs, *kernel, shape[3] // groups), normal(rng, outputs)
    settings = {"stride_in_pixels_y": stride[0], "stride_in_pixels_x": stride[1]}
    settings |= {"dilation_rate_y": dilation[0], "dilation_rate_x": dilation[1]}
    layer = Spy(device, w, b, groups=groups, **settings)

    def make(source):
        return kind(source, layer) if kind else padded(mps.MPSCNNConvolutionNode(source, layer), method)

    expected = reference.Convolution(x, w, stride, dilation, method, groups)
    assert_close(forward(device, make, x), expected.result + b)
    dy = normal(rng, *expected.result.shape)
    for actual, wanted in zip((backward(device, make, x, dy), *layer.gradients()), expected.gradients(dy), strict=True):
        assert_close(actual, wanted)


class Watching(mps.MPSNNPadding):
    """A padding policy that accepts the suggested size, and records the kernel's offset."""

    def __init__(self, method):
        self.method = method

    def padding_method(self):
        return mps.MPSNNPaddingMethod(self.method) | mps.MPSNNPaddingMethod.CUSTOM

    def destination_image_descriptor(self, source_images, source_states, for_kernel, suggested_descriptor):
        self.offset = for_kernel.offset
        return suggested_descriptor


@pytest.mark.parametrize(
    ("n", "kernel", "stride", "dilation", "method", "count", "before", "after", "offset"),
    [
        (8, 3, 2, 1, 16, 4, 1, 0, 0),
        (8, 3, 2, 1, 28, 4, 0, 1, 1),
        (7, 2, 2, 1, 16, 4, 1, 0, 0),
        (9, 3, 4, 1, 0, 2, -1, -1, 2),
        (7, 2, 2, 1, TENSORFLOW_VALID, 3, 0, -1, 1),
        (8, 1, 2, 1, 28, 4, -1, 0, 1),
        (5, 3, 2, 1, 32, 4, 2, 2, -1),
        (10, 2, 1, 3, 16, 10, 2, 1, 0),
    ],
)
@pytest.mark.parametrize("axis", "xy")
def test_each_tap_reads_the_pixel_that_the_padding_says(
    device, axis, n, kernel, stride, dilation, method, count, before, after, offset
):
    orient = (lambda a: a) if axis == "x" else (lambda a: a.swapaxes(1, 2))
    ramp = np.arange(1, n + 1, dtype=np.float32).reshape(1, 1, n, 1)
    one_tap_each = np.eye(kernel).reshape(kernel, 1, kernel, 1)
    layer = Layer(orient(one_tap_each), **{f"stride_in_pixels_{axis}": stride, f"dilation_rate_{axis}": dilation})
    position = np.arange(count)[:, None] * stride - before + np.arange(kernel) * dilation
    assert position[-1, -1] == n - 1 + after
    watching = Watching(method)
    for make in (
        lambda x: padded(mps.MPSCNNConvolutionNode(x, layer), method),
        lambda x: assign(mps.MPSCNNConvolutionNode(x, layer), padding_policy=watching),
    ):
        read = orient(forward(device, make, orient(ramp)))[0, 0]
        np.testing.assert_array_equal(read, np.where((position >= 0) & (position < n), position + 1, 0))
    assert getattr(watching.offset, axis) == offset


@pytest.mark.parametrize("case", range(30))
def test_taps_that_lie_far_outside_the_image(device, rng, case):
    kernel, stride, dilation = (tuple(map(int, rng.integers(1, top, 2))) for top in (5, 3, 20))
    shape, method = (2, *map(int, rng.integers(1, 6, 2)), 4), int(rng.choice([SAME, FULL]) + rng.integers(3))
    check_convolution(device, rng, shape, 4, kernel, stride, dilation, method)


@pytest.mark.parametrize("case", range(60))
def test_random_geometry(device, rng, case):
    kernel, stride, dilation = (tuple(map(int, rng.integers(1, top, 2))) for top in (5, 4, 3))
    size = [(k - 1) * d + int(rng.integers(1, 9)) for k, d in zip(kernel, dilation, strict=True)]
    groups = int(rng.choice([1, 1, 1, 2, 3]))
    inputs, outputs = map(int, 4 * groups * rng.integers(1, 3, 2) if groups > 1 else rng.integers(1, 22, 2))
    method = int(rng.choice([0, SAME, FULL]) + rng.integers(3) + 4 * rng.integers(4))
    method = {0: TENSORFLOW_SAME, 1: TENSORFLOW_VALID}.get(case % 10, method)
    check_convolution(
        device, rng, (int(rng.integers(1, 4)), *size, inputs), outputs, kernel, stride, dilation, method, groups
    )


# Each shape is large in one dimension, so the engine splits each into blocks and threads differently.
@pytest.mark.parametrize(
    ("shape", "outputs", "kernel", "stride"),
    [
        ((7, 29, 31, 1), 33, (5, 5), (1, 1)),
        ((3, 17, 13, 37), 70, (3, 3), (1, 1)),
        ((1, 9, 150, 3), 5, (7, 3), (2, 1)),
        ((2, 5, 6, 301), 290, (1, 2), (1, 1)),
        ((2, 40, 37, 19), 11, (1, 1), (1, 1)),
        ((5, 24, 24, 9), 17, (2, 2), (2, 2)),
        ((1, 3, 3, 270), 3, (3, 3), (1, 1)),
    ],
)
def test_large_convolutions(device, rng, shape, outputs, kernel, stride):
    check_convolution(device, rng, shape, outputs, kernel, stride)


@pytest.mark.parametrize(
    ("shape", "outputs"), [((1, 1, 1, 1), 1), ((1, 5, 3, 151), 263), ((41, 7, 5, 61), 301), ((130, 1, 2, 7), 10)]
)
def test_fully_connected(device, rng, shape, outputs):
    check_convolution(device, rng, shape, outputs, shape[1:3], method=0, kind=mps.MPSCNNFullyConnectedNode)


@pytest.mark.assumes("graph-1", "graph-6")
def test_weights_are_rounded_to_half_by_default_and_biases_are_not(device):
    layer = Layer(np.full((2, 1, 1, 1), [[[[0.1]]], [[[0]]]]), [0, 0.1], keeps_float32=False)
    y = forward(device, lambda x: mps.MPSCNNConvolutionNode(x, layer), np.ones((1, 1, 1, 1), "f"))
    assert y.ravel().tolist() == [0.0999755859375, np.float32(0.1)]


def test_half_precision_weights_and_no_biases(device, rng):
    class HalfLayer(Layer):
        def data_type(self):
            return mps.MPSDataType.FLOAT16

        def weights(self):
            return self.values.astype(np.float16)

    x, w = normal(rng, 2, 5, 4, 3), normal(rng, 5, 3, 2, 3) * 10.0 ** rng.integers(-7, 2, (5, 1, 1, 1))
    y = forward(device, lambda image: mps.MPSCNNConvolutionNode(image, HalfLayer(w, keeps_float32=False)), x)
    expected = reference.Convolution(x, to_half(w.astype("f"))).result
    for channel in range(5):
        assert_close(y[..., channel], expected[..., channel])


@pytest.mark.parametrize("outputs", [3, 40])
@pytest.mark.parametrize("kind", ["RELU", "TANH", "PRELU"])
@pytest.mark.parametrize("as_node", [False, True])
def test_a_neuron_follows_the_bias(device, rng, outputs, kind, as_node):
    x, w, b, slopes = normal(rng, 2, 5, 6, 3), normal(rng, outputs, 2, 3, 3), normal(rng, outputs), normal(rng, outputs)
    if kind == "PRELU":
        neuron = mps.MPSNNNeuronDescriptor.cnn_neuron_prelu_descriptor(slopes)
    else:
        neuron = mps.MPSNNNeuronDescriptor(mps.MPSCNNNeuronType[kind], a=0.25, b=0.5)

    def make(image):
        if as_node:
            return mps.MPSCNNNeuronNode(mps.MPSCNNConvolutionNode(image, Layer(w, b)).result_image, neuron)
        return mps.MPSCNNConvolutionNode(image, Layer(w, b, fused_neuron_descriptor=neuron))

    z = reference.Convolution(x, w).result + b
    expected = (
        0.25 * np.tanh(0.5 * z) if kind == "TANH" else np.where(z < 0, z * (0.25 if kind == "RELU" else slopes), z)
    )
    assert_close(forward(device, make, x), expected)


@needs_engine
@pytest.mark.parametrize("is_exported", [False, True])
@pytest.mark.assumes("graph-1", "graph-2")
def test_fusion_skips_one_rounding_unless_the_image_is_exported(device, is_exported):
    convolution = mps.MPSCNNConvolutionNode(mps.MPSNNImageNode(), Layer(np.ones((1, 1, 1, 1))))
    convolution.result_image.export_from_graph = is_exported
    shift = mps.MPSCNNNeuronLinearNode(convolution.result_image, a=1, b=-2048)
    y = run_graph(graph_of(device, shift, format=HALF), np.full((1, 1, 1, 1), 2049, "f"))
    assert y.item() == (0 if is_exported else 1)


def test_the_default_graph_rounds_every_image_to_half(device, rng):
    x, w1, w2 = normal(rng, 3, 6, 5, 4), normal(rng, 20, 3, 3, 4), normal(rng, 2, 1, 1, 20)
    first = mps.MPSCNNConvolutionNode(mps.MPSNNImageNode(), Layer(w1, keeps_float32=False))
    second = mps.MPSCNNConvolutionNode(first.result_image, Layer(w2, keeps_float32=False))
    y = run_graph(mps.MPSNNGraph(device, second.result_image), x)
    expected = to_half(reference.Convolution(to_half(reference.Convolution(x, to_half(w1)).result), to_half(w2)).result)
    assert y.dtype == np.float16
    assert_close(y, expected, 1e-3)
    if mps.backend().name == "portable":
        assert np.mean(y == expected) > 0.95  # the other values were near a tie, and rounded the other way


def test_one_graph_serves_many_sizes(device, rng):
    w = normal(rng, 5, 3, 2, 2)
    graph = graph_of(device, mps.MPSCNNConvolutionNode(mps.MPSNNImageNode(), Layer(w)))
    for shape in [(1, 4, 5), (3, 4, 5), (3, 5, 4), (2, 1, 1), (2, 9, 3), (4, 2, 8), (1, 4, 5)]:
        x = normal(rng, *shape, 2)
        assert_close(run_graph(graph, x), reference.Convolution(x, w).result)
