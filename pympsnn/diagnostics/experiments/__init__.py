"""The experiments on what pympsnn assumes about Apple's framework. Importing a module adds its own to the table."""

from . import graph, kernels, matrices, misuse, probed, recurrent
from .table import EXPERIMENTS, Experiment, Probe

__all__ = ["EXPERIMENTS", "Experiment", "Probe", "graph", "kernels", "matrices", "misuse", "probed", "recurrent"]
