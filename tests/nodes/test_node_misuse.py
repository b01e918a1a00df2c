"""Bad input for each family of nodes: the error names the node, what arrived and what is wanted."""

import math

import numpy as np
import pytest
from graph_runs import encode, image, times
from node_samples import (
    NO_FLAGS,
    SAMPLES,
    WITH_GRADIENTS,
    Binary,
    Given,
    bits,
    depthwise,
    joined,
    loss_settings,
    quantized,
    sizes,
    sub_pixel,
    yolo,
)
from norm_sources import BatchNorm, having
from refusals import refused
from support import Layer, TrainedLayer, assign, graph_of

import pympsnn as mps

Edge = mps.MPSImageEdgeMode


def sample(name):
    return lambda rng: SAMPLES[name](image(), rng)


def setting(name, **settings):
    return lambda x, rng: assign(SAMPLES[name](x, rng), **settings)


def gradient_of(name, index=0):
    return lambda rng: SAMPLES[name](image(), rng).gradient_filters(image("dy"))[index]


def loss_gradient(rng):
    return mps.MPSNNLossGradientNode([image("dy"), image(), image("y"), image("z")], None, loss_settings(), False)


def with_other_image(rng):
    node = SAMPLES["pad"](image(), rng)
    return mps.MPSNNPadGradientNode(image("dy"), image("y"), node.result_state)


def resumed(rng, size=3):
    down = mps.MPSCNNConvolutionNode(image(), Layer(np.ones((4, 3, 3, 4)), stride_in_pixels_x=2))
    weights = Layer(np.ones((4, size, size, 4)), stride_in_pixels_x=2)
    return mps.MPSCNNConvolutionTransposeNode(image("y"), down.convolution_gradient_state, weights)


# The node, the shapes of any inputs that are not 6x4x4, and words that the message must have besides the first shape.
BAD_SHAPES = {
    **{
        name: (sample(name), {"x": "6x4x7"}, ["4"])
        for name in ("convolution", "depthwise", "sub_pixel", "ranges", "transpose", "binary", "prelu")
    },
    **{name: (sample(name), {"x": "6x4x7"}, ["4"]) for name in ("batch_norm", "instance_norm", "group_norm")},
    **{name: (sample(name), {"x": "5x4x4"}, ["6x4x4"]) for name in ("fully_connected", "binary_terms")},
    **{
        name: (sample(name), {"y": "6x3x4"}, ["6x4x4"])
        for name in ("addition", "subtraction", "multiplication", "division", "comparison", "forward_loss")
    },
    "channels of a sum": (sample("addition"), {"x": "6x4x3"}, ["6x4x4"]),
    "weights of a loss": (sample("forward_loss"), {"z": "6x4x1"}, ["6x4x4"]),
    "loss": (sample("loss"), {"labels": "5x4x4"}, ["6x4x4"]),
    "yolo source": (lambda rng: yolo(image()), {"x": "6x4x13", "boxes": "6x4x13"}, ["2"]),
    "yolo without a class": (lambda rng: yolo(image()), {"x": "6x4x10", "boxes": "6x4x10"}, ["2"]),
    "yolo labels": (lambda rng: yolo(image()), {"boxes": "3x4x12", "x": "6x4x12"}, ["6x4x12"]),
    "reshape": (sample("reshape"), {"x": "5x4x4"}, ["2x8x6"]),
    "scale": (sample("scale"), {"x": "6x4x5"}, ["4"]),
    "empty part": (sample("channel_sum"), {"x": "1x4x4"}, ["clip_rect_source"]),
    **{
        f"gradient of {name}": (gradient_of(name), {"dy": "7x5x3"}, [wanted])
        for name, wanted in {
            "convolution": "3x4x5",
            "fully_connected": "1x1x3",
            "transpose": "11x4x3",
            "pooling": "3x2x4",
            "forward_loss": "1x1x1",
            "concatenation": "6x4x12",
            "reshape": "2x8x6",
            "pad": "10x6x5",
            "upsampling": "12x12x4",
            "spatial_mean": "1x1x4",
            "gram_matrix": "4x1x4",
            **dict.fromkeys(["neuron", "dropout", "soft_max", "batch_norm", "instance_norm", "group_norm"], "6x4x4"),
            **dict.fromkeys(["cross_channel", "spatial", "contrast", "addition", "multiplication"], "6x4x4"),
        }.items()
    },
    "loss gradient": (loss_gradient, {"dy": "6x4x4"}, ["1x1x1"]),
    "labels of a loss gradient": (loss_gradient, {"y": "6x4x3", "dy": "1x1x1"}, ["6x4x4"]),
    "forward image": (with_other_image, {"y": "5x4x4", "dy": "10x6x5"}, ["source_image", "6x4x4"]),
    "resumed transpose": (resumed, {"y": "3x4x5"}, ["4"]),
}
MISFITS = {
    "spatial": (lambda rng: setting("spatial", kernel_width=3)(image(), rng), "3x2"),
    "contrast": (lambda rng: setting("contrast", kernel_height=2)(image(), rng), "3x2"),
    "kernel of a resumed transpose": (lambda rng: resumed(rng, 5), "5x5"),
    "pad": (lambda rng: mps.MPSNNPadNode(image(), (16000, 0, 0), (1000, 0, 0), Edge.ZERO), "17006x4x4"),
    "upsampling": (lambda rng: mps.MPSCNNUpsamplingNearestNode(image(), 3000, 1), "18000x4x4"),
    "repeated operand": (
        lambda rng: assign(SAMPLES["addition"](image(), rng), secondary_stride_in_pixels_x=0).gradient_filters(
            image("dy")
        )[1],
        "6x4x4",
    ),
}


