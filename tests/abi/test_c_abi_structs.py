"""The handles, pointers and counts inside the structs of mpsnn.h are checked as parameters are."""

from c_abi_calls import CALLS, Objects, new
from c_abi_checks import HANDLE, TOP, TYPE, VALUE, assert_fields_are_checked, assert_refuses, assert_succeeds

from pympsnn.capi import ffi, lib


def test_handles_and_lengths_inside_structs_are_checked(device):
    with Objects(device) as o:
        arguments = CALLS["optimizer_encode"](o)
        for moments, status in [([o.stale()], HANDLE), ([o.image], TYPE), ([0, o.vector], VALUE)]:
            assert_refuses("optimizer_encode", arguments, [status], moments=new("moments", moments))

        arguments = CALLS["graph_encode"](o)
        for source, status in [(0, HANDLE), (o.stale(), HANDLE), (o.vector, TYPE)]:
            o.sources[0] = source
            assert_refuses("graph_encode", arguments, [status])
        o.sources[0] = o.image
        counts = [(f"{name}_count", 1) for name in ("result", "source_state", "destination_state")]
        for field, value in [("batch_size", 2), ("batch_size", 2**63), ("has_batches", 2), ("reserved", [1]), *counts]:
            bad = new("graph_arguments", 1, o.sources, 1)
            setattr(bad, field, value)
            assert_refuses("graph_encode", arguments, [VALUE], arguments=bad)
        assert_succeeds("graph_encode", arguments)

        for name in ("convolution", "neuron", "pooling", "dropout", "soft_max"):
            arguments = CALLS[f"{name}_node_create"](o)
            for inputs, status in [((0, 0), HANDLE), ((o.input, o.stale()), HANDLE), ((o.input, o.state), TYPE)]:
                assert_refuses(f"{name}_node_create", arguments, [status], gradient=new("gradient_inputs", *inputs))

        arguments = CALLS["data_source_create"](o)
        for field, value in [("weights", ffi.NULL), ("weights_length", 20), ("bias_count", 3), ("data_type", 0)]:
            bad = o.weights()
            setattr(bad, field, value)
            assert_refuses("data_source_create", arguments, [VALUE, TYPE], weights=bad)


def test_the_structs_of_matrix_kernels_are_checked(device):
    with Objects(device) as o:
        wrong, arguments = [o.stale(), o.image], CALLS["matrix_kernel_encode"](o)
        fields = {"primary": [0, *wrong], "result": [0, *wrong], "bias": wrong}
        untaken = {"secondary": [o.matrix()], "bias_gradient": [o.vector], "for_weights": [1]}
        assert_fields_are_checked("matrix_kernel_encode", arguments, arguments[2], **fields, **untaken)
        assert_succeeds("matrix_kernel_encode", arguments)

        arguments = CALLS["matrix_sum_encode"](o)
        arguments[4] = vectors = new("sum_vectors", o.vector)
        assert_fields_are_checked(
            "matrix_sum_encode", arguments, vectors, scales=wrong, offsets=wrong, bias=wrong, start_index=[5, TOP]
        )
        assert_succeeds("matrix_sum_encode", arguments)

        arguments = CALLS["matrix_copy_encode"](o)
        arguments[4] = vectors = new("copy_vectors")
        assert_fields_are_checked(
            "matrix_copy_encode", arguments, arguments[2], source=[0, *wrong], destination=[0, *wrong]
        )
        assert_fields_are_checked(
            "matrix_copy_encode", arguments, vectors, offsets=wrong, row_order=wrong, column_order=wrong
        )
        assert_succeeds("matrix_copy_encode", arguments)


def test_the_structs_of_recurrent_layers_are_checked(device):
    with Objects(device) as o:
        wrong = [o.stale(), o.image]
        for name in ("rnn_training_create", "rnn_inference_create"):
            arguments = CALLS[name](o)
            gates, source = arguments[1].gates, arguments[1].gates[0].input_weights
            assert_fields_are_checked(
                name, arguments, gates[0], input_weights=wrong, recurrent_weights=wrong, memory_weights=[source]
            )
            assert_fields_are_checked(name, arguments, gates[1], input_weights=[source])  # a single gate has no second

        arguments = CALLS["rnn_copy_weights"](o)
        assert_fields_are_checked(
            "rnn_copy_weights", arguments, arguments[4], matrix=[0, *wrong], matrix_id=[29], row=[TOP], column=[1]
        )

        arguments = CALLS["rnn_encode"](o)
        given, arrays = arguments[2], [ffi.NULL, *(o.array(*[handle] * 64) for handle in (0, *wrong))]
        sequence = {"matrices": arrays, "count": [1, 2**63], "offset_count": [2], "offsets": [o.array(0, 0)]}
        fields = {
            "pass": [lib.MPSNN_RNN_BIDIRECTIONAL, 3],
            "weights": arrays,
            "weight_count": [0, 2**63],
            "weight_gradient_count": [1],
            "training_states": [ffi.NULL],
            "training_state_count": [1, 3],
            "recurrent_input_state": [*wrong, o.state],
            "recurrent_output_state_count": [1, 2],
        }
        for struct, bad_values in [(given, fields), (given.sources, sequence), (given.destinations, sequence)]:
            assert_fields_are_checked("rnn_encode", arguments, struct, **bad_values)
        for untaken in ("source_gradients", "backward_destinations"):
            assert_refuses("rnn_encode", arguments, [VALUE], arguments=o.rnn_arguments(**{untaken: o.sequence(2)}))
        assert_refuses("rnn_encode", arguments, [VALUE], layer=o.inference)
        assert list(given.training_states[0:2]) == [0, 0]
        assert_succeeds("rnn_encode", arguments)

        setattr(given, "pass", lib.MPSNN_RNN_GRADIENT)
        given.source_gradients, given.destinations = o.sequence(2), o.sequence(3)
        given.weight_gradients, given.weight_gradient_count = o.weight_list()
        fields |= {"training_states": arrays, "weight_gradients": arrays, "weight_gradient_count": [2**63]}
        for struct, bad_values in [(given, fields), (given.source_gradients, sequence), (given.destinations, sequence)]:
            assert_fields_are_checked("rnn_encode", arguments, struct, **bad_values)
        assert_succeeds("rnn_encode", arguments)
