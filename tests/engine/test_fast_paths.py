"""The fast paths give the right numbers: Winograd, narrow groups and fusion. test_optimizations.py shows they run."""

import numpy as np
import pytest
from networks import forward, normal
from node_cases.case import doubles, evaluate
from node_cases.convolutions import Convolution, Transpose
from norm_sources import BatchNorm, GroupNorm
from reference import FULL, SAME, Custom
from support import Layer, assert_close, assign, graph_of, needs_engine

import pympsnn as mps
from pympsnn import profiling

Format = mps.MPSImageFeatureChannelFormat
each_format = pytest.mark.parametrize("format", [Format.FLOAT32, Format.FLOAT16], ids=lambda format: format.name)


def check_linear_case(device, rng, case):
    arrays = case.arrays()
    expected = case.formula(**doubles(arrays))
    assert_close(case.result(device, arrays), expected)
    if not case.has_gradient:
        return
    # The formula is linear in each array, so a unit step in a random direction gives the exact directional derivative.
    dy = case.incoming(arrays)
    for name, gradient in case.gradients(device, arrays, dy).items():
        step = rng.normal(size=gradient.shape)
        derivative = np.sum((case.formula(**doubles(arrays) | {name: arrays[name] + step}) - expected) * dy)
        assert abs(np.sum(gradient * step) - derivative) < 3e-5 * np.linalg.norm(gradient)


def square(side, shape, outputs, **settings):
    return Convolution(shape=shape, kernel_width=side, kernel_height=side, output_feature_channels=outputs, **settings)


@pytest.mark.parametrize(
    "case",
    [
        square(3, (2, 16, 12, 32), 32),
        square(3, (3, 19, 15, 37), 67, padding_policy=0),
        square(3, (1, 7, 8, 131), 150, padding_policy=FULL),
        square(3, (40, 2, 2, 70), 48),
        square(3, (2, 14, 15, 72), 80, groups=2),
        square(3, (2, 11, 14, 40), 33, padding_policy=Custom((19, 16), (-4, 2), "CLAMP")),
        square(3, (2, 20, 14, 40), 33, padding_policy=Custom((16, 20), (7, -3))),
        square(3, (2, 12, 12, 48), 35, fused_neuron_descriptor="RELU"),
        square(3, (2, 12, 12, 48), 35, fused_neuron_descriptor="PRELU"),
        square(5, (8, 16, 15, 32), 48),
        square(5, (3, 13, 10, 33), 41),
        square(5, (2, 12, 12, 32), 64, padding_policy=Custom((11, 13), (3, -1), "CLAMP")),
        Transpose((2, 12, 15, 35), kernel_width=3, kernel_height=3, output_feature_channels=50, padding_policy=SAME),
    ],
    ids=repr,
)
def test_wide_square_convolutions(device, rng, case):
    check_linear_case(device, rng, case)


@pytest.mark.parametrize("groups", [5, 9])
@pytest.mark.parametrize("each", [4, 8])
@pytest.mark.parametrize(
    "settings", [{}, {"stride_in_pixels_x": 2, "padding_policy": Custom((9, 15), (-1, 1), "CLAMP")}]
)
def test_narrow_groups(device, rng, groups, each, settings):
    channels = groups * each
    check_linear_case(device, rng, square(3, (2, 9, 15, channels), channels, groups=groups, **settings))
    check_linear_case(
        device,
        rng,
        Transpose((2, 3, 9, channels), output_feature_channels=channels, groups=groups, stride_in_pixels_x=2),
    )


def test_one_image_skips_its_zeros_unless_a_weight_is_infinite(device, rng):
    x, w = np.maximum(normal(rng, 1, 3, 3, 31), 0), normal(rng, 83, 3, 3, 31)
    x[0, 1, 1, 5] = 0
    expected = np.einsum("nhwc,ohwc->no", x.astype(float), w)
    assert_close(forward(device, lambda image: mps.MPSCNNFullyConnectedNode(image, Layer(w)), x)[:, 0, 0], expected)
    w[70, 1, 1, 5] = np.inf
    result = forward(device, lambda image: mps.MPSCNNFullyConnectedNode(image, Layer(w)), x)
    assert np.flatnonzero(np.isnan(result)).tolist() == [70]


def test_a_batch_gives_the_same_however_its_images_lie(device, rng):
    x = normal(rng, 4, 3, 5, 6)
    batch, graph = (
        mps.MPSImageBatch.from_numpy(device, x),
        graph_of(device, mps.MPSCNNNeuronAbsoluteNode(mps.MPSNNImageNode())),
    )
    for order in ([0, 1, 2, 3], [3, 2, 1, 0], [1, 2], [0, 2], [1, 1]):
        with mps.MPSCommandBuffer(device.new_command_queue()) as commands:
            result = graph.encode_batch(commands, [[batch[i] for i in order]])
        np.testing.assert_array_equal(result.numpy(), np.abs(x[order]))
    np.testing.assert_array_equal(batch.numpy(), x)  # a neuron works in place only in the graph's own memory


