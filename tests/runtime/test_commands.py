"""Queues, command buffers, completion handlers, and when the CPU sees results."""

import gc
import threading
import time
import traceback
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from refusals import refused
from support import graph_of, needs_cpu, run_code, run_python
from waits import TIMEOUT, Counter, Status

import pympsnn as mps


@pytest.fixture
def counter(device):
    return Counter(device)


def fail(commands):
    raise LookupError("from the handler")


def test_a_buffer_runs_only_after_its_commit(device, queue, counter):
    commands = counter.step(queue.command_buffer())
    assert (commands.device, commands.command_queue, queue.device) == (device, queue, device)
    assert (commands.status, commands.gpu_start_time, commands.gpu_end_time) == (Status.NOT_ENQUEUED, 0, 0)
    with queue.command_buffer():  # a later buffer does not start it
        pass
    assert counter.vector.data.contents() == bytes(20)
    commands.commit()
    assert commands.status in (Status.COMMITTED, Status.SCHEDULED, Status.COMPLETED)
    commands.wait_until_completed()
    commands.wait_until_completed()
    assert (commands.status, commands.error, counter.value()) == (Status.COMPLETED, None, 1)
    assert 0 < commands.gpu_start_time <= commands.gpu_end_time


def test_buffers_run_in_the_order_of_their_commits(device, queue, rng):
    # With a zero gradient, L2 regularization multiplies; so each step is x = 2x or x = x + 1.
    counter, zeros, order = Counter(device), mps.MPSVector.from_numpy(device, np.zeros(5, "f")), []
    descriptor = mps.MPSNNOptimizerDescriptor(-1, 1, mps.MPSNNRegularizationType.L2, 1)
    double = mps.MPSNNOptimizerStochasticGradientDescent(device, optimizer_descriptor=descriptor)
    buffers = [queue.command_buffer() for _ in range(12)]
    for index, commands in enumerate(buffers):
        commands.add_completed_handler(lambda _, index=index: order.append(index))
        if index % 2:
            double.encode(commands, zeros, counter.vector, None, counter.vector)
        else:
            counter.step(commands)
    shuffled, expected = rng.permutation(12).tolist(), 0
    for index in shuffled:
        buffers[index].commit()
        expected = 2 * expected if index % 2 else expected + 1
    buffers[shuffled[-1]].wait_until_completed()
    assert (order, counter.value()) == (shuffled, expected)


def test_labels(queue):
    for labelled in (queue, queue.command_buffer(), mps.MPSCommandBuffer(queue)):
        assert labelled.label is None
        for label in ("größe ✓" * 40, "", None, "mine"):
            labelled.label = label
            assert labelled.label == label
        with refused(TypeError, type(labelled).__name__, "label is 3"):
            labelled.label = 3
        with refused(ValueError, "label is", "Unicode"):
            labelled.label = "\ud800"
        assert "'mine'" in repr(labelled)


@pytest.mark.parametrize("make", [mps.MTLCommandQueue.command_buffer, mps.MPSCommandBuffer])
def test_what_metal_would_abort_or_hang_on_is_refused(queue, counter, make):
    commands = counter.step(make(queue))
    with refused(mps.MPSStateError, "wait_until_completed", "not committed"):
        commands.wait_until_completed()
    with refused(TypeError, "add_completed_handler", "block is None"):
        commands.add_completed_handler(None)
    commands.commit()
    with refused(mps.MPSStateError, "MTLCommandBuffer.commit", "has been committed"):
        commands.commit()
    with refused(mps.MPSStateError, "add_completed_handler", "has been committed"):
        commands.add_completed_handler(print)
    with refused(mps.MPSStateError, "GradientDescent", "has been committed"):
        counter.step(commands)
    with refused(mps.MPSStateError, "MPSVector.synchronize", "has been committed"):
        counter.vector.synchronize(commands)
    commands.wait_until_completed()
    assert (commands.error, counter.value()) == (None, 1)


def test_a_queue_refuses_more_uncommitted_buffers_than_metal_would_give(queue):
    held = [queue.command_buffer() for _ in range(1000)]
    with refused(mps.MPSStateError, "MTLCommandQueue.command_buffer", "1000 uncommitted"):
        queue.command_buffer()
    held.pop()
    with queue.command_buffer() as commands:
        pass
    assert commands.status == Status.COMPLETED


def test_handlers_run_in_order_on_a_thread_of_pythons(queue):
    commands, seen = queue.command_buffer(), []
    for name in "abc":
        commands.add_completed_handler(
            lambda given, name=name: seen.append((name, given, given.status, threading.current_thread()))
        )
    commands.commit()
    commands.wait_until_completed()
    thread = seen[0][3]
    assert seen == [(name, commands, Status.COMPLETED, thread) for name in "abc"]
    assert thread is not threading.current_thread()
    assert type(thread) is threading.Thread  # a foreign thread would be a dummy


