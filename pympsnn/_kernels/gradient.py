"""MPSCNNGradientKernel."""

from typing import Any, overload

from .._core.batches import MPSImageBatch
from .._core.image import MPSImage
from .._core.state import MPSState
from .._ffi.object import SignedProperty
from .._metal.commands import MTLCommandBuffer
from .binary import MPSCNNBinaryKernel
from .encoding import Images, States


class MPSCNNGradientKernel(MPSCNNBinaryKernel):
    """A kernel's backward pass. The primary source is the incoming gradient, and the secondary is a forward image."""

    _is_gradient = True

    kernel_offset_x = SignedProperty(int, "The forward window's x offset. Each encode sets it from the state.")
    kernel_offset_y = SignedProperty(int, "The forward window's y offset. Each encode sets it from the state.")

    @overload  # type: ignore[override]
    def encode(
        self,
        command_buffer: MTLCommandBuffer,
        source_gradient: MPSImage,
        source_image: MPSImage,
        gradient_state: MPSState,
    ) -> MPSImage: ...
    @overload
    def encode(
        self,
        command_buffer: MTLCommandBuffer,
        source_gradient: MPSImage,
        source_image: MPSImage,
        gradient_state: MPSState,
        destination_gradient: MPSImage,
    ) -> None: ...
    def encode(self, command_buffer: MTLCommandBuffer, *args: object, **kwargs: object) -> Any:
        """Encode the gradient of the forward encode that filled the state, into a given image or a new one.

        Mirrors ``encodeToCommandBuffer:sourceGradient:sourceImage:gradientState:``, also with ``destinationGradient:``.
        """
        return self._run_encode("encode", command_buffer, args, kwargs)

    @overload  # type: ignore[override]
    def encode_batch(
        self, command_buffer: MTLCommandBuffer, source_gradients: Images, source_images: Images, gradient_states: States
    ) -> MPSImageBatch: ...
    @overload
    def encode_batch(
        self,
        command_buffer: MTLCommandBuffer,
        source_gradients: Images,
        source_images: Images,
        gradient_states: States,
        destination_gradients: Images,
    ) -> None: ...
    def encode_batch(self, command_buffer: MTLCommandBuffer, *args: object, **kwargs: object) -> Any:
        """Like encode(). Mirrors ``encodeBatchToCommandBuffer:sourceGradients:sourceImages:gradientStates:…``."""
        return self._run_encode("encode_batch", command_buffer, args, kwargs)