def assert_nothing_is_encoded(queue, node, shapes, *words):
    """The graph also has a trained layer that would be encoded before the node. That layer must take no step."""
    device = queue.device
    layer = TrainedLayer(mps.MPSNNOptimizerAdam(device), np.ones((1, 1, 1, 4)))
    graph = graph_of(
        device, *mps.MPSCNNConvolutionNode(image("first"), layer).training_graph(), assign(node, label="mine")
    )
    inputs = {}
    for handle in graph.source_image_handles + (graph.source_state_handles or []):
        width, height, channels = map(int, shapes.get(handle, "6x4x4").split("x"))
        inputs[handle] = np.ones((2, height, width, channels), "f")
    with mps.MPSCommandBuffer(queue) as commands, refused(ValueError, type(node).__name__, "'mine'", *words):
        encode(graph, commands, **inputs)
    assert (layer.optimizer.time_step, layer.weights().ravel().tolist()) == (0, [1] * 4)


@pytest.mark.parametrize("name", BAD_SHAPES)
def test_a_shape_that_does_not_fit(queue, rng, name):
    make, shapes, words = BAD_SHAPES[name]
    assert_nothing_is_encoded(queue, make(rng), shapes, next(iter(shapes.values())), *words)


@pytest.mark.parametrize("name", MISFITS)
def test_a_setting_that_an_encode_refuses(queue, rng, name):
    make, word = MISFITS[name]
    assert_nothing_is_encoded(queue, make(rng), {}, word)


# The arguments of each explicit gradient node, after the gradient, the image and the state.
EXPLICIT = {
    "convolution": [None],
    "transpose": [None],
    "neuron": [mps.MPSNNNeuronDescriptor(mps.MPSCNNNeuronType.TANH)],
    "pooling": [3, 3, 2, 2],
    "dropout": [0.75, 7, (1, 0, 1)],
    "cross_channel": [3],
    "spatial": [2],
    "contrast": [3, 3],
    "addition": [False],
    "multiplication": [True],
    "upsampling": [2, 3],
    **{
        name: []
        for name in ("soft_max", "batch_norm", "instance_norm", "group_norm", "concatenation", "reshape", "pad")
    },
    **{name: [] for name in ("spatial_mean", "gram_matrix")},
}


@pytest.mark.parametrize("name", EXPLICIT)
def test_a_state_from_the_wrong_node(rng, name):
    forward = SAMPLES[name](x := image(), rng)
    kind = type(forward.gradient_filters(image("dy"))[0])
    assert type(kind(image("dy"), x, forward.result_state, *EXPLICIT[name])) is kind
    for other in (assign(SAMPLES[each](x, rng), label="theirs") for each in EXPLICIT if each != name):
        # If the state node has the wrong class, the message need not name the node that it came from.
        is_plausible = type(other.result_state) is type(forward.result_state)
        with refused(mps.MPSError, kind.__name__, *[type(other).__name__, "theirs"] * is_plausible):
            kind(image("dy"), x, other.result_state, *EXPLICIT[name])
    with refused(TypeError, kind.__name__, "state is None"):
        kind(image("dy"), x, None, *EXPLICIT[name])


