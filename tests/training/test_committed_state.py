"""Only committed work changes training, and what it has done can always be read, saved and resumed."""

import itertools
import sys
import threading

import numpy as np
import pytest
from small_model import Model, UserLayer, adam_of, everything
from steps import descent, encode, node_of, run, trainer_of
from support import TrainedLayer, assert_close, graph_of, run_code

import pympsnn as mps
from pympsnn import capi, checkpoint, layers

ONE = np.ones((1, 1, 1, 1), np.float32)


# An interrupt between a C call and its wrapper can leak that handle, so these two run in a child process.


@pytest.mark.parametrize("has_with", [True, False], ids=["with", "explicit"])
def test_ctrl_c_leaves_the_last_committed_step(tmp_path, has_with):
    code = f"""
        import pathlib, small_model
        print(small_model.interrupt_everywhere(pathlib.Path({str(tmp_path)!r}), {has_with}))
    """
    assert int(run_code(code, timeout=600)) > 50


@pytest.mark.parametrize(
    ("overlaps", "count"), [(False, 4), pytest.param(True, 10, marks=pytest.mark.assumes("shim/graph-kernels"))]
)
def test_any_sequence_of_actions_matches_pytorch(tmp_path, overlaps, count):
    pytest.importorskip("torch")
    code = f"""
        import layer_sequences
        for seed in range({count}):
            layer_sequences.check_sequence(seed, {str(tmp_path / "run")!r}, {overlaps})
            print(seed)
    """
    assert len(run_code(code, timeout=600).split()) == count


def test_ctrl_c_after_any_call_leaks_no_command_buffer(queue):
    """A leaked command buffer would stay open, and keep its dropout masks reserved."""
    for nth in itertools.count(1):
        calls = itertools.count(1)

        def interrupt(frame, event, argument, calls=calls, nth=nth):
            if event == "c_return" and argument is not sys.setprofile and next(calls) == nth:
                raise KeyboardInterrupt

        before = capi.live_objects(capi.lib.MPSNN_KIND_COMMAND_BUFFER)
        try:
            sys.setprofile(interrupt)
            with mps.MPSCommandBuffer(queue):
                pass
            break
        except KeyboardInterrupt:
            pass
        finally:
            sys.setprofile(None)
        assert capi.live_objects(capi.lib.MPSNN_KIND_COMMAND_BUFFER) <= before
    assert nth > 5


def test_discard_does_nothing_where_there_is_nothing_to_drop(device, queue, tmp_path):
    model = Model(device)
    before = everything(tmp_path / "run", model)
    with mps.MPSCommandBuffer(queue) as commands:
        model.encode(commands)
        assert model.own.optimizer.time_step == 1  # Apple's sample checks this after its encode
        commands.discard()
        commands.discard()
    with pytest.raises(mps.MPSStateError, match="discarded"):
        commands.commit()
    assert everything(tmp_path / "run", model) == before
    with mps.MPSCommandBuffer(queue) as commands:
        model.encode(commands)
        commands.commit_and_continue()
        model.encode(commands)
        commands.discard()
    with queue.command_buffer() as commands:
        model.encode(commands)
    commands.discard()
    assert model.own.optimizer.time_step == 2


def test_half_a_step_cannot_be_committed(device, queue):
    class Failing(layers.FullyConnected):
        def update(self, *arguments):
            raise ZeroDivisionError

    last = layers.FullyConnected(1, 1, weights=[[1]], optimizer=descent(device))
    trainer = trainer_of(device, node_of(last, node_of(Failing(1, 1))))
    commands = queue.command_buffer()
    with pytest.raises(ZeroDivisionError):
        encode(trainer, commands, ONE, target=[[5]])
    with pytest.raises(mps.MPSStateError, match="only some layers; discard it"):
        commands.commit()
    assert last.weights().item() == 1


