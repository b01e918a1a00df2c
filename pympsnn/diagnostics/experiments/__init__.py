"""The experiments on what pympsnn assumes about Apple's framework. Importing a module adds its own to the table."""

from . import (
    callbacks,
    graph,
    image_kernels,
    kernel_gradients,
    losses,
    matrices,
    misuse,
    native_probes,
    normalization,
    optimizers_and_random,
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
    "optimizers_and_random",
    "losses",
    "matrices",
    "misuse",
    "normalization",
    "native_probes",
    "recurrent",
    "shapes",
    "sharing",
    "states",
]