def state_of(name, rng):
    return WITH_GRADIENTS[name](image(), rng).result_state


def convolution(make):
    return lambda x, rng: mps.MPSCNNConvolutionNode(x, make(rng))


def updated(source):
    source.__class__ = having(type(source), update=lambda *_: None)
    return source


def backward(make):
    return lambda x, rng: make(x, rng).gradient_filter(image("dy"))


BAD_SETTINGS = [
    (lambda x, rng: joined(), ValueError, ["MPSNNConcatenationNode", "sources", "0"]),
    (lambda x, rng: joined(x, None), TypeError, ["MPSNNConcatenationNode", "sources[1]"]),
    (lambda x, rng: mps.MPSNNAdditionNode([x, x, x]), ValueError, ["MPSNNAdditionNode", "3", "2"]),
    (lambda x, rng: mps.MPSNNAdditionNode(x, None), TypeError, ["MPSNNAdditionNode", "right_source"]),
    (lambda x, rng: mps.MPSNNBinaryArithmeticNode(x, x), TypeError, ["MPSNNBinaryArithmeticNode"]),
    (lambda x, rng: mps.MPSNNUnaryReductionNode(x), TypeError, ["MPSNNUnaryReductionNode"]),
    (lambda x, rng: mps.MPSNNScaleNode(x, (1, 1, 1)), TypeError, ["MPSNNScaleNode"]),
    (lambda x, rng: mps.MPSCNNNormalizationNode(x), TypeError, ["MPSCNNNormalizationNode"]),
    (setting("addition", primary_stride_in_pixels_y=2), ValueError, ["MPSNNAdditionNode", "stride", "2"]),
    (setting("addition", bias=math.nan), ValueError, ["MPSNNAdditionNode", "bias", "nan"]),
    (setting("comparison", comparison_type=6), ValueError, ["MPSNNComparisonNode", "comparison_type", "6"]),
    (setting("batch_norm", flags=3), ValueError, ["MPSCNNBatchNormalizationNode", "flags", "3"]),
    (setting("group_norm", training_style=3), ValueError, ["MPSCNNGroupNormalizationNode", "training_style", "3"]),
    (setting("cross_channel", kernel_size_in_feature_channels=0), ValueError, ["CrossChannel", "0"]),
    (setting("channel_sum", clip_rect_source=(1, 2)), TypeError, ["FeatureChannelsSumNode", "clip_rect_source"]),
    (lambda x, rng: mps.MPSNNReshapeNode(x, 1, 0, 1), ValueError, ["MPSNNReshapeNode", "0"]),
    (lambda x, rng: mps.MPSNNPadNode(x, (0, 0, 0), (0, 0, 0), 5), ValueError, ["MPSNNPadNode", "edge_mode", "5"]),
    (lambda x, rng: mps.MPSNNPadNode(x, (-1, 0, 0), (0, 0, 0), 0), ValueError, ["MPSNNPadNode", "before", "-1"]),
    (lambda x, rng: mps.MPSNNPadNode(x, (0, 0, 0), (2**64 - 1, 0, 0), 0), ValueError, ["MPSNNPadNode", "after"]),
    (lambda x, rng: mps.MPSCNNUpsamplingNearestNode(x, 0, 1), ValueError, ["MPSCNNUpsamplingNearestNode", "0"]),
    (lambda x, rng: mps.MPSCNNUpsamplingNearestNode(x, 2**63, 1), ValueError, ["MPSCNNUpsamplingNearestNode"]),
    (lambda x, rng: mps.MPSCNNUpsamplingBilinearNode(x, 1.5, 1), TypeError, ["scale_factor_x", "1.5"]),
    (lambda x, rng: mps.MPSNNBilinearScaleNode(x, (0, 2, 1)), ValueError, ["MPSNNBilinearScaleNode", "0"]),
    (lambda x, rng: mps.MPSNNForwardLossNode([x], loss_settings()), ValueError, ["MPSNNForwardLossNode", "1"]),
    (
        lambda x, rng: mps.MPSNNLossGradientNode([x, x], None, loss_settings(), False),
        ValueError,
        ["MPSNNLossGradientNode", "2"],
    ),
    (
        lambda x, rng: mps.MPSNNLossGradientNode([x, x, x], state_of("pad", rng), loss_settings(), False),
        ValueError,
        ["MPSNNLossGradientNode", "MPSNNPadNode", "MPSNNForwardLossNode"],
    ),
    (
        lambda x, rng: mps.MPSCNNUpsamplingBilinearGradientNode(x, x, state_of("upsampling", rng), 2, 2),
        ValueError,
        ["MPSCNNUpsamplingBilinearGradientNode"],
    ),
    (
        lambda x, rng: mps.MPSNNConcatenationGradientNode(x, x, state_of("concatenation", rng)),
        ValueError,
        ["MPSNNConcatenationGradientNode", "source_image"],
    ),
    (lambda x, rng: mps.MPSCNNConvolutionTransposeNode(x, None, depthwise(rng)), ValueError, ["TransposeNode"]),
    (lambda x, rng: mps.MPSCNNFullyConnectedNode(x, sub_pixel(rng)), ValueError, ["MPSCNNFullyConnectedNode"]),
    (convolution(bits), ValueError, ["MPSCNNConvolutionNode", "UINT32"]),
    (convolution(lambda rng: quantized(rng, 4, 2)), ValueError, ["8", "10"]),
    (convolution(lambda rng: quantized(rng, 255)), ValueError, ["255", "256"]),
    (convolution(lambda rng: Given(sizes(), np.ones(120, np.uint8))), ValueError, ["UINT8", "quantization"]),
    (
        lambda x, rng: mps.MPSCNNBinaryConvolutionNode(x, Layer(np.ones((1, 1, 1, 1))), 1, Binary.AND, NO_FLAGS),
        ValueError,
        ["MPSCNNBinaryConvolutionNode", "FLOAT32", "UINT32"],
    ),
    (
        lambda x, rng: mps.MPSCNNBinaryConvolutionNode(x, bits(rng), np.ones(3, "f"), None, None, None, 0, NO_FLAGS),
        ValueError,
        ["MPSCNNBinaryConvolutionNode", "3", "5"],
    ),
    (backward(SAMPLES["sub_pixel"]), ValueError, ["MPSCNNConvolution", "pixel"]),
    (backward(convolution(lambda rng: updated(quantized(rng, 256)))), ValueError, ["MPSCNNConvolution", "train"]),
    (backward(SAMPLES["yolo"]), ValueError, ["MPSCNNYOLOLossNode"]),
    (backward(SAMPLES["initial_gradient"]), ValueError, ["MPSNNInitialGradientNode"]),
    (lambda x, rng: BatchNorm.node_class(times(x, 1), BatchNorm(rng)), TypeError, ["BatchNormalizationNode", "source"]),
]


