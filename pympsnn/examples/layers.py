"""Data sources for convolutions and batch normalizations, whose float32 values an optimizer may train on the device."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import pympsnn as mps

Floats = NDArray[np.float32]
Optimizer = mps.MPSNNOptimizerAdam | mps.MPSNNOptimizerStochasticGradientDescent
Format = mps.MPSImageFeatureChannelFormat
EPSILON, AVERAGE_STEP = 1e-5, 0.1  # PyTorch's eps and momentum


def _vectors(device: mps.MTLDevice, *arrays: Floats) -> list[mps.MPSVector]:
    return [mps.MPSVector.from_numpy(device, values.ravel()) for values in arrays]


def _moments(optimizer: Optimizer | None, vectors: list[mps.MPSVector]) -> dict[str, Any]:
    """The keywords of what the optimizer remembers between steps. Plain gradient descent has none."""
    if not isinstance(optimizer, mps.MPSNNOptimizerAdam):
        return {}
    return {
        name: [mps.MPSVector(optimizer.device, mps.MPSVectorDescriptor(vector.length)) for vector in vectors]
        for name in ("input_momentum_vectors", "input_velocity_vectors")
    }


class Convolution(mps.MPSCNNConvolutionDataSource):
    """Weights as (outputs, height, width, inputs), and any biases."""

    def __init__(
        self,
        device: mps.MTLDevice,
        name: str,
        weights: Floats,
        biases: Floats | None = None,
        *,
        stride: int = 1,
        format: Format,
        optimizer: Optimizer | None,
    ) -> None:
        self.name, self.shape, self.format, self.optimizer = name, weights.shape, format, optimizer
        outputs, height, width, inputs = weights.shape
        self.sizes = mps.MPSCNNConvolutionDescriptor(width, height, inputs, outputs)
        self.sizes.stride_in_pixels_x = self.sizes.stride_in_pixels_y = stride
        self.values = _vectors(device, weights, *([] if biases is None else [biases]))
        self.state = mps.MPSCNNConvolutionWeightsAndBiasesState(*(vector.data for vector in self.values))
        self.moments = _moments(optimizer, self.values)

    def data_type(self) -> mps.MPSDataType:
        return mps.MPSDataType.FLOAT32

    def kernel_weights_data_type(self) -> mps.MPSDataType:
        return mps.MPSDataType.FLOAT32 if self.format == Format.FLOAT32 else mps.MPSDataType.FLOAT16

    def descriptor(self) -> mps.MPSCNNConvolutionDescriptor:
        return self.sizes

    def weights(self) -> Floats:
        return self.values[0].numpy().reshape(self.shape)

    def bias_terms(self) -> Floats | None:
        return self.values[1].numpy() if self.values[1:] else None

    def label(self) -> str:
        return self.name

    def update(
        self,
        command_buffer: mps.MTLCommandBuffer,
        gradient_state: mps.MPSCNNConvolutionGradientState,
        source_state: mps.MPSCNNConvolutionWeightsAndBiasesState,
    ) -> mps.MPSCNNConvolutionWeightsAndBiasesState | None:
        if self.optimizer is None:
            return None
        # From our own copy: `source_state` may be rounded to half precision, which would swallow a small step.
        self.optimizer.encode(command_buffer, gradient_state, self.state, result_state=self.state, **self.moments)
        return self.state


class BatchNormalization(mps.MPSCNNBatchNormalizationDataSource):
    """Gamma and beta, and the running averages of the statistics, which MPS leaves to its user."""

    def __init__(
        self,
        device: mps.MTLDevice,
        name: str,
        gamma: Floats,
        beta: Floats,
        mean: Floats,
        variance: Floats,
        *,
        optimizer: Optimizer | None,
        epsilon: float = EPSILON,
    ) -> None:
        self.name, self.optimizer, self.added_to_variance = name, optimizer, epsilon
        self.values, self.averages = _vectors(device, gamma, beta), _vectors(device, mean, variance)
        self.state = mps.MPSCNNNormalizationGammaAndBetaState(*(vector.data for vector in self.values))
        self.moments = _moments(optimizer, self.values)
        # Given the batch's value as its gradient, this descent is `average -= step * (average - value)`.
        blend = mps.MPSNNOptimizerDescriptor(AVERAGE_STEP, -1, mps.MPSNNRegularizationType.L2, 1)
        self.averager = mps.MPSNNOptimizerStochasticGradientDescent(device, optimizer_descriptor=blend)

    def number_of_feature_channels(self) -> int:
        return self.values[0].length

    def gamma(self) -> Floats:
        return self.values[0].numpy()

    def beta(self) -> Floats:
        return self.values[1].numpy()

    def mean(self) -> Floats:
        return self.averages[0].numpy()

    def variance(self) -> Floats:
        return self.averages[1].numpy()

    def epsilon(self) -> float:
        return self.added_to_variance

    def label(self) -> str:
        return self.name

    def update_gamma_and_beta(
        self, command_buffer: mps.MTLCommandBuffer, batch_normalization_state: mps.MPSCNNBatchNormalizationState
    ) -> mps.MPSCNNNormalizationGammaAndBetaState | None:
        if self.optimizer is None:
            return None
        self.optimizer.encode(command_buffer, batch_normalization_state, result_state=self.state, **self.moments)
        return self.state

    def update_mean_and_variance(
        self, command_buffer: mps.MTLCommandBuffer, batch_normalization_state: mps.MPSCNNBatchNormalizationState
    ) -> None:
        """Returns nothing, since the graph that trains never reads the averages."""
        statistics = batch_normalization_state.mean(), batch_normalization_state.variance()
        for buffer, average in zip(statistics, self.averages, strict=True):
            assert buffer is not None
            value = mps.MPSVector(buffer, mps.MPSVectorDescriptor(average.length))
            self.averager.encode(command_buffer, value, average, result_values_vector=average)
