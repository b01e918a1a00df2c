"""The loss nodes that take their labels as states, and whose result image is the gradient."""

from .._ffi.arguments import instance
from .._ffi.library import lib
from .._ffi.object import get_object
from .._nn.loss import MPSCNNLossDescriptor
from .._nn.yolo import MPSCNNYOLOLossDescriptor
from ..enums import MPSCNNLossType, MPSCNNReductionType
from .base import MPSNNFilterNode
from .data_nodes import MPSNNImageNode, MPSNNStateNode


class MPSNNLabelsNode(MPSNNStateNode):
    """Stands for a loss's labels among a graph's source states."""

    _how_to_get = "take a loss node's input_labels"


class _LossWithLabels(MPSNNFilterNode):
    def _own_state(self) -> MPSNNLabelsNode:
        return self.input_labels

    @property
    def input_labels(self) -> MPSNNLabelsNode:
        """The node for the labels. Its handle appears in `source_state_handles`. Mirrors ``inputLabels``."""
        labels: MPSNNLabelsNode = get_object(self._handle, lib.MPSNN_PROPERTY_INPUT_LABELS)
        return labels


class MPSCNNLossNode(_LossWithLabels):
    """Computes a loss and its gradient in one step. The result image is the gradient, not the loss.

    The node writes each image's loss into the labels object. Read it with `labels.loss_images()`. The reduction never
    divides the gradient, so for a mean over the batch, set the descriptor's `weight` to 1 / batch size.
    """

    def __init__(self, source: MPSNNImageNode, loss_descriptor: MPSCNNLossDescriptor) -> None:
        """Mirrors ``initWithSource:lossDescriptor:``."""
        descriptor = instance(self._name, "loss_descriptor", loss_descriptor, MPSCNNLossDescriptor)
        self._make_node({"source": source}, {"loss": descriptor._struct()[0]})

    def _repr_values(self) -> dict[str, object]:
        struct = self._describe().struct
        loss = struct.parameters.loss
        kinds = {"loss_type": MPSCNNLossType(loss.type), "reduction_type": MPSCNNReductionType(loss.reduction)}
        return {**kinds, "weight": loss.weight}


class MPSCNNYOLOLossNode(_LossWithLabels):
    """Like MPSCNNLossNode, for YOLO. An anchor's labels are x, y, width, height, 1 and classes, or all zeros."""

    def __init__(self, source: MPSNNImageNode, loss_descriptor: MPSCNNYOLOLossDescriptor) -> None:
        """Mirrors ``initWithSource:lossDescriptor:``."""
        descriptor = instance(self._name, "loss_descriptor", loss_descriptor, MPSCNNYOLOLossDescriptor)
        self._make_node({"source": source}, {"yolo": descriptor._struct()[0]}, {"anchor_boxes": descriptor._anchors()})
