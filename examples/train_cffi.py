"""Fits a linear layer through the C ABI, with cffi and none of the wrapper classes."""

from collections.abc import Callable

import numpy as np

from pympsnn.capi import check, ffi, lib, update_callback

BATCH, INPUTS = 16, 3
owned: list[int] = []


def new(function: Callable[..., int], *arguments: object) -> int:
    """Call a function whose last parameter receives a handle, and return the handle. It is released at the end."""
    out = ffi.new("mpsnn_handle *")
    check(function(*arguments, out))
    owned.append(out[0])
    return owned[-1]


def result_of(node: int) -> int:
    return new(lib.mpsnn_get_object, node, lib.MPSNN_PROPERTY_RESULT_IMAGE)


device = new(lib.mpsnn_device_preferred, 0)
queue = new(lib.mpsnn_queue_create, device)

# The layer's initial weights, its optimizer, and a state that receives the trained weights.
start, bias = ffi.new("float[]", INPUTS), ffi.new("float[]", 1)
weights = ffi.new("mpsnn_weights *", {"weights": start, "weights_length": 4 * INPUTS, "biases": bias, "bias_count": 1})
weights.convolution = {"window": [1] * 6, "input_channels": INPUTS, "output_channels": 1, "groups": 1}
weights.data_type = weights.kernel_data_type = lib.MPSNN_DATA_TYPE_FLOAT32
settings = {"kind": lib.MPSNN_OPTIMIZER_GRADIENT_DESCENT, "learning_rate": 0.2, "gradient_rescale": 1}
optimizer = new(lib.mpsnn_optimizer_create, device, ffi.new("mpsnn_optimizer *", settings))
trained = new(lib.mpsnn_weights_state_create, device, ffi.addressof(weights.convolution))


def update(commands: int, gradient: int, source: int) -> int:
    check(lib.mpsnn_optimizer_encode(optimizer, commands, gradient, source, ffi.NULL, trained))
    return trained


# The training graph: the layer, the loss, and the layer's gradient.
callback = update_callback(update)  # ffi.callback() fails in some builds of Python on Apple silicon
data_source = new(lib.mpsnn_data_source_create, weights, callback.struct)
inputs = new(lib.mpsnn_image_node_create)
layer = new(lib.mpsnn_convolution_node_create, lib.MPSNN_CONVOLUTION_FULLY_CONNECTED, inputs, data_source, ffi.NULL)
squared_error = {"type": lib.MPSNN_LOSS_MEAN_SQUARED_ERROR, "reduction": lib.MPSNN_REDUCTION_SUM, "weight": 1 / BATCH}
loss = new(lib.mpsnn_loss_node_create, result_of(layer), ffi.new("mpsnn_loss *", squared_error))
gradient = new(lib.mpsnn_node_gradient, layer, result_of(loss))
graph = new(lib.mpsnn_graph_create, device, [result_of(gradient)], [False], 1)
check(lib.mpsnn_set_uint(graph, lib.MPSNN_PROPERTY_FORMAT, lib.MPSNN_FORMAT_FLOAT32))

# One batch of images and labels.
x = np.random.default_rng(0).normal(size=(BATCH, INPUTS)).astype(np.float32)
y = ffi.from_buffer("float[]", x @ np.array([2, -3, 0.5], np.float32) + 1)
images, labels = ffi.new("mpsnn_handle[]", BATCH), ffi.new("mpsnn_handle[]", BATCH)
descriptor = ffi.new(
    "mpsnn_image_descriptor *", [(1, 1, INPUTS), 1, lib.MPSNN_FORMAT_FLOAT32, lib.MPSNN_STORAGE_MODE_MANAGED]
)
targets = ffi.new("mpsnn_loss_data *", {"size": (1, 1, 1), "values": y, "value_count": BATCH})
check(lib.mpsnn_images_create(device, descriptor, ffi.from_buffer(x), x.nbytes, images, BATCH))
check(lib.mpsnn_labels_create(device, ffi.NULL, targets, ffi.NULL, labels, BATCH))

arguments = ffi.new("mpsnn_graph_arguments *", [BATCH, images, BATCH, labels, BATCH])
for _ in range(100):
    commands = new(lib.mpsnn_command_buffer_create, queue)
    check(lib.mpsnn_graph_encode(graph, commands, arguments))
    check(lib.mpsnn_command_buffer_commit(commands))

contents, length = ffi.new("void **"), ffi.new("size_t *")
check(lib.mpsnn_wait_readable([trained], 1, -1))
check(lib.mpsnn_buffer_contents(new(lib.mpsnn_get_object, trained, lib.MPSNN_PROPERTY_WEIGHTS), contents, length))
print("weights:", *(f"{value:.3f}" for value in ffi.cast("float *", contents[0])[0:INPUTS]))

owned += [*images, *labels]
check(lib.mpsnn_release_all(owned, len(owned)))
