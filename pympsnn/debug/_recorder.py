"""Reading the gradients of a layer's parameters, from exported states or from a call of its update method."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._ffi.arguments import Array
from .._ffi.callbacks import context_of
from .._ffi.library import check, ffi, lib
from .._ffi.object import borrow
from .._nn.serialize import restore_source
from ..enums import MPSNNTrainingStyle
from ._ir import LayerData, Op


def parameter_gradients(forward: Op, states: Sequence[Any]) -> dict[str, Array]:
    """Return the gradient of each of the op's parameters, summed over a batch of its states."""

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


class GradientRecorder:
    """A data source that records the gradients passed to its update.

    It is shared only if the op's own data source is shared, so that it receives the same gradients.
    """

    STYLE = MPSNNTrainingStyle.UPDATE_DEVICE_CPU

    def __init__(self, where: str, op: Op, layer: LayerData) -> None:
        self._op = op
        self.gradients: dict[str, Array] = {}  # from the latest update
        if op.family == lib.MPSNN_FAMILY_CONVOLUTION:
            kind, update = "mpsnn_data_source_callbacks *", lib.pympsnn_update_on_cpu
        else:
            kind, update = "mpsnn_normalization_callbacks *", [lib.pympsnn_update_gamma_and_beta_on_cpu]
        self.data_source = restore_source(
            where, layer, ffi.new(kind, {"context": context_of(self), "update_on_cpu": update})
        )
        self.data_source._styles = frozenset([self.STYLE])
        if op.data_source and op.data_source._is_shared:
            check(lib.mpsnn_data_source_share(self.data_source._handle, 0, 0))

    def _update_on_cpu(self, *arguments: Any) -> None:
        """The callback of both a convolution and a normalization, whose arguments differ."""
        is_convolution = self._op.family == lib.MPSNN_FAMILY_CONVOLUTION
        handles = arguments[:1] if is_convolution else arguments[1][0 : arguments[2]]
        self.gradients = parameter_gradients(self._op, [borrow(handle) for handle in handles])
