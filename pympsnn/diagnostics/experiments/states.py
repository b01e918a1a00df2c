"""Experiments on exported states, and on binary convolutions."""

from typing import Any

import numpy as np

import pympsnn as mps

from ..cases.states import exported_states
from ..graph_helpers import Array, ConvolutionSource, graph_of, run
from .graph import row
from .table import experiment


@experiment("shim/unused-gradients", "What does a convolution's state hold without a gradient node?", [0, 0])
def unused_gradients() -> Array:
    _, states = exported_states(
        mps.MPSCNNConvolutionNode(mps.MPSNNImageNode("x"), ConvolutionSource([[[[2]]]], [3])), x=row([1])
    )
    return np.concatenate([states[0].gradient_for_weights.numpy(), states[0].gradient_for_biases.numpy()])


@experiment(
    "shim/mask-layout",
    "Is a dropout mask one float for each value, channels last?",
    {"length": 90, "values": [0, 1], "order": "channels last"},
)
def mask_layout() -> dict[str, object]:
    result, states = exported_states(mps.MPSCNNDropoutNode(mps.MPSNNImageNode("x"), 0.5, 1), x=np.ones((1, 3, 5, 6)))
    mask = states[0].mask_data()
    order = "channels last" if np.array_equal(mask != 0, result.ravel() != 0) else "another"
    return {"length": mask.size, "values": np.unique(mask), "order": order}


@experiment("shim/mask-from-state", "Does a dropout gradient made by hand have its state's mask?", "yes")
def mask_from_state() -> str:
    node: Any = mps.MPSCNNDropoutNode(mps.MPSNNImageNode("x"), 0.5, 1)
    ones = mps.MPSNNImageNode("ones")
    gradient = mps.MPSCNNDropoutGradientNode(ones, ones, node.result_state, 0.5, 1, (1, 1, 1))
    difference = mps.MPSNNSubtractionNode(node.result_image, gradient.result_image)
    return "no" if run(difference, x=np.ones((1, 8, 8, 4)), ones=np.ones((1, 8, 8, 4))).any() else "yes"


class BinarySource(mps.MPSCNNConvolutionDataSource):
    """A window of three taps on one channel. Every tap's weight is `bit`."""

    bit = 1

    def data_type(self) -> mps.MPSDataType:
        return mps.MPSDataType.UINT32

    def descriptor(self) -> mps.MPSCNNConvolutionDescriptor:
        return mps.MPSCNNConvolutionDescriptor(3, 1, 1, 1)

    def weights(self) -> Array:
        return np.full(3, self.bit, np.uint32)


def binary_graph(bits: BinarySource, flags: mps.MPSCNNBinaryConvolutionFlags) -> mps.MPSNNGraph:
    x, kind = mps.MPSNNImageNode("x"), mps.MPSCNNBinaryConvolutionType.XNOR
    return graph_of(mps.MPSCNNBinaryConvolutionNode(x, bits, scale_value=1, type=kind, flags=flags))


@experiment(
    "shim/binary-edges",
    "What do three XNOR taps make of 3, 3, 3, without and with beta?",
    {"plain": [2, 3, 2], "beta": [4, 9, 4]},
)
def binary_edges() -> dict[str, Array]:
    flags = {"plain": mps.MPSCNNBinaryConvolutionFlags.NONE, "beta": mps.MPSCNNBinaryConvolutionFlags.USE_BETA_SCALING}
    return {name: run(binary_graph(BinarySource(), each), x=row([3, 3, 3])).ravel() for name, each in flags.items()}


@experiment("shim/binary-reload", "What do three XNOR taps make of 3, 3, 3 once their bits are reloaded as 0?", -3)
def binary_reload() -> float:
    bits = BinarySource()
    graph = binary_graph(bits, mps.MPSCNNBinaryConvolutionFlags.NONE)
    bits.bit = 0
    graph.reload_from_data_sources()
    return float(run(graph, x=row([3, 3, 3])).ravel()[1])
