"""The forward loss, and the two nodes whose result is a gradient."""

import numpy as np
from reference import log_soft_max
from support import FLOAT32

import pympsnn as mps

from .api import construct, constructors, set_properties, writable
from .case import Case, Inputs, evaluate

SOFT_MAX, SIGMOID = "SOFT_MAX_CROSS_ENTROPY", "SIGMOID_CROSS_ENTROPY"


def smoothed(t, settings):
    classes = settings.get("number_of_classes", 1) if settings["loss_type"] == SOFT_MAX else 2
    return t + settings.get("label_smoothing", 0) * (1 / classes - t)


def term(y, t, settings):
    """The loss of each element, before any weight."""
    t, delta, epsilon = smoothed(t, settings), settings.get("delta", 1), settings.get("epsilon", 1e-7)
    return {
        "MEAN_ABSOLUTE_ERROR": lambda: np.abs(y - t),
        "MEAN_SQUARED_ERROR": lambda: (y - t) ** 2,
        SOFT_MAX: lambda: -t * log_soft_max(y),
        SIGMOID: lambda: np.logaddexp(0, y) - y * t,
        "CATEGORICAL_CROSS_ENTROPY": lambda: -t * np.log(y),
        "HINGE": lambda: np.maximum(0, 1 - (2 * t - 1) * y),
        "HUBER": lambda: np.where(np.abs(y - t) <= delta, (y - t) ** 2 / 2, delta * (np.abs(y - t) - delta / 2)),
        "COSINE_DISTANCE": lambda: 1 - (y * t).sum(-1, keepdims=True),
        "LOG": lambda: -t * np.log(y + epsilon) - (1 - t) * np.log(1 - y + epsilon),
        "KULLBACK_LEIBLER_DIVERGENCE": lambda: t * (np.log(t) - y),
    }[settings["loss_type"]]()


def reduced(terms, weights, settings):
    kind = settings["reduction_type"]
    if kind == "NONE":
        return terms
    counted = np.ones(terms.shape[:3] + ((1,) if settings.get("loss_type") == SOFT_MAX else terms.shape[3:]))
    if kind == "SUM_BY_NON_ZERO_WEIGHTS":
        counted = np.broadcast_to(weights, terms.shape) != 0
    axes = (0, 1, 2, 3) if settings.get("reduce_across_batch") else (1, 2, 3)
    total = terms.sum(axes, keepdims=True) / (1 if kind == "SUM" else counted.sum(axes, keepdims=True))
    return np.pad(total, [(0, len(terms) - len(total))] + [(0, 0)] * 3)


def loss_descriptor(settings):
    given = {key: value for key, value in settings.items() if key in writable("MPSCNNLossDescriptor")}
    return construct("MPSCNNLossDescriptor", type=given.pop("loss_type"), **{"reduction_type": "SUM"} | given)


