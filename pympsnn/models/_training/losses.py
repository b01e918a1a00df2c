"""PyTorch's losses as Apple's labels and weights. Each is a mean over the batch."""

import functools
import numbers
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np

import pympsnn as mps

from .._arrays import amount, as_array, shown
from .._lowering.program import Array, Shape

Kind = mps.MPSCNNLossType
_KINDS = {
    "cross_entropy": Kind.SOFT_MAX_CROSS_ENTROPY,
    "nll": Kind.KULLBACK_LEIBLER_DIVERGENCE,  # with a label of 1, its term is minus the prediction
    "mse": Kind.MEAN_SQUARED_ERROR,
    "l1": Kind.MEAN_ABSOLUTE_ERROR,
    "huber": Kind.HUBER,
    "binary_cross_entropy": Kind.LOG,
    "binary_cross_entropy_with_logits": Kind.SIGMOID_CROSS_ENTROPY,
}
_LOG_EPSILON = 1e-12  # PyTorch bounds its gradient with the same number


class Target(NamedTuple):
    """The loss is the sum of `weights` times each term, over `total`. The arrays have the output's axes."""

    labels: Array
    weights: Array | float  # may need broadcasting
    total: float
    expected: Array | None  # the class of each prediction that counts towards the accuracy, or else -1


@dataclass(frozen=True, eq=False)
class Loss:
    """A loss with options. Where none are needed, its name serves in its place."""

    name: str
    """The name of the function in torch.nn.functional, without "_loss"."""
    _: KW_ONLY
    class_weights: Any = None
    """A weight for each class of a "cross_entropy" or an "nll"."""
    pos_weight: Any = None
    """The weight of the positive term of a "binary_cross_entropy_with_logits". It may be an array that broadcasts."""
    label_smoothing: float = 0.0
    ignore_index: int = -100
    """A class index whose predictions do not count."""
    weight: float = 1.0
    """The factor of this loss in the sum over a model's outputs."""

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or self.name not in _KINDS:
            raise mps.MPSValueError(
                f"Loss: name is {shown(self.name)}; it must be one of {', '.join(map(repr, _KINDS))}"
            )
        amount("Loss", "weight", self.weight)
        if not isinstance(self.ignore_index, numbers.Integral):
            raise mps.MPSTypeError(f"Loss: ignore_index is {shown(self.ignore_index)}; it must be an integer")
        if amount("Loss", "label_smoothing", self.label_smoothing, 1) and self.name != "cross_entropy":
            raise mps.MPSValueError(f"Loss: label_smoothing is given for {self.name!r}; only 'cross_entropy' has it")
        if self.class_weights is not None:
            weights = as_array("Loss", "class_weights", self.class_weights).astype(np.float32)
            if not self.has_classes:
                raise mps.MPSValueError(
                    f"Loss: class_weights are given for {self.name!r}; only 'cross_entropy' and 'nll' have them"
                )
            if weights.ndim != 1 or not (np.isfinite(weights) & (weights >= 0)).all():
                raise mps.MPSValueError(
                    f"Loss: class_weights is {shown(weights)}; it must have a weight of 0 or more for each class"
                )
            object.__setattr__(self, "class_weights", weights)
        if self.pos_weight is not None:
            weights = as_array("Loss", "pos_weight", self.pos_weight).astype(np.float32)
            if self.name != "binary_cross_entropy_with_logits" or not (np.isfinite(weights) & (weights > 0)).all():
                raise mps.MPSValueError(
                    f"Loss: pos_weight is {shown(weights)} for {self.name!r}; "
                    "it must be above 0, and only 'binary_cross_entropy_with_logits' has it"
                )
            object.__setattr__(self, "pos_weight", weights)

    @property
    def has_classes(self) -> bool:
        return self.name in ("cross_entropy", "nll")


Losses = str | Loss | Sequence[str | Loss | None]


def descriptor_of(loss: Loss) -> mps.MPSCNNLossDescriptor:
    descriptor = mps.MPSCNNLossDescriptor(_KINDS[loss.name], mps.MPSCNNReductionType.SUM)
    if descriptor.loss_type == Kind.LOG:
        descriptor.epsilon = _LOG_EPSILON
    return descriptor


_named = functools.cache(Loss)


def losses_of(where: str, given: Any) -> list[Loss | None]:
    """One loss, or a list with a loss or None for each output."""
    if isinstance(given, str):
        return [_named(given)]
    entries = list(given) if isinstance(given, tuple | list) else [given]
    if not all(isinstance(each, str | Loss | None) for each in entries) or all(each is None for each in entries):
        raise mps.MPSTypeError(
            f"{where}: loss is {shown(given)}; "
            "it must be a name such as 'cross_entropy', a models.Loss, or a list of those"
        )
    return [Loss(each) if isinstance(each, str) else each for each in entries]


