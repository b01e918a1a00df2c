"""Layers that train without a graph: each holds a kernel, its gradient kernel, and what passes between the two."""

from collections.abc import Sequence
from typing import Any, Protocol

import pympsnn as mps
from pympsnn import layers
from pympsnn.examples.layers import Floats

Images = Sequence[mps.MPSImage]


class KernelLayer:
    """A layer without weights. In training it reads its source twice, so a temporary needs one more read."""

    def __init__(self, kernel: mps.MPSCNNKernel, gradient: mps.MPSCNNGradientKernel) -> None:
        self.kernel, self.gradient = kernel, gradient
        self.sources: Images = ()
        self.states: Sequence[Any] = ()

    def predict(self, commands: mps.MTLCommandBuffer, images: Images) -> Images:
        return self.kernel.encode_batch(commands, images)

    def forward(self, commands: mps.MTLCommandBuffer, images: Images) -> Images:
        mps.MPSImageBatchIncrementReadCount(images, 1)
        self.sources = images
        results, self.states = self.kernel.encode_batch(commands, images, destination_state_is_temporary=False)
        return results

    def backward(self, commands: mps.MTLCommandBuffer, gradients: Images) -> Images:
        return self.gradient.encode_batch(commands, gradients, self.sources, self.states)

    def update(self, commands: mps.MTLCommandBuffer) -> None:
        pass


class Trainable(Protocol):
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
    """Its source's `update` steps from, and into, the weights in `weights`."""

    kernel: mps.MPSCNNConvolution
    gradient: mps.MPSCNNConvolutionGradient

    def __init__(
        self,
        device: mps.MTLDevice,
        source: mps.MPSCNNConvolutionDataSource,
        weights: mps.MPSCNNConvolutionWeightsAndBiasesState,
        padding: mps.MPSNNPaddingMethod | None,
    ) -> None:
        """Without a padding it is fully connected."""
        self.source, self.weights = source, weights
        if padding is None:
            super().__init__(mps.MPSCNNFullyConnected(device, source), mps.MPSCNNFullyConnectedGradient(device, source))
        else:
            super().__init__(mps.MPSCNNConvolution(device, source), mps.MPSCNNConvolutionGradient(device, source))
            self.kernel.padding = self.gradient.padding = mps.MPSNNDefaultPadding(padding)

    def update(self, commands: mps.MTLCommandBuffer) -> None:
        self.source.update(commands, self.states[0], self.weights)  # the batch shares one state
        self.kernel.reload_weights_and_biases(commands, self.weights)
        self.gradient.reload_weights_and_biases(commands, self.weights)


class BatchNormalization:
    """Four passes over one state. Each of them reads the source, and the last two read the gradient."""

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
    """Layers in a row, which end in a loss to train and in a softmax to predict."""

    def __init__(self, queue: mps.MTLCommandQueue, layers: list[Trainable], loss: mps.MPSCNNLossDescriptor) -> None:
        self.queue, self.layers = queue, layers
        self.loss, self.soft_max = mps.MPSCNNLoss(queue.device, loss), mps.MPSCNNSoftMax(queue.device)
        self.soft_max.destination_image_allocator = mps.MPSImage.default_allocator()  # the CPU reads it

    def step(self, pixels: Floats, labels: mps.MPSCNNLossLabelsBatch) -> float:
        """Learn from a batch. Returns the sum of its images' losses."""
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
