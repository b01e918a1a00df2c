"""The transposed convolution kernel and its gradient."""

from collections.abc import Sequence
from typing import Any, overload

from .._core.batches import MPSImageBatch
from .._core.image import MPSImage
from .._ffi.object import SignedProperty
from .._metal.commands import MTLCommandBuffer
from .._nn.convolution import (
    MPSCNNConvolutionGradientState,
    MPSCNNConvolutionTransposeGradientState,
    MPSCNNConvolutionTransposeGradientStateBatch,
)
from .convolution import ConvolutionGradientBase
from .encoding import Images
from .unary import MPSCNNKernel
from .weights import ForwardConvolution


class MPSCNNConvolutionTranspose(ForwardConvolution, MPSCNNKernel):
    """Inserts stride - 1 zeros between pixels, then convolves. Unlike PyTorch, it does not flip the weights."""

    _state_batch = MPSCNNConvolutionTransposeGradientStateBatch

    kernel_offset_x = SignedProperty(int, "Added to stride * offset.x, in the zero-stuffed source.")
    kernel_offset_y = SignedProperty(int, "Added to stride * offset.y, in the zero-stuffed source.")

    @overload  # type: ignore[override]
    def encode(self, command_buffer: MTLCommandBuffer, source_image: MPSImage, destination_image: MPSImage) -> None: ...
    @overload
    def encode(
        self,
        command_buffer: MTLCommandBuffer,
        source_image: MPSImage,
        destination_state: MPSCNNConvolutionTransposeGradientState,
        destination_image: MPSImage,
    ) -> None: ...
    @overload
    def encode(
        self,
        command_buffer: MTLCommandBuffer,
        source_image: MPSImage,
        convolution_gradient_state: MPSCNNConvolutionGradientState | None = None,
    ) -> MPSImage: ...
    @overload
    def encode(
        self,
        command_buffer: MTLCommandBuffer,
        source_image: MPSImage,
        convolution_gradient_state: MPSCNNConvolutionGradientState | None = None,
        destination_image: MPSImage = ...,
    ) -> None: ...
    @overload
    def encode(
        self,
        command_buffer: MTLCommandBuffer,
        source_image: MPSImage,
        convolution_gradient_state: MPSCNNConvolutionGradientState | None = None,
        destination_state_is_temporary: bool = ...,
    ) -> tuple[MPSImage, MPSCNNConvolutionTransposeGradientState]: ...
    def encode(self, command_buffer: MTLCommandBuffer, *args: object, **kwargs: object) -> Any:
        """Like MPSCNNKernel.encode(). Given a convolution's state, it restores the size of that convolution's source.

        Mirrors ``encodeToCommandBuffer:sourceImage:convolutionGradientState:…``.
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
        destination_states: Sequence[MPSCNNConvolutionTransposeGradientState],
        destination_images: Images,
    ) -> None: ...
    @overload
    def encode_batch(
        self,
        command_buffer: MTLCommandBuffer,
        source_images: Images,
        convolution_gradient_states: Sequence[MPSCNNConvolutionGradientState] | None = None,
    ) -> MPSImageBatch: ...
    @overload
    def encode_batch(
        self,
        command_buffer: MTLCommandBuffer,
        source_images: Images,
        convolution_gradient_states: Sequence[MPSCNNConvolutionGradientState] | None = None,
        destination_images: Images = ...,
    ) -> None: ...
    @overload
    def encode_batch(
        self,
        command_buffer: MTLCommandBuffer,
        source_images: Images,
        convolution_gradient_states: Sequence[MPSCNNConvolutionGradientState] | None = None,
        destination_state_is_temporary: bool = ...,
    ) -> tuple[MPSImageBatch, MPSCNNConvolutionTransposeGradientStateBatch]: ...
    def encode_batch(self, command_buffer: MTLCommandBuffer, *args: object, **kwargs: object) -> Any:
        """Like encode(), for a batch.

        Mirrors ``encodeBatchToCommandBuffer:sourceImages:convolutionGradientStates:…``.
        """
        return self._run_encode("encode_batch", command_buffer, args, kwargs)


class MPSCNNConvolutionTransposeGradient(ConvolutionGradientBase):
    """The gradient of a transposed convolution."""
