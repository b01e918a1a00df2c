"""Nodes, their structs and their callbacks, as a C program uses them."""

import ctypes
import math

import numpy as np
import pytest
from c_abi_calls import CALLS, NULL, Objects, new, size
from c_abi_checks import HANDLE, TOP, TYPE, VALUE, assert_fields_are_checked, assert_refuses, assert_succeeds, message
from graph_runs import image
from node_samples import SAMPLES, WITH_GRADIENTS
from support import assert_close

from pympsnn import capi
from pympsnn.capi import check, ffi, lib

PIXELS, WHOLE, NAN = np.arange(1, 7.0), (0, 0, 0, TOP, TOP, TOP), math.nan
ARITHMETIC = (1, 1, 0, -math.inf, math.inf, (1, 1, 1), (1, 1, 1))


def test_the_structs_of_data_sources_are_checked(device):
    with Objects(device) as o:
        arguments, short = CALLS["normalization_source_create"](o), [(o.floats, 5), (NULL, 6), (o.floats, 2**63)]
        for changes in [
            *({"channels": value} for value in (0, 5, TOP)),
            *({"epsilon": value} for value in (-1, NAN)),
            *({name: value} for name in ("gamma", "beta", "mean", "variance") for value in short),
            {"groups": 4},
            {"reserved": [0, 1]},
        ]:
            assert_refuses("normalization_source_create", arguments, [VALUE], values=o.normalization(**changes))
        callbacks = new("normalization_callbacks", reserved=[1])
        assert_refuses("normalization_source_create", arguments, [VALUE], callbacks=callbacks)

        arguments, wide = CALLS["data_source_create"](o), o.normalization()
        weights = arguments[0]
        assert_fields_are_checked("data_source_create", arguments, weights, fused_normalization=[wide])
        assert_fields_are_checked(
            "data_source_create", arguments, weights.convolution, sub_pixel_scale_factor=[2, 2**32, TOP]
        )
        weights.data_type, weights.weights_length = lib.MPSNN_DATA_TYPE_UINT8, 6
        weights.quantization, weights.table = lib.MPSNN_QUANTIZATION_LINEAR, (o.floats, 2)
        assert_fields_are_checked("data_source_create", arguments, weights, quantization=[0, 2, 3, 2**32 + 1])
        assert_fields_are_checked("data_source_create", arguments, weights.table, count=[0, 3, 2**63])
        assert_succeeds("data_source_create", arguments)


def test_objects_of_another_family_are_the_wrong_kind(device):
    with Objects(device) as o:
        for name, other in {
            "data_source_describe": o.normalization_source,
            "normalization_source_describe": o.source,
            "normalization_state_reset": o.state,
            "dropout_state_mask": o.state,
            "node_set_factor_callback": o.filter,
            "node_set_transform_callback": o.filter,
            "set_allocator": o.random,
            "graph_copy_nodes": o.random,
        }.items():
            assert_refuses(name, [other, *CALLS[name](o)[1:]], [TYPE, VALUE])
        assert_refuses(
            "convolution_node_create", CALLS["convolution_node_create"](o), [TYPE], weights=o.normalization_source
        )
        descriptor = o.rnn_descriptor(gates=[(o.normalization_source, 0, 0)])
        assert_refuses("rnn_inference_create", CALLS["rnn_inference_create"](o), [TYPE], descriptors=descriptor)


def test_the_description_of_a_node_is_checked(device):
    with Objects(device) as o:
        node = new("node", lib.MPSNN_FAMILY_NORMALIZATION, weights=o.normalization_source)
        arguments, made = [node, [o.input], 1, o.array(0)], o.batch_normalization()
        state = o.make("get_object", made, lib.MPSNN_PROPERTY_RESULT_STATE)
        wrong = [o.stale(), o.image]
        fields = {
            "kind": [3, 2**32 - 1],
            "weights": [0, o.source, *wrong],
            "is_gradient": [1],
            "state": [state, *wrong],
        }
        assert_fields_are_checked("node_create", arguments, node, **fields)
        assert_fields_are_checked("node_create", arguments, node.parameters, flags=[3, 4])
        assert_refuses("node_create", arguments, [VALUE], sources=[o.input] * 2, count=2)
        node.reserved[6] = 1
        assert_refuses("node_create", arguments, [VALUE])
        node.reserved[6] = 0
        assert_succeeds("node_create", arguments)

        node.is_gradient, node.state, node.weights, arguments[1:3] = 1, state, 0, ([o.input] * 2, 2)
        fields = {"state": [0, *wrong], "operand": [1, 2**32 - 1], "kind": [1], "family": [lib.MPSNN_FAMILY_RESHAPE]}
        assert_fields_are_checked("node_create", arguments, node, **fields)
        assert_refuses("node_create", arguments, [VALUE], count=1)
        assert_refuses("node_create", arguments, [HANDLE], sources=[o.input, 0])
        assert_succeeds("node_create", arguments)