class ForwardLoss(Case):
    """With `weights`, each element has its own. With `labels_sum`, the labels of a pixel do not add up to 1."""

    NAME, gradient_name, operands = "MPSNNForwardLossNode", "MPSNNLossGradientNode", ("x", "labels")

    def __init__(self, loss_type, reduction_type, shape=(3, 2, 3, 5), **settings):
        super().__init__(self.NAME, shape, loss_type=loss_type, reduction_type=reduction_type, **settings)

    def arrays(self):
        kind, rng = self.settings["loss_type"], self.rng("labels")
        x = 2 * self.normal("x", self.shape)
        if kind in ("CATEGORICAL_CROSS_ENTROPY", "LOG"):
            x = self.rng("x").uniform(0.05, 0.95, self.shape)
        labels = rng.dirichlet(np.full(self.shape[3], 4), self.shape[:3]) * self.settings.get("labels_sum", 1)
        arrays = {"x": x, "labels": rng.integers(2, size=self.shape) if kind == "HINGE" else labels}
        if self.settings.get("weights"):
            arrays["weights"] = self.rng("weights").choice([0, 0.5, 3], self.shape)
        return {name: values.astype("f") for name, values in arrays.items()}

    def node(self, inputs, arrays):
        sources = {"source": inputs["x"]} | {name: inputs[name] for name in arrays if name != "x"}
        callback = self.settings.get("property_call_back")
        return construct(
            self.name, **sources, loss_descriptor=loss_descriptor(self.settings), property_call_back=callback
        )

    def weight(self, weights):
        return self.settings.get("property_call_back", self.settings.get("weight", 1)) if weights is None else weights

    def formula(self, x, labels, weights=None):
        return reduced(self.weight(weights) * term(x, labels, self.settings), self.weight(weights), self.settings)

    def gradient_constructors(self):
        forms = constructors(self.gradient_name)
        forms = [form for form in forms if "weights" in form or "sources" in form or "weights" not in self.settings]
        return [(form, overrides) for form in forms for overrides in ({}, {"gradient_state": None})]

    def gradient_arguments(self, node, inputs, arrays, operand):
        return {
            "labels": inputs["labels"],
            "weights": inputs["weights"] if "weights" in arrays else None,
            "source_image": inputs["x"],
            "sources": [inputs[name] for name in ("dy", *arrays)],
            "loss_descriptor": loss_descriptor(self.settings),
            "is_labels_gradient_filter": operand == "labels",
        }


class Loss(ForwardLoss):
    """Here the result is the labels' loss image, and the gradient is the node's result image."""

    NAME, gradient_name, operands = "MPSCNNLossNode", None, ("x",)

    def node(self, inputs, arrays):
        return construct(self.name, source=inputs["x"], loss_descriptor=loss_descriptor(self.settings))

    def run(self, device, arrays, format):
        _, height, width, channels = arrays["x"].shape
        size = (width, height, channels) if self.settings["reduction_type"] == "NONE" else None
        data = [arrays[name].astype("f") for name in ("labels", "weights") if name in arrays]
        labels = mps.MPSCNNLossLabelsBatch.from_numpy(device, *data, loss_image_size=size)
        (gradient,), _ = evaluate(device, [self.node(Inputs(), arrays).result_image], arrays, format, labels)
        return labels.loss_images().numpy(), gradient

    def result(self, device, arrays, format=FLOAT32):
        return self.run(device, arrays, format)[0]

    def gradients(self, device, arrays, dy, constructor=None, format=FLOAT32):
        return {"x": self.run(device, arrays, format)[1]}

    def incoming(self, arrays):
        return 1

    def gradient_constructors(self):
        return []

    def objective(self, origin, x, labels, weights=None):
        """MPSCNNLossNode's gradient is that of the summed loss, whatever the reduction type."""
        return self.weight(weights) * term(x, labels, self.settings)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def overlap(centre, size, other_centre, other_size):
    """Intersection over union."""
    low = np.maximum(centre - size / 2, other_centre - other_size / 2)
    high = np.minimum(centre + size / 2, other_centre + other_size / 2)
    shared = np.maximum(high - low, 0).prod(-1)
    return shared / (size.prod(-1) + other_size.prod(-1) - shared)


