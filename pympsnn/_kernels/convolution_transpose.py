"""The transposed convolution and its gradient."""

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
    """Puts stride - 1 zeros between the pixels, and then correlates. Unlike PyTorch's, its weights are not flipped."""

    _state_batch = MPSCNNConvolutionTransposeGradientStateBatch

    kernel_offset_x = SignedProperty(int, "What is added to stride * offset.x, among the inserted zeros.")
    kernel_offset_y = SignedProperty(int, "What is added to stride * offset.y, among the inserted zeros.")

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
        """As any kernel's. Given the state of a convolution, it undoes that one's change of size.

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
        """The same for a batch. Mirrors ``encodeBatchToCommandBuffer:sourceImages:convolutionGradientStates:…``."""
        return self._run_encode("encode_batch", command_buffer, args, kwargs)


class MPSCNNConvolutionTransposeGradient(ConvolutionGradientBase):
    """The gradient of a transposed convolution."""