# The family, its member of the parameter union, valid values, the number of sources, an invalid kind, and invalid
# values by field.
PARAMETERS = [
    ("LOCAL_NORMALIZATION", "local", (3, 3, 1, 1, 1), 1, 3, {"kernel_width": [0, TOP], "alpha": [NAN], "delta": [NAN]}),
    ("ARITHMETIC", "arithmetic", ARITHMETIC, 2, 5, {"bias": [NAN], "minimum_value": [NAN], "comparison_type": [6]}),
    ("RESHAPE", "size", (1, 2, 3), 1, 1, {"width": [0, 2**32], "channels": [0, TOP]}),
    ("PAD", "pad", (), 1, 1, {"edge_mode": [5]}),
    ("UPSAMPLING", "upsampling", (2, 2), 1, 2, {"scale_factor_x": [0, 2**63], "scale_factor_y": [0, TOP]}),
    ("SCALE", "size", (2, 2, 0), 1, 2, {"width": [0, TOP], "height": [0, 2**32]}),
    ("REDUCTION", "reduction", (WHOLE, 1), 1, lib.MPSNN_REDUCE_SPATIAL, {}),
    ("REDUCTION", "reduction", (WHOLE, 1), 1, lib.MPSNN_REDUCE_ARGUMENT_MIN, {}),
    ("REDUCTION", "reduction", (WHOLE, 1), 1, 26, {}),
    ("FORWARD_LOSS", "loss", {"weight": 1}, 3, 1, {"type": [10], "reduction": [4]}),
]


@pytest.mark.parametrize("case", PARAMETERS, ids=[case[0] for case in PARAMETERS])
def test_the_parameters_of_each_family_are_checked(device, case):
    family, member, good, count, bad_kind, bad_values = case
    with Objects(device) as o:
        node = new("node", getattr(lib, f"MPSNN_FAMILY_{family}"), parameters={member: good})
        arguments = [node, [o.input] * 4, count, o.array(0)]
        assert_fields_are_checked("node_create", arguments, node, kind=[bad_kind])
        assert_fields_are_checked("node_create", arguments, getattr(node.parameters, member), **bad_values)
        for wrong in (0, count + 1):
            assert_refuses("node_create", arguments, [VALUE], count=wrong)
        assert_succeeds("node_create", arguments)


def test_the_arrays_of_a_node_are_checked(device):
    with Objects(device) as o:
        node = new("node", lib.MPSNN_FAMILY_YOLO_LOSS, parameters={"yolo": [o.loss[0]] * 4}, arrays=[(o.floats, 6)])
        arguments = [node, [o.input], 1, o.array(0)]
        assert_fields_are_checked("node_create", arguments, node.arrays[0], count=[0, 5, 2**63])
        assert_fields_are_checked("node_create", arguments, node.arrays[1], count=[2])
        assert_fields_are_checked("node_create", arguments, node.parameters.yolo, reduction=[4], scale_xy=[NAN])
        assert_succeeds("node_create", arguments)


def described(o, node):
    description, sources, count = new("node"), o.results(4), size()
    check(lib.mpsnn_node_describe(node, description))
    o.owned += [description.weights, description.state]
    check(lib.mpsnn_get_list(node, lib.MPSNN_PROPERTY_SOURCE_IMAGE_NODES, sources, 4, count))
    return description, sources, count[0]


@pytest.mark.parametrize("name", SAMPLES)
def test_a_description_makes_the_node_again(device, rng, name):
    forward = SAMPLES[name](image(), rng)
    for node in (forward, *(forward.gradient_filters(image("dy")) if name in WITH_GRADIENTS else ())):
        with Objects(device) as o:
            first = described(o, capi.handle_of(node))
            second = described(o, again := o.make("node_create", *first))
            assert type(capi.from_handle(again)) is type(node)
            for field in ("family", "kind", "weights", "is_gradient", "operand", "state"):
                assert getattr(first[0], field) == getattr(second[0], field)
            assert (list(first[1]), first[0].is_gradient) == (list(second[1]), node is not forward)


def graph_on(o, node):
    graph = o.make("graph_create", o.device, [o.result_of(node)], NULL, 1)
    return o.after("set_uint", graph, lib.MPSNN_PROPERTY_FORMAT, lib.MPSNN_FORMAT_FLOAT32)


def pixels_from(o, graph):
    o.run(graph, results=(results := o.results(1)), result_count=1)
    return capi.from_handle(results[0]).numpy().ravel()


