"""The order of the weights on either side. Each function takes an array or a tensor, and returns a float32 copy."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from .._ffi.arguments import integer, items, sizes
from ..errors import MPSValueError
from ..layers._base import Floats
from ._torch import floats_of

_OURS = ("outputs", "height", "width", "inputs")


def convolution_from_torch(weight: ArrayLike) -> Floats:
    """From a Conv2d's (outputs, inputs, height, width) to (outputs, height, width, inputs), whatever its groups."""
    theirs = floats_of("pytorch.convolution_from_torch", "weight", weight, "outputs", "inputs", "height", "width")
    return np.ascontiguousarray(theirs.transpose(0, 2, 3, 1))


def convolution_to_torch(weights: ArrayLike) -> Floats:
    """The other way. Depthwise weights may lack the last axis."""
    where = "pytorch.convolution_to_torch"
    ours = floats_of(where, "weights", weights)
    ours = ours[..., None] if ours.ndim == 3 else floats_of(where, "weights", ours, *_OURS)
    return ours.transpose(0, 3, 1, 2).copy()


def _turned(where: str, values: Floats, groups: int) -> Floats:
    """Exchange the two channel axes within each group, and flip the window. Its own inverse."""
    first, second, height, width = values.shape
    if first % integer(where, "groups", groups, 1):
        raise MPSValueError(f"{where}: groups is {groups}; it must divide the first axis, of {first}")
    grouped = values.reshape(groups, -1, second, height, width)[..., ::-1, ::-1]
    return grouped.swapaxes(1, 2).reshape(groups * second, -1, height, width)


def transposed_from_torch(weight: ArrayLike, groups: int = 1) -> Floats:
    """From a ConvTranspose2d's (inputs, outputs, height, width) to (outputs, height, width, inputs), flipped."""
    where = "pytorch.transposed_from_torch"
    theirs = floats_of(where, "weight", weight, "inputs", "outputs", "height", "width")
    return convolution_from_torch(_turned(where, theirs, groups))


def transposed_to_torch(weights: ArrayLike, groups: int = 1) -> Floats:
    """The other way."""
    where = "pytorch.transposed_to_torch"
    return _turned(where, convolution_to_torch(floats_of(where, "weights", weights, *_OURS)), groups).copy()


def linear_from_torch(weight: ArrayLike, source_shape: Sequence[int] | None = None) -> Floats:
    """A Linear's (outputs, inputs). After a flatten, give our (height, width, channels) of the flattened image.

    PyTorch flattens channels first, so the result is then reordered, as (outputs, height, width, channels).
    """
    where = "pytorch.linear_from_torch"
    theirs = floats_of(where, "weight", weight, "outputs", "inputs")
    if source_shape is None:
        return theirs
    given = items(where, "source_shape", source_shape, "(height, width, channels)")
    shape = height, width, channels = sizes(where, "source_shape", given, ("height", "width", "channels"))
    if math.prod(shape) != theirs.shape[1]:
        raise MPSValueError(f"{where}: source_shape is {shape}; it must have the weight's {theirs.shape[1]} inputs")
    return convolution_from_torch(theirs.reshape(-1, channels, height, width))


def linear_to_torch(weights: ArrayLike) -> Floats:
    """The other way, from either shape."""
    where = "pytorch.linear_to_torch"
    ours = floats_of(where, "weights", weights)
    if ours.ndim == 2:
        return ours
    return convolution_to_torch(floats_of(where, "weights", ours, *_OURS)).reshape(len(ours), -1)
