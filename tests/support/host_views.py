"""Small encodes, and raw reads and writes of their memory from the CPU."""

import ctypes
from contextlib import contextmanager

import numpy as np
from support import assign

import pympsnn as mps
from pympsnn import capi
from pympsnn.capi import check, ffi, lib

CHANNELS_LAST = mps.MPSDataLayout.HEIGHT_X_WIDTH_X_FEATURE_CHANNELS


def row(device, length):
    return mps.MPSMatrix(device, mps.MPSMatrixDescriptor(1, length))


def rows(device, count, length, dtype=np.float32):
    """One buffer of zeros, and a matrix over each of its rows."""
    whole = mps.MPSMatrix.from_numpy(device, np.zeros((count, length), dtype))
    layout = mps.MPSMatrixDescriptor(1, length, whole.data_type)
    return whole, [mps.MPSMatrix(whole.data, i * whole.row_bytes, layout) for i in range(count)]


def view(matrix, dtype=np.float32):
    return np.frombuffer(matrix.data.contents(), dtype)


def scale(commands, source, result, factor=2, times=1):
    kernel = assign(mps.MPSMatrixNeuron(commands.device), alpha=factor)
    for _ in range(times):
        kernel.encode(commands, source, None, result)


def double(queue, source, result):
    with queue.command_buffer() as commands:
        scale(commands, source, result)


def doubled_image(commands, values):
    result = mps.MPSImage.from_numpy(commands.device, np.zeros_like(values))
    kernel = mps.MPSCNNNeuronLinear(commands.device, 2, 0)
    kernel.encode(commands, mps.MPSImage.from_numpy(commands.device, values), result)
    return result


def read(source):
    values = np.empty((source.height, source.width, source.feature_channels), np.float32)
    source.read_bytes(values, CHANNELS_LAST)
    return values


@contextmanager
def c_handler(commands, body):
    """`body` runs as a handler of the C ABI. What it raises comes out of the `with`."""
    errors = []

    @ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int32)
    def handler(context, outcome):
        try:
            body()
        except BaseException as error:
            errors.append(error)

    pointer = ffi.cast("mpsnn_completed_handler", ctypes.cast(handler, ctypes.c_void_p).value)
    check(lib.mpsnn_command_buffer_add_handler(capi.handle_of(commands), pointer, ffi.NULL))
    yield
    if errors:
        raise errors.pop()


def finish(commands, how, body):
    """Commits, and calls `body` as soon as a program that waits in the given manner learns that the work is done."""
    if how == "c handler":
        with c_handler(commands, body), commands:
            return
    if how == "handler":
        with commands:
            commands.add_completed_handler(lambda _: body())
        return
    if how == "later buffer":
        commands.commit()
        commands = commands.command_queue.command_buffer()
    commands.commit()
    while how == "status" and commands.status != mps.MTLCommandBufferStatus.COMPLETED:
        pass
    if how != "status":
        commands.wait_until_completed()
    body()
    commands.wait_until_completed()