@pytest.mark.parametrize(("make", "error", "words"), BAD_SETTINGS, ids=[" ".join(case[2]) for case in BAD_SETTINGS])
def test_a_bad_setting_is_refused_by_the_node_or_its_graph(device, rng, make, error, words):
    with refused(error, *words):
        graph_of(device, make(image(), rng))


def test_a_refused_setting_leaves_the_node_as_it_was(rng):
    node = SAMPLES["addition"](image(), rng)
    with refused(ValueError, "secondary_stride_in_feature_channels", "2"):
        node.secondary_stride_in_feature_channels = 2
    assert node.secondary_stride_in_feature_channels == 1


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"number_of_anchor_boxes": 3}, ["anchor", "3"]),
        ({"anchor_boxes": np.array([1, 0], "f")}, ["anchor", "0"]),
        ({"xy_loss_descriptor": loss_settings(mps.MPSCNNLossType.SOFT_MAX_CROSS_ENTROPY)}, ["xy"]),
        ({"classes_loss_descriptor": loss_settings(mps.MPSCNNLossType.COSINE_DISTANCE)}, ["classes"]),
        ({"scale_wh": math.nan}, ["nan"]),
    ],
)
def test_a_bad_yolo_descriptor(changes, words):
    descriptor = mps.MPSCNNYOLOLossDescriptor(1, 1, 1, 1, mps.MPSCNNReductionType.SUM, np.ones(2, "f"), 1)
    with refused(ValueError, "YOLO", *words):
        mps.MPSCNNYOLOLossNode(image(), assign(descriptor, **changes))
