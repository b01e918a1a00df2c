"""The base class of the ready-made layers: named float32 arrays, checkpointing, copying and pickling."""

import abc
import copy
import math
import types
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._ffi.arguments import real, wrong_type
from .._ffi.callbacks import with_commits_paused
from .._ffi.members import is_library_class
from .._metal.commands import MTLCommandBuffer
from ..checkpoint._accessors import Accessor, array_spec
from ..errors import MPSAttributeError, MPSTypeError, MPSValueError
from ..optimizer_base import MPSNNOptimizer
from ._optimizer import LayerOptimizer, Tensors, checked_optimizer

Floats = NDArray[np.float32]
State = tuple[dict[str, Any], dict[str, Floats], list[Any]]  # a pickle's attributes, arrays and optimizer state
Result = TypeVar("Result")
Method = TypeVar("Method", bound=Callable[..., Any])

_FIRST_RELEASE_DEFAULTS = {"_trained": (), "_is_affine": True}  # attributes that its pickles lack


def as_floats(where: str, name: str, value: object, shape: tuple[int, ...] | None = None) -> Floats:
    """Return a float32 copy of an array of real numbers. If `shape` is given, the array must have that shape."""
    try:
        values = np.asarray(value)
    except (ValueError, TypeError, RuntimeError):  # a ragged list, or a tensor that needs detach() or cpu()
        raise wrong_type(where, name, value, "an array of real numbers") from None
    if values.dtype.kind not in "fiu":
        raise wrong_type(where, name, value, "an array of real numbers")
    if shape is not None and values.shape != shape:
        is_permuted = sorted(values.shape) == sorted(shape)
        hint = ", and pympsnn.pytorch converts PyTorch's layouts" if is_permuted else ""
        raise MPSValueError(f"{where}: {name} has shape {values.shape}; it must be {shape}{hint}")
    return np.array(values, np.float32, order="C")


_own_updates: set[object] = set()


def is_own_update(layer: "Layer", method: object) -> bool:
    """Whether this is the library's update of that layer, which a graph makes natively, and not an override."""
    return isinstance(method, types.MethodType) and method.__self__ is layer and method.__func__ in _own_updates


class _OnlyIf:
    def __init__(self, condition: str, method: Callable[..., Any]) -> None:
        self._condition, self._method = condition, method
        _own_updates.add(method)

    def __set_name__(self, owner: type, name: str) -> None:
        self._owner, self._name = owner, name

    def __get__(self, layer: "Layer | None", _: type | None = None) -> Any:
        if layer is None:
            return self._method
        if not getattr(layer, self._condition):
            return getattr(super(self._owner, layer), self._name)
        return types.MethodType(self._method, layer)


def only_if(condition: str) -> Callable[[Method], Method]:
    """Decorate an update method, so that a layer overrides the inherited one only if its `condition` attribute is true.

    A graph computes no weight gradients for a data source that does not override its update method.
    """
    wrap: Any = partial(_OnlyIf, condition)
    return cast("Callable[[Method], Method]", wrap)


def _flattened(parts: Mapping[str, Any]) -> Iterator[Accessor]:
    for part in parts.values():
        yield from [part] if isinstance(part, Accessor) else _flattened(part)


