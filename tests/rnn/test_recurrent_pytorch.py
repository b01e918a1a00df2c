"""The recurrent layers against PyTorch in float64, on ragged batches with odd sizes."""

import numpy as np
import pytest
from cells import Cell
from recurrent import Trainer, assert_all_close, blanks, check_state, infer, matrices, stacked
from support import assert_close

import pympsnn as mps

torch = pytest.importorskip("torch")
ROWS = (13, 13, 11, 7, 7, 6, 3, 1, 1)


def load(module, cell, suffix="l0"):
    """Gives one layer of the module the cell's weights, and returns that layer's parameters by role."""
    parameters = {
        role: getattr(module, f"{name}_{suffix}")
        for role, name in [("W", "weight_ih"), ("U", "weight_hh"), ("b", "bias_ih")]
    }
    with torch.no_grad():
        getattr(module, f"bias_hh_{suffix}").zero_()
        for role, parameter in parameters.items():
            parameter.copy_(
                torch.tensor(np.vstack([cell.values[role + gate] for gate in cell.gates])).view_as(parameter)
            )
    return parameters


def packed(xs):
    data = torch.tensor(np.vstack(xs), dtype=torch.float64, requires_grad=True)
    return torch.nn.utils.rnn.PackedSequence(data, torch.tensor([len(x) for x in xs]))


@pytest.mark.parametrize(("inputs", "outputs"), [(3, 5), (37, 71)])
@pytest.mark.parametrize("name", ["tanh", "relu", "lstm"])
@pytest.mark.parametrize("carries", [False, True], ids=["from-zeros", "carried"])
def test_outputs_and_gradients(queue, rng, name, inputs, outputs, carries):
    if name == "lstm":
        cell, module = Cell(rng, "lstm", inputs, outputs), torch.nn.LSTM(inputs, outputs).double()
    else:
        cell = Cell(rng, "single", inputs, outputs, neurons={"g": ("RELU", 0)} if name == "relu" else {})
        module = torch.nn.RNN(inputs, outputs, nonlinearity=name).double()
    parameters, (xs, dhs) = load(module, cell), cell.data(rng, ROWS)
    sequence, trainer, state, start, hidden = packed(xs), Trainer(queue, cell), None, None, None
    if carries:
        before, _ = cell.data(rng, ROWS[:2])
        with queue.command_buffer() as commands:
            (state,) = trainer.forward(commands, before).states
        with torch.no_grad():
            hidden = module(packed(before))[1]
        start = [each[-1] for each in cell.forward(before)]
    h = module(sequence, hidden)[0].data
    h.backward(packed(dhs).data)
    expected = {"h": h.detach().numpy(), "dx": sequence.data.grad.numpy()}
    for role, parameter in parameters.items():
        for gate, block in zip(cell.gates, parameter.grad.chunk(len(cell.gates)), strict=True):
            expected[role + gate] = np.atleast_2d(block.numpy())
    assert_all_close(trainer.results(xs, dhs, state), expected)
    assert_all_close(cell.results(xs, dhs, start), expected, 1e-8)  # the formula that the other tests rely on


def test_a_stack_and_its_final_state(queue, rng):
    cells, module = [Cell(rng, "lstm", 3, 7), Cell(rng, "lstm", 7, 7)], torch.nn.LSTM(3, 7, num_layers=2).double()
    for layer_index, cell in enumerate(cells):
        load(module, cell, f"l{layer_index}")
    xs, _ = cells[0].data(rng, (5, 5, 3, 3))
    with torch.no_grad():
        expected, (h, c) = module(packed(xs))
    layer = mps.MPSRNNMatrixInferenceLayer(queue.device, [cell.descriptor() for cell in cells])
    actual, (state,) = infer(queue, layer, xs)
    assert_close(actual, expected.data.numpy())
    for layer_index, cell in enumerate(cells):
        check_state(
            state, cell, h[layer_index, :3].numpy(), c[layer_index, :3].numpy(), layer_index
        )  # only the rows of the last step


def test_a_bidirectional_lstm(queue, rng):
    cells = [Cell(rng, "lstm", backward=backward) for backward in (False, True)]
    module = torch.nn.LSTM(3, 5, bidirectional=True).double()
    load(module, cells[0])
    load(module, cells[1], "l0_reverse")
    layer = mps.MPSRNNMatrixInferenceLayer(queue.device, [cell.descriptor() for cell in cells])
    layer.bidirectional_combine_mode = mps.MPSRNNBidirectionalCombineMode.CONCATENATE
    xs, _ = cells[0].data(rng, ROWS)
    hs = blanks(queue.device, xs, 10)
    with queue.command_buffer() as commands:
        layer.encode_bidirectional_sequence(commands, matrices(queue.device, xs), hs)
    assert_close(stacked(hs), module(packed(xs))[0].data.detach().numpy())
