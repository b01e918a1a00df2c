"""Every function of mpsnn.h refuses bad handles, pointers and sizes, and its objects stay usable."""

import ctypes
import gc
import math
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from c_abi_calls import CALLS, OPTIONAL, Objects, matrix_kernel, new, out
from c_abi_checks import FUNCTIONS, HANDLE, HANDLES, TOP, TYPE, VALUE, assert_refuses, assert_succeeds, message
from refusals import refused

import pympsnn as mps
from pympsnn import capi
from pympsnn._ffi.operations import FAMILY_AND_KIND
from pympsnn.capi import check, ffi, lib

TAKE_ANY_KIND = {"retain", "release", "release_all", "get_uint", "get_string", "set_string"}


def test_every_function_has_a_case():
    assert set(CALLS) == set(FUNCTIONS)
    assert {name for name in dir(lib) if name.startswith("mpsnn_")} == {
        f"mpsnn_{name}" for name in (*FUNCTIONS, "abi_version", "last_error")
    }
    assert lib.mpsnn_abi_version() == lib.MPSNN_ABI_VERSION


@pytest.mark.parametrize("name", FUNCTIONS)
def test_bad_handles_and_null_pointers_are_refused(device, name):
    with Objects(device) as o:
        arguments = CALLS[name](o)
        for (kind, parameter), argument in zip(FUNCTIONS[name], arguments, strict=True):
            is_needed, is_array = f"{name} {parameter}" not in OPTIONAL, kind.startswith("const ")
            if kind in HANDLES or (is_array and kind.split()[1] in HANDLES):
                stale = o.stale()
                wrong = [(stale, HANDLE), (2**64 - 1, HANDLE), (o.buffer ^ 1 << 56, HANDLE)]
                wrong += [(0, HANDLE)] * (is_needed and name != "release_all")
                wrong += [(o.source if kind == "mpsnn_inbox" else o.inbox, TYPE)] * (name not in TAKE_ANY_KIND)
                for handle, status in wrong:
                    bad = [handle] * len(argument) if is_array else handle
                    assert_refuses(name, arguments, [status], **{parameter: bad})
            if is_needed and kind.endswith(("*", "_handler")):
                assert_refuses(name, arguments, [VALUE], **{parameter: ffi.NULL})
            if kind == "size_t" and parameter != "length":
                assert_refuses(name, arguments, [VALUE], **{parameter: 2**63})
            if kind == "double":
                assert_refuses(name, arguments, [VALUE], **{parameter: math.nan})
        assert_succeeds(name, arguments)


def image_descriptor(**changes):
    return new(
        "image_descriptor", **{"size": (3, 2, 1), "number_of_images": 1, "format": 4, "storage_mode": 1} | changes
    )


def first_unused_kind(family):
    return 1 + max(kind for own, kind in FAMILY_AND_KIND.values() if own == getattr(lib, f"MPSNN_FAMILY_{family}"))


