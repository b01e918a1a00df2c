"""Graphs that are very long, and those that are too large."""

import sys

from refusals import refused
from support import LONG, needs_engine, run_code

import pympsnn as mps
from pympsnn.capi import check, ffi, handle_of, lib

CHAIN = """
import gc, sys, threading, time
from concurrent.futures import ThreadPoolExecutor
from graph_runs import image, result_of, times
from pympsnn import capi
from support import graph_of

def lap(name, marks=[time.process_time()]):
    marks.append(time.process_time())
    print(f"{name} {marks[-1] - marks[-2]:.2f} s", end=", ")

def chain(length):
    device, x = mps.MTLCreateSystemDefaultDevice(), np.full((1, 1, 1, 1), 3, "f")
    before, last = capi.live_objects(), times(image(), 2)
    lap(f"{length} nodes: started")
    for _ in range(length - 1):
        last = times(last.result_image, -1)
    lap("built")
    (end,) = last.training_graph()
    lap("differentiated")
    graph = graph_of(device, end)
    lap("made into a graph")
    assert result_of(graph, x=x).item() == 12  # the gradient of half the square of 2x
    lap("run")
    data = graph.archive()
    lap(f"archived ({len(data)} bytes)")
    del last, end, graph
    gc.collect()
    assert capi.live_objects() == before
    lap("freed")
    assert result_of(mps.MPSNNGraph.unarchive(data, device), x=x).item() == 12
    lap("unarchived and run")
    gc.collect()
    assert capi.live_objects() == before

# Too little for even the smallest stack frame for each node.
threading.stack_size(STACK)
with ThreadPoolExecutor(1) as pool:
    pool.submit(chain, LENGTH).result()
"""


@needs_engine
def test_a_chain_needs_no_stack():
    length = 100_000 if LONG else 3000
    # Python 3.13 frees any chain of objects by recursion, down to a fixed depth.
    stack = 2 << 20 if sys.version_info[:2] == (3, 13) else 128 << 10
    print(run_code(f"LENGTH, STACK = {length}, {stack}" + CHAIN, timeout=3600))


@needs_engine
def test_a_graph_of_too_many_nodes_is_refused(device):
    """The nodes are made through the C ABI, which is several times faster than Python."""
    node, image, neuron = ffi.new("mpsnn_handle *"), ffi.new("mpsnn_handle *"), ffi.new("mpsnn_neuron *")
    check(lib.mpsnn_image_node_create(image))
    for _ in range(500_001):
        source = image[0]
        check(lib.mpsnn_neuron_node_create(source, neuron, ffi.NULL, node))
        check(lib.mpsnn_get_object(node[0], lib.MPSNN_PROPERTY_RESULT_IMAGE, image))
        check(lib.mpsnn_release_all([source, node[0]], 2))
    with refused(mps.MPSValueError, "MPSNNGraph", "more than 500000 filter nodes"):
        check(lib.mpsnn_graph_create(handle_of(device), image, ffi.NULL, 1, node))
    check(lib.mpsnn_release(image[0]))
