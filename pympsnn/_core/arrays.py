"""NumPy arrays of images, as the C library takes them."""

import functools
from typing import Any

import numpy as np

from .._ffi.arguments import array
from .._ffi.library import ffi
from ..enums import MPSDataLayout
from .image_descriptor import FORMATS

_TO_PLANES = (0, 3, 1, 2)


@functools.lru_cache(256)
def array_type(shape: tuple[int, ...], strides: tuple[int, ...] | None, dtype: np.dtype[Any]) -> tuple[Any, bool]:
    """Return the mpsnn_array_type of an NHWC array, and whether its channels come first in memory.

    The type is None unless the array is dense in one of the two layouts. Strides of None mean that it is C-contiguous.
    """
    if len(shape) != 4 or 0 in shape or dtype not in FORMATS:
        return None, False
    count, height, width, channels = shape
    pixels = height * width
    layouts = {
        MPSDataLayout.HEIGHT_X_WIDTH_X_FEATURE_CHANNELS: (pixels * channels, width * channels, channels, 1),
        MPSDataLayout.FEATURE_CHANNELS_X_HEIGHT_X_WIDTH: (pixels * channels, width, 1, pixels),
    }
    for layout, steps in layouts.items():
        axes = zip(shape, strides or (), steps, strict=False)
        if all(size == 1 or stride == step * dtype.itemsize for size, stride, step in axes):
            kind = ffi.new("mpsnn_array_type *", (count, ((width, height, channels), FORMATS[dtype]), layout))
            return kind, layout == MPSDataLayout.FEATURE_CHANNELS_X_HEIGHT_X_WIDTH
    return None, False


def c_array(where: str, name: str, values: Any) -> tuple[Any, Any, int]:
    """Return the fields of an mpsnn_array, which keep its memory alive. Only an array with gaps is copied."""
    if type(values) is np.ndarray:
        kind, is_planar = array_type(values.shape, values.strides, values.dtype)
        if kind is not None:
            return kind, ffi.from_buffer(values.transpose(_TO_PLANES) if is_planar else values), values.nbytes
    return c_array(where, name, array(where, name, values, {4: "(batch, height, width, channels)"}, FORMATS))
