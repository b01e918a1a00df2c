"""The nodes that move, resample or sum up pixels."""

import itertools

import numpy as np

import pympsnn as mps

from .api import construct
from .case import Case, pair


class Concatenation(Case):
    def __init__(self, *shapes):
        super().__init__("MPSNNConcatenationNode", shapes)
        self.operands = [f"x{index}" for index in range(len(shapes))]

    def arrays(self):
        return {name: self.normal(name, shape) for name, shape in zip(self.operands, self.shape, strict=True)}

    def node(self, inputs, arrays):
        return construct(self.name, sources=[inputs[name] for name in self.operands])

    def formula(self, **arrays):
        _, height, width, _ = np.min(self.shape, 0)
        parts = [arrays[name][:, :height, :width] for name in self.operands]
        return np.concatenate([np.pad(x, [(0, 0)] * 3 + [(0, -x.shape[3] % 4)]) for x in parts], 3)

    def gradient_arguments(self, node, inputs, arrays, operand):
        return {"source_image": inputs[operand]}


class Reshape(Case):
    def formula(self, x):
        return x.reshape(len(x), *(self.settings[f"result_{axis}"] for axis in ("height", "width", "feature_channels")))


class Pad(Case):
    def __init__(self, shape, before, after, mode, **settings):
        sizes = {"padding_size_before": before, "padding_size_after": after}
        super().__init__("MPSNNPadNode", shape, **sizes, edge_mode=mode, **settings)

    def formula(self, x):
        across, down, channels = zip(*pair(self.settings, "padding_size_before", "padding_size_after"), strict=True)
        margins, mode = [(0, 0), down, across, channels], self.settings["edge_mode"]
        if mode in ("ZERO", "CONSTANT"):
            return np.pad(x, margins, constant_values=self.settings.get("fill_value", 0) * (mode == "CONSTANT"))
        return np.pad(x, margins, {"CLAMP": "edge", "MIRROR": "reflect", "MIRROR_WITH_EDGE": "symmetric"}[mode])


def tent(distance):
    return np.maximum(0, 1 - np.abs(distance))


def resample(x, down, across):
    """Each matrix has a row of weights for each pixel of the result."""
    return across @ np.moveaxis(np.tensordot(down, x, (1, -3)), 0, -3)


class Upsampling(Case):
    def __init__(self, kind, shape, x, y, **settings):
        factors = {"integer_scale_factor_x": x, "integer_scale_factor_y": y}
        super().__init__(f"MPSCNNUpsampling{kind}Node", shape, **factors, **settings)

    factors = property(lambda self: pair(self.settings, "integer_scale_factor_y", "integer_scale_factor_x"))

    def weights(self, n, factor):
        results = np.arange(n * factor)[:, None]
        if "Nearest" in self.name:
            return 1.0 * (results // factor == np.arange(n))
        step = (n - 1) / max(n * factor - 1, 1) if self.settings.get("align_corners") else 1 / factor
        return tent(results * step - np.arange(n))

    def formula(self, x):
        return resample(x, *map(self.weights, x.shape[1:3], self.factors))

    def gradient_arguments(self, node, inputs, arrays, operand):
        return {"scale_factor_y": float(self.factors[0]), "scale_factor_x": float(self.factors[1])}


class Transforms(mps.MPSImageTransformProvider):
    def __init__(self, transforms):
        self.transforms = itertools.cycle(transforms)

    def transform(self, source_image, handle):
        return mps.MPSScaleTransform(*next(self.transforms))


class Scale(Case):
    """`transform_provider` has a transform for each image."""

    has_gradient = False

    def node(self, inputs, arrays):
        given = {key: Transforms(value) if "provider" in key else value for key, value in self.settings.items()}
        return construct(self.name, source=inputs["x"], **given)

    def weights(self, n, count, scale, translation):
        taps = np.arange(-50, n + 50)
        distance = (np.arange(count)[:, None] + 0.5 - translation) / scale - 0.5 - taps
        widened = distance * min(scale, 1)
        lanczos = np.sinc(widened) * np.sinc(widened / 3) * (np.abs(widened) < 3)
        weights = lanczos if "Lanczos" in self.name else tent(distance)
        return weights / weights.sum(1, keepdims=True) @ np.eye(n)[taps.clip(0, n - 1)]

    def formula(self, x):
        (width, height, _), (count, rows, columns, _) = self.settings["output_size"], x.shape
        transforms = self.settings.get("transform_provider", [(width / columns, height / rows, 0, 0)] * count)
        return np.stack(
            [
                resample(image, self.weights(rows, height, sy, ty), self.weights(columns, width, sx, tx))
                for image, (sx, sy, tx, ty) in zip(x, transforms, strict=True)
            ]
        )


class Reduction(Case):
    def __init__(self, axis, operation, shape=(2, 3, 4, 5), **settings):
        super().__init__(f"MPSNNReduction{axis}{operation}Node", shape, **settings)
        self.axis = {"Row": 2, "Column": 1, "FeatureChannels": 3, "Spatial": (1, 2)}[axis]
        self.operation = getattr(np, operation.lower().replace("argument", "arg"))
        self.has_gradient = axis == "Spatial"

    def formula(self, x):
        if region := self.settings.get("clip_rect_source"):
            (left, top, _), (width, height, _) = region
            x = x[:, top : top + height, left : left + width]
        return self.operation(x, self.axis, keepdims=True) * self.settings.get("weight", 1.0)


class Gram(Case):
    def formula(self, x):
        rows = x.reshape(len(x), 1, -1, x.shape[3])
        return self.settings.get("property_call_back", self.settings.get("alpha", 1)) * rows.swapaxes(2, 3) @ rows

    def gradient_arguments(self, node, inputs, arrays, operand):
        return {"alpha": 7}  # the forward state overrides this


class InitialGradient(Case):
    has_gradient = False

    def formula(self, x):
        return np.ones_like(x)
