"""Padding policies that reproduce PyTorch's padding, which is a number of pixels on each side."""

from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

from .._core.image import MPSImage
from .._core.image_descriptor import MPSImageDescriptor
from .._core.kernel import MPSKernel
from .._core.state import MPSState
from .._ffi.arguments import boolean, sizes, wrong_type
from .._kernels.convolution import MPSCNNConvolution
from .._kernels.convolution_transpose import MPSCNNConvolutionTranspose
from .._kernels.pooling import MPSCNNPoolingAverage, MPSCNNPoolingMax
from .._kernels.unary import MPSCNNKernel
from .._nn.padding import MPSNNDefaultPadding, MPSNNPadding
from ..enums import MPSImageEdgeMode, MPSNNPaddingMethod
from ..errors import MPSUnsupportedError, MPSValueError
from ._torch import is_module

_WHERE = "pytorch.padding"
_METHODS = {
    "valid": MPSNNPaddingMethod.SIZE_VALID_ONLY | MPSNNPaddingMethod.ALIGN_TOP_LEFT,
    "same": MPSNNPaddingMethod.SIZE_SAME | MPSNNPaddingMethod.ADD_REMAINDER_TO_BOTTOM_RIGHT,
}


def _extent(taps: int, dilation: int) -> int:
    """The width of a dilated window, as in mpsnn_window_extent() of shim/backend/rules.h."""
    return (taps - 1) * dilation + 1


class _Axis(NamedTuple):
    source: int
    extent: int
    stride: int
    pad: int

    def offset(self, before: int) -> int:
        """Apple's offset is the first window's centre (mpsnn_window_centre()), for `before` pixels of padding."""
        return self.extent // 2 - before

    def count(self, rounds_up: bool) -> int:
        """The number of windows. With ceil_mode, PyTorch drops a window that would start beyond the source."""
        count = (self.source + 2 * self.pad - self.extent + rounds_up * (self.stride - 1)) // self.stride + 1
        return count - (rounds_up and (count - 1) * self.stride >= self.source + self.pad)

    def overhangs(self, count: int) -> bool:
        """Whether the last window reaches beyond the padding."""
        return (count - 1) * self.stride + self.extent > self.source + 2 * self.pad


class _Pixels(MPSNNPadding):
    """Pads by a number of pixels. Pickles name this class and its attributes, so those names must stay."""

    def __init__(self, pads: tuple[int, ...], extra: tuple[int, ...], rounds_up: bool, has_zeros: bool | None) -> None:
        # These are PyTorch's padding, output_padding, ceil_mode and count_include_pad.
        self._pads, self._extra, self._rounds_up, self._has_zeros = pads, extra, rounds_up, has_zeros

    def padding_method(self) -> MPSNNPaddingMethod:
        return MPSNNPaddingMethod.CUSTOM | MPSNNPaddingMethod.SIZE_SAME

    def label(self) -> str:
        options = {"output_padding": any(self._extra) and self._extra, "ceil_mode": self._rounds_up}
        shown = [f"{name}={value}" for name, value in options.items() if value]
        shown += [] if self._has_zeros is None else [f"count_include_pad={self._has_zeros}"]
        return f"{_WHERE}({', '.join([str(self._pads), *shown])})"

    __repr__ = label

    def destination_image_descriptor(
        self,
        source_images: Sequence[MPSImage],
        source_states: Sequence[MPSState] | None,
        for_kernel: MPSKernel,
        suggested_descriptor: MPSImageDescriptor,
    ) -> MPSImageDescriptor:
        kernel, source = for_kernel, source_images[0]
        if not isinstance(kernel, MPSCNNKernel):
            raise wrong_type(self.label(), "for_kernel", kernel, "a convolution or a pooling")
        extents = (
            _extent(kernel.kernel_height, kernel.dilation_rate_y),
            _extent(kernel.kernel_width, kernel.dilation_rate_x),
        )
        axes = (
            _Axis(source.height, extents[0], kernel.stride_in_pixels_y, self._pads[0]),
            _Axis(source.width, extents[1], kernel.stride_in_pixels_x, self._pads[1]),
        )
        if isinstance(kernel, MPSCNNConvolutionTranspose):
            height, width = self._set_transposed_window(kernel, axes)
        else:
            height, width = self._set_window(kernel, axes)
        if min(height, width) < 1:
            raise MPSValueError(
                f"{self.label()}: a source of {source.width}x{source.height} and a window of {extents[1]}x{extents[0]} "
                "leave no result; the source must be larger"
            )
        suggested_descriptor.height, suggested_descriptor.width = height, width
        return suggested_descriptor

    def _set_transposed_window(self, kernel: MPSCNNConvolutionTranspose, axes: Sequence[_Axis]) -> list[int]:
        # In the source with zeros inserted, the first window starts extent - 1 - pad pixels before the edge.
        (y, rest_y), (x, rest_x) = (divmod(a.offset(a.extent - 1 - a.pad), a.stride) for a in axes)
        kernel.offset = kernel.offset._replace(x=x, y=y)
        kernel.kernel_offset_x, kernel.kernel_offset_y = rest_x, rest_y
        return [(a.source - 1) * a.stride + a.extent - 2 * a.pad + n for a, n in zip(axes, self._extra, strict=True)]

    def _set_window(self, kernel: MPSCNNKernel, axes: Sequence[_Axis]) -> list[int]:
        if any(self._extra):
            raise MPSValueError(f"{self.label()}: it serves no transposed convolution; leave output_padding out")
        counts = [axis.count(self._rounds_up) for axis in axes]
        overhangs = any(map(_Axis.overhangs, axes, counts))
        is_dilated = kernel.dilation_rate_x > 1 or kernel.dilation_rate_y > 1
        if is_dilated and (overhangs or any(self._pads)) and not isinstance(kernel, MPSCNNConvolution):
            raise MPSUnsupportedError(
                f"{self.label()}: a dilated pooling would repeat the edge, where PyTorch ignores what lies beyond it; "
                "pad the source with a very low value instead"
            )
        has_zeros = True if self._has_zeros is None and isinstance(kernel, MPSCNNPoolingAverage) else self._has_zeros
        if overhangs and has_zeros and any(self._pads):
            raise MPSUnsupportedError(
                f"{self.label()}: the last window leaves the padding, and PyTorch would count only some of its zeros; "
                "use count_include_pad=False, or no ceil_mode"
            )
        if has_zeros is not None or isinstance(kernel, MPSCNNPoolingMax):
            kernel.edge_mode = MPSImageEdgeMode.ZERO if has_zeros and not overhangs else MPSImageEdgeMode.CLAMP
        y, x = (axis.offset(axis.pad) for axis in axes)
        kernel.offset = kernel.offset._replace(x=x, y=y)
        return counts


