"""Neurons, pooling, softmax and dropout, with their gradients."""

import math

import numpy as np
import pytest
import reference
from networks import Spy, backward, forward, normal, padded
from reference import FULL, SAME, TENSORFLOW_SAME, TENSORFLOW_VALID, numeric_gradient
from support import Layer, assert_close, graph_of, run_graph

import pympsnn as mps


def leaky(x, a):
    return np.where(x >= 0, x, a * x)


SLOPES = np.array([0.5, -1, 0, 2, 0.1], np.float32)
NEURONS = [
    ("Absolute", {}, np.abs),
    ("ELU", {}, lambda x: np.where(x >= 0, x, np.expm1(x))),
    ("ELU", {"a": 0.3}, lambda x: np.where(x >= 0, x, 0.3 * np.expm1(x))),
    ("ReLU", {}, lambda x: leaky(x, 0)),
    ("ReLU", {"a": 0.2}, lambda x: leaky(x, 0.2)),
    ("ReLUN", {}, lambda x: np.minimum(x, 6)),
    ("ReLUN", {"a": 0.1, "b": 1.5}, lambda x: np.minimum(leaky(x, 0.1), 1.5)),
    ("PReLU", {"a_data": SLOPES}, lambda x: leaky(x, SLOPES)),
    ("Linear", {}, lambda x: x),
    ("Linear", {"a": -2, "b": 0.5}, lambda x: 0.5 - 2 * x),
    ("Sigmoid", {}, lambda x: 1 / (1 + np.exp(-x))),
    ("HardSigmoid", {}, lambda x: np.clip(0.2 * x + 0.5, 0, 1)),
    ("HardSigmoid", {"a": 0.4, "b": 0.3}, lambda x: np.clip(0.4 * x + 0.3, 0, 1)),
    ("SoftPlus", {}, lambda x: np.logaddexp(0, x)),
    ("SoftPlus", {"a": 0.5, "b": 30}, lambda x: 0.5 * np.logaddexp(0, 30 * x)),
    ("SoftSign", {}, lambda x: x / (1 + np.abs(x))),
    ("TanH", {}, np.tanh),
    ("TanH", {"a": 1.7, "b": 0.6}, lambda x: 1.7 * np.tanh(0.6 * x)),
    ("Power", {}, lambda x: x),
    ("Power", {"a": 0.5, "b": 9, "c": 1.5}, lambda x: (0.5 * x + 9) ** 1.5),
    ("Exponential", {}, np.exp),
    ("Exponential", {"a": 0.5, "b": 0.25, "c": 3}, lambda x: 3 ** (0.5 * x + 0.25)),
    ("Logarithm", {"b": 20}, lambda x: np.log(x + 20)),
    ("Logarithm", {"a": 0.5, "b": 9, "c": 10}, lambda x: np.log10(0.5 * x + 9)),
    ("GeLU", {}, lambda x: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2),
]


@pytest.mark.parametrize(("name", "settings", "formula"), NEURONS, ids=[f"{n}-{len(s)}" for n, s, _ in NEURONS])
def test_neuron(device, rng, name, settings, formula):
    def make(source):
        return getattr(mps, f"MPSCNNNeuron{name}Node")(source, **settings)

    def explicit(node, incoming, source):
        descriptor = node.gradient_filter(incoming).descriptor
        return mps.MPSCNNNeuronGradientNode(
            incoming, mps.MPSCNNNeuronLinearNode(source).result_image, node.result_state, descriptor
        )

    x, dy = 3 * normal(rng, 2, 3, 4, 5), normal(rng, 2, 3, 4, 5)
    assert_close(forward(device, make, x), formula(x.astype(np.float64)))
    assert_close(backward(device, make, x, dy), numeric_gradient(formula, x, dy))
    assert_close(backward(device, make, x, dy, explicit), numeric_gradient(formula, x, dy))


@pytest.mark.parametrize(
    ("kind", "settings", "formula"),
    [
        ("NONE", {}, lambda x: x),
        ("RELU", {}, lambda x: x),
        ("LINEAR", {}, lambda x: x + 1),
        ("GELU", {}, NEURONS[-1][2]),
        ("TANH", {"b": 2}, lambda x: np.tanh(2 * x)),
    ],
)
def test_a_descriptor_fills_its_parameters_with_ones(device, rng, kind, settings, formula):
    descriptor, x = mps.MPSNNNeuronDescriptor(mps.MPSCNNNeuronType[kind], **settings), normal(rng, 1, 2, 3, 5)
    assert_close(forward(device, lambda source: mps.MPSCNNNeuronNode(source, descriptor), x), formula(x))


