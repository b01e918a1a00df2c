"""Ctrl-C ends every wait, and leaves everything usable."""

import _thread
import contextlib
import gc
import operator
import signal
import sys
import threading
from functools import partial

import numpy as np
import pytest
from cpu_updates import Net, OnCpu, with_update
from graph_runs import encode, image, times
from networks import Regression
from support import Layer, graph_of, needs_standin, run_code, run_python
from waits import TIMEOUT, Counter

import pympsnn as mps
from pympsnn import capi

ONE = np.ones((1, 1, 1, 1), "f")


class Interrupt(BaseException):
    """Stands in for KeyboardInterrupt, which would end the whole test run if it escaped."""


@pytest.fixture(autouse=True)
def _own_handler():
    def handler(*_):
        raise Interrupt

    before = signal.signal(signal.SIGINT, handler)
    yield
    signal.signal(signal.SIGINT, before)


class BlockedQueue:
    """Blocks a queue with a CPU update that lasts until the `with` block ends, so no later command buffer completes."""

    def __init__(self, queue, rng):
        self.queue, self.device, self.is_over, self.gave_up = queue, queue.device, threading.Event(), False
        self.net = Net(self.device, rng, with_update(lambda *arguments: self.update(*arguments)))

    def update(self, *arguments):
        self.gave_up |= not self.is_over.wait(TIMEOUT)
        return OnCpu.update_on_cpu(*arguments)

    def commit(self, encode=lambda commands: None):
        encode(commands := self.queue.command_buffer())
        commands.commit()
        return commands

    def fill_queue(self):
        for _ in range(64):
            self.commit()

    def __enter__(self):
        self.commit(self.net.encode)
        self.net.expected()
        return self

    def __exit__(self, *_):
        self.is_over.set()


# Each of these functions returns a call that has to wait for the blocked queue.
def completion(blocked):
    return blocked.commit().wait_until_completed


def block(blocked):
    return lambda: blocked.queue.command_buffer().__exit__(None, None, None)


def numpy(blocked):
    blocked.commit((counter := Counter(blocked.device)).step)
    return counter.value


def new_buffer(blocked):
    blocked.fill_queue()
    return blocked.queue.command_buffer


def commit_and_continue(blocked):
    commands = mps.MPSCommandBuffer(blocked.queue)
    blocked.fill_queue()
    return commands.commit_and_continue


def execute_async(blocked):
    graph, source = graph_of(blocked.device, times(image(), 2)), mps.MPSImage.from_numpy(blocked.device, ONE[0])
    start = partial(graph.execute_async, [source], lambda *_: None)
    for _ in range(64):
        start()
    return lambda: start().numpy()


def encode_after_an_update(blocked):
    return blocked.net.check_step


def reload_after_an_update(blocked):
    return blocked.net.graph.reload_from_data_sources


def reload_of_a_graph(blocked):
    graph = graph_of(blocked.device, mps.MPSCNNConvolutionNode(image(), Layer(ONE)))
    blocked.commit(partial(encode, graph, x=ONE))
    return graph.reload_from_data_sources


def importing_kernel(blocked):
    kernel = mps.MPSCNNConvolution(blocked.device, Layer(ONE))
    state = mps.MPSCNNConvolutionWeightsAndBiasesState(blocked.device.new_buffer(ONE))
    blocked.commit(lambda commands: kernel.reload_weights_and_biases(commands, state))
    return kernel


def reload_of_a_kernel(blocked):
    return importing_kernel(blocked).reload_weights_and_biases_from_data_source


def copy_of_a_kernel(blocked):
    return importing_kernel(blocked).copy


def raw_wait(blocked):
    commands = blocked.commit()
    return lambda: capi.check(capi.lib.mpsnn_command_buffer_wait(capi.handle_of(commands), -1))


@contextlib.contextmanager
def interrupted():
    """The signal goes to another thread, so the system does not wake this one."""
    timer = threading.Timer(0.03, signal.raise_signal, [signal.SIGINT])
    with pytest.raises(Interrupt):
        yield timer.start
    timer.join()


WAITS = [completion, block, numpy, new_buffer, commit_and_continue, execute_async, encode_after_an_update]
WAITS += [reload_after_an_update, reload_of_a_graph, reload_of_a_kernel, copy_of_a_kernel, raw_wait]


@pytest.mark.parametrize("prepare", WAITS)
def test_a_wait_ends_and_can_be_repeated(queue, rng, prepare):
    with BlockedQueue(queue, rng) as blocked:
        call = prepare(blocked)
        with interrupted() as press:
            press()
            call()
    assert not blocked.gave_up
    call()
    blocked.net.check_step()
    with queue.command_buffer() as last:
        last.add_completed_handler(lambda _: None)


def test_the_wait_for_a_handler_ends(queue):
    commands, is_over, outcomes = queue.command_buffer(), threading.Event(), []
    commands.add_completed_handler(lambda _: outcomes.append(is_over.wait(TIMEOUT)))
    commands.commit()
    with interrupted() as press:
        press()
        commands.wait_until_completed()
    is_over.set()
    commands.wait_until_completed()
    assert outcomes == [True]


def test_an_interrupt_just_before_a_callback_is_not_lost(device):
    graph = graph_of(device, mps.MPSCNNConvolutionNode(image(), Layer(ONE)))
    # No bytecode runs between these two calls, so the signal handler first runs as load() is entered.
    calls = [_thread.interrupt_main, partial(capi.lib.mpsnn_graph_reload, capi.handle_of(graph))]
    _, status = map(operator.call, calls)
    with pytest.raises(Interrupt):
        capi.check(status)
    graph.reload_from_data_sources()


def test_no_python_runs_when_a_steps_objects_end(device, queue, rng):
    """A KeyboardInterrupt that is raised in a finalizer is printed, and lost."""
    with mps.MPSCommandBuffer(queue) as commands:
        labels = Regression(device, rng).build().encode(commands)
    held, calls = [commands, labels, labels[0], labels.loss_images()], []
    del commands, labels
    gc.collect()
    before, profiler = capi.live_objects(), sys.getprofile()
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_qualname))
    held.clear()
    sys.setprofile(profiler)
    assert (calls, capi.live_objects() < before) == ([], True)


PRESS = """
import signal, threading
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job inherits an ignored one
timer = threading.Timer(0.2, signal.raise_signal, [signal.SIGINT])
timer.daemon = True
"""


def test_the_wait_at_exit_ends():
    code = """
import atexit, numpy as np, pympsnn as mps
from cpu_updates import Net, with_update
device = mps.MTLCreateSystemDefaultDevice()
net = Net(device, np.random.default_rng(0), with_update(lambda *_: threading.Event().wait()))
net.encode(commands := device.new_command_queue().command_buffer())
commands.commit()
threading.Thread(target=lambda: (threading.main_thread().join(), timer.run()), daemon=True).start()
"""
    child = run_python("-c", PRESS + code, timeout=TIMEOUT)
    assert (child.returncode, "KeyboardInterrupt" in child.stderr) == (0, True), child.stderr


@needs_standin
def test_the_trial_of_a_device_ends_and_decides_nothing():
    code = """
import os
try:
    timer.start()
    mps.backend()
except KeyboardInterrupt:
    os.environ["METAL_STANDIN"] = "paravirtual"
    print(mps.backend().name)
"""
    settings = {"METAL_STANDIN": "paravirtual,graph-hangs", "PYMPSNN_BACKEND": None}
    assert run_code(PRESS + code, timeout=TIMEOUT, PYMPSNN_TRIAL_SECONDS="600", **settings) == "metal\n"
