"""The normalization layers. Gamma is the learned scale, and beta is the learned shift."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from .._core.matrix import MPSVector
from .._core.state import MPSState
from .._ffi.arguments import boolean, instance, integer, real, wrong_type
from .._metal.commands import MTLCommandBuffer
from .._nn.normalization import (
    MPSCNNBatchNormalizationState,
    MPSCNNGroupNormalizationGradientState,
    MPSCNNInstanceNormalizationGradientState,
    MPSCNNNormalizationGammaAndBetaState,
    MPSCNNNormalizationMeanAndVarianceState,
)
from .._nn.normalization_source import (
    MPSCNNBatchNormalizationDataSource,
    MPSCNNGroupNormalizationDataSource,
    MPSCNNInstanceNormalizationDataSource,
)
from ..errors import MPSValueError
from ..optimizer_base import MPSNNOptimizer
from ._base import Floats, as_floats, only_if
from ._data_source import DataSourceLayer

EPSILON, MOMENTUM = 1e-5, 0.1  # PyTorch's defaults
_MAX_CHANNELS = 2**24  # bounds the allocation; a graph or a kernel checks the real limit when it loads the layer
_INITIAL = {"gamma": 1, "beta": 0, "mean": 0, "variance": 1}

PerImageState = MPSCNNInstanceNormalizationGradientState | MPSCNNGroupNormalizationGradientState


class _Normalization(DataSourceLayer):
    _getters = tuple(_INITIAL)
    _updates: ClassVar[tuple[str, ...]] = ("update_gamma_and_beta",)

    def _init_arrays(
        self,
        channels: int,
        epsilon: float,
        affine: bool,
        optimizer: MPSNNOptimizer | None,
        label: str | None,
        **given: ArrayLike | None,
    ) -> None:
        where = type(self).__name__
        self._channels = channels = integer(where, "channels", channels, 1, _MAX_CHANNELS)
        self._epsilon = real(where, "epsilon", epsilon)
        if not 0 <= self._epsilon < math.inf:
            raise MPSValueError(f"{where}: epsilon is {epsilon}; it must be finite, and at least 0")
        arrays = {
            name: as_floats(where, name, np.full(channels, _INITIAL[name]) if values is None else values, (channels,))
            for name, values in given.items()
        }
        self._is_affine = boolean(where, "affine", affine)
        self._init_layer(arrays, ("gamma", "beta") if self._is_affine else (), optimizer, label)

    def _make_states(self, vectors: dict[str, MPSVector]) -> tuple[MPSState, ...]:
        return (MPSCNNNormalizationGammaAndBetaState(vectors["gamma"].data, vectors["beta"].data),)

    def gamma(self) -> Floats:
        return self._read("gamma")

    def beta(self) -> Floats:
        return self._read("beta")

    def epsilon(self) -> float:
        return self._epsilon


class BatchNormalization(_Normalization, MPSCNNBatchNormalizationDataSource):
    """A batch normalization: gamma, beta, and running averages of the mean and the variance.

    A graph that trains the layer normalizes with the batch's statistics. Any other graph uses the running averages.
    """

    __getattr__: ClassVar[None]  # type: ignore[assignment, misc]
    _updates = ("update_gamma_and_beta", "update_mean_and_variance")

    def __init__(
        self,
        channels: int,
        *,
        gamma: ArrayLike | None = None,
        beta: ArrayLike | None = None,
        mean: ArrayLike | None = None,
        variance: ArrayLike | None = None,
        epsilon: float = EPSILON,
        momentum: float = MOMENTUM,
        unbiased_variance: bool = False,
        affine: bool = True,
        optimizer: MPSNNOptimizer | None = None,
        label: str | None = None,
    ) -> None:
        """Gamma and the variance default to ones, and beta and the mean to zeros.

        `momentum` is the weight of each new batch in the running averages. The running variance divides by N, or with
        `unbiased_variance` by N - 1, as in PyTorch. With `affine=False` gamma and beta are never trained, but a layer
        with an optimizer still updates the running averages.
        """
        where = type(self).__name__
        if not 0 <= real(where, "momentum", momentum) <= 1:
            raise MPSValueError(f"{where}: momentum is {momentum}; it must be from 0 to 1")
        self._momentum, self._is_unbiased = momentum, boolean(where, "unbiased_variance", unbiased_variance)
        self._init_arrays(
            channels, epsilon, affine, optimizer, label, gamma=gamma, beta=beta, mean=mean, variance=variance
        )

    def _averaging(self) -> tuple[float, bool]:
        return self._momentum, self._is_unbiased

    def _averages(self) -> list[MPSVector]:
        return [self._values.arrays[name] for name in ("mean", "variance")]

    def _make_states(self, vectors: dict[str, MPSVector]) -> tuple[MPSState, ...]:
        statistics = MPSCNNNormalizationMeanAndVarianceState(vectors["mean"].data, vectors["variance"].data)
        return *super()._make_states(vectors), statistics

    def number_of_feature_channels(self) -> int:
        return self._channels

    def mean(self) -> Floats:
        return self._read("mean")

    def variance(self) -> Floats:
        return self._read("variance")

    @only_if("_trained")
    def update_gamma_and_beta(
        self, command_buffer: MTLCommandBuffer, batch_normalization_state: MPSCNNBatchNormalizationState
    ) -> MPSCNNNormalizationGammaAndBetaState:
        """Encode an optimizer step, and return the state that will hold the new values.

        A graph does this by itself. With stand-alone kernels, call it yourself.
        """
        where, name = f"{type(self).__name__}.update_gamma_and_beta", "batch_normalization_state"
        found = instance(where, name, batch_normalization_state, MPSCNNBatchNormalizationState)
        state: MPSCNNNormalizationGammaAndBetaState = self._update("update_gamma_and_beta", command_buffer, [found])
        return state

    @only_if("_optimizer")
    def update_mean_and_variance(
        self, command_buffer: MTLCommandBuffer, batch_normalization_state: MPSCNNBatchNormalizationState
    ) -> MPSCNNNormalizationMeanAndVarianceState:
        """Encode an update of the running averages, and return the state that will hold them."""
        state = batch_normalization_state
        if not isinstance(state, MPSCNNBatchNormalizationState) or state.mean() is None:
            where = f"{type(self).__name__}.update_mean_and_variance"
            raise wrong_type(where, "batch_normalization_state", state, "a state that has a batch's statistics")
        new: MPSCNNNormalizationMeanAndVarianceState = self._update("update_mean_and_variance", command_buffer, [state])
        return new


class _PerImageNormalization(_Normalization):
    """Each image has its own gradient state, and a step takes their sum."""

    @property
    def number_of_feature_channels(self) -> int:
        return self._channels

    def _step(
        self, commands: MTLCommandBuffer, states: Sequence[PerImageState]
    ) -> MPSCNNNormalizationGammaAndBetaState:
        where = f"{type(self).__name__}.update_gamma_and_beta"
        if not isinstance(commands, MTLCommandBuffer):
            raise wrong_type(where, "command_buffer", commands, "an MTLCommandBuffer")
        if not (isinstance(states, Sequence) and states and all(isinstance(each, PerImageState) for each in states)):
            raise wrong_type(where, "the batch of states", states, "a sequence with each image's gradient state")
        state: MPSCNNNormalizationGammaAndBetaState = self._update("update_gamma_and_beta", commands, states)
        return state


class InstanceNormalization(_PerImageNormalization, MPSCNNInstanceNormalizationDataSource):
    """An instance normalization, which normalizes each channel of each image separately."""

    __getattr__: ClassVar[None]  # type: ignore[assignment, misc]

    def __init__(
        self,
        channels: int,
        *,
        gamma: ArrayLike | None = None,
        beta: ArrayLike | None = None,
        epsilon: float = EPSILON,
        affine: bool = True,
        optimizer: MPSNNOptimizer | None = None,
        label: str | None = None,
    ) -> None:
        """Gamma defaults to ones, and beta to zeros. With `affine=False` they are never trained."""
        self._init_arrays(channels, epsilon, affine, optimizer, label, gamma=gamma, beta=beta)

    @only_if("_trained")
    def update_gamma_and_beta(
        self,
        command_buffer: MTLCommandBuffer,
        instance_normalization_state_batch: Sequence[MPSCNNInstanceNormalizationGradientState],
    ) -> MPSCNNNormalizationGammaAndBetaState:
        """Encode a step with the sum of the images' gradients, and return the state that will hold the new values."""
        return self._step(command_buffer, instance_normalization_state_batch)