BAD_VALUES = {
    "live_objects": [{"kind": 18}],
    "get_uint": [{"property": 0}, {"property": lib.MPSNN_PROPERTY_LABEL}, {"property": lib.MPSNN_PROPERTY_WIDTH}],
    "set_uint": [{"property": lib.MPSNN_PROPERTY_KIND}, {"property": lib.MPSNN_PROPERTY_LEARNING_RATE}, {"value": TOP}],
    "set_real": [{"property": lib.MPSNN_PROPERTY_MOMENTUM_SCALE}, {"property": lib.MPSNN_PROPERTY_BETA1}],
    "set_string": [{"length": TOP}, {"property": lib.MPSNN_PROPERTY_CLASS_NAME}],
    "device_preferred": [{"options": TOP}],
    "command_buffer_prefetch": [{"length": TOP}],
    "buffer_create": [{"length": 0}, {"length": TOP}, {"options": TOP}],
    "buffer_did_modify": [{"length": 25}, {"offset": TOP, "length": 2}, {"offset": 2**63, "length": 2**63}],
    "images_create": [
        {"length": 23},
        {"length": 25},
        {"count": 2},
        {"descriptor": image_descriptor(size=(2**32, 2**32, 1))},
        {"descriptor": image_descriptor(size=(3, 2, 2**62 + 1))},
        {"descriptor": image_descriptor(number_of_images=2**62 + 1)},
        {"descriptor": image_descriptor(format=5)},
        {"descriptor": image_descriptor(cpu_cache_mode=2)},
        {"descriptor": image_descriptor(storage_mode=lib.MPSNN_STORAGE_MODE_MEMORYLESS)},
    ],
    "images_read": [{"length": 23}, {"length": TOP}, {"count": 0}],
    "image_batch_create": [
        {"length": 23},
        {"type": new("array_type", 0, ((3, 2, 1), lib.MPSNN_FORMAT_FLOAT32))},
        {"type": new("array_type", 1, ((3, 2, 1), lib.MPSNN_FORMAT_NONE))},
        {"type": new("array_type", 1, ((3, 2, 1), lib.MPSNN_FORMAT_FLOAT32), 2)},
    ],
    "image_batch_read": [{"length": 23}, {"length": TOP}],
    "data_source_train": [{"pairs": 2}],
    "trainer_update": [{"count": 0}],
    "trainer_encode": [{"count": 0}],
    "trainer_collect": [{"average_count": 1}, {"scale": math.inf}],
    "graph_run": [{"source_count": 0}, {"result_count": 0}],
    "image_view": [{"first_slice": TOP}, {"slice_count": TOP}, {"channels": 0}, {"channels": TOP}],
    **{
        name: [
            {"length": 23},
            {"length": 25},
            {"part": new("image_part", layout=2)},
            {"part": new("image_part", x=TOP, width=2)},
            {"part": new("image_part", first_image=TOP, images=2)},
            {"part": new("image_part", bytes_per_row=TOP)},
            {"part": new("image_part", bytes_per_column=2**63)},
        ]
        for name in ("image_read", "image_write")
    },
    "matrix_create": [
        {"offset": 4},
        {"offset": TOP - 3},
        {"descriptor": new("matrix_descriptor", 2, 2**62, 1, 0, 0, lib.MPSNN_DATA_TYPE_FLOAT32)},
        {"descriptor": new("matrix_descriptor", 3, 1, 1, 2**63, 2**63, lib.MPSNN_DATA_TYPE_FLOAT32)},
        {"descriptor": new("matrix_descriptor", 1, 1, 2**31 + 1, 4, 2**33, lib.MPSNN_DATA_TYPE_FLOAT32)},
        {"descriptor": new("matrix_descriptor", 1, 1, 1, 4, 4, 32 << 8)},
    ],
    "vector_create": [
        {"offset": 4},
        {"descriptor": new("vector_descriptor", 2**62, 1, 0, lib.MPSNN_DATA_TYPE_FLOAT32)},
        {"descriptor": new("vector_descriptor", 1, 2**31 + 1, 2**33, lib.MPSNN_DATA_TYPE_FLOAT32)},
    ],
    "row_bytes": [{"columns": TOP}, {"data_type": 0}],
    "state_create": [{"length": 0}, {"length": TOP}],
    "state_buffer_size": [{"index": 1}, {"index": TOP}],
    "scale_create": [{"kind": 2}],
    "scale_encode": [{"transform": new("transform")}],
    "random_create": [
        {"parameters": new("random")},
        {"parameters": new("random", 2, lib.MPSNN_DATA_TYPE_UINT32, 1)},
        {"parameters": new("random", 0, lib.MPSNN_DATA_TYPE_FLOAT32, 4)},
    ],
    "optimizer_create": [{"parameters": new("optimizer", 3)}, {"parameters": new("optimizer", regularization_type=3)}],
    "weights_state_create": [
        {"convolution": new("convolution", (1,) * 6, 2**32, 2**32, 1)},
        {"convolution": new("convolution", (2**32, 2**32, 1, 1, 1, 1), 1, 1, 1)},
        {"convolution": new("convolution", (1,) * 6, 1, 1, 1, reserved=[0, 1])},
    ],
    "weights_state_wrap": [{"weights_offset": 2}, {"weights_offset": TOP - 3}, {"biases_offset": 24}],
    "labels_create": [
        {"count": 2},
        {"labels": new("loss_data", (3, 2, 1), 0, ffi.NULL, 6)},
        {"loss_size": new("size", TOP, 1, 1)},
    ],
    "normalization_state_create": [{"pair": 2}, {"channels": 0}, {"channels": 2**62}, {"channels": TOP}],
    "normalization_state_wrap": [{"pair": 2}],
    "node_create": [{"count": 0}, {"description": new("node", 19)}, {"description": new("node", 2**32 - 1)}],
    "node_set_padding_callback": [{"method": lib.MPSNN_PADDING_SIZE_SAME}, {"method": TOP}],
    "convolution_node_create": [{"kind": first_unused_kind("CONVOLUTION")}, {"kind": lib.MPSNN_CONVOLUTION_BINARY}],
    "neuron_node_create": [
        {"neuron": new("neuron", 99)},
        {"neuron": new("neuron", lib.MPSNN_NEURON_PRELU, slope_count=3)},
    ],
    "pooling_node_create": [
        {"kind": first_unused_kind("POOLING")},
        {"window": new("window")},
        {"window": new("window", TOP, TOP, 1, 1, 1, 1)},
    ],
    "dropout_node_create": [{"dropout": new("dropout", 0)}, {"dropout": new("dropout", 0.5, 0, (2, 1, 1))}],
    "soft_max_node_create": [{"kind": first_unused_kind("SOFT_MAX")}],
    "loss_node_create": [{"loss": new("loss", 99)}, {"loss": new("loss", given=1 << 9)}],
    "check_padding_method": [{"method": TOP}],
    "graph_create": [{"count": 0}],
    "graph_shapes": [
        {"source_count": 0},
        {"source_count": 2},
        {"sources": new("image_shape", (3, 2, 1), lib.MPSNN_FORMAT_NONE)},
        {"sources": new("image_shape", (3, 0, 1), lib.MPSNN_FORMAT_FLOAT32)},
    ],
    "graph_encode": [{"arguments": new("graph_arguments")}, {"arguments": new("graph_arguments", 1, ffi.NULL, 1)}],
    "image_kernel_reload": [{"pair": 2}, {"pair": lib.MPSNN_MEAN_AND_VARIANCE}],
    "get_tuple": [{"count": 2}, {"count": 4}, {"property": lib.MPSNN_PROPERTY_ALPHA}],
    "set_tuple": [{"count": 2}, {"values": [0, 0, 1]}, {"property": lib.MPSNN_PROPERTY_LEFT_MATRIX_ORIGIN}],
    "matrix_kernel_create": [
        {"parameters": matrix_kernel(17)},
        {"parameters": matrix_kernel(lib.MPSNN_MATRIX_NEURON, reserved=[0, 1])},
        {"parameters": matrix_kernel(lib.MPSNN_MATRIX_SUM, count=1)},
        {"parameters": matrix_kernel(lib.MPSNN_MATRIX_MULTIPLICATION, beta=math.nan)},
        {"parameters": matrix_kernel(lib.MPSNN_MATRIX_TO_IMAGE, data_layout=2)},
    ],
    "kernel_set_neuron": [
        {"neuron": new("neuron", 99)},
        {"neuron": new("neuron", lib.MPSNN_NEURON_PRELU, slope_count=3)},
    ],
    "matrix_sum_encode": [{"count": 0}, {"count": 1}],
    "image_copy_encode": [{"count": 0}],
    "rnn_inference_create": [{"count": 0}, {"descriptors": new("rnn_descriptor", 3, 1, 1)}],
    "rnn_training_create": [
        {"capacity": lib.MPSNN_RNN_MOST_WEIGHTS - 1},
        {"descriptor": new("rnn_descriptor")},
        {"descriptor": new("rnn_descriptor", 0, TOP, TOP)},
        {"descriptor": new("rnn_descriptor", 0, 1, 1, direction=2)},
        {"descriptor": new("rnn_descriptor", 0, 1, 1, reserved=[0, 1])},
        {"descriptor": new("rnn_descriptor", lib.MPSNN_CELL_LSTM, 1, 1, cell_to_output=[99])},
    ],
    "rnn_describe": [{"index": 1}, {"index": TOP}],
    "rnn_weights_create": [{"data_type": lib.MPSNN_DATA_TYPE_INT8}, {"data_type": 1}],
    "rnn_copy_weights": [{"count": 0}],
}


