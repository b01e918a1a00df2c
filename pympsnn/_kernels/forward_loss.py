"""Loss kernels whose result is the loss itself, and the kernels for their gradients. They encode only batches."""

from typing import Any, overload

from .._core.batches import MPSImageBatch
from .._ffi.object import Property
from .._metal.commands import MTLCommandBuffer
from .._metal.device import MTLDevice
from .._nn.loss import MPSCNNLossDescriptor
from .._nodes.forward_loss import LossProperties, loss_of
from .base import ImageKernel
from .binary import MPSCNNBinaryKernel
from .encoding import Images, NewStates, States
from .unary import MPSCNNKernel


class _Loss(LossProperties, ImageKernel):
    weight = Property(float, "A factor for each element's loss, unless a weights image is given.", writable=True)
    label_smoothing = Property(float, "The label smoothing of a softmax or sigmoid cross-entropy.", writable=True)
    epsilon = Property(float, "What the log loss adds inside its logarithms.", writable=True)
    delta = Property(float, "The error at which the Huber loss becomes linear.", writable=True)

    def __init__(self, device: MTLDevice, loss_descriptor: MPSCNNLossDescriptor) -> None:
        """Mirrors ``initWithDevice:lossDescriptor:``."""
        self._make_kernel(device, loss_of(self._name, loss_descriptor))


class MPSNNForwardLoss(_Loss, MPSCNNKernel):
    """Computes the loss between predictions and images of labels. A reduced loss is 1 x 1 x 1."""

    @overload  # type: ignore[override]
    def encode_batch(
        self, command_buffer: MTLCommandBuffer, source_images: Images, labels: Images, weights: Images | None = None
    ) -> MPSImageBatch: ...
    @overload
    def encode_batch(
        self,
        command_buffer: MTLCommandBuffer,
        source_images: Images,
        labels: Images,
        weights: Images | None = None,
        destination_states: States | None = None,
        destination_images: Images = ...,
    ) -> None: ...
    @overload
    def encode_batch(
        self,
        command_buffer: MTLCommandBuffer,
        source_images: Images,
        labels: Images,
        weights: Images | None = None,
        destination_state_is_temporary: bool = ...,
    ) -> tuple[MPSImageBatch, NewStates]: ...
    def encode_batch(self, command_buffer: MTLCommandBuffer, *args: object, **kwargs: object) -> Any:
        """Encode into given images or new ones. With `destination_state_is_temporary`, it returns (images, states).

        Mirrors ``encodeBatchToCommandBuffer:sourceImages:labels:weights:destinationStates:…``.
        """
        return self._run_encode("encode_batch", command_buffer, args, kwargs)


class MPSNNLossGradient(_Loss, MPSCNNBinaryKernel):
    """The derivative of a forward loss, its reduction included, times the incoming gradient."""

    _is_gradient = True

    compute_label_gradients = Property(bool, "True for the labels' gradient.", writable=True)

    @overload  # type: ignore[override]
    def encode_batch(
        self,
        command_buffer: MTLCommandBuffer,
        source_gradients: Images,
        source_images: Images,
        labels: Images,
        weights: Images | None = None,
        source_states: States | None = None,
    ) -> MPSImageBatch: ...
    @overload
    def encode_batch(
        self,
        command_buffer: MTLCommandBuffer,
        source_gradients: Images,
        source_images: Images,
        labels: Images,
        weights: Images | None = None,
        source_states: States | None = None,
        destination_gradients: Images = ...,
    ) -> None: ...
    def encode_batch(self, command_buffer: MTLCommandBuffer, *args: object, **kwargs: object) -> Any:
        """Encode the gradient into given images or new ones.

        With states, the forward kernel's weight, label smoothing, epsilon and delta override this kernel's.
        Mirrors ``encodeBatchToCommandBuffer:sourceGradients:sourceImages:labels:weights:sourceStates:…``.
        """
        return self._run_encode("encode_batch", command_buffer, args, kwargs)


class MPSNNInitialGradient(MPSCNNKernel):
    """Ones in the shape of its source: the gradient from which a backward pass starts."""
