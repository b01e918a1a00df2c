"""ResNet-18 (He, Zhang, Ren and Sun, 2015) from nodes. Its tensors have the names and the layout of PyTorch's."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

import pympsnn as mps
from pympsnn import layers, pytorch
from pympsnn.examples.layers import BatchNormalization, Convolution, Floats, Format, Optimizer

Tensors = dict[str, Floats]
STAGES = (64, 128, 256, 512)  # the channels of each, which has two blocks
NORMALIZATION_PARTS = ("weight", "bias", "running_mean", "running_var")


class ConvBN(NamedTuple):
    """A convolution and the batch normalization that follows it."""

    convolution: str
    normalization: str
    shape: tuple[int, int, int, int]  # outputs, inputs, height, width
    stride: int


class Block(NamedTuple):
    first: ConvBN
    second: ConvBN
    shortcut: ConvBN | None  # where the block changes its image's size


def _blocks() -> Iterator[Block]:
    inputs = STAGES[0]
    for stage, outputs in enumerate(STAGES, 1):
        for name in (f"layer{stage}.0", f"layer{stage}.1"):
            stride = outputs // inputs
            shortcut = ConvBN(f"{name}.downsample.0", f"{name}.downsample.1", (outputs, inputs, 1, 1), stride)
            yield Block(
                ConvBN(f"{name}.conv1", f"{name}.bn1", (outputs, inputs, 3, 3), stride),
                ConvBN(f"{name}.conv2", f"{name}.bn2", (outputs, outputs, 3, 3), 1),
                shortcut if stride > 1 else None,
            )
            inputs = outputs


STEM, BLOCKS = ConvBN("conv1", "bn1", (STAGES[0], 3, 7, 7), 2), list(_blocks())
UNITS = [STEM, *(unit for block in BLOCKS for unit in block if unit)]


def tensor_shapes(classes: int) -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {}
    for unit in UNITS:
        shapes[f"{unit.convolution}.weight"] = unit.shape
        shapes |= {f"{unit.normalization}.{part}": unit.shape[:1] for part in NORMALIZATION_PARTS}
    return shapes | {"fc.weight": (classes, STAGES[-1]), "fc.bias": (classes,)}


class ResNet:
    """The data sources, from which graphs are made. `optimizer_for` gives each layer, by name, one of its own."""

    def __init__(
        self,
        device: mps.MTLDevice,
        tensors: Tensors,
        format: Format,
        optimizer_for: Callable[[str], Optimizer | None] = lambda _: None,
    ) -> None:
        self.device, self.format = device, format
        self.convolutions: dict[ConvBN, Convolution] = {}
        self.normalizations: dict[ConvBN, BatchNormalization] = {}
        for unit in UNITS:
            name = unit.convolution
            weights = pytorch.convolution_from_torch(tensors[f"{name}.weight"])
            self.convolutions[unit] = Convolution(
                device, name, weights, stride=unit.stride, format=format, optimizer=optimizer_for(name)
            )
            name = unit.normalization
            parts = (tensors[f"{name}.{part}"] for part in NORMALIZATION_PARTS)
            self.normalizations[unit] = BatchNormalization(
                device, name, *parts, optimizer=optimizer_for(name), unbiased_variance=True
            )
        weights, biases = tensors["fc.weight"][:, None, None], tensors["fc.bias"]
        self.head = Convolution(device, "fc", weights, biases, format=format, optimizer=optimizer_for("fc"))

    def tensors(self) -> Tensors:
        """As they are now."""
        named: dict[str, layers.Layer] = {"fc": self.head}
        for unit in UNITS:
            named |= {unit.convolution: self.convolutions[unit], unit.normalization: self.normalizations[unit]}
        found = pytorch.state_dict(named)
        return found | {"fc.weight": found["fc.weight"][:, :, 0, 0]}

    def make_nodes(self) -> mps.MPSNNImageNode:
        """A fresh set of nodes. Returns the logits.

        A batch normalization uses each batch's statistics once it has a gradient node, and until then the stored ones.
        For windows of odd sizes, the default padding is PyTorch's `padding=size // 2`.
        """

        def apply(unit: ConvBN, image: mps.MPSNNImageNode) -> mps.MPSNNImageNode:
            image = mps.MPSCNNConvolutionNode(image, self.convolutions[unit]).result_image
            return mps.MPSCNNBatchNormalizationNode(image, self.normalizations[unit]).result_image

        def relu(image: mps.MPSNNImageNode) -> mps.MPSNNImageNode:
            return mps.MPSCNNNeuronReLUNode(image).result_image

        image = relu(apply(STEM, mps.MPSNNImageNode(handle="picture")))
        image = mps.MPSCNNPoolingMaxNode(image, filter_size=3, stride=2).result_image
        for first, second, shortcut in BLOCKS:
            change = apply(second, relu(apply(first, image)))
            image = relu(mps.MPSNNAdditionNode(change, apply(shortcut, image) if shortcut else image).result_image)
        image = mps.MPSNNReductionSpatialMeanNode(image).result_image
        return mps.MPSCNNFullyConnectedNode(image, self.head).result_image


class Predictor:
    """The network with the weights that it has now, and its stored statistics."""

    def __init__(self, network: ResNet) -> None:
        self.queue = network.device.new_command_queue()
        self.graph = mps.MPSNNGraph(network.device, network.make_nodes())
        self.graph.format = network.format

    def logits(self, pictures: Floats) -> Floats:
        """From (batch, height, width, 3) to (batch, classes)."""
        images = mps.MPSImageBatch.from_numpy(self.queue.device, pictures)
        with mps.MPSCommandBuffer(self.queue) as commands:
            logits = self.graph.encode_batch(commands, [images])
        return np.asarray(logits, np.float32)[:, 0, 0]


class Trainer:
    """Trains a classifier's data sources, given the node of its logits, on batches of one size."""

    def __init__(self, device: mps.MTLDevice, logits: mps.MPSNNImageNode, format: Format, batch_size: int) -> None:
        def keep_small_gradients(node: mps.MPSNNFilterNode, *_: object) -> None:
            node.result_image.format = Format.FLOAT32  # half precision would flush them to 0

        settings = mps.MPSCNNLossDescriptor(mps.MPSCNNLossType.SOFT_MAX_CROSS_ENTROPY, mps.MPSCNNReductionType.SUM)
        settings.weight = 1 / batch_size  # gradients are summed over the batch, and this makes the sum a mean
        loss = mps.MPSCNNLossNode(logits, settings)
        keep_small_gradients(loss)
        (first_layer_gradient,) = loss.training_graph(None, keep_small_gradients)
        self.queue = device.new_command_queue()
        self.graph = mps.MPSNNGraph(device, first_layer_gradient.result_image, False)
        self.graph.format = format

    def step(self, pictures: Floats, targets: Floats) -> float:
        """The targets are (batch, classes). Returns the mean loss before the step."""
        images = mps.MPSImageBatch.from_numpy(self.queue.device, pictures)
        labels = mps.MPSCNNLossLabelsBatch.from_numpy(self.queue.device, targets)
        with mps.MPSCommandBuffer(self.queue) as commands:
            self.graph.encode_batch(commands, [images], [labels])
        return float(labels.loss_images().numpy().sum())


def one_hot(labels: Sequence[int], classes: int) -> Floats:
    return np.equal.outer(labels, np.arange(classes)).astype(np.float32)
