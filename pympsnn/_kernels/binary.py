"""MPSCNNBinaryKernel."""

from collections.abc import Sequence
from typing import Any, overload

from .._core.batches import MPSImageBatch
from .._core.image import MPSImage
from .._core.state import MPSState
from .._ffi.library import lib
from .._ffi.object import Property, SignedProperty
from .._metal.commands import MTLCommandBuffer
from ..enums import MPSImageEdgeMode
from ..structs import MPSOffset
from .base import ImageKernel
from .encoding import Images, NewStates, States

_OFFSET, _EDGE_MODE = lib.MPSNN_PROPERTY_KERNEL_OFFSET, lib.MPSNN_PROPERTY_EDGE_MODE
_FIRST_CHANNEL = lib.MPSNN_PROPERTY_SOURCE_FEATURE_CHANNEL_OFFSET
_MAX_CHANNELS = lib.MPSNN_PROPERTY_SOURCE_FEATURE_CHANNEL_MAX_COUNT
_WIDTH, _HEIGHT = lib.MPSNN_PROPERTY_KERNEL_WIDTH, lib.MPSNN_PROPERTY_KERNEL_HEIGHT
_DILATION_X, _DILATION_Y = lib.MPSNN_PROPERTY_DILATION_RATE_X, lib.MPSNN_PROPERTY_DILATION_RATE_Y
_SECONDARY = lib.MPSNN_PROPERTY_SECONDARY


