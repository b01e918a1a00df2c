"""The training layer's encodes: layouts, optional outputs, flags and read counts."""

import gc

import numpy as np
import pytest
from cells import DESCRIPTORS, Cell
from recurrent import RAGGED, Trainer, assert_all_close, blanks, check_cell, each_kind, each_variant, matrices, stacked
from support import Guarded, assert_close, permanent_copy, temporary_copy

import pympsnn as mps


def test_the_short_forms_by_keyword(device, queue, rng):
    cell, weights, states = Cell(rng, "single"), [], []
    layer = mps.MPSRNNMatrixTrainingLayer(device, cell.descriptor(), trainable_weights=weights)
    gradients = layer.create_weight_gradient_matrices(data_type=mps.MPSDataType.FLOAT32)
    xs, dhs = cell.data(rng, (4, 4, 2))
    sources, hs = matrices(device, xs), blanks(device, xs, 5)
    bias = mps.MPSMatrix(device, mps.MPSMatrixDescriptor(rows=1, columns=5, data_type=mps.MPSDataType.FLOAT32))
    commands, shared = queue.command_buffer(), {"training_states": states, "weights": weights}
    layer.encode_forward_sequence(commands, source_matrices=sources, destination_matrices=hs, **shared)
    layer.encode_gradient_sequence(
        commands, forward_sources=sources, source_gradients=matrices(device, dhs), weight_gradients=gradients, **shared
    )
    layer.encode_copy_weights(
        commands, weights=gradients, matrix_id=cell.id_of("bg"), matrix=bias, copy_from_weights_to_matrix=True
    )
    commands.commit()
    commands.wait_until_completed()
    assert commands.status == mps.MTLCommandBufferStatus.COMPLETED
    expected = cell.results(xs, dhs)
    assert_close(stacked(hs), expected["h"])
    assert_close(bias.numpy(), expected["bg"])


def test_defaults_are_apples(device):
    single, gru, lstm = (kind(3, 5) for kind in DESCRIPTORS.values())
    for each in (single, gru, lstm):
        assert (each.input_feature_channels, each.output_feature_channels) == (3, 5)
        assert (each.use_float32_weights, each.use_layer_input_unit_transform_mode) == (False, False)
        assert each.layer_sequence_direction is mps.MPSRNNSequenceDirection.FORWARD
        assert {getattr(each, name) for name in dir(each) if name.endswith("_weights") and "use" not in name} == {None}
    assert (gru.gate_pnorm_value, gru.flip_output_gates, lstm.memory_weights_are_diagonal) == (1, False, False)
    assert lstm.cell_to_output_neuron_type is mps.MPSCNNNeuronType.TANH
    assert [getattr(lstm, f"cell_to_output_neuron_param_{name}") for name in "abc"] == [1, 1, 1]
    training, inference = mps.MPSRNNMatrixTrainingLayer(device, gru, []), mps.MPSRNNMatrixInferenceLayer(device, gru)
    for layer in (training, inference):
        assert (layer.input_feature_channels, layer.output_feature_channels) == (3, 5)
        assert layer.store_all_intermediate_states is layer.recurrent_output_is_temporary is False
    assert training.training_state_is_temporary is training.accumulate_weight_gradients is False
    assert (inference.number_of_layers, inference.bidirectional_combine_mode) == (1, 0)


