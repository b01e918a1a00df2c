"""Each loss with each reduction, and the settings of some."""

from typing import Any

import numpy as np

import pympsnn as mps

from ..networks import run_loss
from .table import Outputs, Rng, add, slug

Type = mps.MPSCNNLossType
Reduction = mps.MPSCNNReductionType
SHAPE = (3, 2, 4, 5)


def loss(rng: Rng, kind: Type, reduction: Reduction, *, has_weights: bool = False, **settings: Any) -> Outputs:
    y, t = rng.normal(0, 2, SHAPE), rng.dirichlet(np.ones(SHAPE[3]), SHAPE[:3])
    if kind in (Type.CATEGORICAL_CROSS_ENTROPY, Type.LOG):
        y = rng.uniform(0.05, 0.95, SHAPE)
    if kind == Type.HINGE:
        t = np.round(rng.random(SHAPE))
    weights = rng.uniform(0.5, 2, SHAPE) * (rng.random(SHAPE) < 0.7) if has_weights else None
    return run_loss(y, t, kind, reduction, weights, **settings)


for each in Type:
    for how in [Reduction.SUM] if each == Type.COSINE_DISTANCE else Reduction:
        add(f"loss/{slug(each)}-{slug(how)}", loss, each, how, weight=0.7)
for how in Reduction:
    add(f"loss/element-weights-{slug(how)}", loss, Type.MEAN_SQUARED_ERROR, how, has_weights=True)
for how in (Reduction.SUM, Reduction.MEAN):
    add(f"loss/across-batch-{slug(how)}", loss, Type.MEAN_SQUARED_ERROR, how, reduce_across_batch=True)
add(
    "loss/soft-max-smoothing",
    loss,
    Type.SOFT_MAX_CROSS_ENTROPY,
    Reduction.SUM,
    label_smoothing=0.2,
    number_of_classes=5,
)
add("loss/sigmoid-smoothing", loss, Type.SIGMOID_CROSS_ENTROPY, Reduction.SUM, label_smoothing=0.2)
add("loss/huber-delta", loss, Type.HUBER, Reduction.SUM, delta=0.4)
add("loss/log-epsilon", loss, Type.LOG, Reduction.SUM, epsilon=0.01)
