"""The data sources of batch, instance and group normalization, and how the C library reads one."""

import abc
from collections.abc import Sequence
from sys import getrefcount
from typing import Any

from .._core.batches import state_batch
from .._ffi.arguments import FLT_MIN, Bytes, fill_floats, instance, integer, leading, real
from .._ffi.callbacks import overrides, route_callback
from .._ffi.library import ffi, lib
from .._ffi.object import borrow, keep, lent
from .._ffi.protocols import RequiredProperty, UserProtocol, answer, missing
from .._metal.commands import MTLCommandBuffer
from .normalization import (
    MPSCNNBatchNormalizationState,
    MPSCNNGroupNormalizationGradientState,
    MPSCNNInstanceNormalizationGradientState,
    MPSCNNNormalizationGammaAndBetaState,
    MPSCNNNormalizationMeanAndVarianceState,
)
from .source_bridge import SourceBridge, bridge_of, commands_of


class _NormalizationSource:
    def gamma(self) -> Bytes | None:
        """Return a float32 scale for each channel, or None for ones. Mirrors ``gamma``."""
        return None

    def beta(self) -> Bytes | None:
        """Return a float32 shift for each channel, or None for zeros. Mirrors ``beta``."""
        return None

    def epsilon(self) -> float:
        """Return what is added to the variance: by default 1.2e-38, where PyTorch uses 1e-5. Mirrors ``epsilon``."""
        return FLT_MIN

    def label(self) -> str | None:
        """Return a name for error messages, used if the node has no label. Mirrors ``label``."""
        return None


class _Loadable:
    def load(self) -> bool:
        """Prepare the data. Returning False makes the call that needs the data fail. Mirrors ``load``."""
        return True

    def purge(self) -> None:
        """Called after each load(), once the data has been copied. Mirrors ``purge``."""


class MPSCNNBatchNormalizationDataSource(_NormalizationSource, _Loadable, UserProtocol, abc.ABC):
    """Supplies a batch normalization's parameters and stored statistics, and updates them. Subclass it.

    Unlike in PyTorch, nothing keeps running statistics for you. Do that in update_mean_and_variance() or its CPU
    version, or use pympsnn.layers.BatchNormalization.
    """

    def number_of_feature_channels(self) -> int:
        """The number of channels. Set it or override it. Mirrors ``numberOfFeatureChannels``."""
        raise missing(self, "number_of_feature_channels")

    def mean(self) -> Bytes | None:
        """Return the stored float32 mean of each channel, or None for zeros. Mirrors ``mean``."""
        return None

    def variance(self) -> Bytes | None:
        """Return the stored float32 variance of each channel, or None for ones. Mirrors ``variance``."""
        return None

    def update_gamma_and_beta(
        self, command_buffer: MTLCommandBuffer, batch_normalization_state: MPSCNNBatchNormalizationState
    ) -> MPSCNNNormalizationGammaAndBetaState | None:
        """Encode an optimizer step. Return the state that will hold the new values, or None to keep the old ones.

        This is called during the graph's encode, before anything is computed.
        Mirrors ``updateGammaAndBetaWithCommandBuffer:batchNormalizationState:``.
        """
        return None

    def update_mean_and_variance(
        self, command_buffer: MTLCommandBuffer, batch_normalization_state: MPSCNNBatchNormalizationState
    ) -> MPSCNNNormalizationMeanAndVarianceState | None:
        """Like update_gamma_and_beta(), but for the stored statistics. It is called right after that method.

        Mirrors ``updateMeanAndVarianceWithCommandBuffer:batchNormalizationState:``.
        """
        return None

    def update_gamma_and_beta_on_cpu(self, batch_normalization_state: MPSCNNBatchNormalizationState) -> bool:
        """With UPDATE_DEVICE_CPU: update your values after the batch has run, and return True to have them loaded.

        Mirrors ``updateGammaAndBetaWithBatchNormalizationState:``.
        """
        return False

    def update_mean_and_variance_on_cpu(self, batch_normalization_state: MPSCNNBatchNormalizationState) -> bool:
        """Like update_gamma_and_beta_on_cpu(), but for the stored statistics.

        Mirrors ``updateMeanAndVarianceWithBatchNormalizationState:``.
        """
        return False


class MPSCNNInstanceNormalizationDataSource(_NormalizationSource, _Loadable, UserProtocol, abc.ABC):
    """Supplies an instance normalization's gamma and beta, and updates them during training. Subclass it."""

    number_of_feature_channels: Any = RequiredProperty(int, "The number of channels.")

    def update_gamma_and_beta(
        self,
        command_buffer: MTLCommandBuffer,
        instance_normalization_state_batch: Sequence[MPSCNNInstanceNormalizationGradientState],
    ) -> MPSCNNNormalizationGammaAndBetaState | None:
        """Encode an optimizer step. Return the state that will hold the new values, or None to keep the old ones.

        Each image has its own gradients, which you must sum.
        Mirrors ``updateGammaAndBetaWithCommandBuffer:instanceNormalizationStateBatch:``.
        """
        return None

    def update_gamma_and_beta_on_cpu(
        self, instance_normalization_state_batch: Sequence[MPSCNNInstanceNormalizationGradientState]
    ) -> bool:
        """With UPDATE_DEVICE_CPU: update your values after the batch has run, and return True to have them loaded.

        Mirrors ``updateGammaAndBetaWithInstanceNormalizationStateBatch:``.
        """
        return False


