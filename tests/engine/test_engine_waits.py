"""Which thread runs a command buffer on the engine, and what a waiting thread can rely on."""

import ctypes
import ctypes.util
import platform
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import needs_cpu, run_code
from waits import Counter, Status, poll, works_here

import pympsnn as mps
from pympsnn import capi
from pympsnn.capi import lib

pytestmark = needs_cpu
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's accounts of single threads")


def wait(commands, seconds):
    while lib.mpsnn_command_buffer_wait(capi.handle_of(commands), seconds) == lib.MPSNN_ERROR_TIMEOUT:
        pass


@needs_linux
@pytest.mark.parametrize(
    "finish", ["commands.wait_until_completed()", "lib.mpsnn_wait_readable([capi.handle_of(vector)], 1, -1)"]
)
def test_a_thread_that_waits_does_the_work(finish):
    """The waiting thread races the queue's thread for the work, so the test needs it to win only once."""
    code = f"""
        from pympsnn import capi
        from pympsnn.capi import lib
        from waits import works_here
        queue = mps.MTLCreateSystemDefaultDevice().new_command_queue()
        assert any(works_here(queue, lambda commands, vector: {finish}) for _ in range(100))
    """
    run_code(code, PYMPSNN_THREADS="2")


@needs_linux
@pytest.mark.parametrize(
    ("seconds", "options"),
    [(0, {}), (0.001, {}), (-1, {"handler": print}), (-1, {"length": 40_000_000})],
    ids=["no time", "too little time", "a handler", "too long for Ctrl-C"],
)
def test_some_waits_leave_the_work_to_the_engine(queue, seconds, options):
    assert not any(works_here(queue, lambda commands, _: wait(commands, seconds), **options) for _ in range(4))


@pytest.mark.parametrize("threads", ["1", "3"])
def test_work_that_nobody_waits_for_is_done(threads):
    code = """
        import time
        from waits import Counter, Status, poll
        queue = mps.MTLCreateSystemDefaultDevice().new_command_queue()
        counter = Counter(queue.device)
        for pause in [0, 0.0001, 0.01] * 10:  # the engine's threads are busy, spinning or asleep
            time.sleep(pause)
            (commands := counter.step(queue.command_buffer())).commit()
            poll(lambda: commands.status == Status.COMPLETED)
        print(counter.value())
    """
    assert run_code(code, PYMPSNN_THREADS=threads) == "30.0\n"


def test_a_wait_that_runs_out_hands_the_rest_back(device, queue):
    counter = Counter(device, 20_000)
    for _ in range(5):
        commands = queue.command_buffer()
        for _ in range(1000):
            counter.step(commands)
        commands.commit()
        assert lib.mpsnn_command_buffer_wait(capi.handle_of(commands), 0.0005) in (0, lib.MPSNN_ERROR_TIMEOUT)
        poll(lambda commands=commands: commands.status == Status.COMPLETED)
    assert counter.value() == 5000


def test_threads_that_wait_together_run_each_buffer_once_and_alone(device):
    def count(_):
        queue, counter = device.new_command_queue(), Counter(device, 50_000)
        for step in range(300):
            (commands := counter.step(queue.command_buffer())).commit()
            if step % 3:
                commands.wait_until_completed()
        return counter.value()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(count, range(4))) == [300] * 4


@pytest.mark.skipif(platform.machine() not in ("x86_64", "aarch64", "arm64"), reason="needs the value of FE_UPWARD")
def test_the_callers_float_mode_is_neither_used_nor_changed(device, queue):
    libm, upward = ctypes.CDLL(ctypes.util.find_library("m")), 0x800 if platform.machine() == "x86_64" else 0x400000
    ones, tiny, result = (mps.MPSVector.from_numpy(device, np.full(9, value, "f")) for value in (1, -1e-10, 0))
    optimizer = mps.MPSNNOptimizerStochasticGradientDescent(device, 1.0)
    assert libm.fesetround(upward) == 0
    try:
        for _ in range(50):
            with queue.command_buffer() as commands:
                optimizer.encode(commands, tiny, ones, None, result)
            assert result.numpy().tolist() == [1] * 9
            assert libm.fegetround() == upward
            assert (np.full(1, np.finfo("f").tiny) / 2).view("u4") == 1 << 22  # a denormal
    finally:
        libm.fesetround(0)


@needs_linux
def test_idle_threads_sleep():
    code = """
        from pathlib import Path
        import time
        from waits import Counter, poll
        def tasks():
            return set(Path("/proc/self/task").iterdir())
        def accounts(ours):
            lines = (line for task in sorted(ours) for line in (task / "status").read_text().splitlines())
            return [line for line in lines if line.startswith("State") or "ctxt_switches" in line]
        queue, others = mps.MTLCreateSystemDefaultDevice().new_command_queue(), tasks()
        counter = Counter(queue.device, 100_000)
        for _ in range(10):
            with queue.command_buffer() as commands:
                counter.step(commands)
        ours = tasks() - others
        def stay_asleep():
            before = accounts(ours)
            time.sleep(0.3)
            return accounts(ours) == before and "running" not in str(before)
        poll(stay_asleep)
        print(len(ours))
    """
    assert run_code(code, PYMPSNN_THREADS="3") == "3\n"
