"""Long sums do not drift. Equal terms are the worst case, since each is rounded the same way."""

import numpy as np
import pytest
from networks import Spy, backward, forward, padded, squared_loss
from node_cases.case import evaluate
from norm_sources import BatchNorm
from support import ON_CUDA, Layer, assign, needs_engine

import pympsnn as mps

pytestmark = needs_engine
TERM = float(np.float32(0.7))


def constant(*shape):
    return np.full(shape, TERM, "f")


def assert_all(values, expected, tolerance=1e-5):
    np.testing.assert_allclose(values, expected, rtol=tolerance)


def encoded(queue, kernel, *arguments, method="encode"):
    with queue.command_buffer() as commands:
        getattr(kernel, method)(commands, *arguments)


@pytest.mark.parametrize(("height", "width", "channels"), [(1024, 1024, 1), (1, 16384, 4), (150, 131, 117)])
def test_average_and_l2_pooling(device, height, width, channels):
    x, dy, root = constant(1, height, width, channels), constant(1, 1, 1, channels), np.sqrt(height * width)
    for kind, result, derivative in [("Average", TERM, root**-2), ("L2Norm", TERM * root, 1 / root)]:

        def node(image, kind=kind):
            made = getattr(mps, f"MPSCNNPooling{kind}Node")
            return padded(
                made(
                    image, kernel_width=width, kernel_height=height, stride_in_pixels_x=width, stride_in_pixels_y=height
                ),
                0,
            )

        assert_all(forward(device, node, x), result)
        assert_all(backward(device, node, x, dy), TERM * derivative)


def test_large_windows_over_an_edge(device, rng):
    x = rng.normal(size=(2, 23, 25, 19)).astype("f")
    zero_padded = np.pad(x.astype(float), [(0, 0), (9, 9), (9, 9), (0, 0)], constant_values=np.nan)
    expected = np.nanmean(np.lib.stride_tricks.sliding_window_view(zero_padded, (19, 19), (1, 2)), (4, 5))
    assert forward(device, lambda image: mps.MPSCNNPoolingAverageNode(image, 19, 1), x) == pytest.approx(
        expected, abs=1e-6
    )


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("SpatialMean", (1024, 1024, 1)),
        ("RowMean", (2, 16384, 3)),
        ("ColumnMean", (16384, 2, 3)),
        ("FeatureChannelsMean", (1, 2, 8192)),
    ],
)
def test_reductions(device, name, shape):
    assert_all(forward(device, getattr(mps, f"MPSNNReduction{name}Node"), constant(1, *shape)), TERM)


@pytest.mark.parametrize("shape", [(16384, 1, 3), (2, 16384, 3), (70, 3, 300)])
def test_the_gradient_of_a_repeated_operand(device, shape):
    node = mps.MPSNNAdditionNode([mps.MPSNNImageNode("x"), mps.MPSNNImageNode("y")])
    assign(node, secondary_stride_in_pixels_x=0, secondary_stride_in_pixels_y=0)
    gradient = node.gradient_filters(mps.MPSNNImageNode("dy"))[1].result_image
    arrays = {"x": constant(1, *shape), "y": constant(1, 1, 1, shape[2]), "dy": constant(1, *shape)}
    assert_all(evaluate(device, [gradient], arrays)[0][0], TERM * shape[0] * shape[1])


@pytest.mark.parametrize(("channels", "side", "groups", "size"), [(1, 1, 1, 2048), (4, 1, 1, 1024), (8, 3, 8, 700)])
def test_the_gradients_of_weights_and_biases(device, channels, side, groups, size):
    spy = Spy(device, np.ones((channels, side, side, channels // groups)), np.zeros(channels))
    if groups > 1:
        spy.settings = mps.MPSCNNDepthWiseConvolutionDescriptor(side, side, channels, channels)
    x = constant(1, size, size, channels)
    backward(device, lambda image: mps.MPSCNNConvolutionNode(image, spy), x, x)
    weights, biases = spy.gradients()
    assert_all(biases, TERM * size**2)
    assert_all(weights[:, side // 2, side // 2], (TERM * size) ** 2, 3e-4 if ON_CUDA else 2e-5)


@pytest.mark.parametrize("shape", [(1, 2048, 2048, 1), (2, 701, 700, 3)])
def test_a_gram_matrix(device, shape):
    x = constant(*shape) * np.arange(1, shape[0] + 1, dtype="f")[:, None, None, None]
    expected = x[:, :1, :1, :1].astype(float) ** 2 * shape[1] * shape[2]
    result = forward(device, mps.MPSNNGramMatrixCalculationNode, x)
    assert_all(result, np.broadcast_to(expected, result.shape), 4e-5)


def test_the_statistics_of_a_normalization(device, rng):
    x, source = constant(1, 1024, 1024, 1), BatchNorm(rng, 1)
    x[:, ::2] = 1.9

    def node(image):
        return assign(source.node(image), flags=mps.MPSCNNBatchNormalizationFlags.CALCULATE_STATISTICS_ALWAYS)

    normalized = (forward(device, node, x) - source.values["beta"]) / source.values["gamma"]
    assert_all(np.abs(normalized), 0.6 / np.sqrt(0.36 + source.epsilon()))


def test_a_loss(device):
    x = constant(1, 1024, 1024, 1)
    labels = mps.MPSCNNLossLabelsBatch.from_numpy(device, 0 * x)
    evaluate(device, [squared_loss(mps.MPSNNImageNode("x")).result_image], {"x": x}, labels=labels)
    assert_all(labels.loss_images().numpy(), TERM**2 * x.size)


def test_a_softmax(device, queue):
    x = constant(2, 1 << 19)
    x[:, 0] = 1
    source, result = (mps.MPSMatrix.from_numpy(device, x) for _ in range(2))
    encoded(queue, mps.MPSMatrixSoftMax(device), source, result)
    assert_all(result.numpy().sum(1, dtype=float), 1)


def test_a_sum_of_many_matrices(device, queue):
    term, result = (mps.MPSMatrix.from_numpy(device, constant(2, 300)) for _ in range(2))
    encoded(queue, mps.MPSMatrixSum(device, 5000, 2, 300, False), [term] * 5000, result)
    assert_all(result.numpy(), 5000 * TERM)


def test_the_bias_gradient_of_a_matrix_layer(device, queue):
    rows = 1 << 21
    dy, x, dw = (mps.MPSMatrix.from_numpy(device, constant(*shape)) for shape in [(rows, 2), (rows, 1), (1, 2)])
    db = mps.MPSVector.from_numpy(device, constant(2))
    kernel = mps.MPSMatrixFullyConnectedGradient(device)
    encoded(queue, kernel, dy, x, dw, db, method="encode_gradient_for_weights_and_bias")
    assert_all(db.numpy(), TERM * rows)
    assert_all(dw.numpy(), TERM**2 * rows, 3e-4 if ON_CUDA else 2e-5)


@pytest.mark.parametrize("batch", [1, 3])
def test_a_fully_connected_layer(device, batch):
    layer = Layer(np.ones((2, 64, 64, 64)))
    result = forward(device, lambda image: mps.MPSCNNFullyConnectedNode(image, layer), constant(batch, 64, 64, 64))
    assert_all(result, TERM * 64**3, 2e-5)
