"""Converting PyTorch's RNN and LSTM, which stack their gates as blocks of rows and have two biases for Apple's one."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._core.matrix import MPSMatrix
from .._ffi.arguments import wrong_type
from .._rnn.descriptors import MPSRNNDescriptor
from .._rnn.serialize import save_cell
from .._rnn.training import MPSRNNMatrixTrainingLayer
from ..checkpoint._recurrent import weight_list_accessors
from ..enums import MPSCNNNeuronType, MPSRNNSequenceDirection
from ..errors import MPSUnsupportedError, MPSValueError
from ..layers._base import Floats, as_floats
from ..layers._cells import CELLS, cell_of, id_name
from ._torch import floats_of, is_module, no_gru

_NONLINEARITIES = ("tanh", "relu")
_KEY = re.compile(r"weight_ih((?:_l(\d+))?(_reverse)?)")


def _descriptor(where: str, state: Mapping[str, Any], suffix: str, nonlinearity: str) -> MPSRNNDescriptor:
    if f"weight_hr{suffix}" in state:
        raise MPSUnsupportedError(f"{where}: the LSTM has a projection, which Apple's lacks; proj_size must be 0")
    w, u = (
        floats_of(where, key, state.get(key), "rows", "columns") for key in (f"weight_ih{suffix}", f"weight_hh{suffix}")
    )
    (rows, inputs), outputs = w.shape, u.shape[1]
    if rows == len(u) == 3 * outputs:
        raise no_gru(where)
    if rows != len(u) or rows not in (outputs, 4 * outputs):
        raise MPSValueError(
            f"{where}: weight_ih{suffix} has shape {w.shape} and weight_hh{suffix} {u.shape}; "
            f"both must have {outputs} rows for an RNN, or {4 * outputs} for an LSTM"
        )
    keys = [key for key in (f"bias_ih{suffix}", f"bias_hh{suffix}") if key in state]
    biases = np.sum([as_floats(where, key, floats_of(where, key, state[key]), (rows,)) for key in keys], axis=0)

    def gate(index: int) -> tuple[Floats, Floats, Floats | None]:
        block = slice(index * outputs, (index + 1) * outputs)
        return w[block], u[block], biases[block] if keys else None

    return cell_of(nonlinearity if rows == outputs else "lstm", inputs, outputs, gate)


def recurrent_from_torch(module: Any, *, nonlinearity: str | None = None) -> list[MPSRNNDescriptor]:
    """Return a descriptor for each layer of an RNN, an LSTM or one of their cells.

    In a bidirectional module, each layer's reverse descriptor follows its forward one. `module` may also be a
    state_dict(). A state dict does not record an RNN's `nonlinearity`, which then defaults to "tanh".
    """
    where = "pytorch.recurrent_from_torch"
    if is_module(module, "RNNBase", "RNNCellBase"):
        nonlinearity = getattr(module, "nonlinearity", None) if nonlinearity is None else nonlinearity
        state = module.state_dict()
    elif isinstance(module, Mapping):
        state = module
    else:
        raise wrong_type(where, "module", module, "an RNN or an LSTM, or its state_dict()")
    if nonlinearity not in (None, *_NONLINEARITIES):
        raise MPSValueError(f"{where}: nonlinearity is {nonlinearity!r}; it must be 'tanh' or 'relu'")
    matches = [match for key in state if (match := _KEY.fullmatch(str(key)))]
    if not matches:
        raise MPSValueError(f"{where}: module has no weight_ih_l0; give the recurrent module's own keys, unprefixed")
    descriptors = []
    for match in sorted(matches, key=lambda match: (int(match[2] or 0), bool(match[3]))):
        descriptors.append(_descriptor(where, state, match[1], nonlinearity or "tanh"))
        if match[3]:
            descriptors[-1].layer_sequence_direction = MPSRNNSequenceDirection.BACKWARD
    return descriptors


def _neuron_name(neuron: dict[str, Any]) -> str:
    """The neuron's type, with its parameters if they differ from those of PyTorch's function of that name."""
    name = MPSCNNNeuronType(neuron["type"]).name
    given, usual = (neuron["a"], neuron["b"]), {"TANH": (1, 1), "RELU": (0, neuron["b"])}.get(name)
    return name if usual in (None, given) else f"{name}{given}"


def _require_neurons(where: str, layer: MPSRNNMatrixTrainingLayer, is_lstm: bool) -> None:
    cell = save_cell(layer._handle, 0, with_values=False)
    neurons = [gate[0]["neuron"] for gate in cell["gates"] if gate[0]] + [cell["cell_to_output"]] * is_lstm
    found = ", ".join(map(_neuron_name, neurons))
    wanted = ["SIGMOID, SIGMOID, TANH, SIGMOID, TANH"] if is_lstm else ["TANH", "RELU"]
    if found not in wanted:
        raise MPSUnsupportedError(f"{where}: the layer's neurons are {found}; PyTorch has {' or '.join(wanted)}")


def recurrent_to_torch(
    layer: MPSRNNMatrixTrainingLayer, weights: Sequence[MPSMatrix], suffix: str = "_l0"
) -> dict[str, Floats]:
    """Convert a list of weights or gradients to the state_dict() entries of one layer. `bias_hh` is all zeros."""
    where = "pytorch.recurrent_to_torch"
    accessors = weight_list_accessors(where, layer, weights)
    if any(name.startswith("gru_") for name in accessors):
        raise no_gru(where)
    kind, names = CELLS["lstm" if any(name.startswith("lstm_") for name in accessors) else "tanh"]
    gates = [id_name(kind, name) for name in names]
    faults = [f"has {name}" for name in accessors if name.endswith("memory_weights")]
    faults += [f"lacks {gate}input_weights" for gate in gates if f"{gate}input_weights" not in accessors]
    if faults:
        raise MPSUnsupportedError(f"{where}: the layer {faults[0]}; PyTorch's gates weight the input, and no peepholes")
    _require_neurons(where, layer, len(gates) > 1)

    def stacked(part: str, *shape: int) -> Floats:
        absent = np.zeros((layer.output_feature_channels, *shape), np.float32)
        return np.concatenate([accessors[gate + part].read() if gate + part in accessors else absent for gate in gates])

    state = {
        "weight_ih": stacked("input_weights"),
        "weight_hh": stacked("recurrent_weights", layer.output_feature_channels),
    }
    if any(name.endswith("bias_terms") for name in accessors):
        state["bias_ih"] = stacked("bias_terms")
        state["bias_hh"] = np.zeros_like(state["bias_ih"])
    return {f"{name}{suffix}": values for name, values in state.items()}
