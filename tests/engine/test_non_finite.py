"""NaN and infinity reach only the results that depend on them, on the fast paths too."""

import itertools

import numpy as np
import pytest
from networks import Spy, backward, forward, normal, padded
from node_cases.case import evaluate
from node_cases.convolutions import Convolution
from norm_sources import BatchNorm
from reference import FULL, Custom
from support import ON_CUDA, ON_CUDA_STANDIN, Layer, needs_engine

import pympsnn as mps

pytestmark = [needs_engine, pytest.mark.filterwarnings("ignore:invalid value")]


def assert_same(actual, expected):
    """NaN and each infinity are where they should be, and the rest is close."""
    finite = np.isfinite(expected)
    assert 0 < finite.sum() < finite.size
    np.testing.assert_allclose(
        actual, expected, rtol=0, atol=(1e-4 if ON_CUDA else 3e-5) * np.abs(expected[finite]).max()
    )


def with_non_finite(values, margin=0):
    """Puts NaN and infinities in corners, on an edge and inside. The last two are neighbours, whose sum is NaN."""
    values, first, last = values.copy(), margin, -1 - margin
    values[0, first, first, 0], values[-1, last, last, -1], values[0, 7, last, 5] = np.nan, np.inf, -np.inf
    values[1, 5, 6, 2], values[1, 6, 7, 2] = np.inf, -np.inf
    return values


