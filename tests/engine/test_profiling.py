"""The profile of each operation: which rows it has, how they are named, and what they count."""

import pytest
from c_abi_calls import size
from cells import Cell
from networks import Regression, forward, normal
from recurrent import Trainer
from refusals import refused
from support import Layer, assign, needs_engine

import pympsnn as mps
from pympsnn import capi, profiling
from pympsnn.capi import check, ffi, lib


def summary(profile):
    entries = (entry for entry in profile.entries if entry.name != "synchronize")  # which only a GPU does
    return [(entry.name, entry.label, entry.shape, entry.calls, entry.flops) for entry in entries]


def draw(queue, length):
    """An uncommitted command buffer with one command."""
    commands = queue.command_buffer()
    vector = mps.MPSVector(queue.device, mps.MPSVectorDescriptor(length, mps.MPSDataType.UINT32))
    mps.MPSMatrixRandomPhilox(queue.device).encode(commands, vector)
    return commands


@needs_engine
def test_a_training_step_has_a_row_for_each_operation(device, rng):
    network = Regression(device, rng)
    network.node.label = "fit"
    network.build()
    with profiling.record(device) as profile:
        for _ in range(3):
            network.step()
    descent = "MPSNNOptimizerStochasticGradientDescent"
    assert summary(profile) == [
        ("load images", None, (5, 3), 3, 0),
        ("MPSCNNFullyConnectedNode", "fit", (5, 1, 1, 2), 3, 3 * 2 * 5 * 6),
        ("MPSCNNLossNode", None, (5, 1, 1, 2), 3, 3 * 10),
        ("MPSCNNFullyConnectedGradientNode", "fit", (5, 1, 1, 3), 3, 3 * 2 * 5 * 6),  # for the weights alone
        (descent, "fit", (1, 6), 3, 3 * 4 * 6),
        (descent, "fit", (1, 2), 3, 3 * 4 * 2),
        ("update weights", "fit", (6,), 3, 0),
        ("store images", None, (), 3, 0),
    ]


@needs_engine
def test_like_nodes_and_other_shapes_get_rows_of_their_own(device, rng):
    def twice(source):
        for _ in range(2):
            node = assign(mps.MPSCNNConvolutionNode(source, Layer(normal(rng, 4, 3, 3, 4))), label="é" * 100)
            source = node.result_image
        return node

    with profiling.record(device) as profile:
        for batch in (1, 2):
            forward(device, twice, normal(rng, batch, 5, 7, 4))
    assert [row for row in summary(profile) if row[1]] == [
        ("MPSCNNConvolutionNode", "é" * 63 + "\ufffd", (batch, 5, 7, 4), 1, 2 * batch * 35 * 144)
        for batch in (1, 1, 2, 2)
    ]


@needs_engine
def test_matrix_kernels_and_recurrent_passes_are_counted(device, queue, rng):
    left, right, result = (mps.MPSMatrix.from_numpy(device, normal(rng, *shape)) for shape in [(2, 5), (5, 3), (2, 3)])
    cell = Cell(rng, kind="lstm", inputs=3, outputs=4)
    trainer = Trainer(queue, cell)
    with profiling.record(device) as profile:
        with queue.command_buffer() as commands:
            mps.MPSMatrixMultiplication(device, 2, 3, 5).encode(commands, left, right, result)
        trainer.results(*cell.data(rng, (5, 2)))
    flops = 2 * 7 * sum(values.size for values in cell.values.values())
    assert summary(profile)[:3] == [
        ("MPSMatrixMultiplication", None, (2, 3), 1, 60),
        ("MPSRNNMatrixTrainingLayer forward", None, (2, 5, 4), 1, flops),
        ("MPSRNNMatrixTrainingLayer gradient", None, (2, 5, 3), 1, 2 * flops),
    ]


@needs_engine
def test_a_profile_has_what_is_committed_in_its_block_and_waits_for_it(device, queue):
    before, inside, after = (draw(queue, length) for length in (1 << 21, 1 << 22, 3))
    before.commit()
    with profiling.record(device) as profile:
        inside.commit()
    with after:
        pass
    assert summary(profile) == [("MPSMatrixRandomPhilox", None, (1, 1 << 22), 1, 0)]
    assert 0 < profile.seconds <= inside.gpu_end_time - inside.gpu_start_time

    entries, count = ffi.new("mpsnn_profile_entry[1]"), size()
    for capacity in (0, 1):
        check(lib.mpsnn_profile_read(capi.handle_of(device), entries, capacity, count))
        assert (count[0], entries[0].calls) == (1, capacity)


@needs_engine
def test_one_profile_is_recorded_at_a_time(device, queue):
    with profiling.record(device) as outer:
        with refused(mps.MPSStateError, "profile", "already"), profiling.record(device):
            pass
        draw(queue, 3).commit()
    assert len(outer.entries) == 1
    with pytest.raises(KeyError), profiling.record(device):
        raise KeyError
    assert lib.mpsnn_profile_end(capi.handle_of(device)) == lib.MPSNN_ERROR_STATE
    with profiling.record(device) as empty:
        pass
    assert empty.entries == []
    assert str(empty).endswith("0.000 ms in all, at 0.0 GFLOP/s")


def test_a_profile_prints_as_a_table():
    entries = [
        profiling.Entry("load images", None, (2, 12), 4, 0.001, 0),
        profiling.Entry("MPSCNNConvolutionNode", "one", (2, 3, 4, 16), 2, 0.003, 6e7),
    ]
    assert str(profiling.Profile(entries)).splitlines() == [
        "operation                    result    calls  mean, ms  share  GFLOP/s",
        "load images                  2x12          4    0.2500  25.0%",
        "MPSCNNConvolutionNode 'one'  2x3x4x16      2    1.5000  75.0%     20.0",
        "4.000 ms in all, at 15.0 GFLOP/s",
    ]


def test_only_a_device_has_a_profile(queue):
    with refused(TypeError, "profiling.record", "device"), profiling.record(queue):
        pass


@pytest.mark.skipif(mps.backend().name != "metal", reason="needs Metal or the stand-in")
def test_metal_says_what_to_use_instead(device):
    with refused(mps.MPSUnsupportedError, "Instruments", "PYMPSNN_BACKEND=portable"), profiling.record(device):
        pass
    handle = capi.handle_of(device)
    statuses = [lib.mpsnn_profile_end(handle), lib.mpsnn_profile_read(handle, ffi.NULL, 0, size())]
    assert statuses == [lib.MPSNN_ERROR_UNSUPPORTED] * 2
