"""Convolutions and fully connected layers, alone and in a network."""

from typing import Any

import numpy as np

import pympsnn as mps

from ..graph_helpers import ConvolutionSource, Format, backward, configured, graph_of, labels_for, loss_node, run
from .table import HALF, PADDINGS, SHAPE, MakeGradient, Outputs, Rng, add, both_ways, forward_only


def random_layer(rng: Rng, *shape: int, has_biases: bool = True, **settings: Any) -> ConvolutionSource:
    weights = rng.normal(size=shape) / np.sqrt(np.prod(shape[1:]))
    return ConvolutionSource(weights, rng.normal(size=shape[0]) if has_biases else None, **settings)


def convolution(
    rng: Rng,
    kernel: tuple[int, int] = (3, 2),
    outputs: int = 7,
    shape: tuple[int, int, int, int] = SHAPE,
    *,
    kind: type[mps.MPSCNNConvolutionNode] = mps.MPSCNNConvolutionNode,
    padding: str | None = None,
    format: Format = Format.FLOAT32,
    by_hand: MakeGradient | None = None,
    **settings: Any,
) -> Outputs:
    layer = random_layer(rng, outputs, *kernel, shape[3] // settings.get("groups", 1), **settings)
    policy = {"padding_policy": PADDINGS[padding]} if padding else {}
    values = rng.normal(size=shape)
    found = both_ways(rng, lambda x: configured(kind(x, layer), **policy), values, format=format, by_hand=by_hand)
    return found | layer.changes()


def fully_connected(rng: Rng, shape: tuple[int, int, int, int], outputs: int, **settings: Any) -> Outputs:
    return convolution(rng, shape[1:3], outputs, shape, kind=mps.MPSCNNFullyConnectedNode, **settings)


def fused(rng: Rng, neuron: mps.MPSNNNeuronDescriptor) -> Outputs:
    layer = random_layer(rng, 7, 3, 2, SHAPE[3], fused_neuron_descriptor=neuron)
    return forward_only(rng, lambda x: mps.MPSCNNConvolutionNode(x, layer))


def network(rng: Rng) -> Outputs:
    """Three steps, so that later ones read the weights that earlier ones wrote."""
    first, last = random_layer(rng, 6, 3, 3, SHAPE[3], rate=0.05), random_layer(rng, 3, 4, 5, 6, rate=0.05)
    image = mps.MPSCNNConvolutionNode(mps.MPSNNImageNode("x"), first).result_image
    image = mps.MPSCNNPoolingMaxNode(mps.MPSCNNNeuronReLUNode(image).result_image, 2).result_image
    image = mps.MPSCNNFullyConnectedNode(image, last).result_image
    graph = graph_of(backward(loss_node(image, mps.MPSCNNLossType.SOFT_MAX_CROSS_ENTROPY)))
    found = {}
    for step in range(3):
        labels = labels_for(np.eye(3)[rng.integers(3, size=SHAPE[0])])
        found[f"gradient {step}"] = run(graph, labels, x=rng.normal(size=SHAPE))
        found[f"loss {step}"] = labels.loss_images().numpy()
    return found | first.changes("first ") | last.changes("last ")


add("convolution/plain", convolution)
add("convolution/pointwise", convolution, (1, 1))
add("convolution/one-channel", convolution, (5, 5), 1, (1, 9, 6, 1))
add("convolution/many-channels", convolution, (3, 3), 67, (2, 6, 5, 35))
add("convolution/kernel-beyond-image", convolution, (5, 7), 3, (2, 2, 3, 2))
add("convolution/no-biases", convolution, has_biases=False)
add("convolution/strides", convolution, (3, 4), stride_in_pixels_x=3, stride_in_pixels_y=2)
add("convolution/dilation", convolution, dilation_rate_x=3, dilation_rate_y=2)
add("convolution/strides-and-dilation", convolution, stride_in_pixels_x=2, dilation_rate_y=2)
add("convolution/groups", convolution, (2, 3), 12, (2, 5, 6, 24), groups=3)
add(
    "convolution/gradient-by-hand",
    convolution,
    by_hand=lambda g, x, node: mps.MPSCNNConvolutionGradientNode(g, x, node.convolution_gradient_state),
)
for name in PADDINGS:
    add(f"convolution/{name}", convolution, (4, 3), padding=name, stride_in_pixels_x=2, stride_in_pixels_y=2)
add("convolution/fused-relu", fused, mps.MPSNNNeuronDescriptor(mps.MPSCNNNeuronType.RELU, 0.1))
add("convolution/fused-tanh", fused, mps.MPSNNNeuronDescriptor(mps.MPSCNNNeuronType.TANH, 1.5, 0.7))
add(
    "convolution/fused-prelu",
    fused,
    mps.MPSNNNeuronDescriptor.cnn_neuron_prelu_descriptor(np.linspace(-1, 1, 7, dtype=np.float32)),
)

add("fully-connected/from-image", fully_connected, (3, 3, 4, 5), 11)
add("fully-connected/from-pixel", fully_connected, (5, 1, 1, 131), 37)
add("fully-connected/one-image", fully_connected, (1, 2, 3, 17), 1)
add(
    "fully-connected/gradient-by-hand",
    fully_connected,
    (3, 3, 4, 5),
    11,
    by_hand=lambda g, x, node: mps.MPSCNNFullyConnectedGradientNode(g, x, node.convolution_gradient_state),
)

add("half/weights", convolution, half=True)
add("half/convolution", convolution, half=True, format=Format.FLOAT16, tolerance=HALF)
add("half/fully-connected", fully_connected, (3, 3, 4, 5), 11, half=True, format=Format.FLOAT16, tolerance=HALF)
add("network/classifier", network)