@pytest.mark.parametrize("name", BAD_VALUES)
def test_wrong_lengths_and_overflowing_sizes_are_refused(device, name):
    with Objects(device) as o:
        arguments = CALLS[name](o)
        for changes in BAD_VALUES[name]:
            assert_refuses(name, arguments, [VALUE, TYPE, lib.MPSNN_ERROR_MEMORY], **changes)
        assert_succeeds(name, arguments)


def test_a_kernel_of_another_family_is_the_wrong_kind(device):
    with Objects(device) as o:
        kernels = {"matrix_kernel_encode": o.matrix_kernel(lib.MPSNN_MATRIX_SUM), "rnn_weights_create": o.inference}
        kernels |= dict.fromkeys(
            ["matrix_sum_encode", "matrix_copy_encode", "image_copy_encode", "rnn_encode", "rnn_describe"],
            o.neuron_kernel,
        )
        kernels |= {"rnn_copy_weights": o.inference, "kernel_set_neuron": o.matrix_kernel(lib.MPSNN_MATRIX_SOFT_MAX)}
        kernels |= {"rnn_matrix_shapes": o.inference, "graph_shapes": o.neuron_kernel}
        for name, kernel in kernels.items():
            for other in (kernel, o.random):
                assert_refuses(name, [other, *CALLS[name](o)[1:]], [TYPE])
        assert_refuses("random_encode", CALLS["random_encode"](o), [TYPE], kernel=o.optimizer)
        assert_refuses("optimizer_encode", CALLS["optimizer_encode"](o), [TYPE], optimizer=o.random)
        assert_refuses("graph_reload", [o.random], [TYPE])
        assert_refuses("command_buffer_commit_and_continue", [o.commands], [TYPE])