def function(o, kind, body):
    """A C function of that type. ctypes makes it, since cffi cannot on every Mac."""
    kind = ffi.typeof(kind)  # from its name, or from a pointer

    def call(*words):
        given = [
            ffi.cast(each, word) if each.kind == "pointer" else word
            for each, word in zip(kind.args, words, strict=True)
        ]
        return body(*given) or 0

    o.arrays.append(ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_uint64] * len(kind.args))(call))
    return ffi.cast(kind, ctypes.cast(o.arrays[-1], ctypes.c_void_p).value)


def test_a_normalization_without_callbacks_keeps_its_own_copy(device):
    with Objects(device) as o:
        values = ffi.new("float[]", [2, 3, 1, 3.5])
        fields = {name: (values + i, 1) for i, name in enumerate(["gamma", "beta", "mean", "variance"])}
        source = o.make("normalization_source_create", o.normalization(channels=1, **fields), NULL)
        values[0:4] = [9] * 4
        check(
            lib.mpsnn_normalization_source_describe(
                o.make("data_source_snapshot", source), seen := new("normalization")
            )
        )
        assert (seen.channels, seen.epsilon, seen.variance.count, seen.variance.values[0]) == (1, 0.5, 1, 3.5)
        assert_close(pixels_from(o, graph_on(o, o.node(lib.MPSNN_FAMILY_NORMALIZATION, weights=source))), PIXELS + 2)


def test_padding_and_allocator_callbacks(device):
    def pad(context, sources, count, kernel, descriptor):
        seen.append((int(ffi.cast("uintptr_t", context)), count, sources[0], descriptor.size.width))
        descriptor.size.width = 2
        return lib.mpsnn_set_tuple(kernel, lib.MPSNN_PROPERTY_KERNEL_OFFSET, [1, TOP, 0], 3)

    def allocate(context, commands, descriptor, kernel, images, count):
        images[0] = o.make("images_create", o.device, descriptor, NULL, 0, then=[1])
        seen.append(images[0])

    with Objects(device) as o:
        seen, node = [], o.node(lib.MPSNN_FAMILY_POOLING, parameters={"pooling": (1,) * 6})
        method, context = lib.MPSNN_PADDING_CUSTOM, ffi.cast("void *", 42)
        check(lib.mpsnn_node_set_padding_callback(node, method, function(o, "mpsnn_padding_callback", pad), context))
        graph = o.after("set_allocator", graph_on(o, node), function(o, "mpsnn_allocator", allocate), NULL)
        assert pixels_from(o, graph).tolist() == [2, 3, 2, 3]
        assert seen == [(42, 1, o.image, 3), o.filled[-1][0]]
        check(lib.mpsnn_set_uint(node, lib.MPSNN_PROPERTY_PADDING, lib.MPSNN_PADDING_SIZE_SAME))
        assert_close(pixels_from(o, graph_on(o, node)), PIXELS)


def test_a_factor_callback_and_one_that_fails(device):
    def factor(context, source, destination, value):
        value[0] = 2
        return statuses.pop()

    with Objects(device) as o:
        statuses, node = [0, 1], o.node(lib.MPSNN_FAMILY_GRAM_MATRIX, parameters={"alpha": 3})
        check(lib.mpsnn_node_set_factor_callback(node, function(o, "mpsnn_factor_callback", factor), NULL))
        graph = graph_on(o, node)
        check(lib.mpsnn_node_set_factor_callback(node, NULL, NULL))
        assert lib.mpsnn_graph_encode(graph, *CALLS["graph_encode"](o)[1:]) != lib.MPSNN_OK
        assert "MPSNNGramMatrixCalculationNode" in message()
        assert [pixels_from(o, each).item() for each in (graph, graph_on(o, node))] == [2 * 91, 3 * 91]


def test_an_update_on_the_cpu(device):
    def load(context, weights):
        weights[0] = new("weights", ((1,) * 6, 1, 1, 1), *[lib.MPSNN_DATA_TYPE_FLOAT32] * 2, weight, 4)[0]

    def update(context, gradient, source, succeeded):
        weight[0] -= capi.from_handle(gradient).gradient_for_weights.numpy().item() / 182

    with Objects(device) as o:
        weight, callbacks = ffi.new("float[]", [4]), new("data_source_callbacks")
        callbacks.load = function(o, callbacks.load, load)
        callbacks.update_on_cpu = function(o, callbacks.update_on_cpu, update)
        node = o.node(lib.MPSNN_FAMILY_CONVOLUTION, weights=o.make("data_source_create", NULL, callbacks))
        check(lib.mpsnn_set_uint(node, lib.MPSNN_PROPERTY_TRAINING_STYLE, lib.MPSNN_TRAINING_STYLE_UPDATE_DEVICE_CPU))
        graph = graph_on(o, o.make("node_gradient", node, o.result_of(node)))
        for w in (4, 2, 1):  # the gradient is 91 w
            assert_close(pixels_from(o, graph), w * w * PIXELS)