@each_variant
@pytest.mark.parametrize("rows", [(3, 3, 3, 3), (4, 3, 3, 1)], ids=["one-matrix", "ragged"])
def test_interleaved_views_give_what_separate_matrices_give(device, queue, rng, variant, rows):
    """Each row of a buffer is a whole sequence, and one view serves every step, as in Turi Create."""
    cell = Cell(rng, **variant)
    trainer, (xs, dhs) = Trainer(queue, cell), cell.data(rng, rows)

    def interleave(columns, steps=None):
        whole = np.full((rows[0], len(rows) * columns), 7, "f")
        for t, values in enumerate(steps or []):
            whole[: len(values), t * columns : (t + 1) * columns] = values
        return whole

    def views(columns, steps=None):
        buffer = Guarded(device, interleave(columns, steps), offset=3, padding=1)
        by_rows = {
            n: mps.MPSMatrix(buffer.view.data, 12, mps.MPSMatrixDescriptor(n, columns, buffer.view.row_bytes))
            for n in rows
        }
        return buffer, [by_rows[n] for n in rows], 4 * columns * np.arange(len(rows))

    (x, x_views, x_at), (dh, dh_views, dh_at) = views(3, xs), views(5, dhs)
    (h, h_views, h_at), (dx, dx_views, dx_at), states = views(5), views(3), []
    with queue.command_buffer() as commands:
        trainer.layer.encode_forward_sequence(
            commands, x_views, h_views, states, trainer.weights, source_offsets=x_at, destination_offsets=h_at.tolist()
        )
        trainer.layer.encode_gradient_sequence(
            commands,
            x_views,
            dh_views,
            dx_views,
            trainer.gradients,
            states,
            trainer.weights,
            forward_source_offsets=x_at,
            source_gradient_offsets=dh_at,
            destination_offsets=dx_at,
        )
    separate, ends = Trainer(queue, cell).results(xs, dhs), np.cumsum(rows)[:-1]
    h.check(interleave(5, np.split(separate.pop("h"), ends)), tolerance=1e-7)
    dx.check(interleave(3, np.split(separate.pop("dx"), ends)), tolerance=1e-7)
    assert_all_close(trainer.read(trainer.gradients), separate, 1e-6)
    x.check()
    dh.check()


@each_kind
def test_steps_may_have_offsets_and_padded_rows(device, queue, rng, kind):
    cell = Cell(rng, kind, 6, 17)
    trainer, (xs, dhs), states = Trainer(queue, cell), cell.data(rng, RAGGED), []

    def guarded(steps, paddings):
        return [
            Guarded(device, step, int(rng.integers(5)), padding) for step, padding in zip(steps, paddings, strict=True)
        ]

    # A step of one row need not have the row_bytes of the others.
    sequences = (
        guarded(xs, [2, 2, 2, 2, 0]),
        guarded(dhs, range(5)),
        guarded(dhs, [3, 0, 1, 0, 2]),
        guarded(xs, [1, 1, 1, 1, 5]),
    )
    x, h, dh, dx = ([step.view for step in sequence] for sequence in sequences)
    with queue.command_buffer() as commands:
        trainer.layer.encode_forward_sequence(commands, x, h, states, trainer.weights)
        trainer.layer.encode_gradient_sequence(commands, x, dh, dx, trainer.gradients, states, trainer.weights)
    assert_all_close(trainer.collect(h, dx), cell.results(xs, dhs))
    for step in sequences[1] + sequences[3]:
        step.check(step.view.numpy())


@each_kind
def test_one_matrix_may_be_read_at_every_step(device, queue, rng, kind):
    cell = Cell(rng, kind, 4, 4)
    trainer, (xs, _), states = Trainer(queue, cell), cell.data(rng, [3]), []
    same, hs, dxs = matrices(device, xs) * 3, blanks(device, xs * 3, 4), blanks(device, xs * 3, 4)
    with queue.command_buffer() as commands:
        trainer.layer.encode_forward_sequence(commands, same, hs, states, trainer.weights)
        trainer.layer.encode_gradient_sequence(commands, same, same, dxs, trainer.gradients, states, trainer.weights)
    assert_all_close(trainer.collect(hs, dxs), cell.results(xs * 3, xs * 3))


@each_variant
def test_weight_gradients_are_overwritten_or_accumulated(queue, rng, variant):
    cell = Cell(rng, **variant)
    trainer, total = Trainer(queue, cell), {}
    for accumulates, rows in [(False, RAGGED), (False, (2, 2)), (True, RAGGED), (True, (3,)), (False, (3,))]:
        trainer.layer.accumulate_weight_gradients = accumulates
        data = cell.data(rng, rows)
        expected = cell.results(*data)
        total = {name: expected[name] + (total[name] if accumulates else 0) for name in cell.values}
        assert_all_close(trainer.results(*data), expected | total)