@pytest.mark.parametrize("is_first_committed", [True, False])
def test_adam_corrects_its_bias_by_the_steps_that_were_committed(device, queue, rng, is_first_committed):
    adam, gradient = adam_of(device), rng.standard_normal((3, 5), np.float32)
    gradient_matrix, values, *moments = (
        mps.MPSMatrix.from_numpy(device, each) for each in (gradient, *[0 * gradient] * 3)
    )
    first, second = queue.command_buffer(), queue.command_buffer()
    for commands in (first, second, second):
        adam.encode(commands, gradient_matrix, values, *moments, values)
    if is_first_committed:
        first.commit()
    second.commit()
    steps = 2 + is_first_committed
    assert adam.time_step == steps
    assert_close(values.numpy(), -0.125 * steps * np.sign(gradient), 1e-4)  # a constant gradient gives whole steps


def test_a_result_that_only_uncommitted_work_writes_is_still_refused(device, queue, tmp_path):
    given, result = mps.MPSVector.from_numpy(device, np.ones(3, "f")), mps.MPSVector(device, mps.MPSVectorDescriptor(3))
    commands = queue.command_buffer()
    descent(device).encode(commands, given, given, result_values_vector=result)
    for read in (result.numpy, lambda: checkpoint.save(tmp_path / "run", {"result": result})):
        with pytest.raises(mps.MPSStateError, match="not committed"):
            read()


def test_a_recurrent_layer_beside_an_abandoned_step(device, queue, tmp_path):
    layer = layers.Recurrent(layers.cell("gru", 2, 2), optimizer=adam_of(device))
    before, commands = everything(tmp_path / "first", {"layer": layer}), queue.command_buffer()
    layer.update(commands)
    assert everything(tmp_path / "now", {"layer": layer}) == before
    checkpoint.restore(tmp_path / "first", {"layer": layer})
    layer.assign(gru_input_gate_bias_terms=[1, 2])
    assert layer.numpy()["gru_input_gate_bias_terms"].tolist() == [1, 2]


def test_a_save_from_another_thread_holds_one_step(device, queue, tmp_path):
    """Each step moves every bias by one, and the graph's random position too."""
    adam = mps.MPSNNOptimizerAdam(device, learning_rate=1)
    model, source = {name: layers.FullyConnected(1, 1, optimizer=adam) for name in "ab"}, mps.MPSNNImageNode()
    total = mps.MPSNNAdditionNode([node_of(layer, source).result_image for layer in model.values()])
    graph, stop = graph_of(device, *mps.MPSNNInitialGradientNode(total.result_image).training_graph()), []

    def train():
        while not stop:
            commands = queue.command_buffer()
            encode(graph, commands, 0 * ONE)
            commands.commit()
        commands.wait_until_completed()

    thread, counts = threading.Thread(target=train), set()
    thread.start()
    try:
        while len(counts) < 20 and thread.is_alive():
            checkpoint.save(tmp_path / "run", model)
            clones = {name: layers.FullyConnected(1, 1, optimizer=adam.copy()) for name in "ab"}
            checkpoint.restore(tmp_path / "run", clones)
            steps = {layer.checkpoint_parts()["optimizer"].read()["time_step"] for layer in clones.values()}
            assert steps == {round(-layer.bias_terms().item()) for layer in clones.values()}
            assert len(steps) == 1
            counts |= steps
    finally:
        stop.append(True)
        thread.join()
    assert len(counts) == 20


# Resuming


