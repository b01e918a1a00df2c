"""Kernels that move values without changing them: reshape, pad and slice."""

from typing import Any, overload

from .._core.batches import MPSImageBatch
from .._core.image import MPSImage
from .._core.state import MPSState
from .._ffi.arguments import Bytes, integers
from .._ffi.object import Property
from .._metal.commands import MTLCommandBuffer
from .._metal.device import MTLDevice
from .._nodes.layout import Coordinate
from ..structs import MPSImageCoordinate
from .encoding import Images, NewStates, States
from .gradient import MPSCNNGradientKernel
from .unary import MPSCNNKernel


class MPSNNReshape(MPSCNNKernel):
    """Reshapes an image, keeping its values in HWC order. PyTorch's reshape keeps CHW order."""

    @overload  # type: ignore[override]
    def encode(self, command_buffer: MTLCommandBuffer, source_image: MPSImage, destination_image: MPSImage) -> None: ...
    @overload
    def encode(
        self,
        command_buffer: MTLCommandBuffer,
        source_image: MPSImage,
        destination_state: MPSState,
        destination_image: MPSImage,
    ) -> None: ...
    @overload
    def encode(
        self,
        command_buffer: MTLCommandBuffer,
        source_image: MPSImage,
        reshaped_width: int,
        reshaped_height: int,
        reshaped_feature_channels: int,
    ) -> MPSImage: ...
    @overload
    def encode(
        self,
        command_buffer: MTLCommandBuffer,
        source_image: MPSImage,
        destination_state_is_temporary: bool,
        reshaped_width: int,
        reshaped_height: int,
        reshaped_feature_channels: int,
    ) -> tuple[MPSImage, NewStates]: ...
    def encode(self, command_buffer: MTLCommandBuffer, *args: object, **kwargs: object) -> Any:
        """Like MPSCNNKernel.encode(). Pass a destination of the new shape, or pass the shape to get a new image.

        Mirrors ``encodeToCommandBuffer:sourceImage:…reshapedWidth:reshapedHeight:reshapedFeatureChannels:``.
        """
        return self._run_encode("encode", command_buffer, args, kwargs)

    @overload  # type: ignore[override]
    def encode_batch(
        self, command_buffer: MTLCommandBuffer, source_images: Images, destination_images: Images
    ) -> None: ...
    @overload
    def encode_batch(
        self,
        command_buffer: MTLCommandBuffer,
        source_images: Images,
        destination_states: States | None = None,
        destination_images: Images = ...,
    ) -> None: ...
    @overload
    def encode_batch(
        self,
        command_buffer: MTLCommandBuffer,
        source_images: Images,
        reshaped_width: int,
        reshaped_height: int,
        reshaped_feature_channels: int,
    ) -> MPSImageBatch: ...
    @overload
    def encode_batch(
        self,
        command_buffer: MTLCommandBuffer,
        source_images: Images,
        destination_state_is_temporary: bool,
        reshaped_width: int,
        reshaped_height: int,
        reshaped_feature_channels: int,
    ) -> tuple[MPSImageBatch, NewStates]: ...
    def encode_batch(self, command_buffer: MTLCommandBuffer, *args: object, **kwargs: object) -> Any:
        """Like encode(), for a batch.

        Mirrors ``encodeBatchToCommandBuffer:sourceImages:…reshapedWidth:reshapedHeight:reshapedFeatureChannels:``.
        """
        return self._run_encode("encode_batch", command_buffer, args, kwargs)


class MPSNNReshapeGradient(MPSCNNGradientKernel):
    """Reshapes the gradient to the shape of the forward source."""


class MPSNNPad(MPSCNNKernel):
    """Pads an image's columns, rows and channels. `edge_mode` decides the values of the padding."""

    _repr_names = ("padding_size_before", "padding_size_after", "edge_mode")

    padding_size_before = Property(MPSImageCoordinate, "Columns, rows and channels added before.", writable=True)
    padding_size_after = Property(MPSImageCoordinate, "Columns, rows and channels added after.", writable=True)
    fill_value = Property(float, "The padding for edge mode CONSTANT, if there is no fill_value_array.", writable=True)

    def __init__(
        self,
        device: MTLDevice,
        padding_size_before: Coordinate = (0, 0, 0),
        padding_size_after: Coordinate = (0, 0, 0),
        fill_value_array: Bytes | None = None,
    ) -> None:
        """`fill_value_array` holds a float32 fill value for each channel of the destination.

        Mirrors ``initWithDevice:paddingSizeBefore:paddingSizeAfter:fillValueArray:`` and the shorter overloads.
        """
        before = integers(self._name, "padding_size_before", padding_size_before, MPSImageCoordinate)
        after = integers(self._name, "padding_size_after", padding_size_after, MPSImageCoordinate)
        self._make_kernel(device, {"pad": (before, after)}, {"fill_value_array": fill_value_array})


class MPSNNPadGradient(MPSCNNGradientKernel):
    """The gradient of padding: each source value gets the sum of the gradients of all its copies."""


class MPSNNSlice(MPSCNNKernel):
    """Copies the part of the source that the offsets and `clip_rect` select."""
