"""A loss as an ordinary image, which further nodes can work on, and the nodes that differentiate it."""

import abc
from collections.abc import Sequence
from typing import Any, ClassVar, overload

from .._core.image import MPSImage
from .._ffi.arguments import bind, boolean, instance
from .._ffi.library import lib
from .._ffi.object import Property, optional_handle
from .._ffi.repr import UserProtocol
from .._nn.loss import MPSCNNLossDescriptor
from ..enums import MPSCNNLossType, MPSCNNReductionType
from .base import MPSNNFilterNode, MPSNNGradientFilterNode, named_images
from .data_nodes import MPSNNGradientStateNode, MPSNNImageNode
from .scalar_callback import CallbackProperty


class MPSNNLossCallback(UserProtocol, abc.ABC):
    """Chooses a loss's weight from the sizes at hand. Subclass it."""

    @abc.abstractmethod
    def scalar_weight(self, source_image: MPSImage, destination_image: MPSImage) -> float:
        """Called once in each encode, with images whose sizes alone can be read.

        Mirrors ``scalarWeightForSourceImage:destinationImage:``.
        """


def loss_of(where: str, descriptor: object) -> dict[str, object]:
    return {"loss": instance(where, "loss_descriptor", descriptor, MPSCNNLossDescriptor)._struct()[0]}


class LossProperties:
    """What the nodes and the kernels of a loss tell of their descriptor."""

    _repr_names: ClassVar[tuple[str, ...]] = ("loss_type", "reduction_type")

    loss_type = Property(MPSCNNLossType, "The term for each element.")
    reduction_type = Property(MPSCNNReductionType, "How each image's terms become one value.")
    number_of_classes = Property(int, "What softmax cross-entropy's smoothing is spread over.")
    reduce_across_batch = Property(bool, "Whether the first image gets the whole batch's loss, and the others 0.")
    weight = Property(float, "A factor on each term, unless there is an image of weights.")
    label_smoothing = Property(float, "How far the labels of a softmax or sigmoid cross-entropy are evened out.")
    epsilon = Property(float, "What the log loss adds inside its logarithms.")
    delta = Property(float, "Where the Huber loss turns from square to linear.")


class _Loss(LossProperties, MPSNNFilterNode):
    _callback_name = "property_call_back"

    property_call_back = CallbackProperty[MPSNNLossCallback | None](
        MPSNNLossCallback, "scalar_weight", "What replaces the weight at each encode, or None."
    )

    def _bind(
        self, args: Sequence[object], kwargs: dict[str, object], images: Sequence[str], others: Sequence[str]
    ) -> tuple[dict[str, object], dict[str, Any]]:
        """The images and the other arguments, of the form with a list, or of that with or without weights."""
        if "sources" in kwargs or (args and isinstance(args[0], Sequence)):
            given = bind(self._name, args, ("sources", *others), kwargs)
            return named_images(self._name, "sources", given["sources"]), given
        rest = list(args[len(images) :])
        # A None could stand for the weights or for a state, and then the descriptor's place tells.
        lacks_weights = (rest and not isinstance(rest[0], MPSNNImageNode | None)) or any(
            isinstance(value, MPSCNNLossDescriptor) for value in rest[: others.index("loss_descriptor") + 1]
        )
        order = (*others, "weights") if lacks_weights or "weights" in kwargs else ("weights", *others)
        given = bind(self._name, args, (*images, *order), kwargs)
        return {name: given[name] for name in (*images, *["weights"] * (given["weights"] is not None))}, given


class MPSNNForwardLossNode(_Loss):
    """Compares a prediction with labels that are an image too. The result is 1 x 1 x 1 unless it is not reduced.

    gradient_filter() gives the prediction's gradient, and gradient_filters() also that of the labels.
    """

    @overload
    def __init__(
        self, source: MPSNNImageNode, labels: MPSNNImageNode, loss_descriptor: MPSCNNLossDescriptor
    ) -> None: ...
    @overload
    def __init__(
        self,
        source: MPSNNImageNode,
        labels: MPSNNImageNode,
        weights: MPSNNImageNode | None,
        loss_descriptor: MPSCNNLossDescriptor,
    ) -> None: ...
    @overload
    def __init__(self, sources: Sequence[MPSNNImageNode], loss_descriptor: MPSCNNLossDescriptor) -> None: ...
    def __init__(self, *args: object, **kwargs: object) -> None:
        """A list holds the same two or three images.

        Mirrors ``initWithSource:labels:weights:lossDescriptor:``, its form without weights, and
        ``initWithSources:lossDescriptor:``.
        """
        images, given = self._bind(args, kwargs, ("source", "labels"), ("loss_descriptor",))
        self._make_node(images, loss_of(self._name, given["loss_descriptor"]))


class MPSNNLossGradientNode(_Loss, MPSNNGradientFilterNode):
    """The derivative of a forward loss, its reduction included, times the incoming gradient."""

    is_labels_gradient_filter = Property(
        bool, "Whether it is for the labels, and not the prediction.", id=lib.MPSNN_PROPERTY_OPERAND
    )

    @overload
    def __init__(
        self,
        source_gradient: MPSNNImageNode,
        source_image: MPSNNImageNode,
        labels: MPSNNImageNode,
        gradient_state: MPSNNGradientStateNode | None = None,
        loss_descriptor: MPSCNNLossDescriptor = ...,
        is_labels_gradient_filter: bool = False,
    ) -> None: ...
    @overload
    def __init__(
        self,
        source_gradient: MPSNNImageNode,
        source_image: MPSNNImageNode,
        labels: MPSNNImageNode,
        weights: MPSNNImageNode | None,
        gradient_state: MPSNNGradientStateNode | None = None,
        loss_descriptor: MPSCNNLossDescriptor = ...,
        is_labels_gradient_filter: bool = False,
    ) -> None: ...
    @overload
    def __init__(
        self,
        sources: Sequence[MPSNNImageNode],
        gradient_state: MPSNNGradientStateNode | None = None,
        loss_descriptor: MPSCNNLossDescriptor = ...,
        is_labels_gradient_filter: bool = False,
    ) -> None: ...
    def __init__(self, *args: object, **kwargs: object) -> None:
        """A list starts with the gradient too. Given a state, the forward weight, smoothing, epsilon and delta win.

        Mirrors ``initWithSourceGradient:sourceImage:labels:weights:gradientState:…:isLabelsGradientFilter:``, its form
        without weights, and ``initWithSources:gradientState:lossDescriptor:isLabelsGradientFilter:``.
        """
        where, side = self._name, "is_labels_gradient_filter"
        images, given = self._bind(
            args, kwargs, ("source_gradient", "source_image", "labels"), ("gradient_state", "loss_descriptor", side)
        )
        self._make_node(
            images,
            loss_of(self._name, given["loss_descriptor"]),
            state=optional_handle(where, "gradient_state", given["gradient_state"], "MPSNNGradientStateNode"),
            operand=given[side] is not None and boolean(where, side, given[side]),
        )


class MPSNNInitialGradientNode(MPSNNFilterNode):
    """Ones in the shape of its source: the gradient from which training_graph() starts."""

    def __init__(self, source: MPSNNImageNode) -> None:
        """Mirrors ``initWithSource:``."""
        self._make_node({"source": source})
