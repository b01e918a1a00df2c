"""MPSCNNKernel."""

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


class MPSCNNKernel(ImageKernel):
    """The base of the image kernels with one source. A direct instance has settings, but computes nothing."""

    offset = SignedProperty(
        MPSOffset, "The source pixel at the centre of the first window.", id=lib.MPSNN_PROPERTY_KERNEL_OFFSET
    )
    source_feature_channel_offset = Property(int, "The first channel read: a multiple of 4.", writable=True)
    source_feature_channel_max_count = Property(int, "The maximum number of channels read.", writable=True)
    edge_mode = Property(MPSImageEdgeMode, "What is read beyond the source's edge.", writable=True)
    kernel_width = Property(int, "The window's width.")
    kernel_height = Property(int, "The window's height.")
    stride_in_pixels_x = Property(int, "The horizontal stride.")
    stride_in_pixels_y = Property(int, "The vertical stride.")
    dilation_rate_x = Property(int, "The horizontal dilation.")
    dilation_rate_y = Property(int, "The vertical dilation.")

    @overload
    def encode(self, command_buffer: MTLCommandBuffer, source_image: MPSImage) -> MPSImage: ...
    @overload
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
        self, command_buffer: MTLCommandBuffer, source_image: MPSImage, destination_state_is_temporary: bool
    ) -> tuple[MPSImage, NewStates]: ...
    def encode(self, command_buffer: MTLCommandBuffer, *args: object, **kwargs: object) -> Any:
        """Encode the kernel into a given destination, or into a new image that is returned.

        With a destination, the kernel writes `clip_rect` and uses your offsets. Without one, `padding` sets the size
        and the offsets. With `destination_state_is_temporary`, it returns (image, state for the gradient).
        Mirrors ``encodeToCommandBuffer:sourceImage:…``.
        """
        return self._run_encode("encode", command_buffer, args, kwargs)

    @overload
    def encode_batch(self, command_buffer: MTLCommandBuffer, source_images: Images) -> MPSImageBatch: ...
    @overload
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
        self, command_buffer: MTLCommandBuffer, source_images: Images, destination_state_is_temporary: bool
    ) -> tuple[MPSImageBatch, NewStates]: ...
    def encode_batch(self, command_buffer: MTLCommandBuffer, *args: object, **kwargs: object) -> Any:
        """Like encode(), for a batch. Mirrors ``encodeBatchToCommandBuffer:sourceImages:…``."""
        return self._run_encode("encode_batch", command_buffer, args, kwargs)

    def result_state(
        self, source_image: MPSImage, source_states: States | None = None, destination_image: MPSImage | None = None
    ) -> NewStates:
        """Create the permanent state that an encode fills for the gradient kernel, or None if it needs none.

        Mirrors ``resultStateForSourceImage:sourceStates:destinationImage:``.
        """
        return self._new_states("result_state", None, source_image, source_states, destination_image)

    def result_state_batch(
        self,
        source_image: Images,
        source_states: Sequence[States] | None = None,
        destination_image: Images | None = None,
    ) -> NewStates:
        """Like result_state(), for a batch. A state that serves the whole batch is repeated for each image.

        Mirrors ``resultStateBatchForSourceImage:sourceStates:destinationImage:``.
        """
        return self._new_states("result_state_batch", None, source_image, source_states, destination_image)

    def temporary_result_state(
        self,
        command_buffer: MTLCommandBuffer,
        source_image: MPSImage,
        source_states: States | None = None,
        destination_image: MPSImage | None = None,
    ) -> NewStates:
        """Like result_state(), but the state is temporary.

        Mirrors ``temporaryResultStateForCommandBuffer:sourceImage:sourceStates:destinationImage:``.
        """
        return self._new_states(
            "temporary_result_state", command_buffer, source_image, source_states, destination_image
        )

    def temporary_result_state_batch(
        self,
        command_buffer: MTLCommandBuffer,
        source_image: Images,
        source_states: Sequence[States] | None = None,
        destination_image: Images | None = None,
    ) -> NewStates:
        """Like result_state_batch(), but the states are temporary.

        Mirrors ``temporaryResultStateBatchForCommandBuffer:sourceImage:sourceStates:destinationImage:``.
        """
        return self._new_states(
            "temporary_result_state_batch", command_buffer, source_image, source_states, destination_image
        )

    def encoding_storage_size(
        self, source_image: MPSImage, source_states: States | None = None, destination_image: MPSImage | None = None
    ) -> int:
        """Estimate the workspace that an encode needs besides its images, in bytes.

        Mirrors ``encodingStorageSizeForSourceImage:sourceStates:destinationImage:``.
        """
        return self._storage_size("encoding_storage_size", source_image, source_states, destination_image)

    def batch_encoding_storage_size(
        self,
        source_image: Images,
        source_states: Sequence[States] | None = None,
        destination_image: Images | None = None,
    ) -> int:
        """Estimate the workspace that encode_batch() needs, in bytes.

        Mirrors ``batchEncodingStorageSizeForSourceImage:sourceStates:destinationImage:``.
        """
        return self._storage_size("batch_encoding_storage_size", source_image, source_states, destination_image)