def by_definition(x, w, dy, groups=1):
    """The result and both gradients in float64, for an odd kernel at a stride of 1."""
    (_, height, width, _), side, half = x.shape, w.shape[1], w.shape[1] // 2
    x = np.pad(x.astype(float), [(0, 0), (half, half), (half, half), (0, 0)])
    y, dx, dw = np.zeros(dy.shape), np.zeros(x.shape), np.zeros(w.shape)
    for i, j, group in itertools.product(range(side), range(side), range(groups)):
        inputs, outputs = (slice(group * n, (group + 1) * n) for n in (w.shape[3], len(w) // groups))
        window, tap = np.s_[:, i : i + height, j : j + width, inputs], w[outputs, i, j].astype(float)
        y[..., outputs] += x[window] @ tap.T
        dx[window] += dy[..., outputs] @ tap
        dw[outputs, i, j] = np.tensordot(dy[..., outputs], x[window], [(0, 1, 2)] * 2)
    return y, dx[:, half : half + height, half : half + width], dw


# The source shape, output channels, kernel size and groups. A GPU's autotuner tries Winograd only on larger work.
SIZES = [
    ((2, 16, 12, 32), 32, 3, 1),
    ((3, 19, 15, 37), 67, 3, 1),
    ((2, 9, 10, 300), 40, 3, 1),
    ((2, 14, 15, 72), 80, 3, 2),
    ((3, 13, 10, 33), 41, 5, 1),
    ((2, 9, 11, 20), 20, 3, 5),
    ((2, 9, 11, 6), 8, 3, 1),
    ((4, 21, 19, 64), 64, 3, 1),
    ((4, 18, 17, 35), 50, 5, 1),
]
if ON_CUDA and not ON_CUDA_STANDIN:
    SIZES += [((32, 30, 29, 128), 128, 3, 1), ((16, 14, 14, 256), 256, 3, 1), ((32, 28, 27, 64), 96, 5, 1)]


@pytest.mark.parametrize(("shape", "outputs", "side", "groups"), SIZES, ids=str)
def test_a_convolution_and_its_gradients(device, rng, shape, outputs, side, groups):
    x, dy, w = (
        normal(rng, *shape),
        normal(rng, *shape[:3], outputs),
        normal(rng, outputs, side, side, shape[3] // groups),
    )
    spy = Spy(device, w, np.zeros(outputs), groups=groups)

    def node(image):
        return mps.MPSCNNConvolutionNode(image, spy)

    backward(device, node, x, dy)  # so that a GPU autotunes on finite values
    forward(device, node, x)
    y, _, dw = by_definition(with_non_finite(x), w, dy, groups)
    assert_same(forward(device, node, with_non_finite(x)), y)
    backward(device, node, with_non_finite(x), dy)
    assert_same(spy.gradients()[0], dw)
    assert_same(backward(device, node, x, with_non_finite(dy)), by_definition(x, w, with_non_finite(dy), groups)[1])
    inner = with_non_finite(dy, side // 2)  # on an edge it would meet the zeros of the padding
    backward(device, node, x, inner)
    assert_same(spy.gradients()[0], by_definition(x, w, inner, groups)[2])


@pytest.mark.parametrize("policy", [Custom((22, 19), (-4, 2), "CLAMP"), Custom((16, 23), (7, -3)), FULL], ids=repr)
def test_windows_beyond_the_edge(device, rng, policy):
    x, w = with_non_finite(normal(rng, 4, 20, 19, 64)), normal(rng, 70, 3, 3, 64)
    case = Convolution(shape=x.shape, kernel_width=3, output_feature_channels=70, padding_policy=policy)
    assert_same(case.result(device, {"x": x, "w": w}), case.formula(x=x.astype(float), w=w.astype(float)))


def test_a_transposed_convolution(device, rng):
    x, w = with_non_finite(normal(rng, 4, 20, 19, 64)), normal(rng, 70, 3, 3, 64)
    result = forward(device, lambda image: mps.MPSCNNConvolutionTransposeNode(image, Layer(w)), x)
    assert_same(result, by_definition(x, w, np.zeros(result.shape))[0])


def test_values_that_overflow_only_in_the_transforms(device):
    x, w = np.full((4, 20, 20, 64), 2e38, "f"), np.full((64, 3, 3, 64), 1e-6, "f")
    x[:, ::2] *= -1
    result = forward(device, lambda image: mps.MPSCNNConvolutionNode(image, Layer(w)), x)
    expected = by_definition(x, w, np.zeros(x.shape))[0]
    np.testing.assert_allclose(result, expected, rtol=0, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize("channels", [64, 67])
def test_an_epilogue_sees_the_true_sums(device, rng, channels):
    x, w, b = (
        with_non_finite(normal(rng, 4, 21, 19, channels)),
        normal(rng, channels, 3, 3, channels),
        normal(rng, channels),
    )

    def residual(image):
        convolved = mps.MPSCNNConvolutionNode(image, Layer(w, b)).result_image
        return mps.MPSCNNNeuronReLUNode(mps.MPSNNAdditionNode([image, convolved]).result_image)

    assert_same(forward(device, residual, x), np.maximum(by_definition(x, w, np.zeros(x.shape))[0] + b + x, 0))


@pytest.mark.parametrize("channels", [3, 68])
@pytest.mark.parametrize("rectifies", [False, True])
def test_the_nan_of_a_max_pooling_takes_the_gradient(device, rng, channels, rectifies):
    values, dy = np.abs(normal(rng, 2, 4, 4, channels)), normal(rng, 2, 2, 2, channels)
    values[1, 2, 3, -1] = np.nan
    image = mps.MPSCNNNeuronLinearNode(mps.MPSNNImageNode("x")).result_image
    relu = mps.MPSCNNNeuronReLUNode(image)
    pooling = padded(mps.MPSCNNPoolingMaxNode(relu.result_image if rectifies else image, 2, 2), 0)
    gradient = pooling.gradient_filter(mps.MPSNNImageNode("dy")).result_image
    results = [pooling.result_image, relu.gradient_filter(gradient).result_image if rectifies else gradient]
    (y, dx), _ = evaluate(device, results, {"x": values, "dy": dy})
    assert np.argwhere(np.isnan(y)).tolist() == [[1, 1, 1, channels - 1]]
    assert dx[1, 2:, 2:, -1].tolist() == [[0, dy[1, 1, 1, -1]], [0, 0]]


@pytest.mark.parametrize("channels", [7, 32])
def test_stored_statistics_keep_the_source_out_of_the_gradient(device, rng, channels):
    x, dy, source = normal(rng, 2, 9, 9, channels), normal(rng, 2, 9, 9, channels), BatchNorm(rng, channels)

    def node(image):
        made = source.node(image)
        made.flags = mps.MPSCNNBatchNormalizationFlags.CALCULATE_STATISTICS_NEVER
        return made

    np.testing.assert_array_equal(backward(device, node, with_non_finite(x), dy), backward(device, node, x, dy))


NEURONS = "Absolute ELU Exponential GeLU HardSigmoid Linear Logarithm Power ReLU ReLUN Sigmoid SoftPlus SoftSign TanH"


@pytest.mark.parametrize("name", NEURONS.split())
def test_no_neuron_swallows_a_nan(device, name):
    x = np.ones((1, 1, 5, 9), "f")
    x[0, 0, 2, 4] = np.nan
    np.testing.assert_array_equal(np.isnan(forward(device, getattr(mps, f"MPSCNNNeuron{name}Node"), x)), np.isnan(x))
