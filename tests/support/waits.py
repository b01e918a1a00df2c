"""Work whose completion is easy to see, and helpers that wait for it."""

import resource
import time

import numpy as np

import pympsnn as mps

Status = mps.MTLCommandBufferStatus


TIMEOUT = 30  # seconds; only a failing test waits this long


class Counter:
    """A vector that each step raises by 1."""

    def __init__(self, device, length=5):
        self.vector = mps.MPSVector.from_numpy(device, np.zeros(length, "f"))
        self.gradient = mps.MPSVector.from_numpy(device, np.full(length, -1, "f"))
        self.optimizer = mps.MPSNNOptimizerStochasticGradientDescent(device, 1.0)

    def step(self, commands):
        self.optimizer.encode(commands, self.gradient, self.vector, None, self.vector)
        return commands

    def value(self):
        (value,) = set(self.vector.numpy().tolist())
        return value


def poll(is_over):
    end = time.monotonic() + TIMEOUT
    while not is_over():
        assert time.monotonic() < end
        time.sleep(0.001)


def works_here(queue, finish, length=10_000_000, handler=None):
    """Whether this thread helps to fill a new vector. The thread that first writes a page is charged a page fault."""
    vector = mps.MPSVector(queue.device, mps.MPSVectorDescriptor(length, mps.MPSDataType.UINT32))
    commands = queue.command_buffer()
    mps.MPSMatrixRandomPhilox(queue.device).encode(commands, vector)
    if handler:
        commands.add_completed_handler(handler)
    accounts = resource.RUSAGE_THREAD, resource.RUSAGE_SELF
    before = np.array([resource.getrusage(whose).ru_minflt for whose in accounts])
    commands.commit()
    finish(commands, vector)
    own, total = [resource.getrusage(whose).ru_minflt for whose in accounts] - before
    assert commands.status == Status.COMPLETED
    return own > total / 8