class Yolo(Loss):
    """`shape` is (batch, rows, columns, classes). Each part's descriptor is a dict of settings."""

    NAME, PARTS = "MPSCNNYOLOLossNode", ("xy", "wh", "confidence", "classes")
    ANCHORS = ((1, 2), (1.5, 1.5), (2.5, 1))

    def __init__(self, shape=(2, 3, 4, 3), **settings):
        Case.__init__(self, self.NAME, shape, **{"reduction_type": "SUM"} | settings)

    def part(self, name):
        default = {"confidence": SIGMOID, "classes": SOFT_MAX}.get(name, "MEAN_SQUARED_ERROR")
        return {"loss_type": default} | self.settings.get(f"{name}_loss_descriptor", {})

    @property
    def anchors(self):
        return np.array(self.settings.get("anchor_boxes", self.ANCHORS), "f")

    def arrays(self):
        rng, grid, classes = self.rng("labels"), (*self.shape[:3], len(self.anchors)), self.shape[3]
        boxes = [rng.uniform(0.2, 0.8, (*grid, 2)), rng.uniform(1, 2.2, (*grid, 2))]
        labels = np.concatenate([*boxes, np.ones((*grid, 1)), np.eye(classes)[rng.integers(classes, size=grid)]], -1)
        labels *= rng.random((*grid, 1)) < self.settings.get("share_of_objects", 0.6)
        arrays = {"x": self.normal("x", labels.shape) * ([1, 1, 0.25, 0.25] + [1] * (1 + classes)), "labels": labels}
        if self.settings.get("weights"):
            arrays["weights"] = rng.choice([0, 0.5, 3], labels.shape)
        return {name: values.reshape(*grid[:3], -1).astype("f") for name, values in arrays.items()}

    def descriptor(self):
        name = "MPSCNNYOLOLossDescriptor"
        given = {key: value for key, value in self.settings.items() if key in writable(name)}
        given |= {f"{part}_loss_type": self.part(part)["loss_type"] for part in self.PARTS}
        given |= {"anchor_boxes": self.anchors, "number_of_anchor_boxes": len(self.anchors)}
        parts = {key: loss_descriptor(self.part(key.split("_")[0])) for key in given if key.endswith("_descriptor")}
        descriptor = construct(name, **{key: value for key, value in given.items() if key not in parts})
        return set_properties(descriptor, name, parts)

    def node(self, inputs, arrays):
        return construct(self.name, source=inputs["x"], loss_descriptor=self.descriptor())

    def term(self, name, raw, target):
        settings = self.part(name)
        is_squashed = name in ("xy", "confidence") and settings["loss_type"] != SIGMOID
        return settings.get("weight", 1) * term(sigmoid(raw) if is_squashed else raw, target, settings)

    def objective(self, origin, x, labels, weights=1):
        """The IoUs are computed at `origin`, since the gradient treats them as constants."""
        get, anchors = self.settings.get, self.anchors.astype(np.float64)
        r, t, at_origin = (values.reshape(*x.shape[:3], len(anchors), -1) for values in (x, labels, origin["x"]))
        has_object = t[..., 4] > 0
        iou = has_object * overlap(
            sigmoid(at_origin[..., :2]), anchors * np.exp(at_origin[..., 2:4]), t[..., :2], t[..., 2:4]
        )
        best = np.where(has_object, overlap(0, anchors, 0, t[..., 2:4]), -1).argmax(-1, keepdims=True)
        is_chosen = (best == np.arange(len(anchors))) | (iou > get("min_iou_for_object_presence", 0.7))
        responsible, iou = (has_object & is_chosen)[..., None], iou[..., None]
        absent = ~responsible & (iou < get("max_iou_for_object_absence", 0.3))
        share, cells = responsible / max(1, responsible.sum()), x.shape[1] * x.shape[2]
        present = responsible * self.term("confidence", r[..., 4:5], iou if get("rescore", True) else 1)
        missing = absent * self.term("confidence", r[..., 4:5], 0)
        parts = [
            get("scale_xy", 10) * share * self.term("xy", r[..., :2], t[..., :2]),
            get("scale_wh", 10) * share * self.term("wh", r[..., 2:4], np.log(t[..., 2:4] / anchors + ~responsible)),
            (get("scale_object", 100) * present + get("scale_no_object", 5) * missing) / cells,
            get("scale_class", 2) * share * self.term("classes", r[..., 5:], t[..., 5:]),
        ]
        return weights * np.concatenate(parts, -1).reshape(x.shape)

    def formula(self, **arrays):
        return reduced(self.objective(arrays, **arrays), arrays.get("weights", 1), self.settings)
