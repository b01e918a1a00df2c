"""Recognizing PyTorch's objects without importing torch. A caller who has such an object has imported it."""

import sys
from typing import Any

from ..errors import MPSUnsupportedError, MPSValueError
from ..layers._base import Floats, as_floats


def is_module(value: object, *kinds: str) -> bool:
    nn = sys.modules.get("torch.nn")
    return nn is not None and isinstance(value, tuple(getattr(nn, kind) for kind in kinds))


def floats_of(where: str, name: str, value: Any, *axes: str) -> Floats:
    """Return a float32 copy of an array, or of a tensor on any device. `axes` names the required axes, if any."""
    values = as_floats(where, name, value.detach().cpu().float().numpy() if hasattr(value, "detach") else value)
    if not values.size or (axes and values.ndim != len(axes)):
        raise MPSValueError(f"{where}: {name} has shape {values.shape}; it must be ({', '.join(axes)}), and not empty")
    return values


def no_gru(where: str) -> MPSUnsupportedError:
    return MPSUnsupportedError(
        f"{where}: a GRU cannot be converted, because PyTorch's resets after the recurrent matmul, r * (U h + b), and "
        "Apple's before it, U (r * h), so no weights make them agree; train it here, or use an LSTM"
    )