class MPSCNNBinaryKernel(ImageKernel):
    """The base of the image kernels with two sources. Each source has its own copy of MPSCNNKernel's settings."""

    primary_offset = SignedProperty(MPSOffset, "The read offset.", id=_OFFSET)
    primary_source_feature_channel_offset = Property(int, "The first channel read.", writable=True, id=_FIRST_CHANNEL)
    primary_source_feature_channel_max_count = Property(int, "The most channels read.", writable=True, id=_MAX_CHANNELS)
    primary_edge_mode = Property(MPSImageEdgeMode, "What is read beyond the edge.", writable=True, id=_EDGE_MODE)
    primary_kernel_width = Property(int, "The window's width.", id=_WIDTH)
    primary_kernel_height = Property(int, "The window's height.", id=_HEIGHT)
    primary_stride_in_pixels_x = Property(int, "The horizontal stride; 0 broadcasts a column.", writable=True)
    primary_stride_in_pixels_y = Property(int, "The vertical stride; 0 broadcasts a row.", writable=True)
    primary_dilation_rate_x = Property(int, "The horizontal dilation.", id=_DILATION_X)
    primary_dilation_rate_y = Property(int, "The vertical dilation.", id=_DILATION_Y)

    secondary_offset = SignedProperty(MPSOffset, "The read offset.", id=_SECONDARY + _OFFSET)
    secondary_source_feature_channel_offset = Property(
        int, "The first channel read.", writable=True, id=_SECONDARY + _FIRST_CHANNEL
    )
    secondary_source_feature_channel_max_count = Property(
        int, "The most channels read.", writable=True, id=_SECONDARY + _MAX_CHANNELS
    )
    secondary_edge_mode = Property(
        MPSImageEdgeMode, "What is read beyond the edge.", writable=True, id=_SECONDARY + _EDGE_MODE
    )
    secondary_kernel_width = Property(int, "The window's width.", id=_SECONDARY + _WIDTH)
    secondary_kernel_height = Property(int, "The window's height.", id=_SECONDARY + _HEIGHT)
    secondary_stride_in_pixels_x = Property(int, "The horizontal stride; 0 broadcasts a column.", writable=True)
    secondary_stride_in_pixels_y = Property(int, "The vertical stride; 0 broadcasts a row.", writable=True)
    secondary_dilation_rate_x = Property(int, "The horizontal dilation.", id=_SECONDARY + _DILATION_X)
    secondary_dilation_rate_y = Property(int, "The vertical dilation.", id=_SECONDARY + _DILATION_Y)

    @overload
    def encode(
        self, command_buffer: MTLCommandBuffer, primary_image: MPSImage, secondary_image: MPSImage
    ) -> MPSImage: ...
    @overload
    def encode(
        self,
        command_buffer: MTLCommandBuffer,
        primary_image: MPSImage,
        secondary_image: MPSImage,
        destination_image: MPSImage,
    ) -> None: ...
    @overload
    def encode(
        self,
        command_buffer: MTLCommandBuffer,
        primary_image: MPSImage,
        secondary_image: MPSImage,
        destination_state: MPSState,
        destination_image: MPSImage,
    ) -> None: ...
    @overload
    def encode(
        self,
        command_buffer: MTLCommandBuffer,
        primary_image: MPSImage,
        secondary_image: MPSImage,
        destination_state_is_temporary: bool,
    ) -> tuple[MPSImage, NewStates]: ...
    def encode(self, command_buffer: MTLCommandBuffer, *args: object, **kwargs: object) -> Any:
        """Encode the kernel into a given destination, or into a new image that is returned.

        With a destination, the kernel writes `clip_rect` and uses your offsets. Without one, `padding` sets the size
        and the offsets. With `destination_state_is_temporary`, it returns (image, state for the gradient).
        Mirrors ``encodeToCommandBuffer:primaryImage:secondaryImage:…``.
        """
        return self._run_encode("encode", command_buffer, args, kwargs)

    @overload
    def encode_batch(
        self, command_buffer: MTLCommandBuffer, primary_images: Images, secondary_images: Images
    ) -> MPSImageBatch: ...
    @overload
    def encode_batch(
        self,
        command_buffer: MTLCommandBuffer,
        primary_images: Images,
        secondary_images: Images,
        destination_images: Images,
    ) -> None: ...
    @overload
    def encode_batch(
        self,
        command_buffer: MTLCommandBuffer,
        primary_images: Images,
        secondary_images: Images,
        destination_states: States | None = None,
        destination_images: Images = ...,
    ) -> None: ...
    @overload
    def encode_batch(
        self,
        command_buffer: MTLCommandBuffer,
        primary_images: Images,
        secondary_images: Images,
        destination_state_is_temporary: bool,
    ) -> tuple[MPSImageBatch, NewStates]: ...
    def encode_batch(self, command_buffer: MTLCommandBuffer, *args: object, **kwargs: object) -> Any:
        """Like encode(), for a batch. Mirrors ``encodeBatchToCommandBuffer:primaryImages:secondaryImages:…``."""
        return self._run_encode("encode_batch", command_buffer, args, kwargs)

    def result_state(
        self,
        primary_image: MPSImage,
        secondary_image: MPSImage,
        source_states: States | None = None,
        destination_image: MPSImage | None = None,
    ) -> NewStates:
        """Create the permanent state that an encode fills for the gradient kernel, or None if it needs none.

        Mirrors ``resultStateForPrimaryImage:secondaryImage:sourceStates:destinationImage:``.
        """
        return self._new_states("result_state", None, primary_image, secondary_image, source_states, destination_image)

    def result_state_batch(
        self,
        primary_image: Images,
        secondary_image: Images,
        source_states: Sequence[States] | None = None,
        destination_image: Images | None = None,
    ) -> NewStates:
        """Like result_state(), for a batch. A state that serves the whole batch is repeated for each image.

        Mirrors ``resultStateBatchForPrimaryImage:secondaryImage:sourceStates:destinationImage:``.
        """
        return self._new_states(
            "result_state_batch", None, primary_image, secondary_image, source_states, destination_image
        )

    def temporary_result_state(
        self,
        command_buffer: MTLCommandBuffer,
        primary_image: MPSImage,
        secondary_image: MPSImage,
        source_states: States | None = None,
        destination_image: MPSImage | None = None,
    ) -> NewStates:
        """Like result_state(), but the state is temporary.

        Mirrors ``temporaryResultStateForCommandBuffer:primaryImage:secondaryImage:sourceStates:destinationImage:``.
        """
        return self._new_states(
            "temporary_result_state", command_buffer, primary_image, secondary_image, source_states, destination_image
        )

    def temporary_result_state_batch(
        self,
        command_buffer: MTLCommandBuffer,
        primary_image: Images,
        secondary_image: Images,
        source_states: Sequence[States] | None = None,
        destination_image: Images | None = None,
    ) -> NewStates:
        """Like result_state_batch(), but the states are temporary.

        Mirrors ``temporaryResultStateBatchForCommandBuffer:primaryImage:secondaryImage:…:destinationImage:``.
        """
        return self._new_states(
            "temporary_result_state_batch",
            command_buffer,
            primary_image,
            secondary_image,
            source_states,
            destination_image,
        )

    def encoding_storage_size(
        self,
        primary_image: MPSImage,
        secondary_image: MPSImage,
        source_states: States | None = None,
        destination_image: MPSImage | None = None,
    ) -> int:
        """Estimate the workspace that an encode needs besides its images, in bytes.

        Mirrors ``encodingStorageSizeForPrimaryImage:secondaryImage:sourceStates:destinationImage:``.
        """
        return self._storage_size(
            "encoding_storage_size", primary_image, secondary_image, source_states, destination_image
        )

    def batch_encoding_storage_size(
        self,
        primary_image: Images,
        secondary_image: Images,
        source_states: Sequence[States] | None = None,
        destination_image: Images | None = None,
    ) -> int:
        """Estimate the workspace that encode_batch() needs, in bytes.

        Mirrors ``batchEncodingStorageSizeForPrimaryImage:secondaryImage:sourceStates:destinationImage:``.
        """
        return self._storage_size(
            "batch_encoding_storage_size", primary_image, secondary_image, source_states, destination_image
        )
