"""What the Metal back end relies on when it replays the results of users' callbacks to Apple's graph."""

from itertools import count

import numpy as np

import pympsnn as mps

from ..cases.callbacks import RecordingAllocator, RecordingPadding
from ..graph_helpers import Array, ConvolutionSource, Format, MakeNode, configured, graph_of, run
from .graph import gradient_of, result_of, row
from .table import experiment

Node = mps.MPSNNImageNode


def both_ways(make: MakeNode, policy: RecordingPadding, values: list[float]) -> dict[str, Array]:
    def padded(source: Node) -> mps.MPSNNFilterNode:
        return configured(make(source), padding_policy=policy)

    return {"result": result_of(padded, values), "gradient": gradient_of(padded, values)}


@experiment(
    "shim/custom-offset",
    "What does one tap read of 1, 2, 3, 4 from an offset of 1 to a width of 2, and what is the gradient of ones?",
    {"result": [2, 3], "gradient": [0, 1, 1, 0]},
)
def custom_offset() -> dict[str, Array]:
    policy = RecordingPadding({"width": 2}, offset=(1, 0, 0))
    return both_ways(
        lambda x: mps.MPSCNNConvolutionNode(x, ConvolutionSource([[[[1]]]], None, rate=0)), policy, [1, 2, 3, 4]
    )


@experiment(
    "shim/transposed-offset",
    "What does one transposed tap at stride 2 make of 1, 2 with an offset of -1 and a kernel offset of 1?",
    {"result": [0, 1, 0, 2], "gradient": [1, 1]},
)
def transposed_offset() -> dict[str, Array]:
    layer = ConvolutionSource([[[[1]]]], None, rate=0, stride_in_pixels_x=2)
    policy = RecordingPadding({"width": 4}, offset=(-1, 0, 0), kernel_offset_x=1)
    return both_ways(lambda x: mps.MPSCNNConvolutionTransposeNode(x, weights=layer), policy, [1, 2])


@experiment(
    "shim/zero-edge-maximum",
    "Do zeros beyond the edge win a maximum of 2 over -1, -2, and take its gradient?",
    {"result": [0, -1], "gradient": [1, 0]},
)
def zero_edge_maximum() -> dict[str, Array]:
    window = {"kernel_width": 2, "kernel_height": 1, "stride_in_pixels_x": 1, "stride_in_pixels_y": 1}
    policy = RecordingPadding({}, edge_mode=mps.MPSImageEdgeMode.ZERO)
    return both_ways(lambda x: mps.MPSCNNPoolingMaxNode(x, **window), policy, [-1, -2])


@experiment("shim/custom-format", "What is left of 0.1 in an inner image that a policy makes half?", [0.0999756])
def custom_format() -> Array:
    def make(source: Node) -> mps.MPSNNFilterNode:
        inner = mps.MPSNNReshapeNode(source, 1, 1, 1)
        inner.padding_policy = RecordingPadding({"channel_format": Format.FLOAT16})
        return mps.MPSCNNNeuronAbsoluteNode(inner.result_image)

    return result_of(make, [0.1])


class DoublingCallback(mps.MPSNNLossCallback, mps.MPSNNGramMatrixCallback):
    def alpha(self, source_image: mps.MPSImage, destination_image: mps.MPSImage) -> float:
        return 2

    def scalar_weight(self, source_image: mps.MPSImage, destination_image: mps.MPSImage) -> float:
        return 2


@experiment(
    "shim/gradient-factors", "What is the derivative of x * x at 3 if a callback doubles it?", {"gram": 12, "loss": 12}
)
def gradient_factors() -> dict[str, float]:
    squares = mps.MPSCNNLossDescriptor(mps.MPSCNNLossType.MEAN_SQUARED_ERROR, mps.MPSCNNReductionType.SUM)
    nodes: dict[str, mps.MPSNNFilterNode] = {
        "gram": mps.MPSNNGramMatrixCalculationNode(Node("x")),
        "loss": mps.MPSNNForwardLossNode(Node("x"), Node("t"), loss_descriptor=squares),
    }
    return {
        name: run(
            configured(node, property_call_back=DoublingCallback()).gradient_filter(Node("g")),
            x=row(3),
            t=row(0),
            g=row(1),
        ).item()
        for name, node in nodes.items()
    }


class ShiftingTransform(mps.MPSImageTransformProvider):
    """Each call moves its image one pixel further left."""

    def __init__(self) -> None:
        self.shifts = count()

    def transform(self, source_image: mps.MPSImage, handle: object = None) -> mps.MPSScaleTransform:
        return mps.MPSScaleTransform(1, 1, -next(self.shifts), 0)


@experiment(
    "shim/callbacks-in-batch-order",
    "Do three images get their own transforms, and go to an allocator's images in turn?",
    {"transforms": [1, 2, 3], "allocator": [1, 2, 3]},
)
def batch_order() -> dict[str, object]:
    scale = mps.MPSNNBilinearScaleNode(Node("x"), ShiftingTransform(), (1, 1, 1))
    allocator = RecordingAllocator()
    graph = configured(graph_of(mps.MPSCNNNeuronAbsoluteNode(Node("x"))), destination_image_allocator=allocator)
    run(graph, x=np.reshape([1, 2, 3], (3, 1, 1, 1)))
    return {
        "transforms": run(scale, x=np.repeat(row([1, 2, 3]), 3, axis=0)).ravel().round(1),
        "allocator": [image.numpy().item() for image in allocator.images],
    }