class GroupNormalization(_PerImageNormalization, MPSCNNGroupNormalizationDataSource):
    """A group normalization, which normalizes each group of channels of each image separately."""

    __getattr__: ClassVar[None]  # type: ignore[assignment, misc]

    def __init__(
        self,
        channels: int,
        *,
        groups: int,
        gamma: ArrayLike | None = None,
        beta: ArrayLike | None = None,
        epsilon: float = EPSILON,
        affine: bool = True,
        optimizer: MPSNNOptimizer | None = None,
        label: str | None = None,
    ) -> None:
        """Gamma defaults to ones and beta to zeros, one per channel. With `affine=False` they are never trained."""
        where = type(self).__name__
        self.number_of_groups = integer(where, "groups", groups, 1)
        if integer(where, "channels", channels) % groups:
            raise MPSValueError(f"{where}: groups is {groups}; it must divide the {channels} channels")
        self._init_arrays(channels, epsilon, affine, optimizer, label, gamma=gamma, beta=beta)

    @only_if("_trained")
    def update_gamma_and_beta(
        self,
        command_buffer: MTLCommandBuffer,
        group_normalization_state_batch: Sequence[MPSCNNGroupNormalizationGradientState],
    ) -> MPSCNNNormalizationGammaAndBetaState:
        """Encode a step with the sum of the images' gradients, and return the state that will hold the new values."""
        return self._step(command_buffer, group_normalization_state_batch)
