"""Experiments on a graph's formats, windows, neurons and dropout, and helpers that other experiments share."""

import math
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

import pympsnn as mps

from ..graph_helpers import Array, ConvolutionSource, Format, MakeNode, configured, graph_of, run
from .table import experiment

Method = mps.MPSNNPaddingMethod


def row(values: ArrayLike) -> Array:
    """A batch of one image with one channel, from one row or several."""
    return np.atleast_2d(values)[None, :, :, None]


def pixel(values: ArrayLike) -> Array:
    """A batch of one image with one pixel."""
    return np.reshape(values, (1, 1, 1, -1))


def result_of(make: MakeNode, values: ArrayLike, format: Format = Format.FLOAT32) -> Array:
    return run(graph_of(make(mps.MPSNNImageNode("x")), format), x=row(values)).ravel()


def gradient_of(make: MakeNode, values: ArrayLike) -> Array:
    """The gradient of the node's source, for an incoming gradient of ones."""
    node = make(mps.MPSNNImageNode("x"))
    ones = np.ones_like(run(node, x=row(values)))
    return run(node.gradient_filter(mps.MPSNNImageNode("g")), x=row(values), g=ones).ravel()


def padded(make: MakeNode, method: Method) -> MakeNode:
    return lambda x: configured(make(x), padding_policy=mps.MPSNNDefaultPadding(method))


@experiment("graph-1/half", "What do 2049, 2051, 1e-7 and 70000 become in float16?", [2048, 2052, 2**-23, math.inf])
def store_half() -> Array:
    return result_of(mps.MPSCNNNeuronLinearNode, [2049, 2051, 1e-7, 7e4], Format.FLOAT16)


@experiment("graph-1/unorm", "Which bytes hold 0.5/255, 1.5/255, 2.5/255, -1 and 2?", [0, 2, 2, 0, 255])
def store_unorm() -> Array:
    return result_of(mps.MPSCNNNeuronLinearNode, [0.5 / 255, 1.5 / 255, 2.5 / 255, -1, 2], Format.UNORM8)


@experiment("graph-2/fusion", "How often are a convolution and its tanh rounded?", {"plain": 1, "exported": 2})
def fusion() -> dict[str, int]:
    values = np.linspace(0.1, 1, 500, dtype=np.float32)
    rounded = {1: values, 2: values.astype(np.float16).astype(np.float32)}

    def roundings(*, is_exported: bool) -> int:
        def make(x: mps.MPSNNImageNode) -> mps.MPSNNFilterNode:
            middle = mps.MPSCNNConvolutionNode(x, ConvolutionSource([[[[1]]]], None)).result_image
            return mps.MPSCNNNeuronTanHNode(configured(middle, export_from_graph=is_exported))

        found = result_of(make, values, Format.FLOAT16)
        # A GPU's tanh may differ in the last bit, so the closer prediction is chosen.
        return min(rounded, key=lambda count: int(np.sum(np.tanh(rounded[count]).astype(np.float16) != found)))

    return {"plain": roundings(is_exported=False), "exported": roundings(is_exported=True)}


@experiment("graph-3/negative-padding", "Which of 8 pixels does one tap at stride 2 read?", [1, 3, 5, 7])
def negative_padding() -> Array:
    make = partial(mps.MPSCNNConvolutionNode, weights=ConvolutionSource([[[[1]]]], None, stride_in_pixels_x=2))
    return result_of(padded(make, Method.SIZE_SAME | Method.ADD_REMAINDER_TO_BOTTOM_RIGHT), range(8))


_THREE_ACROSS = {"kernel_width": 3, "kernel_height": 1, "stride_in_pixels_x": 1, "stride_in_pixels_y": 1}


@experiment("graph-4/l2", "What are the squares of 3-wide L2 pools of -1, -2, -3, -4?", [6, 14, 29, 41])
def l2_edge() -> Array:
    return result_of(lambda x: mps.MPSCNNPoolingL2NormNode(x, **_THREE_ACROSS), [-1, -2, -3, -4]) ** 2


@experiment("graph-4/dilated-max", "What are the maxima of 3 taps, 2 apart, over -1, -2, -3, -4?", [-1, -1, -1, -2])
def dilated_edge() -> Array:
    window = _THREE_ACROSS | {"dilation_rate_x": 2, "dilation_rate_y": 1}
    return result_of(lambda x: mps.MPSCNNDilatedPoolingMaxNode(x, **window), [-1, -2, -3, -4])


@experiment("graph-5/exclude-edges", "What is a corner's average of ones, without and with EXCLUDE_EDGES?", [1, 1])
def exclude_edges() -> list[float]:
    make = partial(mps.MPSCNNPoolingAverageNode, filter_size=3, stride=1)
    methods = (Method.SIZE_SAME, Method.SIZE_SAME | Method.EXCLUDE_EDGES)
    return [result_of(padded(make, method), np.ones((4, 4)))[0] for method in methods]


@experiment("graph-6/bias", "What is left of a 0.1 in a half-precision layer?", {"weight": 0.0999756, "bias": 0.1})
def bias() -> dict[str, float]:
    layer = ConvolutionSource(np.reshape([0.1, 0], (2, 1, 1, 1)), [0, 0.1], half=True)
    weight, bias = result_of(partial(mps.MPSCNNConvolutionNode, weights=layer), [1])
    return {"weight": weight, "bias": bias}


@experiment("graph-7/max-tie", "Which of four equal values gets a max pool's gradient?", [1, 0, 0, 0])
def max_tie() -> Array:
    return gradient_of(partial(mps.MPSCNNPoolingMaxNode, filter_size=2), np.zeros((2, 2)))


@experiment("graph-7/l2-of-zeros", "What is an L2 pool's gradient over zeros?", [0, 0, 0, 0])
def l2_of_zeros() -> Array:
    return gradient_of(partial(mps.MPSCNNPoolingL2NormNode, filter_size=2), np.zeros((2, 2)))


@experiment("graph-9/relun", "What is ReLU6's derivative at 5, 6 and 7?", [1, 0, 0])
def relun_derivative() -> Array:
    return gradient_of(partial(mps.MPSCNNNeuronReLUNNode, a=0), [5, 6, 7])


@experiment("graph-9/gelu", "What is GeLU's derivative at 1?", [1.083315])
def gelu_derivative() -> Array:
    return gradient_of(mps.MPSCNNNeuronGeLUNode, [1])


@experiment("graph-9/kinks", "What is each derivative at 0?", {"relu": 1, "elu": 1, "abs": 0, "hard sigmoid": 0.25})
def kinks() -> dict[str, float]:
    neurons: dict[str, MakeNode] = {
        "relu": mps.MPSCNNNeuronReLUNode,
        "elu": partial(mps.MPSCNNNeuronELUNode, a=0.5),
        "abs": mps.MPSCNNNeuronAbsoluteNode,
        "hard sigmoid": partial(mps.MPSCNNNeuronHardSigmoidNode, a=0.25, b=1),
    }
    return {name: gradient_of(make, [0])[0] for name, make in neurons.items()}


@experiment("graph-13/masks", "How many different masks do two images get in two encodes?", 4)
def masks() -> int:
    graph = graph_of(mps.MPSCNNDropoutNode(mps.MPSNNImageNode("x"), 0.5, seed=1))
    return len({image.tobytes() for _ in range(2) for image in run(graph, x=np.ones((2, 8, 8, 4)))})
