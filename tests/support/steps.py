"""Shorthands for building graphs from pympsnn.layers, and for running training steps."""

import contextlib
import itertools
import sys

import numpy as np
from support import graph_of

import pympsnn as mps
from pympsnn import layers

Style = mps.MPSNNTrainingStyle
_NODES = {
    layers.FullyConnected: mps.MPSCNNFullyConnectedNode,
    layers.ConvolutionTranspose: mps.MPSCNNConvolutionTransposeNode,
    layers.BatchNormalization: mps.MPSCNNBatchNormalizationNode,
    layers.InstanceNormalization: mps.MPSCNNInstanceNormalizationNode,
    layers.GroupNormalization: mps.MPSCNNGroupNormalizationNode,
}


def node_of(layer, source=None, style=None):
    """The node that suits a layer. Its source is a node, an image, or by default a new input."""
    kind = next((node for base, node in _NODES.items() if isinstance(layer, base)), mps.MPSCNNConvolutionNode)
    node = kind(getattr(source, "result_image", source) or mps.MPSNNImageNode(), layer)
    if style is not None:
        node.training_style = style
    return node


def descent(device, rate=0.1):
    return mps.MPSNNOptimizerStochasticGradientDescent(device, learning_rate=rate)


def trainer_of(device, node):
    """A training graph that minimizes the summed squared error between the node's result and the labels."""
    squares = mps.MPSCNNLossDescriptor(mps.MPSCNNLossType.MEAN_SQUARED_ERROR, mps.MPSCNNReductionType.SUM)
    return graph_of(device, *mps.MPSCNNLossNode(node.result_image, squares).training_graph(), needed=False)


def encode(graph, commands, *arrays, target=None):
    images = [mps.MPSImageBatch.from_numpy(graph.device, np.float32(each)) for each in arrays]
    labels = None if target is None else [mps.MPSCNNLossLabelsBatch.from_numpy(graph.device, np.float32(target))]
    return graph.encode_batch(commands, images, labels)


def run(graph, *arrays, target=None):
    with graph.device.new_command_queue().command_buffer() as commands:
        result = encode(graph, commands, *arrays, target=target)
    return None if result is None else result.numpy()


@contextlib.contextmanager
def ctrl_c_at(nth):
    """Raises KeyboardInterrupt at the entry of the nth Python function that is called."""
    calls = itertools.count(1)

    def interrupt(frame, event, argument):
        if event == "call" and frame.f_code.co_filename != contextlib.__file__ and next(calls) == nth:
            raise KeyboardInterrupt

    sys.setprofile(interrupt)
    try:
        yield
    finally:
        sys.setprofile(None)
