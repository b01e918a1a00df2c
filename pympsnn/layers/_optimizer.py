"""One layer's share of an optimizer: its moments and its step count."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from .._core.matrix import MPSMatrix, MPSVector
from .._core.state import MPSState
from .._ffi.arguments import EXPLICIT_ZERO, wrong_type
from .._ffi.library import check, ffi, lib
from .._ffi.object import NativeObject, Property, commands_handle
from .._metal.commands import MTLCommandBuffer
from ..checkpoint._accessors import OPTIMIZERS, Accessor, optimizer_accessor
from ..optimizer_base import MPSNNOptimizer
from ..optimizers import MPSNNOptimizerRMSProp, MPSNNOptimizerStochasticGradientDescent

Tensors = Sequence[MPSVector] | Sequence[MPSMatrix]


def checked_optimizer(where: str, optimizer: object) -> MPSNNOptimizer:
    if not isinstance(optimizer, OPTIMIZERS):
        raise wrong_type(where, "optimizer", optimizer, f"an {' or '.join(kind.__name__ for kind in OPTIMIZERS)}")
    return optimizer


def _moment_names(optimizer: MPSNNOptimizer) -> tuple[str, ...]:
    """The optimizer's moments, in the order that a trainer takes them."""
    if isinstance(optimizer, MPSNNOptimizerStochasticGradientDescent):
        return ("momentum",) if optimizer.momentum_scale else ()
    return ("sum_of_squares",) if isinstance(optimizer, MPSNNOptimizerRMSProp) else ("momentum", "velocity")


def _handles(objects: Sequence[NativeObject]) -> list[int]:
    return [each._handle for each in objects]


class LayerOptimizer(NativeObject):
    """A trainer of the C library. It follows a shared optimizer, but counts only this layer's steps."""

    time_step = Property(int, "The number of steps so far, if the optimizer is Adam.", writable=True)
    weight_decay = Property(float, "The decoupled weight decay.", writable=True)
    collected = Property(int, "A bit for each pair of arrays that the last collect() received.")

    def __init__(
        self, shared: MPSNNOptimizer, zeros: Callable[[], Tensors], momentum: float = 0, is_unbiased: bool = False
    ) -> None:
        """The last two arguments are for a batch normalization's running averages."""
        self._shared = shared
        self._moments = {name: zeros() for name in _moment_names(shared)}
        moments = ffi.new("mpsnn_handle[]", _handles([*itertools.chain(*self._moments.values())]))
        settings = shared._handle, moments, len(moments), momentum or EXPLICIT_ZERO, is_unbiased
        self._create(lib.mpsnn_trainer_create, [settings])

    def step_states(self, where: str, commands: MTLCommandBuffer, states: Sequence[MPSState], values: MPSState) -> None:
        """Encode the update of `values` from the states that a data source's update method gets."""
        given = commands_handle(where, commands), _handles(states), len(states), values._handle
        check(lib.mpsnn_trainer_update(self._handle, *given))

    def step_tensors(self, where: str, commands: MTLCommandBuffer, gradients: Tensors, values: Tensors) -> None:
        if len(gradients) != len(values):
            raise wrong_type(where, "gradients", gradients, f"a list of {len(values)}, like the weights")
        given = commands_handle(where, commands), _handles(gradients), _handles(values), len(values)
        check(lib.mpsnn_trainer_encode(self._handle, *given))

    def collect(self, totals: Tensors = (), averages: Tensors = (), scale: float = 1) -> None:
        """Send the gradients and the running averages to these tensors. A call without any ends that."""
        given = _handles(totals), len(totals), _handles(averages), len(averages)
        check(lib.mpsnn_trainer_collect(self._handle, *given, scale))

    def accessor(self, where: str) -> Accessor:
        """Access the shared optimizer's settings together with this layer's step count."""
        shared = optimizer_accessor(where, [self._shared])

        def read() -> Any:
            settings = shared.read()
            return settings | ({"time_step": self.time_step} if "time_step" in settings else {})

        def write(new: Any) -> None:
            for name in ("learning_rate", "apply_gradient_clipping"):
                setattr(self._shared, name, new[name])
            if "time_step" in new:
                self.time_step = new["time_step"]

        return Accessor(shared.spec, read, write)
