"""The queries for a graph's shapes and for a recurrent layer's matrices."""

import numpy as np
import pytest
from c_abi_calls import MOST_WEIGHTS, size

import pympsnn as mps
from pympsnn import capi, layers, pytorch
from pympsnn.capi import check, ffi, lib

HALF, SINGLE = lib.MPSNN_FORMAT_FLOAT16, lib.MPSNN_FORMAT_FLOAT32


def graph_shapes(graph, *sources, capacity=16):
    """Each source and each result is (width, height, channels, format)."""
    shapes, count = ffi.new("mpsnn_image_shape[]", capacity), size()
    given = [(source[:3], source[3]) for source in sources]
    check(lib.mpsnn_graph_shapes(capi.handle_of(graph), given, len(given), shapes, capacity, count))
    return [
        (*(getattr(each.size, axis) for axis in ("width", "height", "channels")), each.format) for each in shapes
    ], count[0]


def two_branches(device, padding=None):
    left = mps.MPSCNNConvolutionNode(mps.MPSNNImageNode(), layers.Convolution(3, 8, 3, stride=2, padding=padding))
    right = mps.MPSCNNPoolingMaxNode(mps.MPSNNImageNode(), 2)
    right.result_image.format = mps.MPSImageFeatureChannelFormat.FLOAT32
    return mps.MPSNNGraph(device, mps.MPSNNConcatenationNode([left.result_image, right.result_image]).result_image)


@pytest.mark.parametrize("padding", [None, pytorch.padding(1)])
def test_a_graph_lists_its_shapes_depth_first_as_an_encode_makes_them(device, padding):
    graph = two_branches(device, padding)
    shapes, count = graph_shapes(graph, (10, 6, 3, SINGLE), (10, 6, 4, HALF))
    assert shapes[:count] == [(5, 3, 8, HALF), (5, 3, 4, SINGLE), (5, 3, 12, HALF)]
    images = [mps.MPSImage.from_numpy(device, np.zeros((6, 10, channels), "f")) for channels in (3, 4)]
    with device.new_command_queue().command_buffer() as commands:
        result = graph.encode(commands, images)
    assert (result.width, result.height, result.feature_channels, result.feature_channel_format) == shapes[count - 1]


def test_shapes_are_written_only_if_all_fit(device):
    shapes, count = graph_shapes(two_branches(device), (10, 6, 3, SINGLE), (10, 6, 4, HALF), capacity=2)
    assert (shapes, count) == ([(0, 0, 0, 0)] * 2, 3)


def test_a_shape_that_does_not_fit_names_its_node(device):
    with pytest.raises(mps.MPSValueError, match="MPSCNNConvolutionNode"):
        graph_shapes(two_branches(device), (10, 6, 2, SINGLE), (10, 6, 4, HALF))


def test_a_padding_policy_cannot_read_its_sources_and_its_exception_comes_back(device):
    class Reading(mps.MPSNNPadding):
        def padding_method(self):
            return mps.MPSNNPaddingMethod.CUSTOM | mps.MPSNNPaddingMethod.SIZE_SAME

        def destination_image_descriptor(self, source_images, *_):
            assert (source_images[0].width, source_images[0].height) == (10, 6)
            source_images[0].numpy()

    with pytest.raises(mps.MPSError, match=r"(?i)temporary"):
        graph_shapes(two_branches(device, Reading()), (10, 6, 3, SINGLE), (10, 6, 4, HALF))


def matrix_shapes(device, descriptor):
    layer = mps.MPSRNNMatrixTrainingLayer(device, descriptor, [])
    shapes, count = ffi.new("mpsnn_rnn_matrix_shape[]", MOST_WEIGHTS), size()
    check(lib.mpsnn_rnn_matrix_shapes(capi.handle_of(layer), shapes, MOST_WEIGHTS, count))
    return [(mps.MPSRNNMatrixId(each.matrix_id).name, each.rows, each.columns) for each in shapes[0 : count[0]]]


@pytest.mark.parametrize(("kind", "prefix"), [("tanh", "SINGLE_GATE"), ("gru", "GRU"), ("lstm", "LSTM")])
def test_a_recurrent_layer_lists_its_matrices_by_ascending_id(device, kind, prefix):
    sizes = {"INPUT_WEIGHTS": (5, 3), "RECURRENT_WEIGHTS": (5, 5), "BIAS_TERMS": (1, 5)}
    names = [each.name for each in mps.MPSRNNMatrixId if each.name.startswith(prefix)]
    expected = [(name, *sizes[end]) for name in names for end in sizes if name.endswith(end)]
    assert matrix_shapes(device, layers.cell(kind, 3, 5)) == expected


@pytest.mark.parametrize("is_diagonal", [False, True])
def test_only_the_matrices_that_the_descriptor_gave_are_listed(device, is_diagonal):
    descriptor = mps.MPSLSTMDescriptor(3, 5)
    descriptor.memory_weights_are_diagonal = is_diagonal
    descriptor.cell_gate_input_weights = layers.FullyConnected(3, 5, biases=False)
    descriptor.forget_gate_memory_weights = layers.FullyConnected(1 if is_diagonal else 5, 5, biases=False)
    assert matrix_shapes(device, descriptor) == [
        ("LSTM_FORGET_GATE_MEMORY_WEIGHTS", 1 if is_diagonal else 5, 5),
        ("LSTM_MEMORY_GATE_INPUT_WEIGHTS", 5, 3),
    ]
