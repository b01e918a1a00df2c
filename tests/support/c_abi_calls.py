"""One valid call of each function of mpsnn.h, for tests that make its arguments invalid one at a time."""

import contextlib
import ctypes
import functools
import os
import tempfile
from unittest import mock

import pytest
from foreign_tensors import CPU, Header
from support import STANDIN

import pympsnn as mps
from pympsnn import capi
from pympsnn.capi import check, ffi, lib

FLOAT32, MOST_WEIGHTS = lib.MPSNN_DATA_TYPE_FLOAT32, lib.MPSNN_RNN_MOST_WEIGHTS


def new(name, *leading, **named):
    struct = ffi.new(f"mpsnn_{name} *", leading)
    for field, value in named.items():
        setattr(struct, field, value)
    return struct


def out(count=1):
    return ffi.new("uint64_t[]", count)


def size():
    return ffi.new("size_t *")


def made_by(name):
    """A lazy property that holds the object which the named function's valid call creates."""
    return functools.cached_property(lambda o: o.make(name, *CALLS[name](o)[:-1]))


class Objects:
    """Raw handles of each kind, released at the end of a `with` block. Every buffer and image holds six floats."""

    def __init__(self, device):
        self.device, self.owned, self.arrays, self.filled = capi.handle_of(device), [], [], []
        self.cleanup = contextlib.ExitStack()
        self.floats = ffi.new("float[]", [1, 2, 3, 4, 5, 6])
        self.convolution = new("convolution", (3, 2, 1, 1, 1, 1), 1, 1, 1)
        self.neuron, self.loss = new("neuron", lib.MPSNN_NEURON_RELU), new("loss", weight=1)
        self.loss_data = new("loss_data", (3, 2, 1), 0, self.floats, 6)
        self.array_type = new("array_type", 1, ((3, 2, 1), lib.MPSNN_FORMAT_FLOAT32))

    def __enter__(self):
        # Tests pass these as handles of the wrong kind, and must not count them as leaks.
        for name in ("buffer", "inbox", "source"):
            getattr(self, name)
        return self

    def __exit__(self, *_):
        self.cleanup.close()
        lib.mpsnn_profile_end(self.device)  # fails harmlessly if no profile has begun
        while lib.mpsnn_buffer_unmap(self.buffer) == lib.MPSNN_OK:
            pass
        self.owned += [handle for handles in self.filled for handle in handles]
        check(lib.mpsnn_release_all(self.owned, len(self.owned)))

    def make(self, name, *arguments, then=()):
        made = out()
        check(getattr(lib, f"mpsnn_{name}")(*arguments, made, *then))
        self.owned.append(made[0])
        return made[0]

    def stale(self):
        """A released handle whose slot is in use again."""
        self.make("image_node_create")
        check(lib.mpsnn_release(handle := self.owned.pop()))
        self.make("image_node_create")
        return handle

    def after(self, name, *arguments):
        """Calls the named function, and returns its first argument."""
        check(getattr(lib, f"mpsnn_{name}")(*arguments))
        return arguments[0]

    def profiled(self):
        """Returns the device, or skips the test if the back end cannot record a profile."""
        if mps.backend().name != "portable":
            pytest.skip("needs the portable engine")
        return self.device

    def on_metal(self, handle):
        if mps.backend().name != "metal":
            pytest.skip("needs the Metal back end")
        return handle

    def native_buffer(self):
        check(lib.mpsnn_native_pointer(self.on_metal(self.buffer), pointer := ffi.new("void **")))
        return pointer[0]

    def capture_arguments(self):
        if not STANDIN:  # Apple's Metal reads the variable only when the process starts
            pytest.skip("needs the stand-in")
        self.cleanup.enter_context(mock.patch.dict(os.environ, MTL_CAPTURE_ENABLED="1"))
        path = os.fsencode(self.cleanup.enter_context(tempfile.TemporaryDirectory()) + "/step.gputrace")
        self.cleanup.callback(lib.mpsnn_capture_end, self.device)
        return [self.device, path, len(path)]

    def tensor_place(self):
        """A place for an exported tensor, which is deleted at the end."""
        place = ffi.new("void **")
        self.cleanup.callback(lambda: place[0] and Header.from_address(int(ffi.cast("size_t", place[0]))).delete())
        return place

    def tensor(self):
        """A tensor of `floats`. It has no deleter, so it can be imported again and again."""
        header = Header(major=1, data=int(ffi.cast("size_t", self.floats)), device_type=CPU, axes=1, code=2, bits=32)
        header.lanes, header.shape = 1, (ctypes.c_int64 * 1)(6)
        self.arrays.append(header)
        return ffi.cast("void *", ctypes.addressof(header))

    def weights(self):
        return new("weights", self.convolution[0], FLOAT32, 0, self.floats, 24)

    def result_of(self, node):
        return self.make("get_object", node, lib.MPSNN_PROPERTY_RESULT_IMAGE)

    queue, commands = made_by("queue_create"), made_by("command_buffer_create")
    wrapper, inbox = made_by("command_buffer_wrap"), made_by("inbox_create")
    buffer, vector, state = made_by("buffer_create"), made_by("vector_create"), made_by("state_create")
    random, optimizer, graph = made_by("random_create"), made_by("optimizer_create"), made_by("graph_create")
    source, input = made_by("data_source_create"), made_by("image_node_create")
    filter = made_by("neuron_node_create")
    texture, scale = made_by("texture_create"), made_by("scale_create")
    blit, batch, trainer = made_by("blit_create"), made_by("image_batch_create"), made_by("trainer_create")

    def trained_source(self):
        """A source that has its own states already, so that they do not count as leaks."""
        return self.after("data_source_train", self.source, self.trainer, 1)

    def float_graph(self):
        return self.after("set_uint", self.graph, lib.MPSNN_PROPERTY_FORMAT, lib.MPSNN_FORMAT_FLOAT32)

    def host_array(self):
        self.arrays.append(values := ffi.new("float[6]"))
        return new("array", self.array_type, values, 24)

    @functools.cached_property
    def image(self):
        return self.make("images_create", *CALLS["images_create"](self)[:-2], then=[1])

    @functools.cached_property
    def sources(self):
        return ffi.new("mpsnn_image[]", [self.image])

    normalization_source = made_by("normalization_source_create")

    def normalization(self, **changes):
        return new("normalization", **{"channels": 6, "epsilon": 0.5, "gamma": (self.floats, 6)} | changes)

    def node(self, family, *sources, **fields):
        """A filter node of any family, by default on the input."""
        sources = sources or [self.input]
        return self.make("node_create", new("node", family, **fields), sources, len(sources))

    def exported_state(self, node):
        """The state of a node on the input, from a graph that has run."""
        state_node = self.make("get_object", node, lib.MPSNN_PROPERTY_RESULT_STATE)
        check(lib.mpsnn_set_uint(state_node, lib.MPSNN_PROPERTY_EXPORT_FROM_GRAPH, 1))
        graph, states = self.make("graph_create", self.device, [self.result_of(node)], NULL, 1), self.results(1)
        self.run(graph, destination_states=states, destination_state_count=1)
        check(lib.mpsnn_wait_readable(states, 1, -1))
        return states[0]

    def run(self, graph, **fields):
        """Encode the graph for the image, and wait."""
        commands = self.make("command_buffer_create", self.queue)
        check(lib.mpsnn_graph_encode(graph, commands, new("graph_arguments", 1, self.sources, 1, **fields)))
        check(lib.mpsnn_command_buffer_commit(commands))
        check(lib.mpsnn_command_buffer_wait(commands, -1))

    def batch_normalization(self):
        source = self.make("normalization_source_create", self.normalization(channels=1, gamma=(NULL, 0)), NULL)
        return self.node(lib.MPSNN_FAMILY_NORMALIZATION, weights=source)

    def image_kernel(self, family, kind=0, **fields):
        description = new("image_kernel", new("node", family, kind, **fields)[0])
        return self.make("image_kernel_create", self.device, description)

    def kernel_arguments(self, *sources, **fields):
        """Kernel arguments for a batch of one. The default source is `image`. Each array also sets its count field."""
        arguments = new("kernel_arguments", 1)
        for name, value in ({"sources": list(sources or [self.image])} | fields).items():
            if name in ("sources", "source_states", "destinations", "destination_states"):
                setattr(arguments, f"{name[:-1]}_count", len(value))
                value = self.array(*value) if isinstance(value, list) else value
            setattr(arguments, name, value)
        return arguments

    def blank(self, width=3, height=2, channels=1, images=1, owner=None):
        """A float32 image that has never been written."""
        descriptor = new("image_descriptor", (width, height, channels), images, lib.MPSNN_FORMAT_FLOAT32, 1)
        return self.make("images_create", owner or self.device, descriptor, NULL, 0, then=[1])

    convolution_kernel = made_by("image_kernel_create")

    def described_kernel(self):
        self.arrays.append(description := new("image_kernel"))
        self.filled.append(ffi.addressof(description.operation, "weights")[0:1])
        return description

    neuron_kernel, training = made_by("matrix_kernel_create"), made_by("rnn_training_create")
    inference = made_by("rnn_inference_create")

    def matrix_kernel(self, kind):
        return self.make("matrix_kernel_create", self.device, matrix_kernel(kind))

    def matrix(self, rows=2, columns=3):
        descriptor = new("matrix_descriptor", rows, columns, 1, 4 * columns, 4 * rows * columns, FLOAT32)
        return self.make("matrix_create", self.device, 0, descriptor)

    def rnn_descriptor(self, **changes):
        """A single gate from three channels to two."""
        weights = new("weights", ((1,) * 6, 3, 2, 1), FLOAT32, 0, self.floats, 24)
        gates = [(self.make("data_source_create", weights, NULL), 0, 0)]
        return new(
            "rnn_descriptor",
            **{"input_channels": 3, "output_channels": 2, "use_float32_weights": 1, "gates": gates} | changes,
        )

    def weight_list(self):
        """An array of zeroed weights for the training layer, and their number."""
        matrices, count = out(MOST_WEIGHTS), size()
        check(lib.mpsnn_rnn_weights_create(self.training, self.device, 0, matrices, MOST_WEIGHTS, count))
        self.owned.extend(matrices[0 : count[0]])
        return self.array(*matrices[0 : count[0]]), count[0]

    def array(self, *values):
        """An array of handles that lives as long as this object, so a struct may point to it."""
        self.arrays.append(ffi.new("uint64_t[]", values))
        return self.arrays[-1]

    def results(self, count):
        """An array for a call to fill with handles, which are released with the others."""
        self.filled.append(out(count))
        return self.filled[-1]

    def described(self):
        descriptor = new("rnn_descriptor")
        self.arrays.append(descriptor)
        self.filled.append(ffi.cast("uint64_t *", descriptor.gates)[0:12])
        return descriptor

    def sequence(self, columns):
        return self.array(self.matrix(2, columns), self.matrix(2, columns)), 2

    def rnn_arguments(self, **changes):
        weights, count = self.weight_list()
        fields = {
            "sources": self.sequence(3),
            "destinations": self.sequence(2),
            "weights": weights,
            "weight_count": count,
        }
        return new(
            "rnn_arguments", **fields | {"training_states": self.results(2), "training_state_count": 2} | changes
        )