def test_a_graph_resumes_with_its_layers_and_its_unseeded_dropouts(device, rng, tmp_path):
    def build():
        conv, own = layers.Convolution(2, 2, 3, optimizer=adam_of(device)), UserLayer(device)
        hidden = mps.MPSCNNDropoutNode(node_of(conv).result_image)
        return trainer_of(device, mps.MPSCNNDropoutNode(node_of(own, hidden).result_image, 0.75)), conv, own

    x, unbroken, resumed = rng.standard_normal((2, 4, 4, 2)), build(), build()
    run(unbroken[0], x, target=x)
    checkpoint.save(tmp_path / "run", {"graph": unbroken[0], "own": unbroken[2]})
    assert {name.split(".")[0] for name in checkpoint.read(tmp_path / "run").arrays} == {"graph", "own"}
    checkpoint.restore(tmp_path / "run", {"graph": resumed[0], "own": resumed[2]})
    for graph, _, _ in (unbroken, resumed) * 2:
        run(graph, x, target=x)
    for ours, theirs in zip(unbroken[1:], resumed[1:], strict=True):
        np.testing.assert_array_equal(ours.weights(), theirs.weights())


def test_a_graph_alone_is_refused_if_its_weights_would_be_lost(device, tmp_path):
    trainer = trainer_of(device, node_of(TrainedLayer(descent(device), np.ones((1, 1, 1, 1)))))
    with pytest.raises(mps.MPSTypeError, match="graph has the data source TrainedLayer, whose weights would be lost"):
        checkpoint.save(tmp_path / "run", {"graph": trainer})


def draw(kernel, commands):
    device = kernel.device
    if isinstance(kernel, mps.MPSCNNDropout):
        kernel.destination_image_allocator = mps.MPSImage.default_allocator()
        return kernel.encode_batch(commands, mps.MPSImageBatch.from_numpy(device, np.ones((2, 4, 4, 4), "f")))
    vector = mps.MPSVector(device, mps.MPSVectorDescriptor(20, mps.MPSDataType.UINT32))
    kernel.encode(commands, vector)
    return vector


@pytest.mark.parametrize(
    "make",
    [
        lambda device, seed: mps.MPSCNNDropout(device, 0.5, seed),
        lambda device, seed: mps.MPSMatrixRandomPhilox(device, seed=seed),
        lambda device, seed: mps.MPSMatrixRandomMTGP32(device, seed=seed),
    ],
    ids=["dropout", "Philox", "MTGP32"],
)
def test_a_random_kernel_resumes_and_forgets_discarded_draws(device, queue, tmp_path, make):
    def values(kernel):
        with queue.command_buffer() as commands:
            result = draw(kernel, commands)
        return result.numpy().tolist()

    unbroken, broken, resumed = make(device, 1), make(device, 1), make(device, 2)
    expected = [values(unbroken) for _ in range(3)]
    assert values(broken) == expected[0] != expected[1]
    commands = queue.command_buffer()
    draw(broken, commands)
    checkpoint.save(tmp_path / "run", {"kernel": broken})
    commands.discard()
    checkpoint.restore(tmp_path / "run", {"kernel": resumed})
    for kernel in (broken, resumed):
        assert [values(kernel), values(kernel)] == expected[1:]


def test_convolution_kernels_resume_bit_for_bit(device, queue, rng, tmp_path):
    """The layer is wide enough for the engine to choose between algorithms that sum in different orders."""
    images = mps.MPSImageBatch.from_numpy(device, rng.standard_normal((2, 8, 8, 64), np.float32))

    def build():
        layer = layers.Convolution(64, 64, 3, optimizer=descent(device, 1e-4))
        return layer, mps.MPSCNNConvolution(device, layer), mps.MPSCNNConvolutionGradient(device, layer)

    def step(layer, forward, backward):
        with queue.command_buffer() as commands:
            results, states = forward.encode_batch(commands, images, destination_state_is_temporary=False)
            backward.encode_batch(commands, results, images, states)
            layer.update(commands, states[0])

    unbroken, resumed = build(), build()
    step(*unbroken)
    checkpoint.save(tmp_path / "run", {"layer": unbroken[0]})
    checkpoint.restore(tmp_path / "run", {"layer": resumed[0]}, reload=resumed[1:])
    for each in (unbroken, resumed) * 2:
        step(*each)
    np.testing.assert_array_equal(unbroken[0].weights(), resumed[0].weights())
