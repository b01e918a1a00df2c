"""What the host adds to a training step, measured with layers that are too small for their arithmetic to count."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import pympsnn as mps
from pympsnn import layers

from .timing import interleave, pooled, time_steps
from .workload import RATE, Step

CHANNELS, MORE_LAYERS, MORE_IMAGES, TURNS = 4, 32, 256, 5
CASES = ["fixed", "dense", "normalization", "own_update", "image"]
Node = Callable[[mps.MTLDevice, mps.MPSNNImageNode], mps.MPSNNFilterNode]


class OwnDense(mps.MPSCNNConvolutionDataSource):
    """A data source with an update of its own, as a port of Apple's samples has."""

    def __init__(self, device: mps.MTLDevice, weights: Any, biases: Any) -> None:
        self._descriptor = mps.MPSCNNConvolutionDescriptor(1, 1, *weights.shape[::-1])
        self._arrays = {"weights": weights, "biases": biases}
        self._adam = mps.MPSNNOptimizerAdam(device, RATE)
        values, self._momenta, self._velocities = (
            [mps.MPSVector.from_numpy(device, factor * each.ravel()) for each in self._arrays.values()]
            for factor in (1, 0, 0)
        )
        self._state = mps.MPSCNNConvolutionWeightsAndBiasesState(*(each.data for each in values))

    def data_type(self) -> mps.MPSDataType:
        return mps.MPSDataType.FLOAT32

    def kernel_weights_data_type(self) -> mps.MPSDataType:
        return mps.MPSDataType.FLOAT32

    def descriptor(self) -> mps.MPSCNNConvolutionDescriptor:
        return self._descriptor

    def weights(self) -> Any:
        return self._arrays["weights"]

    def bias_terms(self) -> Any:
        return self._arrays["biases"]

    def update(
        self,
        command_buffer: mps.MTLCommandBuffer,
        gradient_state: mps.MPSCNNConvolutionGradientState,
        source_state: mps.MPSCNNConvolutionWeightsAndBiasesState,
    ) -> mps.MPSCNNConvolutionWeightsAndBiasesState:
        self._adam.encode(command_buffer, gradient_state, source_state, self._momenta, self._velocities, self._state)
        return self._state


def _dense(device: mps.MTLDevice, image: mps.MPSNNImageNode) -> mps.MPSNNFilterNode:
    layer = layers.FullyConnected(CHANNELS, CHANNELS, optimizer=mps.MPSNNOptimizerAdam(device, RATE))
    return mps.MPSCNNFullyConnectedNode(image, layer)


def _normalization(device: mps.MTLDevice, image: mps.MPSNNImageNode) -> mps.MPSNNFilterNode:
    layer = layers.BatchNormalization(CHANNELS, optimizer=mps.MPSNNOptimizerAdam(device, RATE))
    return mps.MPSCNNBatchNormalizationNode(image, layer)


def _own(device: mps.MTLDevice, image: mps.MPSNNImageNode) -> mps.MPSNNFilterNode:
    weights = np.eye(CHANNELS, dtype=np.float32)
    return mps.MPSCNNFullyConnectedNode(image, OwnDense(device, weights, weights[0]))


def training_graph(device: mps.MTLDevice, last: mps.MPSNNImageNode, weight: float = 1) -> mps.MPSNNGraph:
    descriptor = mps.MPSCNNLossDescriptor(mps.MPSCNNLossType.SOFT_MAX_CROSS_ENTROPY, mps.MPSCNNReductionType.SUM)
    descriptor.weight = weight
    ends = mps.MPSCNNLossNode(last, descriptor).training_graph(None, None) or []
    graph = mps.MPSNNGraph(device, ends[0].result_image, False)
    graph.format = mps.MPSImageFeatureChannelFormat.FLOAT32
    return graph


def stepper(device: mps.MTLDevice, graph: mps.MPSNNGraph) -> Callable[[Any, Any], Any]:
    """A training step through Apple's calls, from NumPy to each image's loss."""
    queue = device.new_command_queue()

    def step(x: Any, y: Any) -> Any:
        images = mps.MPSImageBatch.from_numpy(device, x)
        labels = mps.MPSCNNLossLabelsBatch.from_numpy(device, y)
        with mps.MPSCommandBuffer(queue) as commands:
            graph.encode_batch(commands, [images], [labels])
        return labels.loss_images().numpy()

    return step


def _tiny_step(device: mps.MTLDevice, more: list[Node], batch: int) -> Step:
    image, rng = mps.MPSNNImageNode(), np.random.default_rng(0)
    for node in (_dense, *more):
        image = node(device, image).result_image
    x = rng.standard_normal((batch, 1, 1, CHANNELS), np.float32)
    y = np.eye(CHANNELS, dtype=np.float32)[rng.integers(CHANNELS, size=batch)]
    return partial(stepper(device, training_graph(device, image)), x, y)


def steps(device: mps.MTLDevice) -> dict[str, Step]:
    """One dense layer on two images, and that step with more of each part."""
    nodes = {"dense": _dense, "normalization": _normalization, "own_update": _own}
    more = {name: _tiny_step(device, [node] * MORE_LAYERS, 2) for name, node in nodes.items()}
    return {"fixed": _tiny_step(device, [], 2), **more, "image": _tiny_step(device, [], 2 + MORE_IMAGES)}


def run(device: mps.MTLDevice, cases: list[str], seconds: float) -> dict[str, Any]:
    timers = {name: partial(time_steps, step) for name, step in steps(device).items()}
    times = {name: 1000 * pooled(turns).median for name, turns in interleave(timers, seconds, TURNS).items()}
    least = times.pop("fixed")
    parts = {name: (time - least) / (MORE_IMAGES if name == "image" else MORE_LAYERS) for name, time in times.items()}
    parts = {"fixed": least - parts["dense"] - 2 * parts["image"]} | parts
    for name in cases:
        print(f"{name:<15}{parts[name]:>9.3f} µs")
    return {"host_microseconds": {name: parts[name] for name in cases}}
