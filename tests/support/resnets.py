"""What the tests of the ResNet example share."""

from pathlib import Path

import numpy as np
import pytest

from pympsnn.examples._resnet import model


def random_tensors(rng, classes):
    """No gamma is 1 and no mean is 0, so that a lost or swapped tensor shows."""

    def draw(name, shape):
        if shape[1:]:
            return rng.standard_normal(shape, np.float32) / np.float32(np.sqrt(np.prod(shape[1:])))
        is_positive = name.endswith(("weight", "running_var"))
        return (rng.uniform(0.7, 1.4, shape) if is_positive else rng.normal(0, 0.1, shape)).astype(np.float32)

    return {name: draw(name, shape) for name, shape in model.tensor_shapes(classes).items()}


def narrow_resnet(monkeypatch):
    """Give the example's ResNet a quarter of its channels, and so a sixteenth of its weights, for speed."""
    monkeypatch.setattr(model, "STAGES", (16, 32, 64, 128))
    monkeypatch.setattr(model, "STEM", model.STEM._replace(shape=(16, 3, 7, 7)))
    monkeypatch.setattr(model, "BLOCKS", list(model._blocks()))
    monkeypatch.setattr(model, "UNITS", [model.STEM, *(unit for block in model.BLOCKS for unit in block if unit)])


def scikit_picture(name):
    return Path(pytest.importorskip("skimage").__file__).parent / "data" / name
