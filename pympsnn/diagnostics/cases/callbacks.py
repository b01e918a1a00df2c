"""The callbacks that a graph makes at each encode: custom padding, scale factors, transforms and allocators."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

import pympsnn as mps

from ..graph_helpers import Format, MakeNode, configured, floats, graph_of, run
from .convolution import random_layer
from .convolution_kinds import transpose_node
from .normalization import KINDS, WIDE
from .table import HALF, SHAPE, Outputs, Rng, add, both_ways

Edge = mps.MPSImageEdgeMode
Method = mps.MPSNNPaddingMethod
STRIDES: dict[str, Any] = {"stride_in_pixels_x": 2, "stride_in_pixels_y": 2}


class RecordingPadding(mps.MPSNNPadding):
    """Sets properties of the kernel and of the result's descriptor, and records the suggested sizes and offset."""

    def __init__(self, result: dict[str, object], **kernel: object) -> None:
        self.result, self.kernel, self.suggested = result, kernel, list[int]()

    def padding_method(self) -> Method:
        return Method.CUSTOM | Method.SIZE_SAME

    def destination_image_descriptor(
        self,
        source_images: Sequence[mps.MPSImage],
        source_states: Sequence[mps.MPSState] | None,
        for_kernel: Any,
        suggested_descriptor: mps.MPSImageDescriptor,
    ) -> mps.MPSImageDescriptor:
        images: list[Any] = [*source_images, suggested_descriptor]
        self.suggested = [size for image in images for size in (image.width, image.height, image.feature_channels)]
        is_binary = isinstance(for_kernel, mps.MPSCNNBinaryKernel)
        self.suggested += for_kernel.primary_offset if is_binary else for_kernel.offset
        configured(for_kernel, **self.kernel)
        return configured(suggested_descriptor, **self.result)


def padded(rng: Rng, make: Callable[[Rng], MakeNode], result: dict[str, object], **kernel: object) -> Outputs:
    policy, forward = RecordingPadding(result, **kernel), make(rng)
    values = rng.permutation(np.linspace(-2, 2, np.prod(WIDE))).reshape(WIDE)  # without ties, for the poolings
    found = both_ways(rng, lambda x: configured(forward(x), padding_policy=policy), values)
    return found | {"suggested": floats(policy.suggested)}


def weighted(kind: Any) -> Callable[[Rng], MakeNode]:
    return lambda rng: partial(kind, weights=random_layer(rng, 7, 3, 4, WIDE[3], rate=0, **STRIDES))


def padded_addition(rng: Rng) -> Outputs:
    policy, node = RecordingPadding({}), mps.MPSNNAdditionNode(mps.MPSNNImageNode("x"), mps.MPSNNImageNode("y"))
    result = run(configured(node, padding_policy=policy), x=rng.normal(size=SHAPE), y=rng.normal(size=SHAPE))
    return {"result": result, "suggested": floats(policy.suggested)}


class PerPixel(mps.MPSNNLossCallback, mps.MPSNNGramMatrixCallback):
    """A factor that depends on the sizes of both images."""

    def alpha(self, source_image: mps.MPSImage, destination_image: mps.MPSImage) -> float:
        return destination_image.width / (source_image.width * source_image.height)

    def scalar_weight(self, source_image: mps.MPSImage, destination_image: mps.MPSImage) -> float:
        return self.alpha(source_image, destination_image)


def gram_matrix(source: mps.MPSNNImageNode) -> mps.MPSNNFilterNode:
    return configured(mps.MPSNNGramMatrixCalculationNode(source), property_call_back=PerPixel())


def forward_loss(source: mps.MPSNNImageNode) -> mps.MPSNNFilterNode:
    labels = mps.MPSCNNNeuronSigmoidNode(source).result_image
    settings = mps.MPSCNNLossDescriptor(mps.MPSCNNLossType.MEAN_SQUARED_ERROR, mps.MPSCNNReductionType.SUM)
    return configured(mps.MPSNNForwardLossNode(source, labels, loss_descriptor=settings), property_call_back=PerPixel())


class Zoom(mps.MPSImageTransformProvider):
    def transform(self, source_image: mps.MPSImage, handle: object = None) -> mps.MPSScaleTransform:
        return mps.MPSScaleTransform(17 / source_image.width, 1.5, -2.25, 0.5)


def transformed(rng: Rng, kind: Any) -> Outputs:
    return {"result": run(kind(mps.MPSNNImageNode("x"), Zoom(), (12, 9, 1)), x=rng.normal(size=(2, 7, 10, 3)))}


class RecordingAllocator(mps.MPSImageAllocator):
    def __init__(self) -> None:
        self.images: list[mps.MPSImage] = []

    def image(
        self, command_buffer: mps.MTLCommandBuffer, image_descriptor: mps.MPSImageDescriptor, kernel: mps.MPSKernel
    ) -> mps.MPSImage:
        self.images.append(mps.MPSImage(command_buffer.device, image_descriptor))
        return self.images[-1]


def allocated(rng: Rng) -> Outputs:
    allocator = RecordingAllocator()
    graph = configured(graph_of(mps.MPSCNNSoftMaxNode(mps.MPSNNImageNode("x"))), destination_image_allocator=allocator)
    return {"result": run(graph, x=rng.normal(size=SHAPE)), "images made": floats(len(allocator.images))}


convolution, transpose = weighted(mps.MPSCNNConvolutionNode), weighted(transpose_node)
add("custom-padding/convolution", padded, convolution, {"width": 6, "height": 3}, offset=(-1, 2, 0))
add("custom-padding/convolution-clamp", padded, convolution, {}, edge_mode=Edge.CLAMP)
add("custom-padding/transpose", padded, transpose, {"width": 20, "height": 14})
add("custom-padding/format", padded, convolution, {"channel_format": Format.FLOAT16}, tolerance=HALF)
for name, pool in (("max", mps.MPSCNNPoolingMaxNode), ("average", mps.MPSCNNPoolingAverageNode)):
    for edge in (Edge.ZERO, Edge.CLAMP):
        add(
            f"custom-padding/{name}-pooling-{edge.name.lower()}",
            padded,
            lambda _, kind=pool: partial(kind, filter_size=3, stride=2),
            {"width": 6},
            offset=(0, 1, 0),
            edge_mode=edge,
        )
for name, (source_class, node_class, _) in KINDS.items():
    add(
        f"custom-padding/{name}-normalization",
        padded,
        lambda rng, kind=node_class, source=source_class: partial(kind, data_source=source(rng, WIDE[3])),
        {},
    )
add("custom-padding/addition", padded_addition)

add("callback/gram-matrix", both_ways, gram_matrix)
add("callback/forward-loss", both_ways, forward_loss)
add("callback/bilinear-transform", transformed, mps.MPSNNBilinearScaleNode, tolerance=HALF)
add("callback/lanczos-transform", transformed, mps.MPSNNLanczosScaleNode, tolerance=HALF)
add("callback/allocator", allocated)
