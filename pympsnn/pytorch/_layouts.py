"""Weight layout conversions. Each function takes an array or a tensor, and returns a float32 copy."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from .._ffi.arguments import integer, items, sizes
from ..errors import MPSValueError
from ..layers._base import Floats
from ._torch import floats_of

_MPS_AXES = ("outputs", "height", "width", "inputs")


def convolution_from_torch(weight: ArrayLike) -> Floats:
    """Convert a Conv2d's (outputs, inputs, height, width) to (outputs, height, width, inputs), for any groups."""
    torch_values = floats_of("pytorch.convolution_from_torch", "weight", weight, "outputs", "inputs", "height", "width")
    return np.ascontiguousarray(torch_values.transpose(0, 2, 3, 1))


def convolution_to_torch(weights: ArrayLike) -> Floats:
    """The inverse of convolution_from_torch(). Depthwise weights may lack the last axis."""
    where = "pytorch.convolution_to_torch"
    mps_values = floats_of(where, "weights", weights)
    mps_values = mps_values[..., None] if mps_values.ndim == 3 else floats_of(where, "weights", mps_values, *_MPS_AXES)
    return mps_values.transpose(0, 3, 1, 2).copy()


def _swap_and_flip(where: str, values: Floats, groups: int) -> Floats:
    """Swap the two channel axes within each group, and flip the window. The function is its own inverse."""
    first, second, height, width = values.shape
    if first % integer(where, "groups", groups, 1):
        raise MPSValueError(f"{where}: groups is {groups}; it must divide the first axis, of {first}")
    grouped = values.reshape(groups, -1, second, height, width)[..., ::-1, ::-1]
    return grouped.swapaxes(1, 2).reshape(groups * second, -1, height, width)


def transposed_from_torch(weight: ArrayLike, groups: int = 1) -> Floats:
    """Flip a ConvTranspose2d's (inputs, outputs, height, width), and convert to (outputs, height, width, inputs)."""
    where = "pytorch.transposed_from_torch"
    torch_values = floats_of(where, "weight", weight, "inputs", "outputs", "height", "width")
    return convolution_from_torch(_swap_and_flip(where, torch_values, groups))


def transposed_to_torch(weights: ArrayLike, groups: int = 1) -> Floats:
    """The inverse of transposed_from_torch()."""
    where = "pytorch.transposed_to_torch"
    return _swap_and_flip(where, convolution_to_torch(floats_of(where, "weights", weights, *_MPS_AXES)), groups).copy()


def linear_from_torch(weight: ArrayLike, source_shape: Sequence[int] | None = None) -> Floats:
    """Convert a Linear's (outputs, inputs). After a flatten, pass the flattened image's (height, width, channels).

    PyTorch flattens channels first, so with `source_shape` the result is reordered to (outputs, height, width,
    channels).
    """
    where = "pytorch.linear_from_torch"
    torch_values = floats_of(where, "weight", weight, "outputs", "inputs")
    if source_shape is None:
        return torch_values
    given = items(where, "source_shape", source_shape, "(height, width, channels)")
    shape = height, width, channels = sizes(where, "source_shape", given, ("height", "width", "channels"))
    if math.prod(shape) != torch_values.shape[1]:
        raise MPSValueError(
            f"{where}: source_shape is {shape}; it must have the weight's {torch_values.shape[1]} inputs"
        )
    return convolution_from_torch(torch_values.reshape(-1, channels, height, width))


def linear_to_torch(weights: ArrayLike) -> Floats:
    """The inverse of linear_from_torch(), for weights with two axes or four."""
    where = "pytorch.linear_to_torch"
    mps_values = floats_of(where, "weights", weights)
    if mps_values.ndim == 2:
        return mps_values
    return convolution_to_torch(floats_of(where, "weights", mps_values, *_MPS_AXES)).reshape(len(mps_values), -1)
