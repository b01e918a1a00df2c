"""The experiments on what pympsnn assumes about Apple's framework. Importing a module adds its own to the table."""

from . import (
    callbacks,
    graph,
    image_kernels,
    kernel_gradients,
    kernels,
    losses,
    matrices,
    misuse,
    normalization,
    probed,
    recurrent,
    shapes,
    sharing,
    states,
)
from .table import EXPERIMENTS, Experiment, Probe

__all__ = [
    "EXPERIMENTS",
    "Experiment",
    "Probe",
    "callbacks",
    "graph",
    "image_kernels",
    "kernel_gradients",
    "kernels",
    "losses",
    "matrices",
    "misuse",
    "normalization",
    "probed",
    "recurrent",
    "shapes",
    "sharing",
    "states",
]
