"""The usual recurrent cells: their gates, and descriptors with random weights."""

import math
from collections.abc import Callable
from typing import NamedTuple

from .._ffi.arguments import integer
from .._nn.neuron import MPSNNNeuronDescriptor
from .._rnn.descriptors import MPSGRUDescriptor, MPSLSTMDescriptor, MPSRNNDescriptor, MPSRNNSingleGateDescriptor
from ..enums import MPSCNNNeuronType
from ..errors import MPSValueError
from ._base import Floats
from ._convolution import FullyConnected, Seed, generator_of

_SIGMOID, _TANH, _RELU = (MPSCNNNeuronType.SIGMOID,), (MPSCNNNeuronType.TANH,), (MPSCNNNeuronType.RELU, 0)


class CellKind(NamedTuple):
    descriptor: type[MPSRNNDescriptor]
    # In PyTorch's order: the prefix of each gate's properties in the descriptor, and the gate's activation.
    gates: dict[str, tuple[MPSCNNNeuronType, *tuple[float, ...]]]


CELLS = {
    "tanh": CellKind(MPSRNNSingleGateDescriptor, {"": _TANH}),
    "relu": CellKind(MPSRNNSingleGateDescriptor, {"": _RELU}),
    "gru": CellKind(MPSGRUDescriptor, {"recurrent_gate_": _SIGMOID, "input_gate_": _SIGMOID, "output_gate_": _TANH}),
    "lstm": CellKind(
        MPSLSTMDescriptor,
        {"input_gate_": _SIGMOID, "forget_gate_": _SIGMOID, "cell_gate_": _TANH, "output_gate_": _SIGMOID},
    ),
}


def id_name(kind: type[MPSRNNDescriptor], name: str) -> str:
    """Translate a descriptor's property name, or a gate's prefix, to its spelling in lower-case matrix ids."""
    if issubclass(kind, MPSLSTMDescriptor):
        return "lstm_" + name.replace("cell_gate", "memory_gate")
    return ("gru_" if issubclass(kind, MPSGRUDescriptor) else "single_gate_") + name


def cell_of(
    kind: str, inputs: int, outputs: int, gate: Callable[[int], tuple[Floats, Floats, Floats | None]]
) -> MPSRNNDescriptor:
    """Build a descriptor. `gate(index)` returns one gate's input weights, recurrent weights and biases."""
    descriptor = CELLS[kind].descriptor(inputs, outputs)
    descriptor.use_float32_weights = True
    for index, (name, neuron) in enumerate(CELLS[kind].gates.items()):
        w, u, biases = gate(index)
        first = FullyConnected(inputs, outputs, weights=w, biases=biases, neuron=MPSNNNeuronDescriptor(*neuron))
        setattr(descriptor, f"{name}input_weights", first)
        setattr(descriptor, f"{name}recurrent_weights", FullyConnected(outputs, outputs, weights=u, biases=None))
    return descriptor


def cell(kind: str, inputs: int, outputs: int, *, seed: Seed = None) -> MPSRNNDescriptor:
    """Return the descriptor of an "lstm", of Apple's "gru", or of a plain RNN with "tanh" or "relu".

    The gates have the usual activations. As in PyTorch, weights and biases are uniform within 1 / sqrt(outputs).
    """
    where = "layers.cell"
    if not isinstance(kind, str) or kind not in CELLS:
        raise MPSValueError(f"{where}: kind is {kind!r}; it must be one of {', '.join(map(repr, CELLS))}")
    inputs, outputs = (integer(where, *each, 1, 8192) for each in (("inputs", inputs), ("outputs", outputs)))
    rng, limit = generator_of(where, seed), 1 / math.sqrt(outputs)

    def draw(*shape: int) -> Floats:
        return rng.uniform(-limit, limit, (outputs, *shape)).astype("f")

    return cell_of(kind, inputs, outputs, lambda _: (draw(inputs), draw(outputs), draw()))
