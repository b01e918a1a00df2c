"""MPSCNNMultiaryKernel."""

import itertools
from collections.abc import Sequence
from typing import Any, overload

from .._core.batches import MPSImageBatch
from .._core.image import MPSImage
from .._ffi.arguments import integer
from .._ffi.library import lib
from .._ffi.object import Property
from .._metal.commands import MTLCommandBuffer
from .._metal.device import MTLDevice
from .._nodes.pooling import WINDOW_FIELDS
from ..enums import MPSImageEdgeMode
from ..structs import MPSOffset
from .base import ImageKernel
from .encoding import Images, NewStates, States
from .unary import MPSCNNKernel

_PER_SOURCE = ("offset", "source_feature_channel_offset", "source_feature_channel_max_count", "edge_mode")


def _source_property(name: str, index: int) -> Property[Any]:
    """Return one of MPSCNNKernel's properties, applied to the source at the index."""
    first = getattr(MPSCNNKernel, name)
    setting: Property[Any] = type(first)(first.kind, "", id=first._id + index * lib.MPSNN_PROPERTY_SECONDARY)
    setting.name = name
    return setting


class MPSCNNMultiaryKernel(ImageKernel):
    """Holds the settings of a kernel with any number of sources. Apple has no subclass of it, so it cannot compute."""

    _repr_names = ("source_count",)

    source_count = Property(int, "The number of sources.")

    def __init__(self, device: MTLDevice, source_count: int) -> None:
        """Mirrors ``initWithDevice:sourceCount:``."""
        self._make_kernel(device, {"source_count": integer(self._name, "source_count", source_count)})

    def _get_at(self, name: str, index: object) -> Any:
        source = integer(f"{self._name}.{name}", "index", index, highest=self.source_count - 1)
        return _source_property(name, source)._read(self)

    def _set_at(self, name: str, value: object, index: object) -> None:
        source = integer(f"{self._name}.set_{name}", "at_index", index, highest=self.source_count - 1)
        _source_property(name, source)._write(self, value)

    def _writable_properties(self) -> dict[str, Property[Any]]:
        pairs = itertools.product((*_PER_SOURCE, *WINDOW_FIELDS), range(self.source_count))
        return super()._writable_properties() | {f"{name}[{i}]": _source_property(name, i) for name, i in pairs}

    def offset(self, index: int) -> MPSOffset:
        """Return one source's read offset. Mirrors ``offsetAtIndex:``."""
        return MPSOffset(*self._get_at("offset", index))

    def set_offset(self, offset: MPSOffset | tuple[int, int, int], at_index: int) -> None:
        """Mirrors ``setOffset:atIndex:``."""
        self._set_at("offset", offset, at_index)

    def source_feature_channel_offset(self, index: int) -> int:
        """Return the first channel read from one source. Mirrors ``sourceFeatureChannelOffsetAtIndex:``."""
        return int(self._get_at("source_feature_channel_offset", index))

    def set_source_feature_channel_offset(self, offset: int, at_index: int) -> None:
        """Mirrors ``setSourceFeatureChannelOffset:atIndex:``."""
        self._set_at("source_feature_channel_offset", offset, at_index)

    def source_feature_channel_max_count(self, index: int) -> int:
        """Return the most channels read from one source. Mirrors ``sourceFeatureChannelMaxCountAtIndex:``."""
        return int(self._get_at("source_feature_channel_max_count", index))

    def set_source_feature_channel_max_count(self, count: int, at_index: int) -> None:
        """Mirrors ``setSourceFeatureChannelMaxCount:atIndex:``."""
        self._set_at("source_feature_channel_max_count", count, at_index)

    def edge_mode(self, index: int) -> MPSImageEdgeMode:
        """Return what is read beyond one source's edge. Mirrors ``edgeModeAtIndex:``."""
        return MPSImageEdgeMode(self._get_at("edge_mode", index))

    def set_edge_mode(self, edge_mode: MPSImageEdgeMode, at_index: int) -> None:
        """Mirrors ``setEdgeMode:atIndex:``."""
        self._set_at("edge_mode", edge_mode, at_index)

    def kernel_width(self, index: int) -> int:
        """Return the window's width for one source. Mirrors ``kernelWidthAtIndex:``."""
        return int(self._get_at("kernel_width", index))

    def set_kernel_width(self, width: int, at_index: int) -> None:
        """Mirrors ``setKernelWidth:atIndex:``."""
        self._set_at("kernel_width", width, at_index)

    def kernel_height(self, index: int) -> int:
        """Return the window's height for one source. Mirrors ``kernelHeightAtIndex:``."""
        return int(self._get_at("kernel_height", index))

    def set_kernel_height(self, height: int, at_index: int) -> None:
        """Mirrors ``setKernelHeight:atIndex:``."""
        self._set_at("kernel_height", height, at_index)

    def stride_in_pixels_x(self, index: int) -> int:
        """Return one source's horizontal stride. Mirrors ``strideInPixelsXatIndex:``."""
        return int(self._get_at("stride_in_pixels_x", index))

    def set_stride_in_pixels_x(self, stride: int, at_index: int) -> None:
        """Mirrors ``setStrideInPixelsX:atIndex:``."""
        self._set_at("stride_in_pixels_x", stride, at_index)

    def stride_in_pixels_y(self, index: int) -> int:
        """Return one source's vertical stride. Mirrors ``strideInPixelsYatIndex:``."""
        return int(self._get_at("stride_in_pixels_y", index))

    def set_stride_in_pixels_y(self, stride: int, at_index: int) -> None:
        """Mirrors ``setStrideInPixelsY:atIndex:``."""
        self._set_at("stride_in_pixels_y", stride, at_index)

    def dilation_rate_x(self, index: int) -> int:
        """Return one source's horizontal dilation. Mirrors ``dilationRateXatIndex:``."""
        return int(self._get_at("dilation_rate_x", index))

    def set_dilation_rate_x(self, dilation_rate: int, at_index: int) -> None:
        """Mirrors ``setDilationRateX:atIndex:``."""
        self._set_at("dilation_rate_x", dilation_rate, at_index)

    def dilation_rate_y(self, index: int) -> int:
        """Return one source's vertical dilation. Mirrors ``dilationRateYatIndex:``."""
        return int(self._get_at("dilation_rate_y", index))

    def set_dilation_rate_y(self, dilation_rate: int, at_index: int) -> None:
        """Mirrors ``setDilationRateY:atIndex:``."""
        self._set_at("dilation_rate_y", dilation_rate, at_index)

    @overload
    def encode(self, command_buffer: MTLCommandBuffer, source_images: Images) -> MPSImage: ...
    @overload
    def encode(self, command_buffer: MTLCommandBuffer, source_images: Images, destination_image: MPSImage) -> None: ...
    @overload
    def encode(
        self, command_buffer: MTLCommandBuffer, source_images: Images, destination_state_is_temporary: bool
    ) -> tuple[MPSImage, NewStates]: ...
    def encode(self, command_buffer: MTLCommandBuffer, *args: object, **kwargs: object) -> Any:
        """Encode the kernel into a given destination, or into a new image that is returned.

        With a destination, the kernel writes `clip_rect` and uses your offsets. Without one, `padding` sets the size
        and the offsets. With `destination_state_is_temporary`, it returns (image, state for the gradient).
        Mirrors ``encodeToCommandBuffer:sourceImages:…``.
        """
        return self._run_encode("encode", command_buffer, args, kwargs)

    @overload
    def encode_batch(self, command_buffer: MTLCommandBuffer, source_images: Sequence[Images]) -> MPSImageBatch: ...
    @overload
    def encode_batch(
        self, command_buffer: MTLCommandBuffer, source_images: Sequence[Images], destination_images: Images
    ) -> None: ...
    @overload
    def encode_batch(
        self, command_buffer: MTLCommandBuffer, source_images: Sequence[Images], destination_state_is_temporary: bool
    ) -> tuple[MPSImageBatch, NewStates]: ...
    def encode_batch(self, command_buffer: MTLCommandBuffer, *args: object, **kwargs: object) -> Any:
        """Like encode(), for a batch. Mirrors ``encodeBatchToCommandBuffer:sourceImages:…``."""
        return self._run_encode("encode_batch", command_buffer, args, kwargs)

    def result_state(
        self, source_images: Images, source_states: States | None = None, destination_image: MPSImage | None = None
    ) -> NewStates:
        """Create the permanent state that an encode fills for the gradient kernel, or None if it needs none.

        Mirrors ``resultStateForSourceImages:sourceStates:destinationImage:``.
        """
        return self._new_states("result_state", None, source_images, source_states, destination_image)

    def result_state_batch(
        self,
        source_images: Sequence[Images],
        source_states: Sequence[States] | None = None,
        destination_image: Images | None = None,
    ) -> NewStates:
        """Like result_state(), for a batch. A state that serves the whole batch is repeated for each image.

        Mirrors ``resultStateBatchForSourceImages:sourceStates:destinationImage:``.
        """
        return self._new_states("result_state_batch", None, source_images, source_states, destination_image)

    def temporary_result_state(
        self,
        command_buffer: MTLCommandBuffer,
        source_images: Images,
        source_states: States | None = None,
        destination_image: MPSImage | None = None,
    ) -> NewStates:
        """Like result_state(), but the state is temporary.

        Mirrors ``temporaryResultStateForCommandBuffer:sourceImages:sourceStates:destinationImage:``.
        """
        return self._new_states(
            "temporary_result_state", command_buffer, source_images, source_states, destination_image
        )

    def temporary_result_state_batch(
        self,
        command_buffer: MTLCommandBuffer,
        source_images: Sequence[Images],
        source_states: Sequence[States] | None = None,
        destination_image: Images | None = None,
    ) -> NewStates:
        """Like result_state_batch(), but the states are temporary.

        Mirrors ``temporaryResultStateBatchForCommandBuffer:sourceImages:sourceStates:destinationImage:``.
        """
        return self._new_states(
            "temporary_result_state_batch", command_buffer, source_images, source_states, destination_image
        )
