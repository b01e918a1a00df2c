"""Ready-made layers and C programs update in the library, and users' own updates still run at every encode."""

import ctypes
import sys

import numpy as np
import pytest
from c_abi_calls import NULL, Objects, new, out, size
from steps import descent, node_of, run, trainer_of
from support import assert_close, graph_of

import pympsnn as mps
from pympsnn import capi, layers
from pympsnn.capi import check, ffi, lib

X, ZERO = np.ones((1, 1, 1, 1)), np.zeros((1, 1, 1, 1))
SETTINGS = {"weights": [[1]], "biases": None}


def test_ready_made_layers_call_no_python_during_an_encode(device):
    adam, node, calls = mps.MPSNNOptimizerAdam(device, 0.1), None, []
    for layer in (layers.FullyConnected(1, 1, optimizer=adam), layers.BatchNormalization(1, optimizer=adam)):
        node = node_of(layer, node)
    graph, x = trainer_of(device, node), np.arange(3).reshape(3, 1, 1, 1)
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
    try:
        run(graph, x, target=x)
    finally:
        sys.setprofile(None)
    assert "encode_batch" in calls
    assert not [name for name in calls if "update" in name]
    assert_close(layer.numpy()["beta"], [0.1], 1e-4)


@pytest.mark.parametrize("how", ["subclass", "attribute before the graph", "attribute after the graph"])
def test_an_override_runs_at_every_encode_and_its_super_call_steps_once(device, how):
    calls = []

    class Mine(layers.FullyConnected):
        def update(self, *arguments):
            return counted(self, *arguments)

    def counted(layer, *arguments):
        calls.append(len(arguments))
        return layers.FullyConnected.update(layer, *arguments)

    layer = (Mine if how == "subclass" else layers.FullyConnected)(1, 1, **SETTINGS, optimizer=descent(device))
    if how == "attribute before the graph":
        layer.update = lambda *arguments: counted(layer, *arguments)
    graph = trainer_of(device, node_of(layer))
    if how == "attribute after the graph":
        layer.update = lambda *arguments: counted(layer, *arguments)
    for _ in range(3):
        run(graph, X, target=ZERO)
    assert calls == [3, 3, 3]
    assert_close(layer.numpy()["weights"], [[0.8**3]])


def test_a_state_that_an_update_keeps_is_never_reused(device):
    kept = []

    class Keeping(layers.FullyConnected):
        def update(self, commands, gradient, source):
            kept.append([gradient, source][len(kept) % 2])
            return super().update(commands, gradient, source)

    graph = trainer_of(device, node_of(Keeping(1, 1, **SETTINGS, optimizer=descent(device))))
    for _ in range(4):
        run(graph, X, target=ZERO)
    assert len({id(state) for state in kept}) == len({capi.handle_of(state) for state in kept}) == 4
    assert all(state.is_temporary and capi.from_handle(capi.handle_of(state)) is state for state in kept)


def test_a_c_program_trains_without_a_callback_and_reads_its_weights(device):
    with Objects(device) as o:
        one = ffi.new("float[]", [1])
        weights = new("weights", ((1,) * 6, 1, 1, 1), lib.MPSNN_DATA_TYPE_FLOAT32, lib.MPSNN_DATA_TYPE_FLOAT32, one, 4)
        source = o.make("data_source_create", weights, NULL)
        check(lib.mpsnn_set_real(o.optimizer, lib.MPSNN_PROPERTY_LEARNING_RATE, 0.1))
        check(lib.mpsnn_set_real(o.trainer, lib.MPSNN_PROPERTY_WEIGHT_DECAY, 0.5))
        check(lib.mpsnn_data_source_train(source, o.trainer, 1))
        with pytest.raises(mps.MPSStateError, match="a trainer for each layer"):
            check(lib.mpsnn_data_source_train(o.make("data_source_create", weights, NULL), o.trainer, 1))
        node = capi.from_handle(o.make("convolution_node_create", lib.MPSNN_CONVOLUTION_PLAIN, o.input, source, NULL))
        graph = trainer_of(device, node)
        for _ in range(2):
            run(graph, X, target=ZERO)
        expected = (1 - 0.1 * 0.5 - 0.1 * 2) ** 2
        assert_close(run(graph_of(device, node), X).item(), expected)
        snapshot, described = o.make("data_source_snapshot", source), new("weights")
        check(lib.mpsnn_data_source_describe(snapshot, described))
        assert_close(ffi.cast("float *", described.weights)[0], expected)


def test_the_end_of_a_with_block_reports_the_failure_of_a_c_programs_cpu_update(device):
    failing = ctypes.CFUNCTYPE(ctypes.c_int32)(lambda: lib.MPSNN_ERROR_STATE)
    with Objects(device) as o:
        address = ffi.cast("void *", ctypes.cast(failing, ctypes.c_void_p).value)
        callbacks = new("data_source_callbacks", update_on_cpu=address)
        source = o.make("data_source_create", o.weights(), callbacks)
        node = o.make("convolution_node_create", lib.MPSNN_CONVOLUTION_PLAIN, o.input, source, NULL)
        check(lib.mpsnn_set_uint(node, lib.MPSNN_PROPERTY_TRAINING_STYLE, mps.MPSNNTrainingStyle.UPDATE_DEVICE_CPU))
        loss, last = o.make("loss_node_create", o.result_of(node), o.loss), out()
        check(lib.mpsnn_node_training_graph(loss, 0, NULL, NULL, last, 1, size()))
        o.owned.append(last[0])
        graph = o.make("graph_create", o.device, [o.result_of(last[0])], [0], 1)
        labels = o.array(o.make("labels_create", o.device, NULL, o.loss_data, NULL, then=[1]))
        arguments, queue = new("graph_arguments", 1, o.sources, 1, labels, 1), device.new_command_queue()
        with pytest.raises(mps.MPSStateError, match="returned 4"), mps.MPSCommandBuffer(queue) as commands:
            check(lib.mpsnn_graph_encode(graph, capi.handle_of(commands), arguments))
