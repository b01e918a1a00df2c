"""The usual mistakes of someone who comes from another framework get a message that says what to write."""

import numpy as np
from refusals import refused
from support import graph_of, run_graph

import pympsnn as mps
from pympsnn import layers


def test_class_numbers_as_labels(device):
    with refused(TypeError, "MPSCNNLossLabelsBatch", "3 integers", "np.eye"):
        mps.MPSCNNLossLabelsBatch.from_numpy(device, np.array([2, 0, 1]))


def test_a_node_in_place_of_its_image():
    with refused(TypeError, "MPSCNNSoftMaxNode", "MPSCNNNeuronReLUNode", "result_image"):
        mps.MPSCNNSoftMaxNode(mps.MPSCNNNeuronReLUNode(mps.MPSNNImageNode()))


def test_a_batch_in_place_of_a_list_of_batches(device, queue):
    graph = graph_of(device, mps.MPSCNNNeuronReLUNode(mps.MPSNNImageNode()))
    images = mps.MPSImageBatch.from_numpy(device, np.ones((2, 1, 1, 1), "f"))
    with queue.command_buffer() as commands, refused(TypeError, "encode_batch", "source_images", "[batch]"):
        graph.encode_batch(commands, images)


def test_channels_first(device):
    graph = graph_of(device, mps.MPSCNNConvolutionNode(mps.MPSNNImageNode(), layers.Convolution(3, 4, 1)))
    with refused(ValueError, "MPSCNNConvolutionNode", "3 channels", "last axis"):
        run_graph(graph, np.ones((2, 3, 8, 8), "f"))


def test_a_dense_layer_made_for_a_flattened_source(device):
    graph = graph_of(device, mps.MPSCNNFullyConnectedNode(mps.MPSNNImageNode(), layers.FullyConnected(24, 5)))
    with refused(ValueError, "MPSCNNFullyConnectedNode", "24 channels", "does not flatten", "source_shape"):
        run_graph(graph, np.ones((2, 2, 3, 4), "f"))