class MPSCNNGroupNormalizationDataSource(_NormalizationSource, UserProtocol, abc.ABC):
    """Supplies a group normalization's gamma and beta, and updates them. Subclass it. Apple gives it no load()."""

    number_of_feature_channels: Any = RequiredProperty(int, "The number of channels.")
    number_of_groups = RequiredProperty(int, "How many equal groups the channels form.")

    def update_gamma_and_beta(
        self,
        command_buffer: MTLCommandBuffer,
        group_normalization_state_batch: Sequence[MPSCNNGroupNormalizationGradientState],
    ) -> MPSCNNNormalizationGammaAndBetaState | None:
        """Encode an optimizer step. Return the state that will hold the new values, or None to keep the old ones.

        Each image has its own gradients, which you must sum.
        Mirrors ``updateGammaAndBetaWithCommandBuffer:groupNormalizationStateBatch:``.
        """
        return None

    def update_gamma_and_beta_on_cpu(
        self, group_normalization_state_batch: Sequence[MPSCNNGroupNormalizationGradientState]
    ) -> bool:
        """With UPDATE_DEVICE_CPU: update your values after the batch has run, and return True to have them loaded.

        Mirrors ``updateGammaAndBetaWithGroupNormalizationStateBatch:``.
        """
        return False


# The update methods, in the order of the C library's callback arrays, and the class that each returns.
_UPDATES = {
    "update_gamma_and_beta": "MPSCNNNormalizationGammaAndBetaState",
    "update_mean_and_variance": "MPSCNNNormalizationMeanAndVarianceState",
}


class NormalizationBridge(SourceBridge):
    """The bridge to the data source of a batch, instance or group normalization."""

    def __init__(self, source: object, protocol: type) -> None:
        self._is_batch = protocol is MPSCNNBatchNormalizationDataSource
        self._is_group = protocol is MPSCNNGroupNormalizationDataSource
        self._has_load, self._protocol = not self._is_group, protocol
        callbacks = {"load": lib.pympsnn_load_normalization}
        for suffix in ("", "_on_cpu"):
            methods = [name + suffix for name in _UPDATES]
            own = {name for name in methods if hasattr(protocol, name) and overrides(source, protocol, name)}
            if own:
                functions = [getattr(lib, f"pympsnn_{name}") if name in own else ffi.NULL for name in methods]
                callbacks[f"update{suffix}"] = functions
        self._create_source(source, lib.mpsnn_normalization_source_create, "mpsnn_normalization_callbacks", callbacks)

    def _recipe(self) -> tuple[str, object]:
        return "normalization", self._protocol

    def _fill(self, struct: Any) -> object:
        source, where = self._source, self._where
        struct.channels = integer(where, "number_of_feature_channels", answer(source, "number_of_feature_channels"))
        if self._is_group:
            struct.groups = integer(where, "number_of_groups", answer(source, "number_of_groups"))
        struct.epsilon = real(where, "epsilon()", answer(source, "epsilon"))
        names = ("gamma", "beta", "mean", "variance") if self._is_batch else ("gamma", "beta")
        arrays = {name: leading(answer(source, name), 4 * struct.channels) for name in names}
        return [fill_floats(where, f"{name}()", values, getattr(struct, name)) for name, values in arrays.items()]

    def _states(self, states: Any, count: int) -> object:
        if self._is_batch:
            return borrow(states[0], MPSCNNBatchNormalizationState)
        return state_batch([borrow(state) for state in states[0:count]])

    def _update(self, method: str, commands: int, states: Any, count: int, result: Any) -> None:
        given: Any = lent(states[0], MPSCNNBatchNormalizationState) if self._is_batch else self._states(states, count)
        unshared = object()
        try:
            state = getattr(self._source, method)(commands_of(commands), given)
            result[0] = self._result_handle(method, state, _UPDATES[method])
        finally:
            if self._is_batch and getrefcount(given) > getrefcount(unshared):
                keep(given)

    def _update_on_cpu(self, method: str, states: Any, count: int, succeeded: Any) -> None:
        succeeded[0] = self._succeeded(method, getattr(self._source, method)(self._states(states, count)))


def normalization_bridge_to(where: str, source: object, protocol: type) -> NormalizationBridge:
    checked: object = instance(where, "data_source", source, protocol)
    return bridge_of(checked, lambda: NormalizationBridge(checked, protocol))


route_callback("pympsnn_load_normalization", "a data source", "_load")
for _method in _UPDATES:
    route_callback(f"pympsnn_{_method}", "a data source", "_update", _method)
    route_callback(f"pympsnn_{_method}_on_cpu", "a data source", "_update_on_cpu", f"{_method}_on_cpu")