@pytest.mark.parametrize(
    ("make", "x", "slope"),
    [
        (mps.MPSCNNNeuronReLUNode, 0, 1),
        (mps.MPSCNNNeuronELUNode, 0, 1),
        (mps.MPSCNNNeuronAbsoluteNode, 0, 0),
        (mps.MPSCNNNeuronReLUNNode, 6, 0),
        (lambda source: mps.MPSCNNNeuronHardSigmoidNode(source, 0.25, 0.5), 2, 0.25),
    ],
)
def test_slopes_at_kinks(device, make, x, slope):
    assert backward(device, make, np.full((1, 1, 1, 1), x, "f"), np.ones((1, 1, 1, 1), "f")).item() == slope


POOLS = {"max": "PoolingMax", "average": "PoolingAverage", "l2": "PoolingL2Norm", "dilated": "DilatedPoolingMax"}


@pytest.mark.parametrize("kind", POOLS)
@pytest.mark.parametrize("method", [0, 1, SAME, SAME + 6, SAME + 8, FULL, FULL + 1, TENSORFLOW_SAME, TENSORFLOW_VALID])
def test_pooling(device, rng, kind, method):
    kernel, stride = (tuple(map(int, rng.permutation([1, 2, 3])[:2])) for _ in range(2))
    dilation = (2, 3) if kind == "dilated" else (1, 1)
    sizes = {
        "kernel_height": kernel[0],
        "kernel_width": kernel[1],
        "stride_in_pixels_y": stride[0],
        "stride_in_pixels_x": stride[1],
    }
    sizes |= {"dilation_rate_y": 2, "dilation_rate_x": 3} if kind == "dilated" else {}

    def make(source):
        return padded(getattr(mps, f"MPSCNN{POOLS[kind]}Node")(source, **sizes), method)

    def explicit(node, incoming, source):
        copy = mps.MPSCNNNeuronLinearNode(source).result_image
        return getattr(mps, f"MPSCNN{POOLS[kind]}GradientNode")(incoming, copy, node.result_state, **sizes)

    def formula(x):
        return reference.pool(kind, x, kernel, stride, dilation, method)

    x = normal(rng, 1, 5, 7, 2) - 1  # mostly negative, so that a zero beyond the edge would win
    assert_close(forward(device, make, x), formula(x))
    dy = normal(rng, *formula(x).shape)
    expected = numeric_gradient(formula, x, dy)
    assert_close(backward(device, make, x, dy), expected)
    assert_close(backward(device, make, x, dy, explicit), expected)


def test_max_pooling_of_many_channels_and_images(device, rng):
    def make(source):
        return mps.MPSCNNPoolingMaxNode(source, 3, 2)

    x, dy = normal(rng, 9, 7, 9, 133), normal(rng, 9, 4, 5, 133)
    windows = reference.Windows(x.shape, (3, 3), (2, 2), (1, 1), SAME)
    taps = np.where(windows.inside, windows.take(x, repeat_edge=True), -np.inf)
    y = taps.max((3, 4), keepdims=True)
    assert_close(forward(device, make, x), y[:, :, :, 0, 0])
    assert_close(backward(device, make, x, dy), windows.give((taps == y) * dy[:, :, :, None, None], repeat_edge=False))


def test_one_of_several_equal_maxima_gets_the_gradient(device):
    dx = backward(
        device, lambda x: mps.MPSCNNPoolingMaxNode(x, 2), np.zeros((1, 2, 2, 1), "f"), np.ones((1, 1, 1, 1), "f")
    )
    assert sorted(dx.ravel()) == [0, 0, 0, 1]


def test_the_short_pooling_forms():
    source = mps.MPSNNImageNode()
    node, dilated = mps.MPSCNNPoolingMaxNode(source, 3), mps.MPSCNNDilatedPoolingMaxNode(source, filter_size=3)
    assert (node.kernel_width, node.kernel_height, node.stride_in_pixels_x, node.stride_in_pixels_y) == (3, 3, 3, 3)
    assert (dilated.dilation_rate_x, dilated.dilation_rate_y) == (3, 3)
    assert node.padding_policy.padding_method() == mps.MPSNNPaddingMethod.SIZE_SAME


@pytest.mark.parametrize("name", ["SoftMax", "LogSoftMax"])
def test_soft_max(device, rng, name):
    def formula(x):
        return reference.log_soft_max(x) if name == "LogSoftMax" else np.exp(reference.log_soft_max(x))

    def explicit(node, incoming, source):
        copy = mps.MPSCNNNeuronLinearNode(node.result_image).result_image
        return getattr(mps, f"MPSCNN{name}GradientNode")(incoming, copy, node.result_state)

    make, x, dy = getattr(mps, f"MPSCNN{name}Node"), 3 * normal(rng, 2, 2, 3, 7), normal(rng, 2, 2, 3, 7)
    x[0, 0, 0] += 500  # would overflow unless the maximum is taken out
    assert_close(forward(device, make, x), formula(x.astype(np.float64)))
    assert_close(backward(device, make, x, dy), numeric_gradient(formula, x, dy))
    assert_close(backward(device, make, x, dy, explicit), numeric_gradient(formula, x, dy))


