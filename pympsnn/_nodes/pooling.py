"""Pooling nodes. By default they keep SIZE_SAME padding, and never count a pixel beyond the edge as 0."""

from typing import Any, ClassVar

from .._ffi.arguments import integer
from .._ffi.library import ffi, lib
from .._ffi.object import NativeObject, Property
from .._nn.padding import MPSNNPadding, padding_value
from ..errors import MPSTypeError
from .base import MPSNNFilterNode, MPSNNGradientFilterNode
from .data_nodes import MPSNNGradientStateNode, MPSNNImageNode

_FIELDS = (
    "kernel_width",
    "kernel_height",
    "stride_in_pixels_x",
    "stride_in_pixels_y",
    "dilation_rate_x",
    "dilation_rate_y",
)


def window_of(where: str, sizes: tuple[object, ...]) -> list[int]:
    """An mpsnn_window. `sizes` are those of _FIELDS, with or without the dilation."""
    return [integer(where, name, size) for name, size in zip(_FIELDS, (*sizes, 1, 1), strict=False)]


def _create(node: Any, source: int, sizes: tuple[object, ...], gradient: Any = ffi.NULL) -> None:
    if node._kind is None:
        NativeObject.__init__(node)
    window = window_of(node._name, sizes)
    node._create(lib.mpsnn_pooling_node_create, node._kind, source, ffi.new("mpsnn_window *", window), gradient)


def _sizes(where: str, short: dict[str, int | None], long: tuple[int | None, ...]) -> tuple[object, ...]:
    """The long form's sizes. In the short form, whatever is left out equals filter_size."""
    if all(value is None for value in short.values()):
        return long
    if any(value is not None for value in long):
        raise MPSTypeError(
            f"{where}: two forms are mixed; give ({', '.join(short)}) or ({', '.join(_FIELDS[: len(long)])})"
        )
    size = integer(where, "filter_size", short["filter_size"], lowest=1)
    each = [size if value is None else integer(where, name, value, lowest=1) for name, value in short.items()]
    return tuple(value for value in each for _ in "xy")


class _Window:
    _repr_names: ClassVar[tuple[str, ...]] = _FIELDS[:4]

    kernel_width = Property(int, "Pixels across the window.")
    kernel_height = Property(int, "Pixels down the window.")
    stride_in_pixels_x = Property(int, "Source pixels between two results, across.")
    stride_in_pixels_y = Property(int, "Source pixels between two results, down.")


class _Dilation:
    _repr_names: ClassVar[tuple[str, ...]] = _FIELDS[4:]

    dilation_rate_x = Property(int, "Source pixels between two taps, across.")
    dilation_rate_y = Property(int, "Source pixels between two taps, down.")


class MPSCNNPoolingNode(_Window, MPSNNFilterNode):
    """Reduces each window of each channel to one value. Its subclasses say how."""

    def __init__(
        self,
        source: MPSNNImageNode,
        filter_size: int | None = None,
        stride: int | None = None,
        *,
        kernel_width: int | None = None,
        kernel_height: int | None = None,
        stride_in_pixels_x: int | None = None,
        stride_in_pixels_y: int | None = None,
    ) -> None:
        """Give a square's size, whose stride defaults to that size, or all four sizes.

        Mirrors ``initWithSource:filterSize:stride:`` and the shorter and longer forms.
        """
        long = (kernel_width, kernel_height, stride_in_pixels_x, stride_in_pixels_y)
        _create(
            self,
            self._source(source),
            _sizes(self._name, {"filter_size": filter_size, "stride": stride}, long),
        )


class MPSCNNPoolingMaxNode(MPSCNNPoolingNode):
    """The largest value of each window."""


class MPSCNNPoolingAverageNode(MPSCNNPoolingNode):
    """The mean of the pixels of each window that lie inside the image."""


class MPSCNNPoolingL2NormNode(MPSCNNPoolingNode):
    """The root of the sum of squares of each window, with edge pixels repeated."""


class MPSCNNDilatedPoolingMaxNode(_Dilation, MPSNNFilterNode):
    """The largest value of each window, whose taps are spread out."""

    def __init__(
        self,
        source: MPSNNImageNode,
        filter_size: int | None = None,
        stride: int | None = None,
        dilation_rate: int | None = None,
        *,
        kernel_width: int | None = None,
        kernel_height: int | None = None,
        stride_in_pixels_x: int | None = None,
        stride_in_pixels_y: int | None = None,
        dilation_rate_x: int | None = None,
        dilation_rate_y: int | None = None,
    ) -> None:
        """Give a square's size, whose stride and dilation default to that size, or all six sizes.

        Mirrors ``initWithSource:filterSize:stride:dilationRate:`` and the shorter and longer forms.
        """
        short = {"filter_size": filter_size, "stride": stride, "dilation_rate": dilation_rate}
        long = (
            kernel_width,
            kernel_height,
            stride_in_pixels_x,
            stride_in_pixels_y,
            dilation_rate_x,
            dilation_rate_y,
        )
        _create(self, self._source(source), _sizes(self._name, short, long))


class MPSCNNPoolingGradientNode(_Window, MPSNNGradientFilterNode):
    """The gradient of a pooling node."""

    def __init__(
        self,
        source_gradient: MPSNNImageNode,
        source_image: MPSNNImageNode,
        gradient_state: MPSNNGradientStateNode,
        kernel_width: int,
        kernel_height: int,
        stride_in_pixels_x: int,
        stride_in_pixels_y: int,
        padding_policy: MPSNNPadding | None = None,
    ) -> None:
        """The sizes must be the forward node's, whose padding is used whatever the policy.

        Mirrors ``initWithSourceGradient:sourceImage:gradientState:kernelWidth:…:paddingPolicy:``.
        """
        if padding_policy is not None:
            padding_value(self._name, "padding_policy", padding_policy)
        source, inputs = self._gradient_inputs(source_gradient, source_image, gradient_state)
        _create(self, source, (kernel_width, kernel_height, stride_in_pixels_x, stride_in_pixels_y), inputs)


class MPSCNNPoolingMaxGradientNode(MPSCNNPoolingGradientNode):
    """Gives each window's gradient to its maximum. Which of several equal ones gets it is up to the device."""


class MPSCNNPoolingAverageGradientNode(MPSCNNPoolingGradientNode):
    """The gradient of average pooling."""


class MPSCNNPoolingL2NormGradientNode(MPSCNNPoolingGradientNode):
    """The gradient of L2 pooling."""


class MPSCNNDilatedPoolingMaxGradientNode(_Dilation, MPSCNNPoolingGradientNode):
    """The gradient of dilated max pooling."""

    def __init__(
        self,
        source_gradient: MPSNNImageNode,
        source_image: MPSNNImageNode,
        gradient_state: MPSNNGradientStateNode,
        kernel_width: int,
        kernel_height: int,
        stride_in_pixels_x: int,
        stride_in_pixels_y: int,
        dilation_rate_x: int,
        dilation_rate_y: int,
    ) -> None:
        """The sizes must be the forward node's.

        Mirrors ``initWithSourceGradient:sourceImage:gradientState:kernelWidth:…:dilationRateY:``.
        """
        source, inputs = self._gradient_inputs(source_gradient, source_image, gradient_state)
        sizes = (
            kernel_width,
            kernel_height,
            stride_in_pixels_x,
            stride_in_pixels_y,
            dilation_rate_x,
            dilation_rate_y,
        )
        _create(self, source, sizes, inputs)