# Half precision cannot hold 0.7.
RECTIFIERS = {"relu": mps.MPSCNNNeuronReLUNode, "clipped": lambda image: mps.MPSCNNNeuronReLUNNode(image, 0, 0.7)}
each_rectifier = pytest.mark.parametrize("rectifier", RECTIFIERS)


def fused_and_apart(device, results, between, arrays, format):
    """Checks that exporting the intermediate images, which prevents fusion, changes no result.

    Returns the steps saved.
    """
    runs, steps = [], []
    for images in (results, results + between):
        with profiling.record(device) as profile:
            runs.append(evaluate(device, images, arrays, format)[0][: len(results)])
        steps.append(sum(entry.calls for entry in profile.entries if entry.name.endswith("Node")))
    for fused, apart in zip(*runs, strict=True):
        np.testing.assert_array_equal(fused, apart)
    return steps[1] - steps[0]


@needs_engine
@each_format
@pytest.mark.parametrize(
    ("shape", "kernel", "depthwise"),
    [((2, 12, 12, 35), 3, False), ((2, 9, 7, 19), 2, False), ((1, 1, 2, 300), 1, False), ((2, 6, 5, 21), 3, True)],
)
@pytest.mark.parametrize("shortcut_is_first", [False, True])
@each_rectifier
def test_a_residual_block_is_one_step(device, rng, format, rectifier, shape, kernel, depthwise, shortcut_is_first):
    channels, x = shape[3], mps.MPSNNImageNode("x")
    layer = Layer(normal(rng, channels, kernel, kernel, 1 if depthwise else channels) / 8, normal(rng, channels))
    if depthwise:
        layer.descriptor = lambda: mps.MPSCNNDepthWiseConvolutionDescriptor(kernel, kernel, channels, channels)
    between = [mps.MPSCNNConvolutionNode(x, layer).result_image]
    between.append(BatchNorm(rng, channels).node(between[-1]).result_image)
    between.append(mps.MPSNNAdditionNode([x, between[-1]][:: 1 if shortcut_is_first else -1]).result_image)
    result = RECTIFIERS[rectifier](between[-1]).result_image
    assert fused_and_apart(device, [result], between, {"x": normal(rng, *shape)}, format) == 3


@needs_engine
@pytest.mark.parametrize(
    "settings", [{"secondary_scale": 2}, {"bias": 1}, {"maximum_value": 1}, {"primary_stride_in_pixels_x": 0}]
)
def test_any_other_sum_stays_a_step(device, rng, settings):
    x = mps.MPSNNImageNode("x")
    image = mps.MPSCNNConvolutionNode(x, Layer(normal(rng, 5, 1, 1, 5))).result_image
    result = assign(mps.MPSNNAdditionNode([x, image]), **settings).result_image
    assert fused_and_apart(device, [result], [image], {"x": normal(rng, 2, 3, 4, 5)}, Format.FLOAT32) == 0


@needs_engine
@each_format
@pytest.mark.parametrize(("kind", "channels"), [(BatchNorm, 37), (BatchNorm, 131), (GroupNorm, 24)])
@each_rectifier
def test_a_relu_and_its_gradient_join_a_normalization(device, rng, format, rectifier, kind, channels):
    source, arrays = kind(rng, channels), {name: normal(rng, 3, 9, 11, channels) for name in ("x", "dy")}
    # At exactly 0 the ReLU's derivative is 1, also where half precision rounds a value to 0.
    source.values["gamma"][:3], source.values["beta"][:3] = (0, 1e-8, 1e-7), 0
    # At exactly the ceiling it is 0, also where a value is rounded up to the ceiling.
    source.values["gamma"][3:6], source.values["beta"][3:6] = (0, 1e-7, 5e-4), 0.7
    normalization = source.node(mps.MPSNNImageNode("x"))
    relu = RECTIFIERS[rectifier](normalization.result_image)
    gate = relu.gradient_filter(mps.MPSCNNNeuronLinearNode(mps.MPSNNImageNode("dy")).result_image).result_image
    results = [relu.result_image, normalization.gradient_filter(gate).result_image]
    assert fused_and_apart(device, results, [normalization.result_image, gate], arrays, format) == 2


@needs_engine
@each_format
@pytest.mark.parametrize("kind", ["Max", "Average", "L2Norm"])
@pytest.mark.parametrize(("side", "stride"), [(2, 2), (3, 2), (2, 3)])
def test_a_relu_and_its_gradient_join_a_pooling(device, rng, format, kind, side, stride):
    x = mps.MPSCNNNeuronLinearNode(mps.MPSNNImageNode("x")).result_image
    relu = mps.MPSCNNNeuronReLUNode(x)
    pooling = getattr(mps, f"MPSCNNPooling{kind}Node")(relu.result_image, side, stride)
    pooling_gradient = pooling.gradient_filter(mps.MPSNNImageNode("dy")).result_image
    results = [pooling.result_image, relu.gradient_filter(pooling_gradient).result_image]
    # Whole numbers, for many zeros and ties.
    arrays = {"x": normal(rng, 2, 66, 6, 115).round(), "dy": normal(rng, 2, 66 // stride, 6 // stride, 115)}
    assert fused_and_apart(device, results, [relu.result_image, pooling_gradient], arrays, format) == 2
