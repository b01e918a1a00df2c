"""The loss nodes whose labels are states, and whose result is the gradient."""

from .._ffi.arguments import instance
from .._ffi.library import lib
from .._ffi.object import get_object
from .._nn.loss import MPSCNNLossDescriptor
from .._nn.yolo import MPSCNNYOLOLossDescriptor
from ..enums import MPSCNNLossType, MPSCNNReductionType
from .base import MPSNNFilterNode
from .data_nodes import MPSNNImageNode, MPSNNStateNode


class MPSNNLabelsNode(MPSNNStateNode):
    """The place of a loss's labels among a graph's source states."""

    _how_to_get = "take a loss node's input_labels"


class _LossWithLabels(MPSNNFilterNode):
    def _own_state(self) -> MPSNNLabelsNode:
        return self.input_labels

    @property
    def input_labels(self) -> MPSNNLabelsNode:
        """The node of its labels, whose handle a graph lists. Mirrors ``inputLabels``."""
        labels: MPSNNLabelsNode = get_object(self._handle, lib.MPSNN_PROPERTY_INPUT_LABELS)
        return labels


class MPSCNNLossNode(_LossWithLabels):
    """Compares its source with labels. Its result image is the gradient; the loss goes to the labels' loss image.

    The gradient is never divided by the reduction, so for a mean over the batch set the descriptor's weight.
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
    """The same for a detector. Each anchor's labels are its object's x, y, width, height, 1 and classes, or zeros."""

    def __init__(self, source: MPSNNImageNode, loss_descriptor: MPSCNNYOLOLossDescriptor) -> None:
        """Mirrors ``initWithSource:lossDescriptor:``."""
        descriptor = instance(self._name, "loss_descriptor", loss_descriptor, MPSCNNYOLOLossDescriptor)
        self._make_node({"source": source}, {"yolo": descriptor._struct()[0]}, {"anchor_boxes": descriptor._anchors()})
