"""MPSRNNMatrixInferenceLayer: stacks, their states, and both directions."""

import numpy as np
import pytest
from cells import Cell
from recurrent import RAGGED, blanks, check_state, infer, matrices, stacked
from support import REMAKES, Guarded, assert_close, assign, temporary_copy

import pympsnn as mps

Mode = mps.MPSRNNBidirectionalCombineMode


def mixed_stack(rng):
    return [
        Cell(rng, "lstm", 3, 9, third="diagonal"),
        Cell(rng, "gru", 9, 18, p=2, backward=True),  # only the bidirectional encode heeds a direction
        Cell(rng, "single", 18, 18, unit=True),
        Cell(rng, "lstm", 18, 4, half=True),
    ]


def layer_of(device, cells, **properties):
    return assign(mps.MPSRNNMatrixInferenceLayer(device, [cell.descriptor() for cell in cells]), **properties)


def stack_outputs(cells, xs):
    """Every h and every c, for each layer of a stack."""
    results = []
    for cell in cells:
        results.append(cell.forward(results[-1][0] if results else xs))
    return results


@pytest.mark.parametrize("store_all", [False, True])
@pytest.mark.parametrize("remake", REMAKES)
def test_a_stack_of_mixed_cells(device, queue, rng, store_all, remake):
    cells = mixed_stack(rng)
    layer, (xs, _) = (
        REMAKES[remake](layer_of(device, cells, store_all_intermediate_states=store_all)),
        cells[0].data(rng, RAGGED),
    )
    assert (layer.input_feature_channels, layer.output_feature_channels, layer.number_of_layers) == (3, 4, 4)
    (actual, states), expected = infer(queue, layer, xs), stack_outputs(cells, xs)
    assert_close(actual, np.vstack(expected[-1][0]))
    for t, state in zip(range(5) if store_all else [4], states, strict=True):
        for layer_index, (hs, cs) in enumerate(expected):
            check_state(state, cells[layer_index], hs[t], cs[t], layer_index)
        assert state.get_recurrent_output_matrix(4) is state.get_memory_cell_matrix(4) is None


@pytest.mark.parametrize("temporary", [False, True])
def test_a_carried_state_continues_the_sequence(device, queue, rng, temporary):
    cells = mixed_stack(rng)
    layer, (xs, _) = layer_of(device, cells, recurrent_output_is_temporary=temporary), cells[0].data(rng, RAGGED)
    sources, hs, states = matrices(device, xs), blanks(device, xs, 4), [None]
    with queue.command_buffer() as commands:
        for part in np.s_[:1, 1:3, 3:3, 3:]:
            layer.encode_sequence(commands, sources[part], hs[part], states[-1], states)
        assert [(state.is_temporary, state.read_count) for state in states[1:]] == [(temporary, int(temporary))] * 3
    assert_close(stacked(hs), np.vstack(stack_outputs(cells, xs)[-1][0]))


def test_one_matrix_with_offsets_serves_every_step(device, queue, rng):
    cells = mixed_stack(rng)
    xs, _ = cells[0].data(rng, (2, 2, 2))
    x, h = Guarded(device, np.hstack(xs), 1, 2), Guarded(device, np.zeros((6, 4), "f"), 2)
    source = mps.MPSMatrix(x.view.data, 4, mps.MPSMatrixDescriptor(2, 3, x.view.row_bytes))
    destination = mps.MPSMatrix(h.view.data, 8, mps.MPSMatrixDescriptor(2, 4))
    with queue.command_buffer() as commands:
        layer_of(device, cells).encode_sequence(
            commands, [source] * 3, [destination] * 3, source_offsets=(0, 12, 24), destination_offsets=(64, 32, 0)
        )
    h.check(np.vstack(stack_outputs(cells, xs)[-1][0][::-1]))


def backwards(cells, xs):
    """Runs each sequence backwards from its own last step. The results are in time order."""
    hs = [np.zeros((len(x), cells[-1].outputs)) for x in xs]
    for row in range(len(xs[0])):
        own = [x[row : row + 1] for x in xs if row < len(x)]
        for t, h in enumerate(stack_outputs(cells, own[::-1])[-1][0][::-1]):
            hs[t][row] = h
    return hs


@pytest.mark.parametrize("mode", Mode, ids=Mode.__members__)
@pytest.mark.parametrize("rows", [(1,), (3, 3, 3, 3), RAGGED], ids=["one", "even", "ragged"])
def test_the_directions_are_two_chains_joined_at_the_end(device, queue, rng, mode, rows):
    forward = [Cell(rng, "gru", 3, 6), Cell(rng, "lstm", 6, 5)]
    widths = [("lstm", 3, 17), ("gru", 17, 4), ("single", 4, 7 if mode == Mode.NONE else 5)]
    backward = [Cell(rng, *each, third="full", backward=True) for each in widths]
    layer = layer_of(
        device, [backward[0], forward[0], backward[1], backward[2], forward[1]], bidirectional_combine_mode=mode
    )
    xs, _ = forward[0].data(rng, rows)
    pairs = list(zip(stack_outputs(forward, xs)[-1][0], backwards(backward, xs), strict=True))
    join = {Mode.NONE: lambda pair: pair[0], Mode.ADD: sum, Mode.CONCATENATE: np.hstack}[mode]
    for remake in REMAKES.values():
        first, second = (
            [Guarded(device, np.full(h.shape, 9, "f"), 1, 2) for h in hs]
            for hs in (map(join, pairs), (b for _, b in pairs))
        )
        with queue.command_buffer() as commands:
            sources = [temporary_copy(commands, x, 2) for x in xs]
            remake(layer).encode_bidirectional_sequence(
                commands, sources, [h.view for h in first], [h.view for h in second]
            )
            assert {source.read_count for source in sources} == {1}
        for pair, joined, apart in zip(pairs, first, second, strict=True):
            joined.check(join(pair))
            apart.check(pair[1] if mode == Mode.NONE else None)


def test_the_weights_are_those_of_the_time_of_making(device, queue, rng):
    cell = Cell(rng, "single")
    descriptor, (xs, _) = cell.descriptor(), cell.data(rng, RAGGED)
    layer, expected = mps.MPSRNNMatrixInferenceLayer(device, rnn_descriptor=descriptor), np.vstack(cell.forward(xs)[0])
    descriptor.input_weights.values[:] = 0
    for remake in REMAKES.values():
        assert_close(infer(queue, remake(layer), xs)[0], expected)
    later = mps.MPSRNNMatrixInferenceLayer(device, rnn_descriptors=[descriptor])
    assert_close(infer(queue, later, xs)[0], np.vstack(cell.forward([0 * x for x in xs])[0]))