def padding(
    padding: int | Sequence[int] | str,
    *,
    output_padding: int | Sequence[int] = 0,
    ceil_mode: bool = False,
    count_include_pad: bool | None = None,
) -> MPSNNPadding:
    """Return the policy for a convolution, a transposed convolution or a pooling with these PyTorch arguments.

    `count_include_pad` applies only to average pooling, and defaults to True, as in PyTorch.
    """
    extra = sizes(_WHERE, "output_padding", output_padding, lowest=0)
    rounds_up = boolean(_WHERE, "ceil_mode", ceil_mode)
    has_zeros = None if count_include_pad is None else boolean(_WHERE, "count_include_pad", count_include_pad)
    if not isinstance(padding, str):
        return _Pixels(sizes(_WHERE, "padding", padding, lowest=0), extra, rounds_up, has_zeros)
    if padding not in _METHODS or any(extra) or rounds_up or has_zeros is not None:
        raise MPSValueError(f"{_WHERE}: padding is {padding!r}; it must be pixels, or 'same' or 'valid' by itself")
    return MPSNNDefaultPadding(_METHODS[padding])


def padding_of(module: Any) -> MPSNNPadding:
    """Return the padding policy for a Conv2d, ConvTranspose2d, MaxPool2d or AvgPool2d.

    If one of Apple's built-in policies matches PyTorch at every image size, that policy is returned, because it needs
    no callback and can be archived.
    """
    where = "pytorch.padding_of"
    if not is_module(module, "Conv2d", "ConvTranspose2d", "MaxPool2d", "AvgPool2d"):
        raise wrong_type(where, "module", module, "a Conv2d, ConvTranspose2d, MaxPool2d or AvgPool2d")
    is_unpadded = module.padding in ("valid", (0, 0))
    for name, default in (("padding_mode", "zeros"), ("divisor_override", None)):
        if (value := getattr(module, name, default)) != default and not (name == "padding_mode" and is_unpadded):
            raise MPSUnsupportedError(f"{where}: the module's {name} is {value!r}; it must be {default!r}")
    if isinstance(module.padding, str):
        return padding(module.padding)
    pads = sizes(where, "the module's padding", module.padding, lowest=0)
    if is_module(module, "MaxPool2d", "AvgPool2d"):
        if not any(pads) and not module.ceil_mode:
            return padding("valid")
        return padding(pads, ceil_mode=module.ceil_mode, count_include_pad=getattr(module, "count_include_pad", None))
    is_centred = [2 * pad + 1 for pad in pads] == list(map(_extent, module.kernel_size, module.dilation))
    if any(module.output_padding):
        return padding(pads, output_padding=module.output_padding)
    if not any(pads):
        return MPSNNDefaultPadding(MPSNNPaddingMethod.SIZE_FULL) if module.transposed else padding("valid")
    if is_centred and (module.transposed or max(module.stride) <= 2):
        return MPSNNDefaultPadding(MPSNNPaddingMethod.SIZE_SAME)
    return padding(pads)


class _Inexpressible(MPSNNPadding):
    """Stands for a padding_mode that MPS lacks. An encode raises unless the user has replaced this policy."""

    def __init__(self, mode: str) -> None:
        self._mode = mode

    def padding_method(self) -> MPSNNPaddingMethod:
        return MPSNNPaddingMethod.CUSTOM | MPSNNPaddingMethod.SIZE_SAME

    def destination_image_descriptor(self, *_: Any, **__: Any) -> NoReturn:
        raise MPSUnsupportedError(
            f"pytorch.layer_of: the module's padding_mode is {self._mode!r}, and a convolution pads with zeros; "
            "pad its source with an MPSNNPadNode, and set the convolution's policy to pytorch.padding('valid')"
        )


def default_padding_of(convolution: Any) -> MPSNNPadding:
    """The default policy for the layer that layer_of() makes from a Conv2d or a ConvTranspose2d."""
    try:
        return padding_of(convolution)
    except MPSUnsupportedError:
        return _Inexpressible(convolution.padding_mode)