def one_row(y):
    return new("texture_region", y=y, height=1)


def texture_descriptor():
    managed = lib.MPSNN_STORAGE_MODE_MANAGED
    return new("texture_descriptor", 3, 2, pixel_format=lib.MPSNN_PIXEL_FORMAT_R32_FLOAT, storage_mode=managed)


def matrix_kernel(kind, **changes):
    return new("matrix_kernel", kind, 2, 3, 1, 2, **changes)


# The parameters that may be null in these calls.
OPTIONAL = {
    "release handle",
    "command_buffer_add_handler context",
    "with_commits_paused context",
    "data_source_share values",
    "data_source_share statistics",
    "buffer_create bytes",
    "scale_encode transform",
    "optimizer_encode moments",
    "data_source_create callbacks",
    "normalization_source_create callbacks",
    *(f"node_set_{name}_callback context" for name in ("padding", "factor", "transform")),
    "set_allocator context",
    "weights_state_wrap biases",
    "weights_state_wrap convolution",
    *(
        f"labels_{name} {parameter}"
        for name in ("create", "batch_create", "wrap")
        for parameter in ("loss_size", "weights")
    ),
    *(f"{name}_node_create gradient" for name in ("convolution", "neuron", "pooling", "dropout", "soft_max")),
    *(f"node_training_graph {parameter}" for parameter in ("source_gradient", "handler", "context")),
    "graph_create needed",
    "matrix_sum_encode vectors",
    "matrix_copy_encode vectors",
}

