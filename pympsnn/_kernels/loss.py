"""The loss kernels that take their labels as states, and whose result image is the gradient."""

from collections.abc import Sequence
from typing import Any, TypeVar, overload

import numpy as np

from .._core.batches import MPSImageBatch
from .._core.image import MPSImage
from .._ffi.arguments import copy_to_numpy, instance
from .._ffi.members import TypedProperty
from .._metal.commands import MTLCommandBuffer
from .._metal.device import MTLDevice
from .._nn.loss import MPSCNNLossDescriptor, MPSCNNLossLabels
from .._nn.yolo import MPSCNNYOLOLossDescriptor
from .._nodes.forward_loss import LossProperties, loss_of
from ..enums import MPSCNNReductionType
from .base import ParameterProperty
from .encoding import Images
from .unary import MPSCNNKernel

T = TypeVar("T")


class _LossWithLabels(MPSCNNKernel):
    @overload  # type: ignore[override]
    def encode(
        self, command_buffer: MTLCommandBuffer, source_image: MPSImage, labels: MPSCNNLossLabels
    ) -> MPSImage: ...
    @overload
    def encode(
        self,
        command_buffer: MTLCommandBuffer,
        source_image: MPSImage,
        labels: MPSCNNLossLabels,
        destination_image: MPSImage,
    ) -> None: ...
    def encode(self, command_buffer: MTLCommandBuffer, *args: object, **kwargs: object) -> Any:
        """Encode the gradient into a given image or a new one, and the loss into `labels.loss_image()`.

        Mirrors ``encodeToCommandBuffer:sourceImage:labels:``, also with ``destinationImage:``.
        """
        return self._run_encode("encode", command_buffer, args, kwargs)

    @overload  # type: ignore[override]
    def encode_batch(
        self, command_buffer: MTLCommandBuffer, source_images: Images, labels: Sequence[MPSCNNLossLabels]
    ) -> MPSImageBatch: ...
    @overload
    def encode_batch(
        self,
        command_buffer: MTLCommandBuffer,
        source_images: Images,
        labels: Sequence[MPSCNNLossLabels],
        destination_images: Images,
    ) -> None: ...
    def encode_batch(self, command_buffer: MTLCommandBuffer, *args: object, **kwargs: object) -> Any:
        """Like encode(), for a batch. Mirrors ``encodeBatchToCommandBuffer:sourceImages:labels:…``."""
        return self._run_encode("encode_batch", command_buffer, args, kwargs)


class MPSCNNLoss(LossProperties, _LossWithLabels):
    """Computes a loss and its gradient in one step. The result image is the gradient, not the loss.

    The reduction never divides the gradient, so for a mean over the batch, set the descriptor's `weight` to 1 / batch
    size.
    """

    def __init__(self, device: MTLDevice, loss_descriptor: MPSCNNLossDescriptor) -> None:
        """Mirrors ``initWithDevice:lossDescriptor:``."""
        self._make_kernel(device, loss_of(self._name, loss_descriptor))


class _SubLossProperty(TypedProperty[MPSCNNLoss]):
    """One of the YOLO loss's four parts. Each read creates a new kernel."""

    def _read(self, instance: "MPSCNNYOLOLoss") -> MPSCNNLoss:
        description, part = instance._describe(), MPSCNNLoss.__new__(MPSCNNLoss)
        struct = getattr(description.operation.parameters.yolo, self.name.removeprefix("loss_"))
        part._make_kernel(instance.device, {"loss": struct})
        return part


def _setting(kind: type[T], field: str, doc: str, mirrors: str | None = None) -> ParameterProperty[T]:
    convert: Any = kind
    return ParameterProperty(lambda node: convert(getattr(node.parameters.yolo, field)), doc, mirrors=mirrors)


def _anchors(node: Any) -> bytes:
    return copy_to_numpy(node.arrays[0].values, node.arrays[0].count, np.float32).tobytes()


class MPSCNNYOLOLoss(_LossWithLabels):
    """Like MPSCNNLoss, for YOLO. An anchor's labels are x, y, width, height, 1 and classes, or all zeros."""

    _repr_names = ("number_of_anchor_boxes", "reduction_type")

    loss_xy = _SubLossProperty(MPSCNNLoss, "The loss for a box's centre.", mirrors="lossXY")
    loss_wh = _SubLossProperty(MPSCNNLoss, "The loss for a box's size.", mirrors="lossWH")
    loss_confidence = _SubLossProperty(MPSCNNLoss, "The loss for the confidence.")
    loss_classes = _SubLossProperty(MPSCNNLoss, "The loss for the classes.")
    scale_xy = _setting(float, "scale_xy", "The weight of the centre's loss.", "scaleXY")
    scale_wh = _setting(float, "scale_wh", "The weight of the size's loss.", "scaleWH")
    scale_no_object = _setting(float, "scale_no_object", "The weight of the confidence loss without an object.")
    scale_object = _setting(float, "scale_object", "The weight of the confidence loss with an object.")
    scale_class = _setting(float, "scale_class", "The weight of the class loss.")
    min_iou_for_object_presence = _setting(
        float,
        "min_iou_for_object_presence",
        "The IoU above which any anchor counts as a match.",
        "minIOUForObjectPresence",
    )
    max_iou_for_object_absence = _setting(
        float,
        "max_iou_for_object_absence",
        "The IoU below which an unmatched anchor counts as empty.",
        "maxIOUForObjectAbsence",
    )
    reduction_type = _setting(MPSCNNReductionType, "reduction", "How each image's losses are reduced.")
    reduce_across_batch = _setting(bool, "reduce_across_batch", "Whether the first image gets the whole batch's loss.")
    number_of_anchor_boxes = ParameterProperty[int](
        lambda node: node.arrays[0].count // 2, "The number of anchors per grid cell."
    )
    anchor_boxes = ParameterProperty(_anchors, "The float32 width and height of each anchor, in cells.")

    def __init__(self, device: MTLDevice, loss_descriptor: MPSCNNYOLOLossDescriptor) -> None:
        """Mirrors ``initWithDevice:lossDescriptor:``."""
        descriptor = instance(self._name, "loss_descriptor", loss_descriptor, MPSCNNYOLOLossDescriptor)
        self._make_kernel(device, {"yolo": descriptor._struct()[0]}, {"anchor_boxes": descriptor._anchors()})
