"""One graph of a model: its losses and backward pass, and the arrays that go in and come out."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import pympsnn as mps

from .._lowering.builder import Network, refuse
from .._lowering.program import Array, Inexpressible
from .._lowering.tensor import Tensor
from .losses import Loss, Target, descriptor_of

Format = mps.MPSImageFeatureChannelFormat


class Encoded(NamedTuple):
    """The results of an encode. Each function waits for the command buffer."""

    outputs: Callable[[], list[Array]]
    loss: Callable[[], float | list[float]]  # with several targets, one for each


def _filter_of(image: mps.MPSNNImageNode, gradient: mps.MPSNNImageNode, pixels: int) -> mps.MPSNNImageNode:
    """Return one pixel whose sum has this gradient with respect to the image."""
    gradient.stop_gradient = True
    product = mps.MPSNNMultiplicationNode(image, gradient).result_image
    product.format = Format.FLOAT32  # half precision could not hold 1 / pixels
    return mps.MPSNNReductionSpatialMeanNode(mps.MPSCNNNeuronLinearNode(product, pixels).result_image).result_image


def _saturates(device: mps.MTLDevice) -> bool:
    """Whether a half that overflows stays finite, as it does on a GPU that rounds toward zero."""
    graph = mps.MPSNNGraph(device, mps.MPSCNNNeuronLinearNode(mps.MPSNNImageNode(), 2).result_image)
    with mps.MPSCommandBuffer(device.new_command_queue()) as commands:
        doubled = graph.encode(commands, [mps.MPSImage.from_numpy(device, np.full((1, 1, 1), 6e4, np.float32))])
    return bool(np.isfinite(doubled.numpy()).all())


def _backward(
    network: Network, losses: Sequence[tuple[Tensor, mps.MPSCNNLossNode]], in_float32: bool
) -> list[mps.MPSNNImageNode]:
    """Return the images on which every update depends."""
    reached: set[object] = set()

    def visit(gradient: mps.MPSNNFilterNode, forward: object = None, *_: object) -> None:
        reached.add(forward)
        if in_float32:
            gradient.result_image.format = Format.FLOAT32

    for _, loss in losses:
        visit(loss)
    start: mps.MPSNNFilterNode = losses[0][1]
    if len(losses) > 1:  # one backward pass serves them all
        pixels = [_filter_of(x.node, node.result_image, math.prod(x.size[:2])) for x, node in losses]
        start = mps.MPSNNInitialGradientNode(mps.MPSNNConcatenationNode(pixels).result_image)
    ends = start.training_graph(None, visit) or []
    for node in network.batch_normalizations:
        if node not in reached:  # only a gradient node moves the running averages
            ends.append(node.gradient_filter(mps.MPSCNNNeuronLinearNode(node.result_image, 0).result_image))
    return [end.result_image for end in ends]


def _output(tensor: Tensor, stored: Array) -> Array:
    return np.ascontiguousarray(tensor.layout.read(stored), np.float32)


class Runner:
    """`losses` has a loss or None for each output. A graph that trains returns no outputs."""

    def __init__(
        self,
        where: str,
        device: mps.MTLDevice,
        network: Network,
        losses: Sequence[Loss | None],
        trains: bool,
        is_half: bool,
    ) -> None:
        self.network, self._device = network, device
        self.scored: list[Tensor] = []  # the outputs that have a loss
        nodes = []
        for output, loss in zip(network.outputs, losses, strict=False):
            if loss:
                self.scored.append(self._classes_last(where, output) if loss.has_classes else output)
                nodes.append(mps.MPSCNNLossNode(self.scored[-1].node, descriptor_of(loss)))
                nodes[-1].input_labels.handle = len(nodes) - 1
        results = [] if trains else [output.node for output in network.outputs]
        for image in results:
            image.image_allocator = mps.MPSImage.default_allocator()
        others = [node.result_image for node in nodes]
        if trains:
            trained = [(x, node) for x, node in zip(self.scored, nodes, strict=True) if x.trains]
            if not trained:
                raise mps.MPSValueError(
                    f"{where}: the loss depends on no layer that has an optimizer, so nothing would train"
                )
            # Loss scaling must see an overflow. Where it could not, the gradients stay out of half precision.
            others = (
                _backward(network, trained, is_half and _saturates(device)) + others[: len(others) * (len(others) > 1)]
            )
        self.graph = mps.MPSNNGraph(device, results + others, [True] * len(results) + [False] * len(others))
        self.graph.format = Format.FLOAT16 if is_half else Format.FLOAT32
        self._returns, self._handles = bool(results), self.graph.source_image_handles
        self._feeds = [network.feeds[handle] for handle in self._handles]
        self._label_order = self.graph.source_state_handles or []
        self._constants: dict[str, mps.MPSImageBatch] = {}

    def _classes_last(self, where: str, output: Tensor) -> Tensor:
        try:
            if not output.sample:
                raise Inexpressible("the output has no axis of classes")
            return output.with_channels(self.network.class_axis % len(output.sample))[0]
        except Inexpressible as error:
            raise refuse(where, [("the loss", str(error))]) from None

    def images(self, inputs: Sequence[Array]) -> dict[str, mps.MPSImageBatch]:
        """Upload the model's inputs, by the handles of their nodes."""
        images = {}
        for handle, feed in zip(self._handles, self._feeds, strict=True):
            if len(self._constants.get(handle, ())) != len(inputs[0]):
                images[handle] = mps.MPSImageBatch.from_numpy(self._device, feed.values(inputs))
                if not isinstance(feed.origin, int):
                    self._constants[handle] = images[handle]
        return self._constants | images

    def infer(self, inputs: Sequence[Array]) -> list[Array]:
        """Return the outputs of a graph that has no losses."""
        results = self.graph.run(*[feed.values(inputs) for feed in self._feeds])
        return self._outputs(results) if type(results) is tuple else [_output(self.network.outputs[0], results)]

    def _outputs(self, results: Iterable[Array]) -> list[Array]:
        return [*map(_output, self.network.outputs, results)]

    def _labels(self, output: Tensor, target: Target, factor: float) -> mps.MPSCNNLossLabelsBatch:
        stored, count = output.layout.stored, len(target.labels)
        labels, weights = stored(target.labels, count, output.size), stored(target.weights * factor, count, output.size)
        return mps.MPSCNNLossLabelsBatch.from_numpy(self._device, labels, weights)

    def encode(
        self,
        commands: mps.MTLCommandBuffer,
        images: Mapping[str, Any],
        targets: Sequence[Target] = (),
        factors: Sequence[float] = (),
    ) -> Encoded:
        """Each target's loss is the sum of its terms times its factor."""
        labels = [*map(self._labels, self.scored, targets, factors)]
        further: list[mps.MPSImageBatch] = []
        first = self.graph.encode_batch(
            commands,
            [images[handle] for handle in self._handles],
            [labels[i] for i in self._label_order] or None,
            further,
        )
        results, losses = [first, *further] if self._returns else [], [each.loss_images() for each in labels]
        for batch in results + losses:  # a later read would queue behind the next command buffer
            mps.MPSImageBatchSynchronize(batch, commands)

        return Encoded(
            lambda: self._outputs(batch.numpy() for batch in results),
            lambda: [float(np.add.reduce(batch.numpy(), None, np.float64)) for batch in losses],
        )
