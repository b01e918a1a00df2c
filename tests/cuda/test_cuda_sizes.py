"""CUDA against the CPU, on work large enough for each tile size, split sums, clusters, cuBLAS and cuDNN."""

import pytest
from cells import VARIANTS, Cell
from cuda_work import matmul
from networks import Spy, backward, forward, normal
from norm_sources import BatchNorm
from recurrent import Trainer, assert_all_close
from support import ON_CUDA_STANDIN, assert_close, needs_cuda, run_code

import pympsnn as mps

pytestmark = [needs_cuda, pytest.mark.skipif(ON_CUDA_STANDIN, reason="the stand-in has plain loops instead")]


def on_both(device, compute):
    """Runs three times on the GPU: to autotune, to be captured as a CUDA graph, and to be replayed."""
    expected = compute(mps.MTLCopyAllDevices()[-1])
    for _ in range(3):
        assert_all_close(compute(device), expected, 3e-5)


# The batch, the side and the channels of the source; the outputs, the kernel's side, the stride and the groups.
@pytest.mark.parametrize(
    "sizes",
    [
        (40, 28, 1, 32, 5, 1, 1),
        (33, 31, 32, 32, 3, 1, 1),
        (32, 16, 64, 64, 3, 1, 1),
        (9, 29, 67, 131, 3, 2, 1),
        (4, 112, 3, 64, 7, 2, 1),
        (16, 28, 128, 256, 1, 2, 1),
        (16, 28, 128, 250, 1, 1, 1),
        (1, 7, 512, 512, 3, 1, 1),
        (16, 30, 96, 96, 3, 1, 24),
        (40, 14, 32, 64, 5, 1, 1),
        (8, 24, 128, 192, 3, 1, 4),
    ],
    ids=str,
)
def test_convolutions(device, rng, sizes):
    batch, side, inputs, outputs, kernel, stride, groups = sizes
    weights, biases = normal(rng, outputs, kernel, kernel, inputs // groups), normal(rng, outputs)
    x, dy = normal(rng, batch, side, side, inputs), normal(rng, batch, *[-(-side // stride)] * 2, outputs)
    settings = {"groups": groups, "stride_in_pixels_x": stride, "stride_in_pixels_y": stride}

    def compute(device):
        spy = Spy(device, weights, biases, **settings)
        y = forward(device, lambda image: mps.MPSCNNConvolutionNode(image, spy), x)
        dx = backward(device, lambda image: mps.MPSCNNConvolutionNode(image, spy), x, dy)
        return {"y": y, "dx": dx} | dict(zip(("dw", "db"), spy.gradients(), strict=True))

    on_both(device, compute)


def test_allowing_tf32_costs_a_convolution_only_its_own_rounding():
    code = """
        from networks import Spy, forward, normal
        rng, (gpu, *_, cpu) = np.random.default_rng(0), mps.MTLCopyAllDevices()
        x, weights = normal(rng, 32, 28, 28, 128), normal(rng, 128, 5, 5, 128)
        node = lambda device: lambda image: mps.MPSCNNConvolutionNode(image, Spy(device, weights))
        found, exact = (forward(device, node(device), x) for device in (gpu, cpu))
        print(np.linalg.norm(found - exact) / np.linalg.norm(exact))
    """
    assert float(run_code(code, PYMPSNN_TF32=None)) < 1e-5
    assert float(run_code(code, PYMPSNN_TF32="1")) < 2e-3


@pytest.mark.parametrize("transposes", [(False, False), (False, True), (True, False), (True, True)], ids=str)
@pytest.mark.parametrize("sizes", [(40, 3136, 1024), (1031, 515, 770), (20, 70_000, 100), (5000, 36, 28)], ids=str)
def test_matmuls(device, rng, sizes, transposes):
    rows, depth, columns = sizes
    a, b, c = normal(rng, rows, depth), normal(rng, depth, columns), normal(rng, rows, columns)
    for _ in range(3):
        assert_close(matmul(device, a, b, c, transposes), 0.5 * a.astype(float) @ b + 2 * c)


def test_tf32_is_used_only_if_it_is_allowed():
    code = """
        from cuda_work import matmul
        from networks import normal
        a, b = normal(np.random.default_rng(0), 2, 2048, 2048)
        exact = 0.5 * a.astype(float) @ b
        found = matmul(mps.MTLCreateSystemDefaultDevice(), a, b, 0 * a)
        print(np.linalg.norm(found - exact) / np.linalg.norm(exact))
    """
    assert float(run_code(code, PYMPSNN_TF32=None)) < 2e-6
    assert float(run_code(code, PYMPSNN_TF32="1")) < 1e-3


@pytest.mark.parametrize("shape", [(32, 32, 32, 32), (7, 61, 59, 3), (64, 7, 7, 515)], ids=str)
def test_batch_normalization(device, rng, shape):
    x, dy = normal(rng, *shape) + 30, normal(rng, *shape)
    node = BatchNorm(rng, channels=shape[-1]).node
    on_both(device, lambda device: {"dx": backward(device, node, x, dy)})


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize(("units", "rows"), [(200, (32,) * 9), (256, (150, 77, 77, 2)), (300, (9, 9, 4))], ids=str)
def test_recurrent_layers(device, rng, variant, units, rows):
    cell = Cell(rng, **VARIANTS[variant], inputs=64, outputs=units)
    xs, dhs = cell.data(rng, rows)
    on_both(device, lambda device: Trainer(device.new_command_queue(), cell).results(xs, dhs))