NULL = ffi.NULL
_NOTHING = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)(lambda _: 0)
NOTHING = ffi.cast("mpsnn_pause_handler", ctypes.cast(_NOTHING, ctypes.c_void_p).value)
CALLS = {
    "backend": lambda o: [new("backend_info")],
    "retain": lambda o: [o.owned.append(o.buffer) or o.buffer],
    "release": lambda o: [o.after("retain", o.buffer)],
    "release_all": lambda o: [[o.after("retain", o.buffer)], 1],
    "live_objects": lambda o: [lib.MPSNN_KIND_ANY, out()],
    "get_uint": lambda o: [o.buffer, lib.MPSNN_PROPERTY_KIND, out()],
    "set_uint": lambda o: [o.optimizer, lib.MPSNN_PROPERTY_OPTIONS, 1],
    "get_real": lambda o: [o.optimizer, lib.MPSNN_PROPERTY_LEARNING_RATE, ffi.new("double *")],
    "set_real": lambda o: [o.optimizer, lib.MPSNN_PROPERTY_LEARNING_RATE, 0.5],
    "get_tuple": lambda o: [o.neuron_kernel, lib.MPSNN_PROPERTY_RESULT_MATRIX_ORIGIN, out(3), 3],
    "set_tuple": lambda o: [o.neuron_kernel, lib.MPSNN_PROPERTY_RESULT_MATRIX_ORIGIN, [1, 2, 0], 3],
    "get_string": lambda o: [o.buffer, lib.MPSNN_PROPERTY_CLASS_NAME, ffi.new("char[20]"), 20, size()],
    "set_string": lambda o: [o.queue, lib.MPSNN_PROPERTY_LABEL, b"mine", 4],
    "get_object": lambda o: [o.vector, lib.MPSNN_PROPERTY_DATA, out()],
    "get_object_of_each": lambda o: [[o.vector, o.image], 2, lib.MPSNN_PROPERTY_DEVICE, out(2)],
    "get_list": lambda o: [o.graph, lib.MPSNN_PROPERTY_SOURCE_IMAGE_NODES, out(3), 3, size()],
    "device_preferred": lambda o: [0, out()],
    "device_list": lambda o: [out(8), 8, size()],
    "native_pointer": lambda o: [o.on_metal(o.buffer), ffi.new("void **")],
    "from_native": lambda o: [lib.MPSNN_KIND_BUFFER, o.native_buffer(), out()],
    "capture_begin": lambda o: o.capture_arguments(),
    "capture_end": lambda o: [o.after("capture_begin", *o.capture_arguments())],
    "profile_begin": lambda o: [o.profiled()],
    "profile_end": lambda o: [o.after("profile_begin", o.profiled())],
    "profile_read": lambda o: [o.profiled(), ffi.new("mpsnn_profile_entry[2]"), 2, size()],
    "queue_create": lambda o: [o.device, out()],
    "command_buffer_create": lambda o: [o.queue, out()],
    "command_buffer_wrap": lambda o: [o.commands, out()],
    "command_buffer_commit": lambda o: [o.commands],
    "command_buffer_discard": lambda o: [o.commands],
    "command_buffer_commit_and_continue": lambda o: [o.wrapper],
    "command_buffer_wait": lambda o: [o.after("command_buffer_commit", o.commands), -1],
    "command_buffer_run": lambda o: [o.commands, -1],
    "command_buffer_prefetch": lambda o: [o.commands, 100],
    "command_buffer_allow_early_start": lambda o: [o.commands],
    # The buffer is never committed, so this handler is never called.
    "command_buffer_add_handler": lambda o: [o.commands, ffi.cast("mpsnn_completed_handler", 1), NULL],
    "with_commits_paused": lambda o: [NOTHING, NULL],
    "inbox_create": lambda o: [out()],
    "inbox_post": lambda o: [o.inbox, 5],
    "inbox_post_on_completion": lambda o: [o.inbox, o.commands, 5],
    "inbox_take": lambda o: [o.after("inbox_post", o.inbox, 5), 0, out()],
    "synchronize": lambda o: [o.commands, [o.vector, o.image, o.state], 3],
    "wait_readable": lambda o: [[o.vector, o.image, o.state], 3, -1],
    "add_read_count": lambda o: [[o.state], 1, -1, size()],
    "buffer_create": lambda o: [o.device, o.floats, 24, lib.MPSNN_RESOURCE_STORAGE_MODE_MANAGED, out()],
    "buffer_contents": lambda o: [o.buffer, ffi.new("void **"), size()],
    "buffer_map": lambda o: [o.buffer, ffi.new("void **"), size()],
    "buffer_unmap": lambda o: [o.after("buffer_map", o.buffer, ffi.new("void **"), size())],
    "buffer_peek": lambda o: [o.buffer, ffi.new("void **"), size()],
    "buffer_write": lambda o: [o.buffer, 0, o.floats, 24],
    "buffer_did_modify": lambda o: [o.buffer, 0, 24],
    "texture_create": lambda o: [o.device, texture_descriptor(), out()],
    "texture_view": lambda o: [o.texture, lib.MPSNN_PIXEL_FORMAT_R32_FLOAT, 0, 0, 1, out()],
    "texture_read": lambda o: [o.texture, new("texture_region"), 12, ffi.new("float[6]"), 24],
    "texture_write": lambda o: [o.texture, new("texture_region"), 12, o.floats, 24],
    "image_from_texture": lambda o: [o.texture, 1, out()],
    "image_create_temporary": lambda o: [o.commands, texture_descriptor(), 1, out()],
    "pixel_format": lambda o: [lib.MPSNN_FORMAT_FLOAT32, 3, out()],
    "blit_create": lambda o: [o.commands, out()],
    "blit_end": lambda o: [o.blit],
    "blit_synchronize": lambda o: [o.blit, o.buffer],
    "blit_fill": lambda o: [o.blit, o.buffer, 4, 8, 255],
    "blit_copy_buffer": lambda o: [o.blit, o.buffer, 0, o.buffer, 12, 8],
    "blit_copy_texture": lambda o: [o.blit, o.texture, one_row(0), o.texture, one_row(1), 1],
    "blit_copy_to_texture": lambda o: [o.blit, o.buffer, 0, 12, o.texture, new("texture_region")],
    "blit_copy_to_buffer": lambda o: [o.blit, o.texture, new("texture_region"), o.buffer, 0, 12],
    "device_supports_family": lambda o: [o.device, lib.MPSNN_GPU_FAMILY_MAC2, out()],
    "state_create_with_list": lambda o: [o.device, new("state_resource", 0, texture_descriptor()[0]), 1, out()],
    "state_wrap": lambda o: [o.device, [o.buffer, o.texture], 2, out()],
    "images_create": lambda o: [
        o.device,
        new("image_descriptor", (3, 2, 1), 1, lib.MPSNN_FORMAT_FLOAT32, lib.MPSNN_STORAGE_MODE_MANAGED),
        o.floats,
        24,
        out(2),
        1,
    ],
    "images_read": lambda o: [[o.image], 1, o.floats, 24],
    "image_batch_create": lambda o: [o.device, o.array_type, o.floats, 24, out()],
    "image_batch_read": lambda o: [o.batch, ffi.new("float[6]"), 24, -1],
    "image_view": lambda o: [o.image, 0, 1, 1, out()],
    "image_read": lambda o: [o.image, new("image_part"), o.floats, 24],
    "image_write": lambda o: [o.image, new("image_part"), o.floats, 24],
    "matrix_create": lambda o: [o.buffer, 0, new("matrix_descriptor", 2, 3, 1, 12, 24, FLOAT32), out()],
    "vector_create": lambda o: [o.buffer, 0, new("vector_descriptor", 6, 1, 24, FLOAT32), out()],
    "dlpack_device": lambda o: [o.vector, ffi.new("uint32_t *"), ffi.new("uint32_t *")],
    "dlpack_export": lambda o: [[o.vector], 1, lib.MPSNN_DLPACK_COPY | lib.MPSNN_DLPACK_HOST, o.tensor_place()],
    "dlpack_import": lambda o: [o.device, o.tensor(), lib.MPSNN_DLPACK_TO_VECTOR, 0, out(), 1, size()],
    "row_bytes": lambda o: [5, FLOAT32, out(), out()],
    "state_create": lambda o: [o.device, 24, out()],
    "state_buffer_size": lambda o: [o.state, 0, out()],
    "kernel_create": lambda o: [o.device, out()],
    "random_create": lambda o: [o.device, new("random", 0, FLOAT32, lib.MPSNN_DISTRIBUTION_UNIFORM, 1, 2), out()],
    "random_describe": lambda o: [o.random, new("random")],
    "random_encode": lambda o: [o.random, o.commands, o.vector],
    "scale_create": lambda o: [o.device, lib.MPSNN_SCALE_LANCZOS, out()],
    # A texture's image and an image's texture are made on first use, and must not count as leaks.
    "scale_encode": lambda o: [
        o.after("scale_encode", o.scale, *(rest := [o.commands, o.texture, o.image, NULL])),
        *rest,
    ],
    "optimizer_create": lambda o: [o.device, new("optimizer", lib.MPSNN_OPTIMIZER_GRADIENT_DESCENT, 0.5, 1), out()],
    "optimizer_encode": lambda o: [o.optimizer, o.commands, o.vector, o.vector, NULL, o.vector],
    "data_source_create": lambda o: [o.weights(), NULL, out()],
    "data_source_describe": lambda o: [o.source, new("weights")],
    "normalization_source_create": lambda o: [o.normalization(), NULL, out()],
    "normalization_source_describe": lambda o: [o.normalization_source, new("normalization")],
    "data_source_share": lambda o: [o.source, 0, 0],
    "trainer_create": lambda o: [new("trainer", o.optimizer), out()],
    "data_source_train": lambda o: [o.trained_source(), o.trainer, 1],
    "trainer_update": lambda o: [
        o.trainer,
        o.commands,
        [o.exported_state(o.batch_normalization())],
        1,
        o.make("normalization_state_create", lib.MPSNN_MEAN_AND_VARIANCE, o.device, 1),
    ],
    "trainer_encode": lambda o: [o.trainer, o.commands, [o.vector], [o.vector], 1],
    "trainer_collect": lambda o: [o.trainer, [o.vector], 1, [o.vector, o.vector], 2, 0.5],
    "data_source_snapshot": lambda o: [o.source, out()],
    "normalization_state_create": lambda o: [lib.MPSNN_GAMMA_AND_BETA, o.device, 6, out()],
    "normalization_state_wrap": lambda o: [
        lib.MPSNN_MEAN_AND_VARIANCE,
        o.buffer,
        o.make("buffer_create", *CALLS["buffer_create"](o)[:-1]),
        out(),
    ],
    "normalization_state_reset": lambda o: [o.exported_state(o.batch_normalization())],
    "dropout_state_mask": lambda o: [
        o.exported_state(o.make("dropout_node_create", *CALLS["dropout_node_create"](o)[:-1])),
        o.floats,
        24,
        size(),
    ],
    "weights_state_create": lambda o: [o.device, o.convolution, out()],
    "weights_state_wrap": lambda o: [o.buffer, 0, o.buffer, 0, o.convolution, out()],
    "labels_create": lambda o: [o.device, NULL, o.loss_data, NULL, out(2), 1],
    "labels_batch_create": lambda o: [o.device, NULL, o.loss_data, NULL, 1, out()],
    "labels_wrap": lambda o: [o.device, NULL, o.image, o.image, out()],
    "image_node_create": lambda o: [out()],
    "convolution_node_create": lambda o: [lib.MPSNN_CONVOLUTION_PLAIN, o.input, o.source, NULL, out()],
    "neuron_node_create": lambda o: [o.input, o.neuron, NULL, out()],
    "pooling_node_create": lambda o: [lib.MPSNN_POOLING_MAX, o.input, new("window", 2, 2, 2, 2, 1, 1), NULL, out()],
    "dropout_node_create": lambda o: [o.input, new("dropout", 0.5, 0, (1, 1, 1)), NULL, out()],
    "soft_max_node_create": lambda o: [lib.MPSNN_SOFT_MAX_PLAIN, o.input, NULL, out()],
    "loss_node_create": lambda o: [o.input, o.loss, out()],
    "node_create": lambda o: [new("node", lib.MPSNN_FAMILY_CONCATENATION), [o.input, o.input], 2, out()],
    "node_describe": lambda o: [o.filter, new("node")],
    # No graph is encoded, so these four functions are never called.
    "node_set_padding_callback": lambda o: [
        o.filter,
        lib.MPSNN_PADDING_CUSTOM,
        ffi.cast("mpsnn_padding_callback", 1),
        NULL,
    ],
    "node_set_factor_callback": lambda o: [
        o.node(lib.MPSNN_FAMILY_GRAM_MATRIX),
        ffi.cast("mpsnn_factor_callback", 1),
        NULL,
    ],
    "node_set_transform_callback": lambda o: [
        o.node(lib.MPSNN_FAMILY_SCALE, parameters={"size": (2, 2, 1)}),
        ffi.cast("mpsnn_transform_callback", 1),
        NULL,
    ],
    "set_allocator": lambda o: [o.graph, ffi.cast("mpsnn_allocator", 1), NULL],
    "node_gradients": lambda o: [o.filter, o.make("image_node_create"), out(2), 2, size()],
    "node_gradient": lambda o: [o.filter, o.make("image_node_create"), out()],
    "node_training_graph": lambda o: [o.filter, o.make("image_node_create"), NULL, NULL, out(2), 2, size()],
    "check_padding_method": lambda o: [lib.MPSNN_PADDING_SIZE_SAME],
    "check_neuron": lambda o: [o.neuron],
    "check_convolution": lambda o: [o.convolution],
    "check_loss": lambda o: [o.loss],
    "check_loss_data": lambda o: [o.loss_data],
    "graph_create": lambda o: [o.device, [o.result_of(o.filter)], NULL, 1, out()],
    "graph_reload": lambda o: [o.graph],
    "graph_copy_nodes": lambda o: [o.graph, out(2), 2, size()],
    "graph_shapes": lambda o: [
        o.graph,
        new("image_shape", (3, 2, 1), lib.MPSNN_FORMAT_FLOAT32),
        1,
        new("image_shape"),
        1,
        size(),
    ],
    "graph_encode": lambda o: [o.graph, o.commands, new("graph_arguments", 1, o.sources, 1)],
    "graph_run": lambda o: [o.float_graph(), o.host_array(), 1, o.host_array(), 1],
    "graph_result_shapes": lambda o: CALLS["graph_shapes"](o),
    "image_kernel_create": lambda o: [
        o.device,
        new("image_kernel", new("node", lib.MPSNN_FAMILY_CONVOLUTION, weights=o.source)[0]),
        out(),
    ],
    "image_kernel_describe": lambda o: [o.convolution_kernel, o.described_kernel()],
    "image_kernel_encode": lambda o: [o.convolution_kernel, o.commands, o.kernel_arguments(destinations=[o.blank()])],
    "image_kernel_destination": lambda o: [o.convolution_kernel, o.kernel_arguments(), new("image_descriptor")],
    "image_kernel_states": lambda o: [
        o.convolution_kernel,
        o.device,
        o.kernel_arguments(destinations=[o.blank()], destination_states=o.results(1)),
    ],
    "image_kernel_storage_size": lambda o: [o.convolution_kernel, o.kernel_arguments(), out()],
    "image_kernel_reload": lambda o: [o.convolution_kernel, lib.MPSNN_GAMMA_AND_BETA],
    "image_kernel_import": lambda o: [
        o.convolution_kernel,
        o.commands,
        o.make("weights_state_create", o.device, o.convolution),
    ],
    "image_kernel_wait": lambda o: [o.convolution_kernel, -1],
    "image_kernel_export": lambda o: [o.convolution_kernel, o.commands, out()],
    "matrix_kernel_create": lambda o: [o.device, matrix_kernel(lib.MPSNN_MATRIX_NEURON), out()],
    "matrix_kernel_describe": lambda o: [o.neuron_kernel, new("matrix_kernel")],
    "kernel_set_neuron": lambda o: [o.neuron_kernel, o.neuron],
    "kernel_get_neuron": lambda o: [o.neuron_kernel, new("neuron")],
    "matrix_kernel_encode": lambda o: [
        o.neuron_kernel,
        o.commands,
        new("matrix_operands", o.matrix(), 0, o.vector, o.matrix()),
    ],
    "matrix_top_k_encode": lambda o: [
        o.matrix_kernel(lib.MPSNN_MATRIX_FIND_TOP_K),
        o.commands,
        o.matrix(),
        o.make("matrix_create", o.device, 0, new("matrix_descriptor", 2, 2, 1, 8, 16, lib.MPSNN_DATA_TYPE_UINT32)),
        o.matrix(),
    ],
    "matrix_normalization_encode": lambda o: [
        o.matrix_kernel(lib.MPSNN_MATRIX_BATCH_NORMALIZATION),
        o.commands,
        new("matrix_normalization_operands", 0, o.matrix(), o.matrix(), o.vector, o.vector),
    ],
    "matrix_sum_encode": lambda o: [
        o.matrix_kernel(lib.MPSNN_MATRIX_SUM),
        o.commands,
        *o.sequence(3),
        NULL,
        o.matrix(),
    ],
    "matrix_copy_encode": lambda o: [
        o.matrix_kernel(lib.MPSNN_MATRIX_COPY),
        o.commands,
        new("matrix_copy", o.matrix(), o.matrix()),
        1,
        NULL,
    ],
    "image_copy_encode": lambda o: [
        o.matrix_kernel(lib.MPSNN_MATRIX_FROM_IMAGE),
        o.commands,
        [o.image],
        1,
        o.matrix(1, 6),
    ],
    "rnn_inference_create": lambda o: [o.device, o.rnn_descriptor(), 1, out()],
    "rnn_image_inference_create": lambda o: [o.device, o.rnn_descriptor(), 1, out()],
    "rnn_training_create": lambda o: [
        o.device,
        o.rnn_descriptor(),
        o.results(MOST_WEIGHTS),
        MOST_WEIGHTS,
        size(),
        out(),
    ],
    "rnn_describe": lambda o: [o.training, 0, o.described()],
    "rnn_weights_create": lambda o: [o.training, o.device, FLOAT32, out(MOST_WEIGHTS), MOST_WEIGHTS, size()],
    "rnn_copy_weights": lambda o: [o.training, o.commands, *o.weight_list(), new("weights_copy", 0, o.matrix())],
    "rnn_matrix_shapes": lambda o: [o.training, new("rnn_matrix_shape"), 1, size()],
    "rnn_encode": lambda o: [o.training, o.commands, o.rnn_arguments()],
}
