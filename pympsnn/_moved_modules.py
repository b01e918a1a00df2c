"""Lets pickles from earlier releases load. A pickle names each class by the module that held the class at the time."""

import importlib
import sys
from typing import Any, NamedTuple

_NEW_PATHS = {
    "allocators": "_core.allocators",
    "convolution": "_nn.convolution",
    "device": "_metal.device",
    "image_descriptor": "_core.image_descriptor",
    "loss": "_nn.loss",
    "matrix": "_core.matrix",
    "matrix_copy": "_matrix.copies",
    "matrix_random": "_matrix.random",
    "neuron": "_nn.neuron",
    "nodes": "_nodes",
    "nodes.ports": "_nodes.data_nodes",
    "padding": "_nn.padding",
    "recurrent": "_rnn",
    "recurrent.descriptors": "_rnn.descriptors",
    "yolo": "_nn.yolo",
}


class Slot(NamedTuple):
    """How the first release pickled each array of a frozen layer. `read()` returns the array."""

    form: str
    read: Any
    write: Any


sys.modules["pympsnn._slots"] = sys.modules[__name__]
for _old, _new in _NEW_PATHS.items():
    sys.modules[f"pympsnn.{_old}"] = importlib.import_module(f"pympsnn.{_new}")