def test_what_a_handler_held_is_freed_before_the_wait_returns(queue):
    commands, is_freeing, freed = queue.command_buffer(), threading.Event(), []

    class SlowToFree:
        def __del__(self):
            is_freeing.set()
            time.sleep(0.05)
            freed.append(True)

    commands.add_completed_handler(lambda _, held=SlowToFree(): None)  # noqa: B008
    commands.commit()
    assert is_freeing.wait(TIMEOUT)
    commands.wait_until_completed()
    assert freed == [True]


def test_committed_work_needs_no_names(device):
    done, counter = threading.Event(), Counter(device, 100_001)
    commands = counter.step(device.new_command_queue().command_buffer())
    commands.add_completed_handler(lambda _: done.set())
    vector = counter.vector
    del counter
    commands.commit()
    del commands
    gc.collect()
    assert done.wait(TIMEOUT)
    assert (vector.numpy() == 1).all()


def test_a_buffer_that_is_dropped_uncommitted_does_nothing(queue, counter):
    commands, seen = counter.step(queue.command_buffer()), []
    commands.add_completed_handler(seen.append)
    watcher = weakref.ref(commands)
    del commands
    gc.collect()
    assert (watcher(), seen, counter.value()) == (None, [], 0)


def test_a_handlers_exception_comes_back_once_with_its_traceback(queue):
    commands, seen = queue.command_buffer(), []
    commands.add_completed_handler(fail)
    commands.add_completed_handler(seen.append)
    commands.commit()
    with pytest.raises(LookupError, match="from the handler") as caught:
        commands.wait_until_completed()
    assert traceback.extract_tb(caught.tb)[-1].name == "fail"
    commands.wait_until_completed()
    assert (seen, commands.error) == ([commands], None)


def test_an_exception_before_commit_and_continue_comes_back_too(queue):
    commands = mps.MPSCommandBuffer(queue)
    commands.add_completed_handler(fail)
    commands.commit_and_continue()
    with queue.command_buffer():  # by now the handler has run
        pass
    commands.commit_and_continue()
    with pytest.raises(LookupError, match="from the handler"), commands:
        pass


def test_a_handler_may_wait_and_encode(queue, counter):
    seen = []

    def handler(commands):
        commands.wait_until_completed()
        seen.append(counter.value())
        with counter.step(queue.command_buffer()):
            pass
        seen.append(counter.value())

    with counter.step(queue.command_buffer()) as commands:
        commands.add_completed_handler(handler)
    assert seen == [1, 2]


def test_a_wait_leaves_out_the_handlers_of_later_buffers(queue):
    first, second = queue.command_buffer(), queue.command_buffer()
    started, released, seen = threading.Event(), threading.Event(), []
    second.add_completed_handler(lambda _: (started.set(), seen.append(released.wait(TIMEOUT))))
    first.commit()
    second.commit()
    assert started.wait(TIMEOUT)
    first.wait_until_completed()
    released.set()
    second.wait_until_completed()
    assert seen == [True]


def test_a_block_commits_and_waits_unless_it_raises(queue, counter):
    with counter.step(queue.command_buffer()) as commands:
        commands.commit()
    with counter.step(mps.MPSCommandBuffer(queue)) as commands:
        pass
    assert commands.status == Status.COMPLETED
    with pytest.raises(ZeroDivisionError), counter.step(queue.command_buffer()) as commands:
        raise ZeroDivisionError
    assert counter.value() == 2
    for use in (commands.commit, commands.wait_until_completed):
        with refused(mps.MPSStateError, "discarded"):
            use()


def test_wrappers_follow_their_root(queue, counter):
    first, seen = counter.step(queue.command_buffer()), []
    inner = mps.MPSCommandBuffer(command_buffer=first)
    outer = mps.MPSCommandBuffer(inner)
    assert (outer.command_buffer, inner.command_buffer, outer.root_command_buffer) == (inner, first, first)
    outer.add_completed_handler(seen.append)
    outer.commit_and_continue()
    second = inner.root_command_buffer
    assert second is outer.root_command_buffer is not first
    assert (outer.status, outer.command_queue) == (Status.NOT_ENQUEUED, queue)
    assert counter.value() == 1
    inner.add_completed_handler(seen.append)
    counter.step(inner).commit()
    outer.wait_until_completed()
    assert (seen, counter.value()) == ([first, second], 2)
    with refused(mps.MPSStateError, "commit_and_continue", "has been committed"):
        outer.commit_and_continue()
    with refused(TypeError, "MPSCommandBuffer", "command_queue is None"):
        mps.MPSCommandBuffer(None)


def test_commit_and_continue_waits_while_the_queue_is_full(device, queue):
    counter, roots = Counter(device, 200_000), []
    with mps.MPSCommandBuffer(queue) as commands:
        for _ in range(150):
            roots.append(commands.root_command_buffer)
            counter.step(commands).commit_and_continue()
            assert len(roots) <= 65 or roots[-66].status == Status.COMPLETED
    assert counter.value() == 150