@pytest.mark.parametrize("kind", ["Convolution", "FullyConnected"])
@pytest.mark.parametrize("has_own_weights", [False, True])
def test_an_explicit_convolution_gradient(device, rng, kind, has_own_weights):
    x, w, other = normal(rng, 2, 3, 2, 5), normal(rng, 6, 3, 2, 5), normal(rng, 6, 3, 2, 5)
    layers = [Spy(device, values, np.zeros(6)) for values in (w, other)]
    used = layers[has_own_weights]

    def explicit(node, incoming, source):
        doubled = mps.MPSCNNNeuronLinearNode(source, a=2).result_image
        return getattr(mps, f"MPSCNN{kind}GradientNode")(incoming, doubled, node.convolution_gradient_state, used)

    expected = reference.Convolution(2 * x, used.values, method=SAME if kind == "Convolution" else 0)
    dy = normal(rng, *expected.result.shape)
    dx = backward(device, lambda source: getattr(mps, f"MPSCNN{kind}Node")(source, layers[0]), x, dy, explicit)
    for actual, wanted in zip((dx, *used.gradients()), expected.gradients(dy), strict=True):
        assert_close(actual, wanted)


def test_dropout_keeps_its_share_with_a_new_mask_each_time(device):
    graph = graph_of(device, mps.MPSCNNDropoutNode(mps.MPSNNImageNode(), keep_probability=0.8))
    first, second = (run_graph(graph, np.ones((2, 31, 33, 17), "f")) for _ in range(2))
    assert set(np.unique(first)) == {0, 1.25}
    assert np.mean(first > 0) == pytest.approx(0.8, abs=0.015)
    for a, b in [(first[0], first[1]), (first, second), (first[..., 1:], first[..., :-1])]:
        assert np.mean(a == b) == pytest.approx(0.8**2 + 0.2**2, abs=0.025)


def test_dropout_follows_its_seed(device):
    def mask(seed):
        return forward(device, lambda x: mps.MPSCNNDropoutNode(x, 0.5, seed), np.ones((1, 9, 9, 5), "f"))

    np.testing.assert_array_equal(mask(7), mask(7))
    assert (mask(7) != mask(8)).any()


@pytest.mark.parametrize("stride", [(0, 1, 1), (1, 0, 1), (1, 1, 0), (0, 0, 1)])
def test_a_mask_stride_of_zero_shares_the_mask(device, stride):
    y = forward(device, lambda x: mps.MPSCNNDropoutNode(x, 0.5, 1, stride), np.ones((1, 19, 21, 23), "f"))
    assert tuple(int(np.ptp(y, axis).any()) for axis in (2, 1, 3)) == stride


@pytest.mark.parametrize("is_explicit", [False, True])
def test_the_dropout_gradient_reuses_the_mask(device, queue, rng, is_explicit):
    source, incoming = mps.MPSNNImageNode("x"), mps.MPSNNImageNode("dy")
    node = mps.MPSCNNDropoutNode(source, 0.25, seed=3)
    gradient = node.gradient_filter(incoming)
    if is_explicit:
        gradient = mps.MPSCNNDropoutGradientNode(incoming, incoming, node.result_state, 0.25, 99, (1, 1, 1))
    gradient.result_image.image_allocator = mps.MPSImage.default_allocator()
    graph, arrays = graph_of(device, node, gradient), {"x": np.ones((3, 4, 5, 6), "f"), "dy": normal(rng, 3, 4, 5, 6)}
    for _ in range(2):
        with mps.MPSCommandBuffer(queue) as commands:
            sources = [mps.MPSImageBatch.from_numpy(device, arrays[handle]) for handle in graph.source_image_handles]
            y = graph.encode_batch(commands, sources, intermediate_images=(others := []))
        assert_close(others[0].numpy(), y.numpy() * arrays["dy"])


def test_gradient_nodes_have_their_own_classes_and_the_forward_settings():
    source = mps.MPSNNImageNode()
    dropout = mps.MPSCNNDropoutNode(source, 0.75, 5, (1, 0, 1)).gradient_filter(sources=[source])
    assert type(dropout) is mps.MPSCNNDropoutGradientNode
    assert (dropout.keep_probability, dropout.seed, dropout.mask_stride_in_pixels) == (0.75, 5, mps.MTLSize(1, 0, 1))
    (pooling,) = mps.MPSCNNPoolingAverageNode(source, 3, 2).gradient_filters(source)
    assert (type(pooling), pooling.kernel_height, pooling.stride_in_pixels_x) == (
        mps.MPSCNNPoolingAverageGradientNode,
        3,
        2,
    )
    dense = mps.MPSCNNFullyConnectedNode(source, Layer(np.ones((1, 1, 1, 1))))
    assert type(dense.gradient_filter(source)) is mps.MPSCNNFullyConnectedGradientNode
    assert dense.result_states == [dense.convolution_gradient_state]
    assert pooling.result_state is None
