"""What all ready-made layers share: named float32 arrays, which live on the device if they are trained."""

import types
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._arguments import shown, wrong_type
from .._slots import Slot, array_slot, elements_slot
from ..errors import MPSStateError, MPSTypeError, MPSValueError
from ..matrix import MPSVector, MPSVectorDescriptor
from ..optimizer_base import MPSNNOptimizer
from ._stepper import Stepper, checked_optimizer

Floats = NDArray[np.float32]
Method = TypeVar("Method", bound=Callable[..., Any])


def as_floats(where: str, name: str, value: object, shape: tuple[int, ...] | None = None) -> Floats:
    """A float32 copy of real numbers, which must have any shape that is given."""
    try:
        values = np.asarray(value)
    except (ValueError, TypeError, RuntimeError):  # ragged lists, and tensors that refuse
        raise wrong_type(where, name, value, "an array of real numbers") from None
    if values.dtype.kind not in "fiu":
        raise wrong_type(where, name, value, "an array of real numbers")
    if shape is not None and values.shape != shape:
        is_permuted = sorted(values.shape) == sorted(shape)
        hint = ", and pympsnn.pytorch converts PyTorch's layouts" if is_permuted else ""
        raise MPSValueError(f"{where}: {name} has shape {values.shape}; it must be {shape}{hint}")
    return np.array(values, np.float32, order="C")


class _IfTrained:
    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method

    def __set_name__(self, owner: type, name: str) -> None:
        self._owner, self._name = owner, name

    def __get__(self, layer: "Layer | None", _: type | None = None) -> Any:
        if layer is None:
            return self._method
        if layer.optimizer is None:
            return getattr(super(self._owner, layer), self._name)
        return types.MethodType(self._method, layer)


def if_trained(update: Method) -> Method:
    """A fixed layer shows its protocol's default instead, so that a graph spends nothing on training it."""
    return cast(Method, _IfTrained(update))


class Layer:
    """The base of the ready-made layers."""

    def __init__(self) -> None:
        raise MPSTypeError("Layer cannot be made directly; use one of its subclasses")

    def _adopt(self, optimizer: MPSNNOptimizer | None, label: str | None) -> None:
        where = type(self).__name__
        if not isinstance(label, str | None):
            raise wrong_type(where, "label", label, "a string or None")
        self._label, self._is_unloaded = label, False
        self._optimizer = None if optimizer is None else checked_optimizer(where, optimizer)

    def _start(
        self,
        parameters: dict[str, Floats],
        optimizer: MPSNNOptimizer | None,
        label: str | None,
        statistics: dict[str, Floats] | None = None,
    ) -> None:
        self._adopt(optimizer, label)
        arrays = parameters | (statistics or {})
        self._shapes = {name: values.shape for name, values in arrays.items()}
        if optimizer is None:
            self._slots = {name: array_slot(values) for name, values in arrays.items()}
            return
        device = optimizer.device
        self._vectors = {name: MPSVector.from_numpy(device, values.ravel()) for name, values in arrays.items()}
        self._slots = self._slots_of(self._vectors.values())
        lengths = [values.size for values in parameters.values()]
        self._stepper = Stepper(optimizer, lambda: [MPSVector(device, MPSVectorDescriptor(n)) for n in lengths])

    def _slots_of(self, elements: Any) -> dict[str, Slot]:
        """For its values or for one of their moments, of which statistics have none."""
        pairs = zip(self._shapes.items(), elements, strict=False)
        return {name: elements_slot(vector, shape) for (name, shape), vector in pairs}

    @property
    def optimizer(self) -> MPSNNOptimizer | None:
        """The one that it was given, if any. A change of its learning rate applies from the next step on."""
        return self._optimizer

    def label(self) -> str | None:
        """Its name in messages."""
        return self._label

    def numpy(self) -> dict[str, Floats]:
        """A copy of each of its arrays, by name. Waits for the work that trains it."""
        return {name: self._read(name) for name in self._slots}

    def assign(self, **arrays: ArrayLike) -> None:
        """Replace some of the arrays that numpy() names. Graphs and kernels see them once you have them reload."""
        where = f"{type(self).__name__}.assign"
        if unknown := [name for name in arrays if name not in self._slots]:
            raise MPSTypeError(f"{where}: {unknown[0]} is unexpected; this layer has {', '.join(self._slots)}")
        checked = {name: as_floats(where, name, values, self._shapes[name]) for name, values in arrays.items()}
        for name in checked:
            self._read(name)  # unfinished training would overwrite the new values
        for name, values in checked.items():
            self._guarded(name).write(values)

    def checkpoint_parts(self) -> dict[str, object]:
        """What pympsnn.checkpoint keeps of it: its arrays, and any optimizer's moments, rate and count of steps."""
        parts: dict[str, object] = {name: self._guarded(name) for name in self._slots}
        if self._optimizer is not None:
            parts["optimizer"] = self._stepper.slot(type(self).__name__)
            parts |= {moment: self._slots_of(elements) for moment, elements in self._stepper.moments.items()}
        return parts

    def _read(self, name: str) -> Floats:
        values: Floats = self._slots[name].read()
        return values

    def _guarded(self, name: str) -> Slot:
        slot = self._slots[name]

        def write(values: Floats) -> None:
            slot.write(values)
            self._is_unloaded = True

        return slot._replace(write=write)

    def _require_loaded(self) -> None:
        """Gradients that were taken at the old values would quietly spoil the new ones."""
        if self._is_unloaded:
            name = "its values" if self._label is None else f"the values of {shown(self._label)}"
            raise MPSStateError(
                f"{type(self).__name__}: {name} have been replaced since they were loaded; "
                "call reload_from_data_sources() of the graph, or have the kernels reload from their data source"
            )

    def __repr__(self) -> str:
        label = "" if self._label is None else f" {self._label!r}"
        shapes = ", ".join(f"{name}={shape}" for name, shape in self._shapes.items())
        training = "fixed" if self._optimizer is None else f"trained by {type(self._optimizer).__name__}"
        return f"<{type(self).__name__}{label} {shapes}, {training}>"
