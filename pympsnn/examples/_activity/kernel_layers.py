"""Layers that train without a graph. Each holds a kernel, its gradient kernel, and what the backward pass needs.

A temporary image is freed after `read_count` reads, and the default is 1. So a layer raises the count of any image
that it reads more than once.
"""

from collections.abc import Sequence
from typing import Any, Protocol

import pympsnn as mps
from pympsnn import layers
from pympsnn.examples._common.aliases import Floats

Images = Sequence[mps.MPSImage]


class KernelLayer:
    """A layer without weights, and the base of the convolution."""

    def __init__(self, kernel: mps.MPSCNNKernel, gradient: mps.MPSCNNGradientKernel) -> None:
        self.kernel, self.gradient = kernel, gradient
        self.sources: Images = ()
        self.states: Sequence[Any] = ()

    def predict(self, commands: mps.MTLCommandBuffer, images: Images) -> Images:
        return self.kernel.encode_batch(commands, images)

    def forward(self, commands: mps.MTLCommandBuffer, images: Images) -> Images:
        mps.MPSImageBatchIncrementReadCount(images, 1)  # the backward pass reads the images again
        self.sources = images
        results, self.states = self.kernel.encode_batch(commands, images, destination_state_is_temporary=False)
        return results

    def backward(self, commands: mps.MTLCommandBuffer, gradients: Images) -> Images:
        return self.gradient.encode_batch(commands, gradients, self.sources, self.states)

    def update(self, commands: mps.MTLCommandBuffer) -> None:
        pass


class Trainable(Protocol):
    """What KernelClassifier needs from a layer."""

    def predict(self, commands: mps.MTLCommandBuffer, images: Images) -> Images: ...
    def forward(self, commands: mps.MTLCommandBuffer, images: Images) -> Images: ...
    def backward(self, commands: mps.MTLCommandBuffer, gradients: Images) -> Images: ...
    def update(self, commands: mps.MTLCommandBuffer) -> None: ...


class ReLU(KernelLayer):
    def __init__(self, device: mps.MTLDevice) -> None:
        descriptor = mps.MPSNNNeuronDescriptor(mps.MPSCNNNeuronType.RELU, a=0)
        super().__init__(mps.MPSCNNNeuronReLU(device, a=0), mps.MPSCNNNeuronGradient(device, descriptor))


class Dropout(KernelLayer):
    def __init__(self, device: mps.MTLDevice, keep_probability: float, seed: int) -> None:
        settings = (device, keep_probability, seed, (1, 1, 1))
        super().__init__(mps.MPSCNNDropout(*settings), mps.MPSCNNDropoutGradient(*settings))

    def predict(self, commands: mps.MTLCommandBuffer, images: Images) -> Images:
        return images


class Convolution(KernelLayer):
    """A convolution, or a fully connected layer if `padding` is None.

    `source_state` holds the current weights for the data source's update(). A layer of pympsnn.layers needs none.
    """

    kernel: mps.MPSCNNConvolution
    gradient: mps.MPSCNNConvolutionGradient

    def __init__(
        self,
        device: mps.MTLDevice,
        source: mps.MPSCNNConvolutionDataSource,
        padding: mps.MPSNNPaddingMethod | None,
        source_state: Any = None,
    ) -> None:
        self.source, self.source_state = source, source_state
        if padding is None:
            super().__init__(mps.MPSCNNFullyConnected(device, source), mps.MPSCNNFullyConnectedGradient(device, source))
        else:
            super().__init__(mps.MPSCNNConvolution(device, source), mps.MPSCNNConvolutionGradient(device, source))
            self.kernel.padding = self.gradient.padding = mps.MPSNNDefaultPadding(padding)

    def update(self, commands: mps.MTLCommandBuffer) -> None:
        weights = self.source.update(commands, self.states[0], self.source_state)  # the batch shares one gradient state
        assert weights is not None
        self.kernel.reload_weights_and_biases(commands, weights)
        self.gradient.reload_weights_and_biases(commands, weights)


class BatchNormalization:
    """Four kernels that share one state. All four read the source images, and the last two read the gradients."""

    def __init__(self, device: mps.MTLDevice, source: layers.BatchNormalization) -> None:
        self.source = source
        self.statistics = mps.MPSCNNBatchNormalizationStatistics(device)
        self.kernel = mps.MPSCNNBatchNormalization(device, source)
        self.statistics_gradient = mps.MPSCNNBatchNormalizationStatisticsGradient(device)
        self.gradient = mps.MPSCNNBatchNormalizationGradient(device)
        self.sources: Images = ()
        self.state: Any = None

    def predict(self, commands: mps.MTLCommandBuffer, images: Images) -> Images:
        return self.kernel.encode_batch(commands, images)

    def forward(self, commands: mps.MTLCommandBuffer, images: Images) -> Images:
        mps.MPSImageBatchIncrementReadCount(images, 3)
        self.sources, descriptor = images, self.kernel.destination_image_descriptor([images[0]])
        results = mps.MPSTemporaryImage.default_allocator().image_batch(commands, descriptor, self.kernel, len(images))
        if self.state is None:
            self.state = self.kernel.result_state(images[0], None, results[0])
        self.statistics.encode_batch(commands, images, batch_normalization_state=self.state)
        self.kernel.encode_batch(commands, images, batch_normalization_state=self.state, destination_images=results)
        return results

    def backward(self, commands: mps.MTLCommandBuffer, gradients: Images) -> Images:
        mps.MPSImageBatchIncrementReadCount(gradients, 1)
        self.statistics_gradient.encode_batch(commands, gradients, self.sources, self.state)
        return self.gradient.encode_batch(commands, gradients, self.sources, self.state)

    def update(self, commands: mps.MTLCommandBuffer) -> None:
        self.kernel.reload_gamma_and_beta(commands, self.source.update_gamma_and_beta(commands, self.state))
        self.kernel.reload_mean_and_variance(commands, self.source.update_mean_and_variance(commands, self.state))


class KernelClassifier:
    """A sequence of layers, followed by a loss in training and by a softmax in inference."""

    def __init__(self, queue: mps.MTLCommandQueue, layers: list[Trainable], loss: mps.MPSCNNLossDescriptor) -> None:
        self.queue, self.layers = queue, layers
        self.loss, self.soft_max = mps.MPSCNNLoss(queue.device, loss), mps.MPSCNNSoftMax(queue.device)
        self.soft_max.destination_image_allocator = mps.MPSImage.default_allocator()  # the CPU cannot read a temporary

    def step(self, pixels: Floats, labels: mps.MPSCNNLossLabelsBatch) -> float:
        """Train on one batch. Returns the sum of the images' losses."""
        images: Images = mps.MPSImageBatch.from_numpy(self.queue.device, pixels)
        with mps.MPSCommandBuffer(self.queue) as commands:
            for layer in self.layers:
                images = layer.forward(commands, images)
            gradients: Images = self.loss.encode_batch(commands, images, labels=labels)
            for layer in reversed(self.layers):
                gradients = layer.backward(commands, gradients)
            mps.MPSImageBatchIncrementReadCount(gradients, -1)  # nothing reads the gradient of the input
            for layer in self.layers:
                layer.update(commands)
        return float(labels.loss_images().numpy().sum())

    def probabilities(self, pixels: Floats) -> Floats:
        images: Images = mps.MPSImageBatch.from_numpy(self.queue.device, pixels)
        with mps.MPSCommandBuffer(self.queue) as commands:
            for layer in self.layers:
                images = layer.predict(commands, images)
            probabilities = self.soft_max.encode_batch(commands, images)
        return probabilities.numpy()
