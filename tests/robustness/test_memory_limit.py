"""Work that exceeds the memory limit is refused before its pages are touched. PYMPSNN_MEMORY_LIMIT sets the limit."""

import sys
import textwrap

import pytest
from support import needs_cpu, run_code, run_python

import pympsnn as mps

pytestmark = [needs_cpu, pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")]
MB = 1 << 20
LIMIT = 600 * MB
START = """
import re
from pathlib import Path
from pympsnn import layers

MB = 1 << 20
device = mps.MTLCreateSystemDefaultDevice()
queue = device.new_command_queue()

def is_refused(work, *arguments):
    try:
        work(*arguments)
    except mps.MPSMemoryError:
        return True
    return False

def wide(image):  # 2 MB for each image of 64 by 64
    return mps.MPSCNNConvolutionNode(image, layers.Convolution(1, 128, 1, weights=np.ones((128, 1, 1, 1))))

def graph_after(middle=lambda image: image):
    mean = mps.MPSNNReductionSpatialMeanNode(middle(wide(mps.MPSNNImageNode()).result_image))
    graph = mps.MPSNNGraph(device, mean.result_image)
    graph.format = mps.MPSImageFeatureChannelFormat.FLOAT32
    return graph

def predict(graph, batch):
    with mps.MPSCommandBuffer(queue) as commands:
        result = graph.encode_batch(commands, [mps.MPSImageBatch.from_numpy(device, np.ones((batch, 64, 64, 1), "f"))])
    return result.numpy()
"""
END = """
print(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])
"""


def stays_within_the_limit(code):
    peak = run_code(START + textwrap.dedent(code) + END, PYMPSNN_MEMORY_LIMIT=str(LIMIT), PYMPSNN_THREADS="2")
    return int(peak) * 1024 < LIMIT


def test_the_device_reports_the_limit():
    assert stays_within_the_limit(
        "assert device.recommended_max_working_set_size == device.max_buffer_length == 600 * MB"
    )
    assert mps.MTLCreateSystemDefaultDevice().recommended_max_working_set_size > LIMIT


@pytest.mark.parametrize("text", ["2GB", "-1", "1000"])
def test_a_limit_that_means_nothing(text):
    child = run_python("-c", "import pympsnn; pympsnn.MTLCreateSystemDefaultDevice()", PYMPSNN_MEMORY_LIMIT=text)
    assert f"PYMPSNN_MEMORY_LIMIT is '{text}'; it must be a whole number of bytes" in child.stderr


def test_too_large_a_batch_leaves_the_graph_usable():
    assert stays_within_the_limit("""
        graph = graph_after()
        for _ in range(3):
            assert is_refused(predict, graph, 400)
            assert (predict(graph, 100) == 1).all()
    """)


def test_a_workspace_counts_beside_the_arena():
    assert stays_within_the_limit("""
        def padded(image):  # its workspace holds a padded copy of its source
            return mps.MPSCNNConvolutionNode(image, layers.Convolution(128, 1, 2)).result_image

        graph = graph_after(padded)
        assert is_refused(predict, graph, 170)
        assert np.isfinite(predict(graph, 20)).all()
    """)


def test_the_rest_of_the_process_counts_while_it_lasts():
    assert stays_within_the_limit("""
        graph, data = graph_after(), np.ones(300 * MB, np.uint8)
        assert is_refused(predict, graph, 160)
        del data
        assert (predict(graph, 160) == 1).all()
    """)


def test_buffers_count_before_they_are_touched_and_only_once_after():
    assert stays_within_the_limit("""
        data, first = np.ones(200 * MB, np.uint8), device.new_buffer(200 * MB)
        assert is_refused(device.new_buffer, 200 * MB)
        np.frombuffer(first.contents(), np.uint8)[:] = 1
        assert is_refused(device.new_buffer, 200 * MB) and not is_refused(device.new_buffer, 60 * MB)
        del first
        assert not is_refused(device.new_buffer, 200 * MB)
    """)


def test_many_small_buffers_add_up():
    assert stays_within_the_limit("""
        held = []
        assert is_refused(lambda: [held.append(device.new_buffer(MB // 2)) for _ in range(2000)])
        assert 900 < len(held) < 1200
    """)


def test_the_temporaries_of_a_kernel():
    assert stays_within_the_limit("""
        kernel = mps.MPSCNNConvolution(device, layers.Convolution(1, 128, 1))

        def encode(batch):
            with mps.MPSCommandBuffer(queue) as commands:
                kernel.encode_batch(commands, mps.MPSImageBatch.from_numpy(device, np.ones((batch, 64, 64, 1), "f")))

        assert is_refused(encode, 400) and not is_refused(encode, 10)
    """)


def test_the_tape_of_a_recurrent_layer():
    assert stays_within_the_limit("""
        cell, weights = mps.MPSLSTMDescriptor(1, 256), []
        cell.use_float32_weights, cell.input_gate_input_weights = True, layers.FullyConnected(1, 256)
        layer = mps.MPSRNNMatrixTrainingLayer(device, cell, trainable_weights=weights)

        def forward(steps):  # each has 1 MB of outputs and 8 MB of tape
            xs, hs = ([mps.MPSMatrix(device, mps.MPSMatrixDescriptor(1024, n)) for _ in range(steps)] for n in (1, 256))
            with mps.MPSCommandBuffer(queue) as commands:
                layer.encode_forward_sequence(commands, xs, hs, [], weights)

        assert is_refused(forward, 100) and not is_refused(forward, 5)
    """)


def test_the_plans_of_other_batch_sizes_are_evicted():
    assert stays_within_the_limit("""
        graph = graph_after()
        assert all((predict(graph, batch) == 1).all() for batch in (150, 160, 170))
    """)
