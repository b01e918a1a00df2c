"""Arithmetic and comparison nodes. An axis of size 1, or with a stride of 0, is repeated to fit the other source."""

import math
from collections.abc import Sequence
from typing import ClassVar, overload

from .._ffi.arguments import bind, boolean, wrong_type
from .._ffi.library import lib
from .._ffi.object import Property, handle_of
from ..enums import MPSNNComparisonType
from ..errors import MPSValueError
from .base import MPSNNFilterNode, MPSNNGradientFilterNode, named_images
from .data_nodes import MPSNNBinaryGradientStateNode, MPSNNImageNode

DEFAULTS = {
    "primary_scale": 1,
    "secondary_scale": 1,
    "minimum_value": -math.inf,
    "maximum_value": math.inf,
    "primary_stride": (1, 1, 1),
    "secondary_stride": (1, 1, 1),
}


class MPSNNArithmeticGradientStateNode(MPSNNBinaryGradientStateNode):
    """What an arithmetic node leaves for its two gradient nodes."""


class ArithmeticProperties:
    """What arithmetic nodes and kernels share with their gradients."""

    primary_scale = Property(float, "A factor on the left source.", writable=True)
    secondary_scale = Property(float, "A factor on the right source.", writable=True)
    bias = Property(float, "What is added to the result.", writable=True)
    secondary_stride_in_feature_channels = Property(
        int, "1, or 0 to repeat the right source's first channel.", writable=True
    )
    minimum_value = Property(float, "The result's lower bound, which gradients ignore.", writable=True)
    maximum_value = Property(float, "The result's upper bound, which gradients ignore.", writable=True)


class _Arithmetic(ArithmeticProperties):
    secondary_stride_in_pixels_x = Property(int, "1, or 0 to repeat the right source's first column.", writable=True)
    secondary_stride_in_pixels_y = Property(int, "1, or 0 to repeat the right source's first row.", writable=True)


class MPSNNArithmeticGradientNode(_Arithmetic, MPSNNGradientFilterNode):
    """The gradient for one source of an arithmetic node, summed over the axes on which that source is repeated."""

    _repr_names = ("is_secondary_source_filter",)

    is_secondary_source_filter = Property(bool, "Whether it is for the right source.", id=lib.MPSNN_PROPERTY_OPERAND)

    @overload
    def __init__(
        self,
        source_gradient: MPSNNImageNode,
        source_image: MPSNNImageNode,
        gradient_state: MPSNNBinaryGradientStateNode,
        is_secondary_source_filter: bool,
    ) -> None: ...
    @overload
    def __init__(
        self,
        gradient_images: Sequence[MPSNNImageNode],
        forward_filter: MPSNNFilterNode,
        is_secondary_source_filter: bool,
    ) -> None: ...
    def __init__(self, *args: object, **kwargs: object) -> None:
        """Takes the incoming gradient and either source of the forward node, whose settings it starts with.

        Mirrors ``initWithSourceGradient:sourceImage:gradientState:isSecondarySourceFilter:`` and
        ``initWithGradientImages:forwardFilter:isSecondarySourceFilter:``.
        """
        where, side = self._name, "is_secondary_source_filter"
        state: object
        if "gradient_images" in kwargs or (args and isinstance(args[0], Sequence)):
            listed, forward, is_secondary = bind(
                where, args, ("gradient_images", "forward_filter", side), kwargs
            ).values()
            images = named_images(where, "gradient_images", listed)
            state = forward.result_state if isinstance(forward, MPSNNBinaryArithmeticNode) else None
            if state is None:
                raise wrong_type(where, "forward_filter", forward, "an addition, subtraction or multiplication node")
        else:
            images = bind(where, args, ("source_gradient", "source_image", "gradient_state", side), kwargs)
            state, is_secondary = images.pop("gradient_state"), images.pop(side)
        handle = handle_of(where, "gradient_state", state, "MPSNNBinaryGradientStateNode")
        self._make_node(
            images,
            self._forward_parameters(state, {"arithmetic": DEFAULTS}),
            state=handle,
            operand=boolean(where, side, is_secondary),
        )


class MPSNNAdditionGradientNode(MPSNNArithmeticGradientNode):
    """The gradient for one term of a sum."""


class MPSNNSubtractionGradientNode(MPSNNArithmeticGradientNode):
    """The gradient for one side of a difference."""


class MPSNNMultiplicationGradientNode(MPSNNArithmeticGradientNode):
    """The gradient for one factor of a product."""


class MPSNNBinaryArithmeticNode(_Arithmetic, MPSNNFilterNode):
    """Scales two sources, combines them, adds the bias and clamps. Its subclasses say how it combines them."""

    _gradient: ClassVar[type[MPSNNArithmeticGradientNode] | None] = None

    primary_stride_in_pixels_x = Property(int, "1, or 0 to repeat the left source's first column.", writable=True)
    primary_stride_in_pixels_y = Property(int, "1, or 0 to repeat the left source's first row.", writable=True)
    primary_stride_in_feature_channels = Property(
        int, "1, or 0 to repeat the left source's first channel.", writable=True
    )

    @overload
    def __init__(self, sources: Sequence[MPSNNImageNode]) -> None: ...
    @overload
    def __init__(self, left_source: MPSNNImageNode, right_source: MPSNNImageNode) -> None: ...
    def __init__(self, *args: object, **kwargs: object) -> None:
        """Mirrors ``initWithSources:`` and ``initWithLeftSource:rightSource:``."""
        where = self._name
        if "sources" in kwargs or (args and isinstance(args[0], Sequence)):
            images = named_images(where, "sources", bind(where, args, ("sources",), kwargs)["sources"])
        else:
            images = bind(where, args, ("left_source", "right_source"), kwargs)
        self._make_node(images, {"arithmetic": DEFAULTS})

    def gradient_class(self) -> type[MPSNNArithmeticGradientNode]:
        """The class of the two nodes that gradient_filters() makes. Mirrors ``gradientClass``."""
        if self._gradient is None:
            raise MPSValueError(f"{self._name} has no gradient node; only sums, differences and products have one")
        return self._gradient


class MPSNNAdditionNode(MPSNNBinaryArithmeticNode):
    """`left + right`."""

    _gradient = MPSNNAdditionGradientNode


class MPSNNSubtractionNode(MPSNNBinaryArithmeticNode):
    """`left - right`."""

    _gradient = MPSNNSubtractionGradientNode


class MPSNNMultiplicationNode(MPSNNBinaryArithmeticNode):
    """`left * right`."""

    _gradient = MPSNNMultiplicationGradientNode


class MPSNNDivisionNode(MPSNNBinaryArithmeticNode):
    """`left / right`. It has no gradient."""


class MPSNNComparisonNode(MPSNNBinaryArithmeticNode):
    """1 where the comparison holds and else 0, whatever the scales and the bias. It has no gradient."""

    _repr_names = ("comparison_type",)

    comparison_type = Property(MPSNNComparisonType, "Which comparison it is; at first EQUAL.", writable=True)
