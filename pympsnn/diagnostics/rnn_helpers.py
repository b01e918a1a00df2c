"""Short ways to run recurrent layers through the public API, for the cases and the experiments."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

import pympsnn as mps

from .graph_helpers import Array, ConvolutionSource, commands, configured, device, floats, matrix

Id = mps.MPSRNNMatrixId
State = mps.MPSRNNRecurrentMatrixState


class CellKind(NamedTuple):
    descriptor: Any
    gates: tuple[str, ...]  # how the names of each gate's sources start
    id_prefix: str


KINDS = {
    "single": CellKind(mps.MPSRNNSingleGateDescriptor, ("",), "SINGLE_GATE_"),
    "gru": CellKind(mps.MPSGRUDescriptor, ("input_gate_", "recurrent_gate_", "output_gate_"), "GRU_"),
    "lstm": CellKind(mps.MPSLSTMDescriptor, ("input_gate_", "forget_gate_", "cell_gate_", "output_gate_"), "LSTM_"),
}


def source(
    weights: ArrayLike, biases: ArrayLike | None = None, neuron: mps.MPSNNNeuronDescriptor | None = None
) -> ConvolutionSource:
    """From weights shaped (out, in)."""
    settings: dict[str, Any] = {} if neuron is None else {"fused_neuron_descriptor": neuron}
    return ConvolutionSource(floats(weights)[:, None, None, :], biases, **settings)


class Cell:
    """A descriptor, in float32 unless the settings say otherwise, and the shape of each matrix id that it has."""

    def __init__(self, kind: str, inputs: int, outputs: int, **settings: object) -> None:
        self.descriptor = KINDS[kind].descriptor(inputs, outputs)
        configured(self.descriptor, **{"use_float32_weights": True} | settings)
        self.inputs, self.outputs = inputs, outputs
        self.shapes: dict[Id, tuple[int, int]] = {}
        for name, value in settings.items():
            if isinstance(value, ConvolutionSource):
                self._note(KINDS[kind].id_prefix + name.upper().replace("CELL_GATE", "MEMORY_GATE"), value)

    def _note(self, name: str, layer: ConvolutionSource) -> None:
        rows, columns = layer.values.shape[0], layer.values.shape[3]
        is_input = name.endswith("INPUT_WEIGHTS")
        if name.endswith("MEMORY_WEIGHTS") and self.descriptor.memory_weights_are_diagonal:
            rows, columns = 1, self.outputs
        if not (is_input and self.descriptor.use_layer_input_unit_transform_mode):
            self.shapes[mps.MPSRNNMatrixId[name]] = rows, columns
        if is_input and layer.biases is not None:
            self.shapes[mps.MPSRNNMatrixId[name.replace("INPUT_WEIGHTS", "BIAS_TERMS")]] = 1, self.outputs


def like(sequence: Sequence[mps.MPSMatrix], columns: int) -> list[mps.MPSMatrix]:
    """Matrices with the same rows, filled with a value that must be written over."""
    return [matrix(np.full((each.rows, columns), 9)) for each in sequence]


def joined(sequence: Sequence[mps.MPSMatrix]) -> Array:
    return np.concatenate([each.numpy() for each in sequence])


def matrices_of(state: State, layer_index: int = 0) -> list[mps.MPSMatrix]:
    """The output, and any memory cell."""
    both = state.get_recurrent_output_matrix(layer_index), state.get_memory_cell_matrix(layer_index)
    return [each for each in both if each is not None]


class Sequences(NamedTuple):
    sources: list[mps.MPSMatrix]
    results: list[mps.MPSMatrix]
    training_states: list[mps.MPSRNNMatrixTrainingState]
    states: list[State]


class Trainer:
    """A training layer with its weights and their gradients. Settings are the layer's."""

    def __init__(self, cell: Cell, **settings: object) -> None:
        self.cell = cell
        self.weights: list[mps.MPSMatrix] = []
        self.layer = configured(mps.MPSRNNMatrixTrainingLayer(device(), cell.descriptor, self.weights), **settings)
        self.gradients = self.layer.create_weight_gradient_matrices()

    def forward(
        self, buffer: mps.MTLCommandBuffer, values: Sequence[ArrayLike], carried: State | None = None
    ) -> Sequences:
        sources = [matrix(each) for each in values]
        done = Sequences(sources, like(sources, self.cell.outputs), [], [])
        self.layer.encode_forward_sequence(
            buffer,
            sources,
            done.results,
            done.training_states,
            self.weights,
            recurrent_input_state=carried,
            recurrent_output_states=done.states,
        )
        return done

    def backward(
        self,
        buffer: mps.MTLCommandBuffer,
        forward: Sequences,
        values: Sequence[ArrayLike],
        carried: State | None = None,
    ) -> Sequences:
        done = Sequences([matrix(each) for each in values], like(forward.sources, self.cell.inputs), [], [])
        self.layer.encode_gradient_sequence(
            buffer,
            forward.sources,
            done.sources,
            done.results,
            self.gradients,
            forward.training_states,
            self.weights,
            recurrent_input_state=carried,
            recurrent_output_states=done.states,
        )
        return done

    def outputs(self, values: Sequence[ArrayLike]) -> Array:
        with commands() as buffer:
            done = self.forward(buffer, values)
        return joined(done.results)

    def copy_out(self, buffer: mps.MTLCommandBuffer, weights: list[mps.MPSMatrix]) -> dict[Id, mps.MPSMatrix]:
        copies = {each: matrix(np.full(shape, 9)) for each, shape in self.cell.shapes.items()}
        for matrix_id, copy in copies.items():
            self.layer.encode_copy_weights(buffer, weights, matrix_id, copy, True)
        return copies

    def read(self, weights: list[mps.MPSMatrix]) -> dict[Id, Array]:
        with commands() as buffer:
            copies = self.copy_out(buffer, weights)
        return {matrix_id: copy.numpy() for matrix_id, copy in copies.items()}