@each_variant
def test_either_gradient_may_be_left_out(device, queue, rng, variant):
    cell = Cell(rng, **variant)
    trainer, (xs, dhs) = Trainer(queue, cell), cell.data(rng, RAGGED)
    dxs, states = blanks(device, xs, 3), []
    with queue.command_buffer() as commands:
        forward = trainer.forward(commands, xs)
        for wanted in [
            {"destination_gradients": dxs},
            {"weight_gradients": trainer.gradients},
            {"recurrent_output_states": states},
            {},
        ]:
            trainer.layer.encode_gradient_sequence(
                commands,
                forward.xs,
                matrices(device, dhs),
                training_states=forward.training_states,
                weights=trainer.weights,
                **wanted,
            )
    assert_all_close(trainer.collect(forward.hs, dxs), cell.results(xs, dhs))
    assert len(states) == 1


def test_the_training_layer_runs_forward_whatever_its_direction(queue, rng):
    check_cell(queue, rng, Cell(rng, "gru", backward=True))


def test_lists_are_appended_to_and_no_steps_append_nothing(queue, rng):
    cell = Cell(rng, "gru")
    trainer, (xs, dhs) = Trainer(queue, cell), cell.data(rng, (2, 2))
    expected = trainer.results(xs, dhs)
    with queue.command_buffer() as commands:
        x, h, training_states, states = trainer.forward(commands, xs)
        before = training_states + states
        for steps in (0, 2):
            trainer.layer.encode_forward_sequence(
                commands, x[:steps], h[:steps], training_states, trainer.weights, recurrent_output_states=states
            )
        trainer.layer.encode_gradient_sequence(
            commands, [], [], [], trainer.gradients, [], trainer.weights, recurrent_output_states=states
        )
    assert (len(training_states), len(states), training_states[:2] + states[:1]) == (4, 2, before)
    assert_all_close(trainer.read(trainer.gradients), {name: expected[name] for name in cell.values}, 0)


def test_each_entry_of_a_sequence_counts_as_a_read(queue, rng):
    cell = Cell(rng, "lstm")
    trainer, ((x0, x1), dhs), states = Trainer(queue, cell), cell.data(rng, (3, 3)), []
    dhs = [dhs[0], dhs[1], dhs[1]]
    with queue.command_buffer() as commands:
        twice, once = temporary_copy(commands, x0, 4), temporary_copy(commands, x1, 2)
        dh, dh_twice = temporary_copy(commands, dhs[0], 1), temporary_copy(commands, dhs[1], 3)
        hs, dxs = ([mps.MPSTemporaryMatrix(commands, mps.MPSMatrixDescriptor(3, n)) for _ in range(3)] for n in (5, 3))
        xs = [twice, once, twice]
        trainer.layer.encode_forward_sequence(commands, xs, hs, states, trainer.weights)
        assert (twice.read_count, once.read_count) == (2, 1)
        trainer.layer.encode_gradient_sequence(
            commands, xs, [dh, dh_twice, dh_twice], dxs, trainer.gradients, states, trainer.weights
        )
        assert [each.read_count for each in (twice, once, dh, dh_twice, *hs, *dxs)] == [0, 0, 0] + [1] * 7
        hs, dxs = ([permanent_copy(commands, step) for step in each] for each in (hs, dxs))
    assert_all_close(trainer.collect(hs, dxs), cell.results([x0, x1, x0], dhs))


def test_encoded_work_keeps_the_layer_alive_and_ignores_later_flags(queue, rng):
    cell = Cell(rng, "lstm")
    trainer, (xs, dhs) = Trainer(queue, cell), cell.data(rng, RAGGED)
    with queue.command_buffer() as commands:
        for _ in range(2):
            dxs, _ = trainer.backward(commands, trainer.forward(commands, xs), dhs)
        plain = trainer.copy_out(commands, trainer.gradients)
        trainer.layer.accumulate_weight_gradients = True
        del trainer, _
        gc.collect()
    expected = cell.results(xs, dhs)
    del expected["h"]
    assert_all_close({"dx": stacked(dxs)} | {name: matrix.numpy() for name, matrix in plain.items()}, expected)
