"""The ready-made recurrent layer, and the descriptors of the usual cells."""

import numpy as np
import pytest
from cells import VARIANTS, Cell
from recurrent import infer
from refusals import refused
from support import assert_close

import pympsnn as mps
from pympsnn import layers

ODD = {
    "unit": {"kind": "lstm", "unit": True, "inputs": 5},
    "sparse": {"kind": "gru", "without": "Uz bn Wr"},
}


def outputs_of(queue, layer, xs):
    return infer(queue, mps.MPSRNNMatrixInferenceLayer(queue.device, layer.descriptor()), xs)[0]


def named(cell):
    return {name: cell.id_of(name).name.lower() for name in cell.values}


@pytest.mark.parametrize("name", [*VARIANTS, *ODD])
def test_the_descriptor_has_the_current_weights(device, queue, rng, name):
    before, after = (Cell(rng, **(VARIANTS | ODD)[name]) for _ in range(2))
    layer = layers.Recurrent(before.descriptor(), optimizer=mps.MPSNNOptimizerAdam(device))
    shapes = {key: values.shape for key, values in layer.numpy().items()}
    layer.assign(**{key: after.values[own].reshape(shapes[key]) for own, key in named(after).items()})
    xs, dhs = after.data(rng, (3, 3, 2))
    assert_close(outputs_of(queue, layer, xs), after.results(xs, dhs)["h"], 1e-5)


@pytest.mark.parametrize(
    ("kind", "formula"),
    [
        ("lstm", {"kind": "lstm"}),
        ("gru", {"kind": "gru"}),
        ("tanh", {"kind": "single", "neurons": {"g": ("TANH", 1, 1)}}),
        ("relu", {"kind": "single", "neurons": {"g": ("RELU", 0)}}),
    ],
)
def test_a_usual_cell_computes_its_formula(device, queue, rng, kind, formula):
    layer = layers.Recurrent(layers.cell(kind, 3, 5, seed=rng), optimizer=mps.MPSNNOptimizerAdam(device))
    cell, arrays = Cell(rng, **formula), layer.numpy()
    assert sorted(arrays) == sorted(named(cell).values())
    assert all(0 < np.abs(values).max() <= 5**-0.5 for values in arrays.values())
    cell.values = {own: arrays[key].reshape(cell.values[own].shape) for own, key in named(cell).items()}
    xs, dhs = cell.data(rng, (3, 3, 2))
    assert_close(outputs_of(queue, layer, xs), cell.results(xs, dhs)["h"], 1e-5)


def test_what_cannot_be_trained_is_refused(device):
    with refused(ValueError, "Recurrent", "no data source", "layers.cell"):
        layers.Recurrent(mps.MPSLSTMDescriptor(2, 4), optimizer=mps.MPSNNOptimizerAdam(device))
    with refused(ValueError, "layers.cell", "'LSTM'", "'lstm'"):
        layers.cell("LSTM", 2, 4)
    with refused(ValueError, "layers.cell", "outputs", "0"):
        layers.cell("gru", 2, 0)
