"""Command buffers that repeat, and training that moves between a CUDA device and the CPU."""

import numpy as np
import pytest
from cuda_work import changing_steps, weights_of
from resumable import Training
from support import assert_close, graph_of, needs_cuda, run_code, run_graph

import pympsnn as mps

pytestmark = needs_cuda


def test_a_replay_gives_the_bits_of_plain_execution(device, tmp_path):
    code = f"""
        from cuda_work import changing_steps
        np.save({str(tmp_path / "plain.npy")!r}, changing_steps(mps.MTLCreateSystemDefaultDevice()))
    """
    run_code(code, PYMPSNN_CUDA_OFF="replay")
    replayed = changing_steps(device)
    np.testing.assert_array_equal(replayed, np.load(tmp_path / "plain.npy"))
    np.testing.assert_allclose(replayed, changing_steps(mps.MTLCopyAllDevices()[-1]), rtol=1e-3, atol=1e-3)


def test_each_replay_draws_the_mask_that_the_cpu_does(device):
    def masks(device):
        first = mps.MPSCNNNeuronReLUNode(mps.MPSNNImageNode())
        graph = graph_of(device, mps.MPSCNNDropoutNode(first.result_image, 0.5, 7, (1, 1, 1)))
        return np.array([run_graph(graph, np.ones((2, 5, 7, 9), "f")).ravel() for _ in range(8)])

    drawn = masks(device)
    assert len(np.unique(drawn, axis=0)) == 8
    np.testing.assert_array_equal(drawn, masks(mps.MTLCopyAllDevices()[-1]))


@pytest.mark.parametrize("order", [1, -1], ids=["to the CPU", "to the GPU"])
def test_a_checkpoint_resumes_on_the_other_device(device, tmp_path, order):
    first, second = (Training(each, seed) for seed, each in enumerate([device, mps.MTLCopyAllDevices()[-1]][::order]))
    for _ in range(4):
        first.step()
    first.save(tmp_path / "saved")
    second.restore(tmp_path / "saved")
    np.testing.assert_array_equal(weights_of(second), weights_of(first))
    for training in (first, second):
        training.step()
    assert second.step_count == 5
    assert_close(weights_of(second), weights_of(first), 1e-3)
