"""Checking the arrays and numbers that a user gives."""

import math
import numbers
import reprlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

import pympsnn as mps

from ._lowering.program import Array, Shape


def shown(value: object) -> str:
    return f"{reprlib.repr(value)} ({type(value).__name__})"


def as_array(where: str, name: str, value: Any) -> Array:
    """Take a NumPy array, a PyTorch tensor on any device, or nested lists."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = (value.float() if value.is_floating_point() else value).numpy()
    wanted = "an array of real numbers"
    try:
        array = np.asarray(value)
        if array.dtype == object and hasattr(value, "to_numpy"):  # a table whose columns differ in type
            array = array.astype(np.float32)
    except (ValueError, TypeError) as error:
        array, wanted = np.array(None), f"{wanted}, whose rows all have one shape ({error})"
    if array.dtype.kind not in "biuf":
        raise mps.MPSTypeError(f"{where}: {name} is {shown(value)}; it must be {wanted}")
    return array


def as_batch(where: str, name: str, value: Any) -> Array:
    if (array := as_array(where, name, value)).ndim == 0 or array.size == 0:
        raise mps.MPSValueError(f"{where}: {name} has the shape {array.shape}; it must be (samples, …), and not empty")
    return array


def require_finite(where: str, name: str, samples: Array | Sequence[Array]) -> None:
    for part in [samples] if isinstance(samples, np.ndarray) else samples:
        if part.dtype.kind == "f" and np.count_nonzero(np.isfinite(part)) < part.size:
            index = next(i for i, sample in enumerate(samples) if not np.isfinite(sample).all())
            raise mps.MPSValueError(f"{where}: {name} has NaN or infinity in sample {index}; its values must be finite")


def several(where: str, name: str, value: Any, count: int, what: str) -> list[Any]:
    """One value stands alone, and more come in a tuple or a list."""
    if count == 1:
        return [*value] if isinstance(value, tuple) and len(value) == 1 and np.ndim(value[0]) else [value]
    if not isinstance(value, tuple | list) or len(value) != count:
        found = f"has {len(value)} entries" if isinstance(value, tuple | list) else f"is a {type(value).__name__}"
        raise mps.MPSValueError(f"{where}: {name} {found}; it must be a tuple of {count}, one for each {what}")
    return list(value)


def whole_number(where: str, name: str, value: Any, lowest: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise mps.MPSTypeError(f"{where}: {name} is {shown(value)}; it must be an integer")
    if int(value) < lowest:
        raise mps.MPSValueError(f"{where}: {name} is {value}; it must be at least {lowest}")
    return int(value)


def amount(where: str, name: str, value: Any, highest: float = math.inf) -> float:
    value = value.item() if getattr(value, "shape", None) == () else value
    if not isinstance(value, (float, numbers.Real)):
        raise mps.MPSTypeError(f"{where}: {name} is {shown(value)}; it must be a number")
    if not (0 <= float(value) <= highest and math.isfinite(value)):
        wanted = "finite, and at least 0" if highest == math.inf else f"from 0 to {highest}"
        raise mps.MPSValueError(f"{where}: {name} is {value}; it must be {wanted}")
    return float(value)


def _first(names: Sequence[str]) -> str:
    return ", ".join(map(str, names[:3])) + (f" and {len(names) - 3} more" if names[3:] else "")


def checked_state(
    where: str, state: Mapping[str, Any], shapes: Mapping[str, Shape], optional: Collection[str] = ()
) -> dict[str, Array]:
    """Return a state dict's arrays, if it has exactly these keys and shapes."""
    if not isinstance(state, Mapping):
        raise mps.MPSTypeError(f"{where}: state is {shown(state)}; it must be a dict, as from state_dict()")
    missing = [key for key in shapes if key not in state and key not in optional]
    extra = [key for key in state if key not in shapes]
    if missing or extra:
        faults = [f"lacks {_first(missing)}"] * bool(missing) + [f"has the unknown {_first(extra)}"] * bool(extra)
        raise mps.MPSValueError(f"{where}: state {' and '.join(faults)}; it must have the keys of state_dict()")
    arrays = {key: as_array(where, key, values) for key, values in state.items()}
    for key, values in arrays.items():
        if values.shape != shapes[key]:
            raise mps.MPSValueError(f"{where}: {key} has the shape {values.shape}; it must be {shapes[key]}")
    return arrays
