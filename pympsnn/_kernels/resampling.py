"""Kernels that resample an image: upsampling, resizing, cropping and grid sampling."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from .._ffi.arguments import boolean, copy_to_numpy, fields, integer, items, real
from .._ffi.library import ffi, lib
from .._ffi.object import Property
from .._metal.device import MTLDevice
from .._nodes.resampling import UpsamplingProperties, upsampling_of
from ..structs import MPSOrigin, MPSRegion, MPSSize
from .base import ImageKernel, ParameterProperty
from .binary import MPSCNNBinaryKernel
from .gradient import MPSCNNGradientKernel
from .unary import MPSCNNKernel

Region = MPSRegion | tuple[tuple[float, float, float], tuple[float, float, float]]


class _Upsampling(UpsamplingProperties, ImageKernel):
    def __init__(self, device: MTLDevice, integer_scale_factor_x: int = 1, integer_scale_factor_y: int = 1) -> None:
        """Mirrors ``initWithDevice:integerScaleFactorX:integerScaleFactorY:``."""
        self._make_kernel(device, upsampling_of(self._name, integer_scale_factor_x, integer_scale_factor_y, False))


class MPSCNNUpsampling(_Upsampling, MPSCNNKernel):
    """The base of the kernels that enlarge an image by integer factors."""

    align_corners = Property(bool, "Whether the corner pixels coincide, like PyTorch's align_corners=True.")


class MPSCNNUpsamplingNearest(MPSCNNUpsampling):
    """Nearest-neighbour upsampling, which repeats each pixel."""


class MPSCNNUpsamplingBilinear(MPSCNNUpsampling):
    """Bilinear upsampling. Result pixel `i` samples position `i / factor`, unless the corners are aligned."""

    def __init__(
        self, device: MTLDevice, integer_scale_factor_x: int, integer_scale_factor_y: int, align_corners: bool = False
    ) -> None:
        """Mirrors ``initWithDevice:integerScaleFactorX:integerScaleFactorY:alignCorners:`` and the shorter overload."""
        self._make_kernel(
            device, upsampling_of(self._name, integer_scale_factor_x, integer_scale_factor_y, align_corners)
        )


class MPSCNNUpsamplingGradient(_Upsampling, MPSCNNGradientKernel):
    """The base of the upsampling gradients. The factors must match the forward kernel's."""


class MPSCNNUpsamplingNearestGradient(MPSCNNUpsamplingGradient):
    """The gradient of nearest-neighbour upsampling: the sum over each block."""


class MPSCNNUpsamplingBilinearGradient(MPSCNNUpsamplingGradient):
    """The gradient of bilinear upsampling."""


class _Resize(MPSCNNKernel):
    _repr_names: ClassVar[tuple[str, ...]] = ("resize_width", "resize_height")

    resize_width = ParameterProperty[int](lambda node: node.parameters.resize.width, "The width of the result.")
    resize_height = ParameterProperty[int](lambda node: node.parameters.resize.height, "The height of the result.")

    def _resize(self, width: object, height: object, align_corners: object = False) -> dict[str, object]:
        size = integer(self._name, "resize_width", width), integer(self._name, "resize_height", height)
        return {"resize": (*size, boolean(self._name, "align_corners", align_corners))}


class MPSNNResizeBilinear(_Resize):
    """Resizes an image to any size, sampling as MPSCNNUpsamplingBilinear does. It has no gradient."""

    align_corners = ParameterProperty(
        lambda node: bool(node.parameters.resize.align_corners),
        "Whether the corner pixels of source and result coincide.",
    )

    def __init__(self, device: MTLDevice, resize_width: int, resize_height: int, align_corners: bool = False) -> None:
        """Mirrors ``initWithDevice:resizeWidth:resizeHeight:alignCorners:``."""
        self._make_kernel(device, self._resize(resize_width, resize_height, align_corners))


def _box(where: str, name: str, region: object) -> list[float]:
    """Return a region's x, y, width and height."""
    origin, size = fields(where, name, region, MPSRegion)
    x, y, _ = fields(where, f"{name}.origin", origin, MPSOrigin)
    width, height, _ = fields(where, f"{name}.size", size, MPSSize)
    box = {"origin.x": x, "origin.y": y, "size.width": width, "size.height": height}
    return [real(where, f"{name}.{field}", number) for field, number in box.items()]


def _regions(node: Any) -> list[MPSRegion]:
    boxes = copy_to_numpy(node.arrays[0].values, node.arrays[0].count, np.float32).reshape(-1, 4).tolist()
    return [MPSRegion(MPSOrigin(x, y, 0), MPSSize(width, height, 1)) for x, y, width, height in boxes]


class MPSNNCropAndResizeBilinear(_Resize):
    """Crops several regions and resizes each, into one MPSImage that holds them all. It has no gradient."""

    _repr_names = (*_Resize._repr_names, "number_of_regions")

    number_of_regions = ParameterProperty[int](
        lambda node: node.arrays[0].count // 4, "How many images the result holds."
    )
    regions = ParameterProperty(
        _regions, "The regions, as float32 fractions of the source's size, with z 0 and depth 1."
    )

    def __init__(
        self,
        device: MTLDevice,
        resize_width: int,
        resize_height: int,
        number_of_regions: int | None = None,
        regions: Sequence[Region] | None = None,
    ) -> None:
        """Use the first `number_of_regions` regions, by default all. Their z and depth are ignored.

        Mirrors ``initWithDevice:resizeWidth:resizeHeight:numberOfRegions:regions:``.
        """
        where = self._name
        given = items(where, "regions", regions, "a sequence of MPSRegion")
        count = (
            len(given)
            if number_of_regions is None
            else integer(where, "number_of_regions", number_of_regions, highest=len(given))
        )
        boxes = ffi.new("float[]", [number for i in range(count) for number in _box(where, f"regions[{i}]", given[i])])
        self._make_kernel(device, self._resize(resize_width, resize_height), {"regions": ffi.buffer(boxes)})


class MPSNNGridSample(MPSCNNBinaryKernel):
    """Interpolates the primary source at the x and y that the secondary's first two channels hold."""

    _repr_names = ("use_grid_value_as_input_coordinate",)

    use_grid_value_as_input_coordinate = Property(
        bool, "Whether the grid holds positions (the default) or displacements.", writable=True
    )

    def __init__(self, device: MTLDevice) -> None:
        """Mirrors ``initWithDevice:``."""
        self._make_kernel(device, {"flags": lib.MPSNN_GRID_COORDINATES})