def test_an_object_has_one_handle_and_a_released_one_never_returns(device):
    first, again = out(), out()
    check(lib.mpsnn_buffer_create(capi.handle_of(device), ffi.NULL, 24, 0, first))
    check(lib.mpsnn_retain(first[0]))
    buffer = capi.from_handle(first[0])
    assert (type(buffer), capi.handle_of(buffer), capi.from_handle(first[0])) == (mps.MTLBuffer, first[0], buffer)
    vector = mps.MPSVector(buffer, mps.MPSVectorDescriptor(6))
    check(lib.mpsnn_get_object(capi.handle_of(vector), lib.MPSNN_PROPERTY_DATA, again))
    assert again[0] == first[0]
    check(lib.mpsnn_release_all([first[0]] * 3, 3))
    assert buffer.length == 24
    del buffer
    assert lib.mpsnn_release(first[0]) == HANDLE
    assert vector.data.length == 24  # it outlives its handles
    assert first[0] not in {capi.handle_of(device.new_buffer(1)) for _ in range(100)}
    for handle, kind in [(first[0], ValueError), (0, ValueError), (-1, ValueError), (vector, TypeError)]:
        with refused(kind, "handle is"):
            capi.from_handle(handle)
    with refused(TypeError, "capi.handle_of", "wrapper is 5"):
        capi.handle_of(5)


