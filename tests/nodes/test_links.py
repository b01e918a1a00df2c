"""A node's wrapper holds what the node reads, whether Python or the C library made the node."""

import gc
import weakref

import pytest
from graph_runs import Allocator, exported, image, times
from refusals import refused

import pympsnn as mps
from pympsnn import capi
from pympsnn.capi import check, ffi, lib


def chain_in_c(source, length):
    """Returns the wrapper of the last node. The others have had none."""
    node, result = ffi.new("mpsnn_handle *"), ffi.new("mpsnn_handle *", capi.handle_of(source))
    held = []
    for _ in range(length):
        check(lib.mpsnn_neuron_node_create(result[0], ffi.new("mpsnn_neuron *"), ffi.NULL, node))
        check(lib.mpsnn_get_object(node[0], lib.MPSNN_PROPERTY_RESULT_IMAGE, result))
        held += node[0], result[0]
    last = capi.from_handle(node[0])
    check(lib.mpsnn_release_all(held, len(held)))
    return last


def test_nodes_made_in_c_keep_the_handles_before_them(device):
    exported(first := times(image("x"), 2).result_image, "y")
    last = chain_in_c(first, 1500)
    del first
    gc.collect()
    (end,) = last.training_graph()
    graph = mps.MPSNNGraph(device, end.result_image)
    assert (graph.source_image_handles, graph.intermediate_image_handles, graph.result_handle) == (["x"], ["y"], "x")


def test_a_node_may_have_many_sources(device):
    joined = mps.MPSNNConcatenationNode([times(image(i), 2).result_image for i in range(9)])
    ends = joined.training_graph()
    assert [end.result_image.handle for end in ends] == list(range(9))
    data = mps.MPSNNGraph(device, [end.result_image for end in ends]).archive()
    assert mps.MPSNNGraph.unarchive(data, device).copy().archive() == data


def test_a_second_init_leaves_the_node_as_it_was(device):
    node = mps.MPSCNNNeuronReLUNode(image("x"))
    with refused(mps.MPSTypeError, "initialized already"):
        node.__init__(image("other"))
    assert "reads input 0" in mps.MPSNNGraph(device, node.result_image).debug_description


def test_a_copy_keeps_an_allocator_that_its_node_has_lost(device):
    first, allocator = times(image(), 2), Allocator()
    first.result_image.image_allocator, alive = allocator, weakref.ref(allocator)
    graph = mps.MPSNNGraph(device, times(first.result_image, 3).result_image)
    first.result_image.image_allocator = mps.MPSImage.default_allocator()
    duplicate = graph.copy()
    del graph, allocator
    gc.collect()
    assert alive() is not None
    del duplicate
    gc.collect()
    assert alive() is None


def test_a_gradient_has_the_unrounded_parameters_of_its_neuron():
    node = mps.MPSCNNNeuronLinearNode(image(), 0.1, 0.2)
    descriptor = node.gradient_filter(node.result_image).descriptor
    assert (descriptor.neuron_type, descriptor.a, descriptor.b) == (mps.MPSCNNNeuronType.LINEAR, 0.1, 0.2)


@pytest.mark.parametrize("has_source", [True, False])
def test_a_bad_parameter_is_refused_as_in_a_descriptor(has_source):
    with refused(mps.MPSValueError, "MPSNNNeuronDescriptor", "must be numbers"):
        mps.MPSCNNNeuronLinearNode(image() if has_source else None, float("nan"))
