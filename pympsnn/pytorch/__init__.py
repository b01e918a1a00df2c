"""Converts weights and padding between PyTorch and pympsnn, without importing torch. See docs/pytorch.md."""

from ._layouts import (
    convolution_from_torch,
    convolution_to_torch,
    linear_from_torch,
    linear_to_torch,
    transposed_from_torch,
    transposed_to_torch,
)
from ._modules import layer_of, load_state_dict, state_dict
from ._padding import padding, padding_of
from ._recurrent import recurrent_from_torch, recurrent_to_torch

__all__ = [
    "convolution_from_torch",
    "convolution_to_torch",
    "layer_of",
    "linear_from_torch",
    "linear_to_torch",
    "load_state_dict",
    "padding",
    "padding_of",
    "recurrent_from_torch",
    "recurrent_to_torch",
    "state_dict",
    "transposed_from_torch",
    "transposed_to_torch",
]