def test_release_all_goes_past_a_bad_handle(device):
    gc.collect()
    before, handles = capi.live_objects(), out(4)
    for index in (0, 3):
        check(lib.mpsnn_queue_create(capi.handle_of(device), handles + index))
    handles[2] = 0xBAD
    assert capi.live_objects() == before + 2
    assert lib.mpsnn_release_all(handles, 4) == HANDLE
    assert "0xBAD" in message()
    assert capi.live_objects() == before


def test_what_does_not_fit_is_not_written(device):
    with Objects(device) as o:
        text, needed, handles = ffi.new("char[]", b"......"), ffi.new("size_t *"), out()
        check(lib.mpsnn_set_string(o.queue, lib.MPSNN_PROPERTY_LABEL, b"fivers", 4))
        for capacity, expected in [(4, b"......\0"), (5, b"five\0.\0")]:
            check(lib.mpsnn_get_string(o.queue, lib.MPSNN_PROPERTY_LABEL, text, capacity, needed))
            assert (needed[0], ffi.buffer(text)[:]) == (5, expected)
        check(lib.mpsnn_get_list(o.graph, lib.MPSNN_PROPERTY_SOURCE_IMAGE_NODES, handles, 0, needed))
        assert (needed[0], handles[0]) == (1, 0)


def test_a_label_need_not_be_valid_utf_8(device):
    with Objects(device) as o:
        for handle in (o.queue, o.commands, o.random, o.optimizer, o.graph):
            check(lib.mpsnn_set_string(handle, lib.MPSNN_PROPERTY_LABEL, b"a\xff\0b", 4))
        assert capi.from_handle(o.queue).label == "a\ufffd\0b"


def test_each_thread_has_its_own_last_error():
    lib.mpsnn_retain(0)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(lambda: (message(), lib.mpsnn_retain(0xBAD))).result() == ("", HANDLE)
    assert "handle is null" in message()


def test_an_inbox_gives_tokens_in_order_and_times_out(device):
    with Objects(device) as o:
        token = out()
        check(lib.mpsnn_inbox_post_on_completion(o.inbox, o.commands, 0))
        check(lib.mpsnn_inbox_post(o.inbox, TOP))
        check(lib.mpsnn_inbox_post(o.inbox, 7))
        taken = [(lib.mpsnn_inbox_take(o.inbox, seconds, token), token[0]) for seconds in (0, -1, 0, 0.001)]
        assert taken == [(0, TOP), (0, 7), (lib.MPSNN_ERROR_TIMEOUT, 7), (lib.MPSNN_ERROR_TIMEOUT, 7)]
        committer = threading.Thread(target=lib.mpsnn_command_buffer_commit, args=[o.commands])
        committer.start()
        assert (lib.mpsnn_inbox_take(o.inbox, 30, token), token[0]) == (0, 0)
        committer.join()
        with pytest.raises(mps.MPSTypeError, match="no Python class"):
            capi.from_handle(o.inbox)


def test_a_handler_in_c_may_read_but_not_wait(device):
    with Objects(device) as o:
        seen, commands, vector, inbox = [], o.commands, o.vector, o.inbox

        @ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int32)
        def handler(context, outcome):
            seen.extend([context, outcome, lib.mpsnn_wait_readable([vector], 1, -1)])
            seen.extend([lib.mpsnn_inbox_take(inbox, -1, out()), lib.mpsnn_command_buffer_wait(commands, -1)])

        check(lib.mpsnn_random_encode(o.random, commands, vector))
        check(lib.mpsnn_synchronize(commands, [vector], 1))
        pointer = ffi.cast("mpsnn_completed_handler", ctypes.cast(handler, ctypes.c_void_p).value)
        check(lib.mpsnn_command_buffer_add_handler(commands, pointer, ffi.cast("void *", 42)))
        check(lib.mpsnn_command_buffer_commit(commands))
        check(lib.mpsnn_command_buffer_wait(commands, -1))
        assert seen == [42, lib.MPSNN_OK, lib.MPSNN_OK, lib.MPSNN_ERROR_STATE, lib.MPSNN_ERROR_STATE]
        assert np.asarray(capi.from_handle(vector)).all()
