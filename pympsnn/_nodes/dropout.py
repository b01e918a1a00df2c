"""Dropout nodes."""

import os

from .._core.image import Size
from .._ffi.arguments import integer, integers, real
from .._ffi.library import lib
from .._ffi.object import NativeObject, Property, get_uint
from ..structs import MTLSize
from .base import MPSNNFilterNode, MPSNNGradientFilterNode
from .data_nodes import MPSNNGradientStateNode, MPSNNImageNode


class DropoutProperties(NativeObject):
    _repr_names = ("keep_probability",)

    keep_probability = Property(float, "The probability of keeping a value. PyTorch's p is 1 minus this.")
    seed = Property(int, "The seed of the random masks.")

    @property
    def mask_stride_in_pixels(self) -> MTLSize:
        """For width, height and channels: 1, or 0 to share the mask along that axis. (0, 0, 1) is Dropout2d.

        Mirrors ``maskStrideInPixels``.
        """
        axes = (
            lib.MPSNN_PROPERTY_MASK_STRIDE_X,
            lib.MPSNN_PROPERTY_MASK_STRIDE_Y,
            lib.MPSNN_PROPERTY_MASK_STRIDE_CHANNELS,
        )
        return MTLSize(*(get_uint(self._handle, axis) for axis in axes))

    def _dropout(self, keep: object, seed: object, stride: object) -> object:
        """Return the fields of an mpsnn_dropout."""
        return (
            real(self._name, "keep_probability", keep),
            integer(self._name, "seed", seed),
            integers(self._name, "mask_stride_in_pixels", stride, MTLSize),
        )


class _Dropout(DropoutProperties):
    pass


class MPSCNNDropoutNode(_Dropout, MPSNNFilterNode):
    """Zeroes random values, and scales the rest by 1 / keep_probability.

    There is no eval mode: the node always drops values, so leave it out of a graph for inference.
    """

    def __init__(
        self,
        source: MPSNNImageNode,
        keep_probability: float = 0.5,
        seed: int | None = None,
        mask_stride_in_pixels: Size = (1, 1, 1),
    ) -> None:
        """The seed is random unless given. Mirrors ``initWithSource:keepProbability:seed:maskStrideInPixels:``."""
        chosen = int.from_bytes(os.urandom(4)) if seed is None else seed
        self._make_node({"source": source}, {"dropout": self._dropout(keep_probability, chosen, mask_stride_in_pixels)})


class MPSCNNDropoutGradientNode(_Dropout, MPSNNGradientFilterNode):
    """Applies the forward node's mask to the gradient."""

    def __init__(
        self,
        source_gradient: MPSNNImageNode,
        source_image: MPSNNImageNode,
        gradient_state: MPSNNGradientStateNode,
        keep_probability: float,
        seed: int,
        mask_stride_in_pixels: Size,
    ) -> None:
        """The probability and the strides must be the forward node's.

        Mirrors ``initWithSourceGradient:sourceImage:gradientState:keepProbability:seed:maskStrideInPixels:``.
        """
        parameters = {"dropout": self._dropout(keep_probability, seed, mask_stride_in_pixels)}
        self._make_gradient(source_gradient, source_image, gradient_state, parameters)
