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
    """A kernel with one source. Its subclasses say what it computes; by itself it has only settings."""

    offset = SignedProperty(
        MPSOffset, "The source pixel under the middle of the clip's first window.", id=lib.MPSNN_PROPERTY_KERNEL_OFFSET
    )
    source_feature_channel_offset = Property(int, "The first channel that it reads: a multiple of 4.", writable=True)
    source_feature_channel_max_count = Property(int, "The most channels that it reads.", writable=True)
    edge_mode = Property(MPSImageEdgeMode, "What lies beyond the source's edge.", writable=True)
    kernel_width = Property(int, "Taps across.")
    kernel_height = Property(int, "Taps down.")
    stride_in_pixels_x = Property(int, "Source pixels between two results, across.")
    stride_in_pixels_y = Property(int, "Source pixels between two results, down.")
    dilation_rate_x = Property(int, "Source pixels between two taps, across.")
    dilation_rate_y = Property(int, "Source pixels between two taps, down.")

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
        """Fill the clip of a destination, reading from the offsets as set; or make one by `padding`, and return it.

        Given `destination_state_is_temporary`, it also makes the state for a gradient, and returns (image, state).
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
        """The same for a batch. Mirrors ``encodeBatchToCommandBuffer:sourceImages:…``."""
        return self._run_encode("encode_batch", command_buffer, args, kwargs)

    def result_state(
        self, source_image: MPSImage, source_states: States | None = None, destination_image: MPSImage | None = None
    ) -> NewStates:
        """Make the permanent state that an encode into this destination fills for a gradient kernel, if it has one.

        Mirrors ``resultStateForSourceImage:sourceStates:destinationImage:``.
        """
        return self._new_states("result_state", None, source_image, source_states, destination_image)

    def result_state_batch(
        self,
        source_image: Images,
        source_states: Sequence[States] | None = None,
        destination_image: Images | None = None,
    ) -> NewStates:
        """The same for a batch, in which a state that serves all the images is repeated.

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
        """Make a temporary state.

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
        """Make temporary states for a batch.

        Mirrors ``temporaryResultStateBatchForCommandBuffer:sourceImage:sourceStates:destinationImage:``.
        """
        return self._new_states(
            "temporary_result_state_batch", command_buffer, source_image, source_states, destination_image
        )

    def encoding_storage_size(
        self, source_image: MPSImage, source_states: States | None = None, destination_image: MPSImage | None = None
    ) -> int:
        """An estimate of the bytes that an encode needs beside its images.

        Mirrors ``encodingStorageSizeForSourceImage:sourceStates:destinationImage:``.
        """
        return self._storage_size("encoding_storage_size", source_image, source_states, destination_image)

    def batch_encoding_storage_size(
        self,
        source_image: Images,
        source_states: Sequence[States] | None = None,
        destination_image: Images | None = None,
    ) -> int:
        """The same for a batch. Mirrors ``batchEncodingStorageSizeForSourceImage:sourceStates:destinationImage:``."""
        return self._storage_size("batch_encoding_storage_size", source_image, source_states, destination_image)
