"""Our side of ResNet-18, which classifies."""

import numpy as np

import pympsnn as mps
from pympsnn.examples import resnet_model
from pympsnn.examples.layers import Floats, Format


def random_tensors(rng: np.random.Generator) -> resnet_model.Tensors:
    """The time does not depend on the weights, so nothing is downloaded."""

    def draw(shape: tuple[int, ...]) -> Floats:
        values = rng.normal(size=shape) / np.sqrt(np.prod(shape[1:])) if shape[1:] else rng.uniform(0.5, 1, shape)
        return values.astype(np.float32)

    return {name: draw(shape) for name, shape in resnet_model.tensor_shapes(1000).items()}


class Inference:
    def __init__(self, device: mps.MTLDevice, format: Format, scale: int) -> None:
        rng = np.random.default_rng(0)
        self.tensors, self.pixels = random_tensors(rng), rng.standard_normal((scale, 224, 224, 3), np.float32)
        self.predictor = resnet_model.Predictor(resnet_model.ResNet(device, self.tensors, format))

    def step(self) -> Floats:
        return self.predictor.logits(self.pixels)
