"""A data source that several nodes of a replica share, and that records the gradients which its update is given."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._ffi.arguments import Array
from .._ffi.callbacks import context_of
from .._ffi.library import check, ffi, lib
from .._ffi.object import borrow
from .._nn.serialize import restore_source
from ..enums import MPSNNTrainingStyle
from ._network import Layer, Step


def parameter_gradients(forward: Step, states: Sequence[Any]) -> dict[str, Array]:
    """The sums over a batch of the states of a step."""

    def gradient(name: str) -> Array:
        if forward.family == lib.MPSNN_FAMILY_CONVOLUTION:
            buffers = [getattr(states[0], f"gradient_for_{name}")]
        elif forward.kind == lib.MPSNN_NORMALIZATION_BATCH:
            buffers = [getattr(states[0], f"gradient_for_{name}")()]
        else:
            buffers = [getattr(state, f"gradient_for_{name}") for state in states]
        total: Array = np.sum([buffer.numpy() for buffer in buffers], 0)
        return total

    return {name: gradient(name) for name in forward.parameters()}


class Probe:
    """It is shared if the step's own source is, so its update gets what that source's would."""

    STYLE = MPSNNTrainingStyle.UPDATE_DEVICE_CPU

    def __init__(self, where: str, step: Step, layer: Layer) -> None:
        self._step = step
        self.gradients: dict[str, Array] = {}  # of the latest update
        if step.family == lib.MPSNN_FAMILY_CONVOLUTION:
            kind, update = "mpsnn_data_source_callbacks *", lib.pympsnn_update_on_cpu
        else:
            kind, update = "mpsnn_normalization_callbacks *", [lib.pympsnn_update_gamma_and_beta_on_cpu]
        self.source = restore_source(
            where, layer, ffi.new(kind, {"context": context_of(self), "update_on_cpu": update})
        )
        self.source._styles = frozenset([self.STYLE])
        if step.source and step.source._is_shared:
            check(lib.mpsnn_data_source_share(self.source._handle, 0, 0))

    def _update_on_cpu(self, *arguments: Any) -> None:
        """It takes the arguments of a convolution's bridge, or those of a normalization's."""
        is_convolution = self._step.family == lib.MPSNN_FAMILY_CONVOLUTION
        handles = arguments[:1] if is_convolution else arguments[1][0 : arguments[2]]
        self.gradients = parameter_gradients(self._step, [borrow(handle) for handle in handles])
