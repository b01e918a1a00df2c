"""The ready-made layers in the form that the examples use: sized by their arrays, and with their vectors in reach."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import pympsnn as mps
from pympsnn import layers

Floats = NDArray[np.float32]
Optimizer = mps.MPSNNOptimizerAdam | mps.MPSNNOptimizerStochasticGradientDescent
Format = mps.MPSImageFeatureChannelFormat
EPSILON, AVERAGE_STEP = 1e-5, 0.1  # PyTorch's eps and momentum


class _Shown(layers.Layer):
    device: mps.MTLDevice
    _values: Any

    def vectors(self, *names: str) -> list[mps.MPSVector]:
        """A frozen layer has nothing on the device, so it gives copies."""
        if self.optimizer is None:
            return [mps.MPSVector.from_numpy(self.device, self._read(name).ravel()) for name in names]
        return [self._values.arrays[name] for name in names]


class Convolution(layers.Convolution, _Shown):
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
        outputs, height, width, inputs = weights.shape
        super().__init__(
            inputs,
            outputs,
            (height, width),
            stride=stride,
            weights=weights,
            biases=biases,
            optimizer=optimizer,
            half_precision=format != Format.FLOAT32,
            label=name,
        )
        self.device, self.name, self.shape, self.format = device, name, weights.shape, format
        self.sizes = super().descriptor()

    def descriptor(self) -> mps.MPSCNNConvolutionDescriptor:
        return self.sizes

    @property
    def values(self) -> list[mps.MPSVector]:
        return self.vectors(*self._shapes)

    @property
    def state(self) -> mps.MPSCNNConvolutionWeightsAndBiasesState:
        return mps.MPSCNNConvolutionWeightsAndBiasesState(*(vector.data for vector in self.values))


class BatchNormalization(layers.BatchNormalization, _Shown):
    """Gamma and beta, and the running averages of the statistics."""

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
        unbiased_variance: bool = False,
    ) -> None:
        super().__init__(
            len(gamma),
            gamma=gamma,
            beta=beta,
            mean=mean,
            variance=variance,
            epsilon=epsilon,
            momentum=AVERAGE_STEP,
            unbiased_variance=unbiased_variance,
            optimizer=optimizer,
            label=name,
        )
        self.device, self.name = device, name

    @property
    def values(self) -> list[mps.MPSVector]:
        return self.vectors("gamma", "beta")

    @property
    def averages(self) -> list[mps.MPSVector]:
        return self.vectors("mean", "variance")

    @property
    def state(self) -> mps.MPSCNNNormalizationGammaAndBetaState:
        return mps.MPSCNNNormalizationGammaAndBetaState(*(vector.data for vector in self.values))
