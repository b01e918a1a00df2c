"""The base class of the layers that are data sources. All their graphs and kernels share one set of values."""

import abc
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

from .._core.matrix import MPSVector, MPSVectorDescriptor
from .._core.state import MPSState
from .._ffi.library import check, lib
from .._ffi.members import is_library_class
from .._metal.commands import MTLCommandBuffer
from .._nn.source_bridge import SharedSource
from ..checkpoint._accessors import Accessor, matrix_accessor
from ..optimizer_base import MPSNNOptimizer
from ._base import Floats, Layer, is_own_update
from ._optimizer import LayerOptimizer


class Values(NamedTuple):
    """A frozen layer has NumPy arrays. A trained layer has MPSVectors, and states that wrap the vectors' buffers."""

    arrays: dict[str, Any]
    states: tuple[Any, ...] = ()

    def handles(self) -> tuple[int, int]:
        first, second, *_ = *(state._handle for state in self.states), 0, 0
        return first, second


class DataSourceLayer(Layer, SharedSource):
    _not_copied: ClassVar[tuple[str, ...]] = ("_values", "_layer_optimizer", "_bridge")
    _getters: ClassVar[tuple[str, ...]]  # the data source methods that return the arrays
    _updates: ClassVar[tuple[str, ...]]  # the update method of each pair of arrays

    def _init_layer(
        self, arrays: dict[str, Floats], trained: tuple[str, ...], optimizer: MPSNNOptimizer | None, label: str | None
    ) -> None:
        """`trained` names the arrays that the optimizer changes."""
        self._set_optimizer_and_label(optimizer, label)
        self._shapes = {name: values.shape for name, values in arrays.items()}
        self._trained = () if optimizer is None else trained
        self._allocate(arrays)

    def _allocate(self, arrays: dict[str, Floats]) -> None:
        self._values = Values({})
        self._write(arrays)
        if optimizer := self._optimizer:
            lengths = [MPSVectorDescriptor(arrays[name].size) for name in self._trained]
            self._layer_optimizer = LayerOptimizer(
                optimizer, lambda: [MPSVector(optimizer.device, each) for each in lengths], *self._averaging()
            )

    def _averaging(self) -> tuple[float, bool]:
        """Return the momentum of the running averages, and whether their variance is unbiased."""
        return 0, False

    @abc.abstractmethod
    def _make_states(self, vectors: dict[str, MPSVector]) -> tuple[MPSState, ...]:
        """Wrap the vectors in the states that the update methods return."""

    def _trained_tensors(self) -> list[MPSVector]:
        return [self._values.arrays[name] for name in self._trained]

    def _update(self, method: str, commands: MTLCommandBuffer, states: Sequence[MPSState]) -> Any:
        """Do what a graph does without calling Python, and return the state that will hold the new values."""
        values = self._values.states[self._updates.index(method)]
        self._layer_optimizer.step_states(f"{type(self).__name__}.{method}", commands, states, values)
        return values

    def _did_share(self, handle: int) -> None:
        if self._optimizer:
            pairs = sum(is_own_update(self, getattr(self, name)) << pair for pair, name in enumerate(self._updates))
            check(lib.mpsnn_data_source_train(handle, self._layer_optimizer._handle, pairs))

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        if name in self._updates and (bridge := self._bridge and self._bridge()):
            self._did_share(bridge._handle)

    def _read(self, name: str) -> Floats:
        stored = self._values.arrays[name]
        values: Floats = stored.numpy().reshape(self._shapes[name]) if self._optimizer else stored.copy()
        return values

    def _write(self, arrays: dict[str, Floats]) -> None:
        # The new values get new memory. Encoded work keeps the old memory, so there is no need to wait for it.
        if self._optimizer is None:
            values = Values(self._values.arrays | arrays)
        else:
            device = self._optimizer.device
            new = {name: MPSVector.from_numpy(device, each.ravel()) for name, each in arrays.items()}
            values = Values(self._values.arrays | new, self._make_states(self._values.arrays | new))
        bridge, (first, second) = self._bridge and self._bridge(), values.handles()
        handle = bridge._handle if bridge else 0
        # No Python function is called between the next two updates, so Ctrl-C cannot leave only one of them done.
        self._values = values
        if handle:
            check(lib.mpsnn_data_source_share(handle, first, second))

    def _shared_states(self) -> tuple[int, int] | None:
        # A subclass that overrides a getter may return other values than its vectors hold, so it cannot share them.
        overriding = (kind for kind in type(self).__mro__ if any(name in vars(kind) for name in self._getters))
        return self._values.handles() if self._optimizer is None or all(map(is_library_class, overriding)) else None

    def _accessors_of(self, moments: Any) -> dict[str, Accessor]:
        pairs = zip(self._trained, moments, strict=True)
        return {name: matrix_accessor(vector, self._shapes[name]) for name, vector in pairs}
