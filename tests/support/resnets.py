"""What the tests of the ResNet example share."""

from pathlib import Path

import numpy as np
import pytest

from pympsnn.examples._resnet.model import tensor_shapes


def random_tensors(rng, classes):
    """No gamma is 1 and no mean is 0, so that a lost or swapped tensor shows."""

    def draw(name, shape):
        if shape[1:]:
            return rng.standard_normal(shape, np.float32) / np.float32(np.sqrt(np.prod(shape[1:])))
        is_positive = name.endswith(("weight", "running_var"))
        return (rng.uniform(0.7, 1.4, shape) if is_positive else rng.normal(0, 0.1, shape)).astype(np.float32)

    return {name: draw(name, shape) for name, shape in tensor_shapes(classes).items()}


def scikit_picture(name):
    return Path(pytest.importorskip("skimage").__file__).parent / "data" / name
