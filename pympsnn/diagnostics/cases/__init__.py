"""The operations that `conform` runs on both back ends. Importing a family's module adds its cases to the table."""

from . import convolution, images, losses, optimizers, pointwise, pooling, random
from .table import CASES

__all__ = ["CASES", "convolution", "images", "losses", "optimizers", "pointwise", "pooling", "random"]
