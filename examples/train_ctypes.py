"""Fits a linear layer through the C ABI with ctypes. It needs only Python's standard library and libmpsnn.

Usage: python train_ctypes.py PATH_OF_LIBMPSNN
"""

import ctypes
import random
import sys
from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    byref,
    c_double,
    c_float,
    c_int32,
    c_size_t,
    c_uint8,
    c_uint32,
    c_uint64,
    c_void_p,
    sizeof,
)
from typing import Any

BATCH, INPUTS, STEPS = 32, 3, 100
TRUE_WEIGHTS = (2, -3, 0.5)

# The constants and the structs are copies of those in mpsnn.h and mpsnn_enums.h, with the same order of fields.
ABI_VERSION = 5
CONVOLUTION_FULLY_CONNECTED = 1
DATA_TYPE_FLOAT32 = 0x10000020
FORMAT_FLOAT32 = 4
LOSS_MEAN_SQUARED_ERROR = 1
OPTIMIZER_GRADIENT_DESCENT = 0
PROPERTY_WEIGHTS, PROPERTY_FORMAT, PROPERTY_RESULT_IMAGE = 401, 700, 900
REDUCTION_SUM = 1
STORAGE_MODE_MANAGED = 1

Handle = c_uint64
Size = c_uint64 * 3  # width, height, channels
Update = CFUNCTYPE(c_int32, c_void_p, Handle, Handle, Handle, POINTER(Handle))


class Convolution(Structure):
    _fields_ = (
        ("window", c_uint64 * 6),  # the kernel's width and height, two strides and two dilations
        ("input_channels", c_uint64),
        ("output_channels", c_uint64),
        ("groups", c_uint64),
        ("unused", c_uint64 * 20),  # from `neuron` to `reserved`, which all stay zero here
    )


class Weights(Structure):
    _fields_ = (
        ("convolution", Convolution),
        ("data_type", c_uint32),
        ("kernel_data_type", c_uint32),
        ("weights", POINTER(c_float)),
        ("weights_length", c_size_t),
        ("unused", c_uint64 * 10),  # from `biases` to `reserved`
    )


class DataSourceCallbacks(Structure):
    _fields_ = (
        ("context", c_void_p),
        ("load", c_void_p),
        ("purge", c_void_p),
        ("update", Update),
        ("unused", c_uint64 * 5),  # from `release` to `reserved`
    )


class Optimizer(Structure):
    _fields_ = (
        ("kind", c_uint32),
        ("learning_rate", c_float),
        ("unused", c_uint64 * 9),  # from `gradient_rescale` to `time_step`
    )


class Loss(Structure):
    _fields_ = (
        ("type", c_uint32),
        ("reduction", c_uint32),
        ("reduce_across_batch", c_uint32),
        ("weight", c_float),
        ("unused", c_uint64 * 3),  # from `given` to `number_of_classes`
    )


class ImageDescriptor(Structure):
    _fields_ = (
        ("size", Size),
        ("number_of_images", c_uint64),
        ("format", c_uint32),
        ("storage_mode", c_uint32),
        ("cpu_cache_mode", c_uint32),
        ("usage", c_uint32),
    )


class LossData(Structure):
    _fields_ = (("size", Size), ("layout", c_uint32), ("values", POINTER(c_float)), ("value_count", c_size_t))


class GraphArguments(Structure):
    _fields_ = (
        ("batch_size", c_size_t),
        ("source_images", POINTER(Handle)),
        ("source_image_count", c_size_t),
        ("source_states", POINTER(Handle)),
        ("source_state_count", c_size_t),
        ("unused", c_uint64 * 8),  # from `results` to `reserved`
    )


class Library:
    """Calls mpsnn_NAME, raises its errors, and remembers the handles that the program must release."""

    def __init__(self, path: str) -> None:
        self.dll = ctypes.CDLL(path)
        self.dll.mpsnn_last_error.restype = ctypes.c_char_p
        self.handles: list[Handle] = []
        if self.dll.mpsnn_abi_version() < ABI_VERSION:
            raise RuntimeError(f"{path} is older than version {ABI_VERSION} of the ABI")

    def call(self, name: str, *arguments: object) -> None:
        """ctypes passes a plain int as 32 bits, so every 64-bit argument must be a Handle, c_uint64 or c_size_t."""
        if getattr(self.dll, f"mpsnn_{name}")(*arguments) != 0:
            raise RuntimeError(self.dll.mpsnn_last_error().decode())

    def make(self, name: str, *arguments: object) -> Handle:
        """Call a function whose last parameter receives a new handle."""
        handle = Handle()
        self.call(name, *arguments, byref(handle))
        self.handles.append(handle)
        return handle


