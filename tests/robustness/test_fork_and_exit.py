"""A process that forks or ends while work, callbacks and other threads are under way."""

import textwrap

import pytest
from support import SANITIZED, needs_cpu, needs_standin, run_code, run_python

SETUP = """
import ctypes, os, signal, sys, threading, time, traceback
import numpy as np, pympsnn as mps
from refusals import refused
from waits import Counter, Status
from cpu_updates import CPU, GPU, Net, OnCpu, OnGpu, with_update

device, rng = mps.MTLCreateSystemDefaultDevice(), np.random.default_rng(0)
queue = device.new_command_queue()

def commit(encode):
    encode(commands := queue.command_buffer())
    commands.commit()
    return commands

def in_child(check, fork=os.fork):
    if not (child := fork()):
        signal.alarm(60)
        try:
            check()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
"""


def run(code):
    return run_code(SETUP + textwrap.dedent(code))


@needs_cpu
def test_a_child_finishes_the_work_that_it_inherits():
    run("""
        counter = Counter(device, 50_000)

        def poll():
            while last.status != Status.COMPLETED:
                time.sleep(0.001)

        for total, finish in enumerate([poll, lambda: last.wait_until_completed(), counter.value], 1):
            last = [commit(lambda commands: [counter.step(commands) for _ in range(20)]) for _ in range(10)][-1]

            def check():
                finish()
                assert counter.value() == 200 * total

            in_child(check)
            check()
    """)


@needs_cpu
def test_a_fork_lets_an_update_on_the_cpu_finish():
    run("""
        from pympsnn._ffi import completion
        completion._FORK_TIMEOUT = 60  # so that a busy machine makes no difference
        net = Net(device, rng, with_update(lambda *states: time.sleep(0.05) or OnCpu.update_on_cpu(*states)))
        commit(net.encode)
        net.expected()
        in_child(net.check_step)
        net.check_step()
    """)


@needs_cpu
def test_a_fork_does_not_depend_on_an_update_that_depends_on_it():
    """The second fork holds the GIL and skips Python's fork hooks, as the fork in `subprocess` may."""
    run("""
        has_begun, may_end, counter = threading.Event(), threading.Event(), Counter(device)

        def update(*states):
            has_begun.set()
            may_end.wait()
            return OnCpu.update_on_cpu(*states)

        def check():
            with refused(mps.MPSStateError, "forked during an update on the CPU"):
                stuck.wait_until_completed()
            assert counter.value() == 1
            Net(device, rng, OnCpu).check_step()

        net = Net(device, rng, with_update(update))
        stuck, _ = commit(net.encode), commit(counter.step)
        has_begun.wait()
        in_child(check)
        in_child(lambda: None, ctypes.PyDLL(None).fork)
        may_end.set()
        net.expected()
        net.check_step()
    """)


@needs_cpu
def test_callbacks_and_handlers_may_fork():
    run("""
        def forking(kind, method):
            def update(*arguments):
                in_child(lambda: device.new_buffer(b"x"))
                return getattr(kind, method)(*arguments)

            return type("Forking", (kind,), {method: update})

        net = Net(device, rng, forking(OnCpu, "update_on_cpu"), forking(OnGpu, "update"), styles=[CPU, GPU])
        net.check_step()
        with queue.command_buffer() as commands:
            commands.add_completed_handler(lambda _: in_child(Net(device, rng, OnCpu).check_step))
    """)


@needs_cpu
def test_a_child_trains_on_a_queue_that_other_threads_were_using():
    run("""
        from concurrent.futures import ThreadPoolExecutor
        is_over = threading.Event()

        def count():
            counter, steps = Counter(device, 50_000), 0
            while not is_over.is_set():  # this keeps the queue full
                commit(counter.step)
                steps += 1
            assert counter.value() == steps

        def train():
            net = Net(device, np.random.default_rng(1), OnGpu, styles=[GPU])
            while not is_over.is_set():
                with queue.command_buffer() as commands:
                    net.encode(commands)
                    commands.add_completed_handler(lambda _: None)

        def check():
            counter = Counter(device)
            for _ in range(100):
                commit(counter.step)
            assert counter.value() == 100
            Net(device, rng, OnCpu).check_step()

        with ThreadPoolExecutor(3) as pool:
            others = [pool.submit(job) for job in (count, count, train)]
            try:
                for _ in range(10):
                    in_child(check)
            finally:
                is_over.set()
        assert [other.result() for other in others] == [None] * 3
    """)


@needs_standin
@pytest.mark.skipif(SANITIZED, reason="a fork beside a busy thread can leave AddressSanitizer's allocator locked")
def test_on_metal_a_child_is_refused_and_may_still_exit():
    run("""
        counter = Counter(device)
        commit(counter.step)
        if not (child := os.fork()):
            signal.alarm(60)
            for call in (counter.value, queue.command_buffer):
                with refused(mps.MPSStateError, "forked", "PYMPSNN_BACKEND=portable"):
                    call()
            sys.exit(3)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3
        assert counter.value() == 1
    """)


EXIT_SCENARIOS = {
    "threads in callbacks": """
        inside = threading.Semaphore(0)

        def linger(*_):
            inside.release()
            while True:
                time.sleep(0.001)

        for method in ("load", "update"):
            kind = type("Lingering", (OnGpu,), {method: linger})
            step = lambda kind=kind: Net(device, rng, kind, styles=[GPU]).check_step()
            threading.Thread(target=step, daemon=True).start()
            inside.acquire()
    """,
    "threads that train": """
        def train(kind, style):
            net = Net(device, rng, kind, styles=[style])
            while True:
                commit(net.encode)
                steps.release()

        steps = threading.Semaphore(0)
        for pair in [(OnCpu, CPU), (OnGpu, GPU)] * 2:
            threading.Thread(target=train, args=pair, daemon=True).start()
        for _ in range(40):
            steps.acquire()
    """,
    "an update that comes too late": """
        def late():
            commit(lambda commands: [counter.step(commands) for _ in range(200)])
            commit(net.encode)

        net, counter = Net(device, rng, OnCpu), Counter(device, 200_000)
    """,
}


@pytest.mark.parametrize("scenario", EXIT_SCENARIOS)
def test_exit(scenario):
    # `late` runs after pympsnn's own exit function. The slow finalizer gives other threads time to run during shutdown.
    first = "import atexit\nlate = lambda: None\natexit.register(lambda: late())\n"
    last = """
        import functools, types
        pause = staticmethod(functools.partial(time.sleep, 0.2))
        sys.modules["slow"] = types.ModuleType("slow")
        sys.modules["slow"].end = type("Slow", (), {"__del__": pause})()
        sys.exit(7)
    """
    child = run_python("-c", first + SETUP + textwrap.dedent(EXIT_SCENARIOS[scenario]) + textwrap.dedent(last))
    assert child.returncode == 7, child.stderr
