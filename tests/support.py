"""What many tests share."""

import ctypes
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import pympsnn as mps

ROOT = Path(__file__).resolve().parent.parent
FLOAT32 = mps.MPSImageFeatureChannelFormat.FLOAT32

# `./build.sh check-metal` names the stand-in's library here.
STANDIN = ctypes.CDLL(path) if (path := os.environ.get("METAL_STANDIN_LIBRARY")) else None
needs_standin = pytest.mark.skipif(not STANDIN, reason="needs the stand-in: ./build.sh check-metal")
needs_engine = pytest.mark.skipif(mps.backend().name != "portable", reason="needs the portable engine")


def standin_live_objects():
    report = ctypes.create_string_buffer(4096)
    STANDIN.metal_standin_live_objects.restype = ctypes.c_size_t
    return STANDIN.metal_standin_live_objects(report, ctypes.c_size_t(len(report))), report.value.decode()


def run_python(*arguments, timeout=120, cwd=None, **environment):
    """Run Python in a child process that can import this folder. A variable set to None is removed."""
    path = os.pathsep.join(filter(None, [str(ROOT / "tests"), os.environ.get("PYTHONPATH")]))
    variables = {
        name: value for name, value in (os.environ | {"PYTHONPATH": path} | environment).items() if value is not None
    }
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=timeout, env=variables, cwd=cwd)


def run_code(code, **options):
    """Run a snippet in a child process, which must succeed, and return what it printed."""
    child = run_python("-c", "import numpy as np, pympsnn as mps\n" + textwrap.dedent(code), **options)
    assert child.returncode == 0, child.stderr
    return child.stdout


def assert_close(actual, expected, tolerance=1e-5):
    """The largest difference is within `tolerance` of the largest expected value."""
    expected = np.asarray(expected, np.float64)
    assert np.shape(actual) == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


class Layer(mps.MPSCNNConvolutionDataSource):
    """Fixed weights, shaped (out, height, width, in per group). Settings go to the descriptor."""

    def __init__(self, weights, biases=None, *, keeps_float32=True, groups=1, **settings):
        self.values = np.asarray(weights, np.float32)
        self.biases = None if biases is None else np.asarray(biases, np.float32)
        self.keeps_float32 = keeps_float32
        outputs, height, width, inputs = self.values.shape
        self.settings = mps.MPSCNNConvolutionDescriptor(width, height, inputs * groups, outputs)
        for name, value in (settings | {"groups": groups}).items():
            setattr(self.settings, name, value)

    def data_type(self):
        return mps.MPSDataType.FLOAT32

    def kernel_weights_data_type(self):
        return mps.MPSDataType.FLOAT32 if self.keeps_float32 else mps.MPSDataType.FLOAT16

    def descriptor(self):
        return self.settings

    def weights(self):
        return self.values

    def bias_terms(self):
        return self.biases


class TrainedLayer(Layer):
    """Weights that an optimizer trains. `moments` names the keywords of its moments, without `_vectors`."""

    def __init__(self, optimizer, weights, biases=None, *, moments=(), **settings):
        super().__init__(weights, biases, **settings)
        self.optimizer, device = optimizer, optimizer.device
        parts = [self.values.ravel()] + ([] if biases is None else [self.biases])
        self.vectors = [mps.MPSVector.from_numpy(device, part) for part in parts]
        self.state = mps.MPSCNNConvolutionWeightsAndBiasesState(*(vector.data for vector in self.vectors))
        self.moments = {
            f"{name}_vectors": [mps.MPSVector.from_numpy(device, np.zeros_like(part)) for part in parts]
            for name in moments
        }

    def weights(self):
        return self.vectors[0].numpy().reshape(self.values.shape)

    def bias_terms(self):
        return None if self.biases is None else self.vectors[1].numpy()

    def update(self, command_buffer, gradient_state, source_state):
        self.optimizer.encode(command_buffer, gradient_state, source_state, result_state=self.state, **self.moments)
        return self.state


def graph_of(device, *results, format=FLOAT32, needed=True):
    """A graph whose results are those of the filter nodes."""
    graph = mps.MPSNNGraph(device, [node.result_image for node in results], [needed] * len(results))
    graph.format = format
    return graph


def run_graph(graph, *arrays, labels=None):
    """Encode one batch of each array, in the graph's order, and return the result as an array."""
    sources = [mps.MPSImageBatch.from_numpy(graph.device, array) for array in arrays]
    with mps.MPSCommandBuffer(graph.device.new_command_queue()) as commands:
        result = graph.encode_batch(commands, sources, None if labels is None else [labels])
    return None if result is None else result.numpy()