def training_graph(lib: Library, device: Handle, convolution: Convolution, update: Any) -> Handle:
    """A fully connected layer whose weights start at zero, a loss, and their backward pass."""
    zeros = (c_float * INPUTS)()
    weights = Weights(convolution, DATA_TYPE_FLOAT32, DATA_TYPE_FLOAT32, zeros, sizeof(zeros))
    source = lib.make("data_source_create", byref(weights), byref(DataSourceCallbacks(update=update)))

    image = lib.make("image_node_create")
    layer = lib.make("convolution_node_create", CONVOLUTION_FULLY_CONNECTED, image, source, None)
    squared_error = Loss(LOSS_MEAN_SQUARED_ERROR, REDUCTION_SUM, weight=1 / BATCH)
    loss = lib.make("loss_node_create", lib.make("get_object", layer, PROPERTY_RESULT_IMAGE), byref(squared_error))
    last, count = Handle(), c_size_t()
    lib.call("node_training_graph", loss, Handle(0), None, None, byref(last), c_size_t(1), byref(count))
    lib.handles.append(last)

    result, is_needed = lib.make("get_object", last, PROPERTY_RESULT_IMAGE), c_uint8(0)
    graph = lib.make("graph_create", device, byref(result), byref(is_needed), c_size_t(1))
    lib.call("set_uint", graph, PROPERTY_FORMAT, c_uint64(FORMAT_FLOAT32))
    return graph


def random_batch(lib: Library, device: Handle) -> GraphArguments:
    """Images of one pixel each, and labels that TRUE_WEIGHTS fit exactly."""
    rng = random.Random(0)
    rows = [[rng.gauss(0, 1) for _ in range(INPUTS)] for _ in range(BATCH)]
    inputs = (c_float * (BATCH * INPUTS))(*(value for row in rows for value in row))
    targets = (c_float * BATCH)(*(sum(x * w for x, w in zip(row, TRUE_WEIGHTS, strict=True)) for row in rows))

    images, labels = (Handle * BATCH)(), (Handle * BATCH)()
    descriptor = ImageDescriptor(Size(1, 1, INPUTS), 1, FORMAT_FLOAT32, STORAGE_MODE_MANAGED)
    lib.call("images_create", device, byref(descriptor), inputs, c_size_t(sizeof(inputs)), images, c_size_t(BATCH))
    data = LossData(Size(1, 1, 1), values=targets, value_count=BATCH)
    lib.call("labels_create", device, None, byref(data), None, labels, c_size_t(BATCH))
    lib.handles += map(Handle, [*images, *labels])
    return GraphArguments(BATCH, images, BATCH, labels, BATCH)


def main(path: str) -> None:
    lib = Library(path)
    device = lib.make("device_preferred", c_uint64(0))
    queue = lib.make("queue_create", device)
    optimizer = lib.make("optimizer_create", device, byref(Optimizer(OPTIMIZER_GRADIENT_DESCENT, learning_rate=0.1)))
    convolution = Convolution((1, 1, 1, 1, 1, 1), INPUTS, 1, 1)
    trained = lib.make("weights_state_create", device, byref(convolution))

    def update(_context: int, commands: int, gradient: int, current: int, result: Any) -> int:
        """The graph calls this during each encode. It returns a status, because ctypes would swallow an exception."""
        result[0] = trained.value
        operands = Handle(commands), Handle(gradient), Handle(current), None, trained
        return int(lib.dll.mpsnn_optimizer_encode(optimizer, *operands))

    callback = Update(update)  # must live as long as the graph
    graph = training_graph(lib, device, convolution, callback)
    arguments = random_batch(lib, device)
    for _ in range(STEPS):
        commands = Handle()
        lib.call("command_buffer_create", queue, byref(commands))
        lib.call("graph_encode", graph, commands, byref(arguments))
        lib.call("command_buffer_commit", commands)
        lib.call("release", commands)

    buffer, values, length = lib.make("get_object", trained, PROPERTY_WEIGHTS), POINTER(c_float)(), c_size_t()
    lib.call("wait_readable", byref(buffer), c_size_t(1), c_double(-1))
    lib.call("buffer_peek", buffer, byref(values), byref(length))
    print("weights:", *(f"{value:.3f}" for value in values[:INPUTS]))
    for handle in lib.handles:
        lib.call("release", handle)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