def test_threads_may_share_a_queue(device, queue):
    def count(_):
        counter, seen = Counter(device), []
        for _ in range(25):
            with counter.step(mps.MPSCommandBuffer(queue)) as commands:
                commands.add_completed_handler(lambda _: seen.append(counter.value()))
        return seen

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(count, range(3))) == [list(range(1, 26))] * 3


def test_numpy_waits_for_every_committed_writer_and_leaves_out_an_uncommitted_step(device, queue):
    counter = Counter(device, 100_001)
    for _ in range(20):
        counter.step(queue.command_buffer()).commit()
    assert counter.value() == 20
    early, late = counter.step(queue.command_buffer()), counter.step(queue.command_buffer())
    late.commit()
    assert counter.value() == 21
    assert counter.gradient.numpy()[0] == -1  # the uncommitted buffer only reads the gradient
    early.commit()
    assert counter.value() == 22


def test_numpy_is_not_misled_by_a_synchronize_that_runs_too_early_or_never(queue, counter):
    with queue.command_buffer() as commands:
        counter.vector.synchronize(commands)
        counter.step(commands)
    assert counter.value() == 1
    writer = counter.step(queue.command_buffer())
    with queue.command_buffer() as commands:
        counter.vector.synchronize(commands)
    writer.commit()
    assert counter.value() == 2
    counter.step(queue.command_buffer()).commit()
    never = queue.command_buffer()
    counter.vector.synchronize(never)
    assert counter.value() == 3


def test_raw_reads_see_results_after_an_explicit_synchronize(device, queue, counter, rng):
    pixels, memory = rng.normal(size=(3, 2, 5)).astype("f"), np.zeros((3, 2, 5), "f")
    graph = graph_of(device, mps.MPSCNNNeuronAbsoluteNode(mps.MPSNNImageNode()))
    contents = np.frombuffer(counter.vector.data.contents(), "f")
    with counter.step(queue.command_buffer()) as commands:
        image = graph.encode(commands, [mps.MPSImage.from_numpy(device, pixels)])
    assert contents.tolist() == [1] * 5
    with queue.command_buffer() as commands:
        counter.vector.synchronize(commands)
        image.synchronize(commands)
    image.read_bytes(memory)
    np.testing.assert_array_equal(memory, np.abs(pixels))
    contents[1:3] += 10
    counter.vector.data.did_modify_range((4, 8))
    with counter.step(queue.command_buffer()) as commands:
        counter.vector.synchronize(commands)
    assert contents.tolist() == [2, 12, 12, 2, 2]


SETUP = """
import numpy as np, pympsnn as mps
device = mps.MTLCreateSystemDefaultDevice()
queue, kernel = device.new_command_queue(), mps.MPSMatrixRandomPhilox(device)
descriptor = mps.MPSVectorDescriptor(1 << 20, mps.MPSDataType.UINT32)
vector = mps.MPSVector(device, descriptor)

def start(handler=lambda commands: None, vector=vector):
    commands = queue.command_buffer()
    kernel.encode(commands, vector)
    commands.add_completed_handler(handler)
    commands.commit()
    return commands
"""


def test_a_process_may_exit_with_work_in_flight():
    code = """
start(lambda commands: 1 / 0)
start().wait_until_completed()
# A vector each: a handler cannot read one that the next buffer, still uncommitted, is to write.
vectors = [mps.MPSVector(device, descriptor) for _ in range(20)]
held = [start(lambda commands, own=own: own.numpy(), own) for own in vectors]
unfinished = queue.command_buffer()
temporary = mps.MPSTemporaryVector(unfinished, mps.MPSVectorDescriptor(3))
raise SystemExit(7)
"""
    child = run_python("-c", SETUP + code)
    assert child.returncode == 7, child.stderr
    assert "nobody waited on" in child.stderr
    assert child.stderr.count("Traceback") == child.stderr.count("ZeroDivisionError") == 1


def test_an_exit_function_may_still_use_handlers():
    first = "import atexit\natexit.register(lambda: start(lambda commands: print('ran')).wait_until_completed())\n"
    child = run_python("-c", first + SETUP + "start().wait_until_completed()", timeout=TIMEOUT)
    assert (child.stdout, child.stderr) == ("ran\n", "")


@needs_cpu
def test_a_forked_child_carries_on():
    code = """
import os, signal
pending = queue.command_buffer()
pending.add_completed_handler(lambda commands: None)
start()
reading, writing = os.pipe()
if not (child := os.fork()):
    signal.alarm(30)
    seen = []
    start(seen.append).wait_until_completed()
    kept = queue.command_buffer()  # a pending handler of the child's own must not make it wait for the parent's
    kept.add_completed_handler(seen.append)
    with pending:
        pass
    os.write(writing, bytes([len(seen)]) + vector.numpy()[-4:].tobytes())
    os._exit(0)
start().wait_until_completed()
assert os.waitpid(child, 0)[1] == 0
assert os.read(reading, 17) == bytes([1]) + vector.numpy()[-4:].tobytes()
"""
    run_code(SETUP + code)
