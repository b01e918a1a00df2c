"""pympsnn's side of a graph of one layer: the forward pass alone, or with the backward pass and an SGD update."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np

import pympsnn as mps
from pympsnn import layers
from pympsnn.examples._common.aliases import Floats, Format

RATE, DENORMAL = 0.001, 1e-40
Kind = Literal["convolution", "transposed", "fully connected", "max pool", "average pool", "mean", "batch norm"]


class LayerShape(NamedTuple):
    """A layer on square images. A transposed convolution has no padding, and the other layers have "same" padding."""

    kind: Kind
    batch: int
    side: int
    inputs: int
    outputs: int
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    groups: int = 1
    has_denormals: bool = False  # half of the source and of the output gradient is denormal

    @property
    def weights_shape(self) -> tuple[int, ...]:
        return self.outputs, self.kernel, self.kernel, self.inputs // self.groups

    @property
    def result_side(self) -> int:
        if self.kind == "transposed":
            return (self.side - 1) * self.stride + self.kernel
        return 1 if self.kind in ("fully connected", "mean") else math.ceil(self.side / self.stride)


class LayerBenchmark:
    """The base of Inference and Training: random data, the forward node, and its data source if it has one.

    As inside a network, the source and the result stay on the device. With `with_numpy`, each step is a
    graph.run() from NumPy arrays to new NumPy arrays.
    """

    source: Any = None  # a layer of pympsnn.layers, if the node has weights

    def __init__(self, device: mps.MTLDevice, shape: LayerShape, *, with_numpy: bool) -> None:
        self.device, self.queue, self.shape = device, device.new_command_queue(), shape
        self.with_numpy, self._batches = with_numpy, list[mps.MPSImageBatch]()
        self.rng = np.random.default_rng(0)
        self.x = self._images(shape.side, shape.inputs)
        self.node = self._make_node(mps.MPSNNImageNode("x"))

    def parameters(self) -> list[Floats]:
        """The current gamma and beta, or the weights as (outputs, height, width, inputs) and the biases."""
        if self.source is None:
            return []
        if self.shape.kind == "batch norm":
            return [self.source.gamma(), self.source.beta()]
        return [self.source.weights().reshape(self.shape.weights_shape), self.source.bias_terms()]

    def _run(self, graph: mps.MPSNNGraph, arrays: list[Floats]) -> list[Any]:
        if self.with_numpy:
            results = graph.run(*arrays)
            return [*results] if isinstance(results, tuple) else [results]
        self._batches = self._batches or [mps.MPSImageBatch.from_numpy(self.device, each) for each in arrays]
        further: list[mps.MPSImageBatch] = []
        with mps.MPSCommandBuffer(self.queue) as commands:
            commands.allow_early_start()
            result = graph.encode_batch(commands, self._batches, None, further)
        return [result, *further]

    def _images(self, side: int, channels: int) -> Floats:
        values = self.rng.standard_normal((self.shape.batch, side, side, channels), np.float32)
        if self.shape.has_denormals:
            values[self.rng.random(values.shape) < 0.5] *= DENORMAL
        return values

    def _random_vector(self) -> Floats:
        return self.rng.uniform(0.5, 1, self.shape.outputs).astype(np.float32)

    def _convolution(self, optimizer: mps.MPSNNOptimizer) -> mps.MPSCNNConvolutionDataSource:
        shape = self.shape
        weights = self.rng.standard_normal(shape.weights_shape, np.float32)
        weights /= math.sqrt(weights[0].size)
        options: Any = {"stride": shape.stride, "dilation": shape.dilation, "optimizer": optimizer}
        options["biases"] = self._random_vector()
        if shape.groups == shape.inputs > 1:
            return layers.DepthwiseConvolution(shape.inputs, shape.kernel, weights=weights[..., 0], **options)
        return layers.Convolution(
            shape.inputs, shape.outputs, shape.kernel, groups=shape.groups, weights=weights, **options
        )

    def _make_node(self, image: mps.MPSNNImageNode) -> mps.MPSNNFilterNode:
        shape, optimizer = self.shape, mps.MPSNNOptimizerStochasticGradientDescent(self.device, RATE)
        match shape.kind:
            case "max pool":
                return mps.MPSCNNPoolingMaxNode(image, shape.kernel, shape.stride)
            case "average pool":
                return mps.MPSCNNPoolingAverageNode(image, shape.kernel, shape.stride)
            case "mean":
                return mps.MPSNNReductionSpatialMeanNode(image)
            case "batch norm":
                self.source = layers.BatchNormalization(shape.outputs, optimizer=optimizer)
                self.source.assign(**{name: self._random_vector() for name in ("gamma", "beta", "mean", "variance")})
                return mps.MPSCNNBatchNormalizationNode(image, self.source)
        self.source = weights = self._convolution(optimizer)
        if shape.kind == "transposed":
            node = mps.MPSCNNConvolutionTransposeNode(image, weights)
            node.padding_policy = mps.MPSNNDefaultPadding(mps.MPSNNPaddingMethod.SIZE_FULL)
            return node
        is_dense = shape.kind == "fully connected"
        return (mps.MPSCNNFullyConnectedNode if is_dense else mps.MPSCNNConvolutionNode)(image, weights)


class Inference(LayerBenchmark):
    def __init__(self, device: mps.MTLDevice, shape: LayerShape, *, with_numpy: bool) -> None:
        super().__init__(device, shape, with_numpy=with_numpy)
        self.graph = mps.MPSNNGraph(device, self.node.result_image)
        self.graph.format = Format.FLOAT32

    def step(self) -> list[Any]:
        return self._run(self.graph, [self.x])


class Training(LayerBenchmark):
    def __init__(self, device: mps.MTLDevice, shape: LayerShape, *, with_numpy: bool) -> None:
        super().__init__(device, shape, with_numpy=with_numpy)
        self.output_gradient = self._images(shape.result_side, shape.outputs)
        gradient = self.node.gradient_filter(mps.MPSNNImageNode("dy")).result_image
        gradient.image_allocator = mps.MPSImage.default_allocator()
        self.graph = mps.MPSNNGraph(device, [self.node.result_image, gradient])
        self.graph.format = Format.FLOAT32
        self.arrays = [self.x if name == "x" else self.output_gradient for name in self.graph.source_image_handles]

    def step(self) -> list[Any]:
        """Returns the result and the source's gradient. Both are outputs, so the engine cannot skip either."""
        return self._run(self.graph, self.arrays)
