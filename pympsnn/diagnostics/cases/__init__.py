"""The operations that `conform` runs on both back ends. Importing a family's module adds its cases to the table."""

from . import convolution, images, losses, matrices, optimizers, pointwise, pooling, random, recurrent
from .table import CASES

__all__ = [
    "CASES",
    "convolution",
    "images",
    "losses",
    "matrices",
    "optimizers",
    "pointwise",
    "pooling",
    "random",
    "recurrent",
]
