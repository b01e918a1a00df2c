"""Helpers that run nodes through the public API, for the cases and the experiments."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

import pympsnn as mps

Array = NDArray[Any]
Format = mps.MPSImageFeatureChannelFormat
MakeNode = Callable[[mps.MPSNNImageNode], mps.MPSNNFilterNode]
T = TypeVar("T")

device = mps.MTLCreateSystemDefaultDevice


def commands() -> mps.MPSCommandBuffer:
    return mps.MPSCommandBuffer(device().new_command_queue())


def floats(values: ArrayLike) -> Array:
    return np.asarray(values, np.float32)


def vector(values: ArrayLike) -> mps.MPSVector:
    return mps.MPSVector.from_numpy(device(), floats(values).ravel())


def matrix(values: ArrayLike) -> mps.MPSMatrix:
    return mps.MPSMatrix.from_numpy(device(), floats(values))


def indices(values: ArrayLike) -> mps.MPSVector:
    return mps.MPSVector.from_numpy(device(), np.asarray(values, np.uint32).ravel())


def configured(target: T, **settings: object) -> T:
    for name, value in settings.items():
        setattr(target, name, value)
    return target


class ConvolutionSource(mps.MPSCNNConvolutionDataSource):
    """Weights of shape (outputs, height, width, inputs // groups), trained by SGD. `settings` go to the descriptor."""

    def __init__(
        self,
        weights: ArrayLike,
        biases: ArrayLike | None,
        *,
        rate: float = 1,
        half: bool = False,
        groups: int = 1,
        descriptor_class: type[mps.MPSCNNConvolutionDescriptor] = mps.MPSCNNConvolutionDescriptor,
        **settings: object,
    ) -> None:
        self.values, self.biases, self.half = floats(weights), None if biases is None else floats(biases), half
        outputs, height, width, inputs = self.values.shape
        is_depthwise = descriptor_class is mps.MPSCNNDepthWiseConvolutionDescriptor
        self.settings = descriptor_class(width, height, outputs if is_depthwise else inputs * groups, outputs)
        configured(self.settings, groups=groups, **settings)
        self.parts = [self.values.ravel(), *([] if self.biases is None else [self.biases])]
        self.vectors = [vector(part) for part in self.parts]
        bias_buffer = None if biases is None else self.vectors[1].data
        self.state = mps.MPSCNNConvolutionWeightsAndBiasesState(self.vectors[0].data, bias_buffer)
        self.optimizer: Any = mps.MPSNNOptimizerStochasticGradientDescent(device(), rate)
        self.moments: dict[str, list[mps.MPSVector]] = {}

    def data_type(self) -> mps.MPSDataType:
        return mps.MPSDataType.FLOAT32

    def kernel_weights_data_type(self) -> mps.MPSDataType:
        return mps.MPSDataType.FLOAT16 if self.half else mps.MPSDataType.FLOAT32

    def descriptor(self) -> mps.MPSCNNConvolutionDescriptor:
        return self.settings

    def weights(self) -> Array:
        return self.values

    def bias_terms(self) -> Array | None:
        return self.biases

    def update(
        self,
        command_buffer: mps.MTLCommandBuffer,
        gradient_state: mps.MPSCNNConvolutionGradientState,
        source_state: mps.MPSCNNConvolutionWeightsAndBiasesState,
    ) -> mps.MPSCNNConvolutionWeightsAndBiasesState:
        self.optimizer.encode(command_buffer, gradient_state, source_state, result_state=self.state, **self.moments)
        return self.state

    def trained(self) -> list[Array]:
        """The current weights, flattened, and the biases if there are any."""
        return [each.numpy() for each in self.vectors]

    def changes(self, prefix: str = "") -> dict[str, Array]:
        """The initial values minus the current ones. After one step at the default rate, these are the gradients."""
        named = zip(("weights", "biases"), self.parts, self.trained(), strict=False)
        return {f"{prefix}change of {name}": before - after for name, before, after in named}


def loss_node(
    source: mps.MPSNNImageNode,
    kind: mps.MPSCNNLossType,
    reduction: mps.MPSCNNReductionType = mps.MPSCNNReductionType.SUM,
    **settings: object,
) -> mps.MPSCNNLossNode:
    return mps.MPSCNNLossNode(source, configured(mps.MPSCNNLossDescriptor(kind, reduction), **settings))


def labels_for(
    values: ArrayLike, weights: ArrayLike | None = None, size: tuple[int, int, int] | None = None
) -> mps.MPSCNNLossLabelsBatch:
    factors = None if weights is None else floats(weights)
    return mps.MPSCNNLossLabelsBatch.from_numpy(device(), floats(values), factors, loss_image_size=size)


def backward(loss: mps.MPSCNNLossNode) -> mps.MPSNNFilterNode:
    """The last node of the backward pass."""
    (last,) = loss.training_graph()
    return last


def graph_of(node: mps.MPSNNFilterNode, format: Format = Format.FLOAT32) -> mps.MPSNNGraph:
    return configured(mps.MPSNNGraph(device(), node.result_image), format=format)


def sources_for(graph: mps.MPSNNGraph, inputs: dict[str, ArrayLike]) -> list[mps.MPSImageBatch]:
    return [mps.MPSImageBatch.from_numpy(device(), floats(inputs[name])) for name in graph.source_image_handles]


def run(
    target: mps.MPSNNFilterNode | mps.MPSNNGraph, labels: mps.MPSCNNLossLabelsBatch | None = None, **inputs: ArrayLike
) -> Array:
    """Encode a graph once, or a node in float32. Each input is a batch, named by its node's handle."""
    graph = target if isinstance(target, mps.MPSNNGraph) else graph_of(target)
    with commands() as buffer:
        result = graph.encode_batch(buffer, sources_for(graph, inputs), None if labels is None else [labels])
    assert result is not None
    return result.numpy()


def run_loss(
    y: ArrayLike,
    t: ArrayLike,
    kind: mps.MPSCNNLossType,
    reduction: mps.MPSCNNReductionType,
    weights: ArrayLike | None = None,
    **settings: object,
) -> dict[str, Array]:
    """The loss and its gradient, for batches of predictions and labels."""
    _, height, width, channels = np.shape(y)
    labels = labels_for(t, weights, (width, height, channels) if reduction == mps.MPSCNNReductionType.NONE else None)
    gradient = run(loss_node(mps.MPSNNImageNode("x"), kind, reduction, **settings), labels, x=y)
    return {"loss": labels.loss_images().numpy(), "gradient": gradient}


def draw(kernel: mps.MPSMatrixRandom, *shape: int) -> Array:
    """A vector or a matrix of the kernel's next values."""
    zeros = np.zeros(shape, np.float32 if kernel.destination_data_type == mps.MPSDataType.FLOAT32 else np.uint32)
    target = (mps.MPSVector if len(shape) == 1 else mps.MPSMatrix).from_numpy(device(), zeros)
    with commands() as buffer:
        kernel.encode(buffer, target)
    return target.numpy()
