"""Each loss with each reduction and setting, as a loss node and as a forward loss, and the YOLO loss."""

from typing import Any

import numpy as np

import pympsnn as mps

from ..graph_helpers import Array, configured, labels_for, run, run_loss
from .table import Outputs, Rng, add, slug

Type = mps.MPSCNNLossType
Reduction = mps.MPSCNNReductionType
SHAPE = (3, 2, 4, 5)


def operands(rng: Rng, kind: Type, has_weights: bool) -> tuple[Array, Array, Array | None]:
    """Predictions, labels and weights for which that loss is defined."""
    y, t = rng.normal(0, 2, SHAPE), rng.dirichlet(np.ones(SHAPE[3]), SHAPE[:3])
    if kind in (Type.CATEGORICAL_CROSS_ENTROPY, Type.LOG):
        y = rng.uniform(0.05, 0.95, SHAPE)
    if kind == Type.HINGE:
        t = np.round(rng.random(SHAPE))
    weights = rng.uniform(0.5, 2, SHAPE) * (rng.random(SHAPE) < 0.7) if has_weights else None
    return y, t, weights


def loss(rng: Rng, kind: Type, reduction: Reduction, *, has_weights: bool = False, **settings: Any) -> Outputs:
    y, t, weights = operands(rng, kind, has_weights)
    return run_loss(y, t, kind, reduction, weights, **settings)


def forward_loss(
    rng: Rng, kind: Type, reduction: Reduction, *, has_weights: bool = False, by_hand: str = "", **settings: Any
) -> Outputs:
    """The loss as an image, and its gradients for the predictions and for the labels."""
    given = zip("ytw", operands(rng, kind, has_weights), strict=True)
    inputs: dict[str, Any] = {name: values for name, values in given if values is not None}
    sources, incoming = [mps.MPSNNImageNode(name) for name in inputs], mps.MPSNNImageNode("g")
    descriptor = configured(mps.MPSCNNLossDescriptor(kind, reduction), **settings)
    node: Any = mps.MPSNNForwardLossNode(sources=sources, loss_descriptor=descriptor)
    result = run(node, **inputs)
    if by_hand:
        state = node.result_state if by_hand == "with-state" else None
        gradients = [
            mps.MPSNNLossGradientNode(
                sources=[incoming, *sources],
                gradient_state=state,
                loss_descriptor=descriptor,
                is_labels_gradient_filter=is_for_labels,
            )
            for is_for_labels in (False, True)
        ]
    else:
        gradients = node.gradient_filters(incoming)
    inputs["g"] = rng.normal(size=result.shape)
    for_predictions, for_labels = (run(gradient, **inputs) for gradient in gradients)
    return {"loss": result, "gradient": for_predictions, "labels' gradient": for_labels}


def yolo_problem(
    rng: Rng, reduction: Reduction, parts: tuple[Type, Type, Type, Type], **settings: Any
) -> tuple[mps.MPSCNNYOLOLossDescriptor, Array, Array]:
    """A descriptor, predictions and labels."""
    anchors, classes = np.array([[1, 2], [2.5, 1.5]], np.float32), 3
    cells = (*SHAPE[:3], len(anchors))
    boxes = np.concatenate([rng.uniform(0.1, 0.9, (*cells, 2)), rng.uniform(0.8, 3, (*cells, 2))], -1)
    objects = np.concatenate([boxes, np.ones((*cells, 1)), np.eye(classes)[rng.integers(classes, size=cells)]], -1)
    t = (objects * (rng.random((*cells, 1)) < 0.4)).reshape(*SHAPE[:3], -1)
    descriptor = configured(mps.MPSCNNYOLOLossDescriptor(*parts, reduction, anchors, len(anchors)), **settings)
    return descriptor, rng.normal(0, 0.5, t.shape), t


def yolo(rng: Rng, reduction: Reduction, parts: tuple[Type, Type, Type, Type], **settings: Any) -> Outputs:
    descriptor, y, t = yolo_problem(rng, reduction, parts, **settings)
    labels = labels_for(t, size=(t.shape[2], t.shape[1], t.shape[3]) if reduction == Reduction.NONE else None)
    gradient = run(mps.MPSCNNYOLOLossNode(mps.MPSNNImageNode("x"), descriptor), labels, x=y)
    return {"loss": labels.loss_images().numpy(), "gradient": gradient}


for family, body in (("loss", loss), ("forward-loss", forward_loss)):
    for each in Type:
        for how in [Reduction.SUM] if each == Type.COSINE_DISTANCE else Reduction:
            add(f"{family}/{slug(each)}-{slug(how)}", body, each, how, weight=0.7)
    for how in Reduction:
        add(f"{family}/element-weights-{slug(how)}", body, Type.MEAN_SQUARED_ERROR, how, has_weights=True)
    for how in (Reduction.SUM, Reduction.MEAN):
        add(f"{family}/across-batch-{slug(how)}", body, Type.MEAN_SQUARED_ERROR, how, reduce_across_batch=True)
    smoothing = {"label_smoothing": 0.2, "number_of_classes": 5}
    add(f"{family}/soft-max-smoothing", body, Type.SOFT_MAX_CROSS_ENTROPY, Reduction.SUM, **smoothing)
    for how in Reduction:
        name = f"{family}/soft-max-class-weights-{slug(how)}"
        add(name, body, Type.SOFT_MAX_CROSS_ENTROPY, how, has_weights=True, **smoothing)
    add(f"{family}/sigmoid-smoothing", body, Type.SIGMOID_CROSS_ENTROPY, Reduction.SUM, label_smoothing=0.2)
    add(f"{family}/huber-delta", body, Type.HUBER, Reduction.SUM, delta=0.4)
    add(f"{family}/log-epsilon", body, Type.LOG, Reduction.SUM, epsilon=0.01)
for variant in ("with-state", "without-state"):
    name = f"forward-loss/gradient-by-hand-{variant}"
    add(name, forward_loss, Type.HUBER, Reduction.MEAN, by_hand=variant, weight=0.7, delta=0.4)
    add(f"{name}-weights", forward_loss, Type.HUBER, Reduction.MEAN, by_hand=variant, has_weights=True)

SQUARES = (Type.MEAN_SQUARED_ERROR,) * 4
MIXED = (Type.SIGMOID_CROSS_ENTROPY, Type.HUBER, Type.SIGMOID_CROSS_ENTROPY, Type.SOFT_MAX_CROSS_ENTROPY)
for how in Reduction:
    add(f"yolo/{slug(how)}", yolo, how, SQUARES)
add("yolo/mixed-losses", yolo, Reduction.SUM, MIXED, rescore=False)
add("yolo/across-batch", yolo, Reduction.MEAN, SQUARES, reduce_across_batch=True)
add(
    "yolo/scales",
    yolo,
    Reduction.SUM,
    SQUARES,
    scale_xy=2,
    scale_wh=3,
    scale_no_object=4,
    scale_object=6,
    scale_class=7,
)
add("yolo/limits", yolo, Reduction.SUM, SQUARES, min_iou_for_object_presence=0.4, max_iou_for_object_absence=0.1)