class Layer:
    """The base class of the ready-made layers. Copying or pickling a layer gives an independent layer."""

    _layer_optimizer: LayerOptimizer  # only in a layer that has an optimizer
    _not_copied: ClassVar[tuple[str, ...]]  # the attributes that a copy or a pickle creates again
    _shapes: dict[str, tuple[int, ...]]
    _weight_decay = 0.0
    _is_collected = False  # a Gradients takes the gradients in place of the optimizer

    if TYPE_CHECKING:
        # A dict of mixed layers has values of this class, so a type checker must accept the members of any
        # subclass, and match AnyLayer. Each concrete class declares `__getattr__` as None to be checked in full.
        def __getattr__(self, name: str) -> Any: ...

    def __init__(self) -> None:
        raise MPSTypeError("Layer cannot be made directly; use one of its subclasses")

    def _set_optimizer_and_label(self, optimizer: MPSNNOptimizer | None, label: str | None) -> None:
        where = type(self).__name__
        if not isinstance(label, str | None):
            raise wrong_type(where, "label", label, "a string or None")
        self._label = label
        self._optimizer = None if optimizer is None else checked_optimizer(where, optimizer)

    @abc.abstractmethod
    def _read(self, name: str) -> Floats:
        """Return a copy of one array."""

    @abc.abstractmethod
    def _write(self, arrays: dict[str, Floats]) -> None:
        """Replace the named arrays. The layer may keep the given arrays without copying them."""

    @abc.abstractmethod
    def _accessors_of(self, moments: Any) -> dict[str, Accessor]:
        """Return an accessor for each trained array's part of one optimizer moment."""

    @abc.abstractmethod
    def _allocate(self, arrays: dict[str, Floats]) -> None:
        """Create the attributes that `_not_copied` names, with these initial arrays."""

    @abc.abstractmethod
    def _trained_tensors(self) -> Tensors:
        """Return the vectors or matrices that the optimizer changes."""

    def _descend(self, commands: MTLCommandBuffer, gradients: Tensors) -> None:
        """Encode an optimizer step with a gradient for each trained tensor, unless a Gradients collects them."""
        where = f"{type(self).__name__}.update"
        self._layer_optimizer.step_tensors(where, commands, gradients, self._trained_tensors())

    @property
    def weight_decay(self) -> float:
        """Each step first multiplies the trained arrays by `1 - learning_rate * weight_decay`, as AdamW does."""
        return self._weight_decay

    @weight_decay.setter
    def weight_decay(self, value: float) -> None:
        where = type(self).__name__
        if not 0 <= (decay := real(where, "weight_decay", value)) < math.inf:
            raise MPSValueError(f"{where}: weight_decay is {value}; it must be finite, and at least 0")
        self._weight_decay = decay
        if self._optimizer:
            self._layer_optimizer.weight_decay = decay

    @property
    def optimizer(self) -> MPSNNOptimizer | None:
        """The layer's optimizer, or None if it is frozen. A new learning rate applies from the next step on."""
        return self._optimizer

    def label(self) -> str | None:
        """Return the layer's name in error messages."""
        return self._label

    def numpy(self) -> dict[str, Floats]:
        """Wait for the last committed training step, and return a copy of each array by name."""
        return self._atomically(lambda: {name: self._read(name) for name in self._shapes})

    def _atomically(self, function: Callable[[], Result]) -> Result:
        """Call the function while no other thread can commit a training step."""
        return function() if self._optimizer is None else with_commits_paused(function)

    def assign(self, **arrays: ArrayLike) -> None:
        """Replace some of the arrays that numpy() names. Graphs and kernels use them from their next encode."""
        where = f"{type(self).__name__}.assign"
        if unknown := [name for name in arrays if name not in self._shapes]:
            raise MPSTypeError(f"{where}: {unknown[0]} is unexpected; this layer has {', '.join(self._shapes)}")
        self._write({name: as_floats(where, name, values, self._shapes[name]) for name, values in arrays.items()})

    def checkpoint_parts(self) -> dict[str, object]:
        """Return what a checkpoint saves: the arrays, and any optimizer's moments, learning rate and step count."""
        return {name: self._accessor(name) for name in self._shapes} | self._optimizer_parts()

    def _accessor(self, name: str) -> Accessor:
        def write(values: ArrayLike) -> None:
            self._write({name: as_floats(type(self).__name__, name, values, self._shapes[name])})

        return Accessor(array_spec(np.dtype(np.float32), self._shapes[name]), partial(self._read, name), write)

    def _optimizer_parts(self) -> dict[str, object]:
        if not self._optimizer or not self._trained_tensors():
            return {}
        moments = {moment: self._accessors_of(elements) for moment, elements in self._layer_optimizer._moments.items()}
        return {"optimizer": self._layer_optimizer.accessor(type(self).__name__), **moments}

    def __getstate__(self) -> State:
        left_out = (*self._not_copied, "_is_collected")
        attributes = {name: value for name, value in vars(self).items() if name not in left_out}
        accessors = list(_flattened(self._optimizer_parts()))
        return self._atomically(lambda: (attributes, self.numpy(), [accessor.read() for accessor in accessors]))

    def __setstate__(self, state: State) -> None:
        if isinstance(state, dict):  # the first release pickled the attributes of a frozen layer
            state = (
                _FIRST_RELEASE_DEFAULTS | state,
                {name: accessor.read() for name, accessor in state["_slots"].items()},
                [],
            )
            del state[0]["_slots"]
        attributes, arrays, optimizer_state = state
        vars(self).update(attributes)
        self._allocate(arrays)
        if self._weight_decay:
            self.weight_decay = self._weight_decay
        for accessor, content in zip(_flattened(self._optimizer_parts()), optimizer_state, strict=True):
            accessor.write(content)

    def __copy__(self) -> Self:
        attributes, arrays, optimizer_state = self.__getstate__()
        own = {name: copy.copy(attributes[name]) for name in ("_optimizer", "_descriptor") if name in attributes}
        duplicate = type(self).__new__(type(self))
        duplicate.__setstate__((attributes | own, arrays, optimizer_state))
        return duplicate

    def __setattr__(self, name: str, value: object) -> None:
        # In PyTorch `layer.weight = …` changes the layer. Here it would do nothing, so it raises.
        kind = type(self)
        is_array = name in vars(self).get("_shapes", ()) and not callable(value)
        is_unknown = not hasattr(kind, name) and name not in self._not_copied
        if name[0] != "_" and is_library_class(kind) and (is_array or is_unknown):
            advice = f"call assign({name}=…)" if is_array else "give its settings and its optimizer when you make it"
            raise MPSAttributeError(f"{kind.__name__}: {name} cannot be set; {advice}")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        label = "" if self._label is None else f" {self._label!r}"
        shapes = ", ".join(f"{name}={shape}" for name, shape in self._shapes.items())
        training = "frozen" if self._optimizer is None else f"trained by {type(self._optimizer).__name__}"
        return f"<{type(self).__name__}{label} {shapes}, {training}>"