def target_of(where: str, loss: Loss, y: Array, sample: Shape, class_axis: int) -> Target:
    """`sample` is the shape of one output, and `class_axis` is one of its axes."""
    if loss.has_classes:
        return _class_target(where, loss, y, sample, class_axis)
    if [size for size in y.shape[1:] if size > 1] != [size for size in sample if size > 1]:
        raise mps.MPSValueError(
            f"{where}: y has samples of {y.shape[1:]}; for {loss.name!r} they must have the output's shape, {sample}"
        )
    y, is_binary = y.reshape(len(y), *sample), loss.name.startswith("binary")
    if is_binary and not 0 <= y.min() <= y.max() <= 1:
        raise mps.MPSValueError(
            f"{where}: y has values from {y.min()} to {y.max()}; for {loss.name!r} they must be from 0 to 1"
        )
    labels, weights = y, np.ones((len(y), *[1] * len(sample)), np.float32)
    if (
        factors := loss.pos_weight
    ) is not None:  # the two terms keep their ratio in the label, and their sum is its weight
        factors = factors.reshape(()) if factors.size == 1 else factors
        if factors.ndim > len(sample) or any(
            a not in (1, b) for a, b in zip(factors.shape[::-1], sample[::-1], strict=False)
        ):
            raise mps.MPSValueError(f"{where}: pos_weight has the shape {factors.shape}; it must broadcast to {sample}")
        weights = 1 + (factors - 1) * y
        labels = factors * y / weights
    return Target(labels, weights, y.size, y > 0.5 if is_binary else None)


def _one_hot(loss: Loss, y: Array, classes: int) -> Array | None:
    """Return None unless each of the integers is a class that counts."""
    flat = y.astype(np.int64, copy=False).ravel()
    if 0 <= loss.ignore_index < classes or np.count_nonzero(flat.view(np.uint64) >= classes):
        return None
    labels = np.zeros(len(flat) * classes, np.float32)
    labels[np.arange(0, len(labels), classes) + flat] = 1
    return labels.reshape(*y.shape, classes)


def _class_target(where: str, loss: Loss, y: Array, sample: Shape, axis: int) -> Target:
    classes, positions = sample[axis], (*sample[:axis], *sample[axis + 1 :])
    is_plain = classes > 1 and loss.class_weights is None and not loss.label_smoothing
    if (
        is_plain
        and y.dtype.kind in "iu"
        and y.shape[1:] == positions
        and (labels := _one_hot(loss, y, classes)) is not None
    ):
        if axis < len(positions):
            labels = np.moveaxis(labels, -1, axis + 1)
        return Target(labels, 1.0, y.size, y.copy())
    weights = np.ones(classes, np.float32) if loss.class_weights is None else loss.class_weights
    if classes < 2 or len(weights) != classes:
        found = "1 class" if classes < 2 else f"{classes} classes, and class_weights has {len(weights)}"
        raise mps.MPSValueError(
            f"{where}: the output has {found}; {loss.name!r} needs 2 or more, with a weight for each"
        )
    if y.shape[1:] == sample and loss.name == "cross_entropy":
        terms = np.moveaxis(y, axis + 1, -1).astype(np.float32)
        if not terms.min() >= 0:
            raise mps.MPSValueError(f"{where}: y has the value {terms.min()}; probabilities must be 0 or more")
        expected, total, counts = terms.argmax(-1), terms.size / classes, np.float32(1)
    elif y.dtype.kind != "f" and [size for size in y.shape[1:] if size > 1] == [size for size in positions if size > 1]:
        y = y.reshape(len(y), *positions).astype(np.int64)
        counts = y != loss.ignore_index
        if (wrong := y[counts & ((y < 0) | (y >= classes))]).size:
            raise mps.MPSValueError(
                f"{where}: y has the class {wrong[0]}; the output has the classes 0 to {classes - 1}"
            )
        expected, y = np.where(counts, y, -1), np.where(counts, y, 0)
        terms, total = (
            (y[..., None] == np.arange(classes)).astype(np.float32),
            float(weights[y].sum(where=counts, dtype=float)),
        )
    else:
        soft = f", or probabilities of {sample}" if loss.name == "cross_entropy" else ""
        raise mps.MPSValueError(
            f"{where}: y has {y.dtype} samples of {y.shape[1:]}; "
            f"for {loss.name!r} they must be integer classes of {positions}{soft}"
        )
    if loss.label_smoothing:
        terms = terms * np.float32(1 - loss.label_smoothing) + np.float32(loss.label_smoothing / classes)
    # Apple's gradient is right for labels that sum to 1, under one weight for all their classes.
    mass = terms @ weights
    labels = terms * weights / np.where(mass > 0, mass, 1)[..., None]
    labels[mass == 0, 0] = 1
    return Target(np.moveaxis(labels, -1, axis + 1), np.expand_dims(mass * counts, axis + 1), total, expected)


def correct_predictions(loss: Loss, target: Target, output: Array, class_axis: int) -> tuple[int, int]:
    """Return how many predictions are right, and how many count."""
    if target.expected is None:
        return 0, 0
    if loss.has_classes:
        return int((output.argmax(class_axis + 1) == target.expected).sum()), int((target.expected >= 0).sum())
    return int(((output > (0.5 if loss.name == "binary_cross_entropy" else 0)) == target.expected).sum()), output.size
