"""Experiments on reloading a graph's weights, which a layer that several graphs share relies on."""

import numpy as np

import pympsnn as mps
from pympsnn import layers

from ..graph_helpers import graph_of, run
from .graph import row
from .table import experiment


@experiment(
    "shim/graph-reload",
    "What does a 1 become through a layer, a ReLU and both gradients, as its weight goes from 2 to 3 and 4?",
    {"forward": [3, 4], "gradient": [9, 16]},
)
def graph_reload() -> dict[str, list[float]]:
    layer = layers.FullyConnected(1, 1, weights=[[2]], biases=False)
    node = mps.MPSCNNFullyConnectedNode(mps.MPSNNImageNode("x"), layer)
    relu = mps.MPSCNNNeuronReLUNode(node.result_image)
    gradient = node.gradient_filter(relu.gradient_filter(relu.result_image).result_image)
    graphs = {"forward": graph_of(relu), "gradient": graph_of(gradient)}
    observed: dict[str, list[float]] = {name: [] for name in graphs}
    for weight in (3, 4):
        layer.assign(weights=[[weight]])
        for name, graph in graphs.items():
            observed[name].append(run(graph, x=row([1])).item())
    return observed


@experiment(
    "shim/normalization-reload",
    "What do 0 and 2 become in each normalization of a graph, once gamma is 3?",
    {"batch": [0, 6], "instance": [-3, 3], "group": [-3, 3]},
)
def normalization_reload() -> dict[str, object]:
    x, tiny = mps.MPSNNImageNode("x"), 1e-12
    batch, instance = layers.BatchNormalization(1, epsilon=tiny), layers.InstanceNormalization(1, epsilon=tiny)
    group = layers.GroupNormalization(1, groups=1, epsilon=tiny)
    graphs = {
        "batch": graph_of(mps.MPSCNNBatchNormalizationNode(x, batch)),
        "instance": graph_of(mps.MPSCNNInstanceNormalizationNode(x, instance)),
        "group": graph_of(mps.MPSCNNGroupNormalizationNode(x, group)),
    }
    for layer in (batch, instance, group):
        layer.assign(gamma=[3])
    return {name: np.ravel(run(graph, x=row([0, 2]))) for name, graph in graphs.items()}
