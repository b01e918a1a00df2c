"""MPSMatrixMultiplication and MPSMatrixSum, against NumPy in float64."""

import itertools

import numpy as np
import pytest
from networks import normal
from reference import neuron, some_neuron
from support import REMAKES, Guarded, assert_close, assign, permanent_copy, random_view, temporary_copy

import pympsnn as mps

Multiplication, Sum = mps.MPSMatrixMultiplication, mps.MPSMatrixSum
ORIGINS = {"left_matrix_origin": (1, 2, 0), "right_matrix_origin": (3, 0, 0), "result_matrix_origin": (2, 5, 0)}
TYPES = ["f4 f4 f4", "f2 f2 f2", "f2 f2 f4", "f4 f2 f4", "i1 i1 f2", "i1 i1 f4", "i2 i2 f4"]


def multiply(queue, rng, sizes, transposes=(False, False), *, alpha=-0.5, beta=2, types=TYPES[0], remake="same"):
    (m, n, k), device = sizes, queue.device
    kernel = REMAKES[remake](assign(Multiplication(device, *transposes, m, n, k, alpha, beta), **ORIGINS))
    shapes = [(k, m) if transposes[0] else (m, k), (n, k) if transposes[1] else (k, n), (m, n)]
    operands = [
        random_view(device, rng, *each) for each in zip(shapes, ORIGINS.values(), (0, 1, 2), types.split(), strict=True)
    ]
    with queue.command_buffer() as commands:
        kernel.encode(commands, *(guarded.view for guarded, _ in operands))
    a, b, c = (guarded.values[window] for guarded, window in operands)
    result, window = operands[2]
    result.check(alpha * (a.T if transposes[0] else a) @ (b.T if transposes[1] else b) + beta * c, window)
    operands[0][0].check()
    operands[1][0].check()


@pytest.mark.parametrize("transposes", list(itertools.product([False, True], repeat=2)), ids=str)
@pytest.mark.parametrize("sizes", [(1, 1, 1), (1, 70, 33), (45, 1, 17), (9, 7, 1), (67, 131, 530)], ids=str)
def test_matmuls(queue, rng, sizes, transposes):
    for alpha, beta in [(1, 0), (1, 1), (-0.5, 2), (0, 0.5)]:
        multiply(queue, rng, sizes, transposes, alpha=alpha, beta=beta)


@pytest.mark.parametrize("types", TYPES)
def test_matmuls_of_each_type(queue, rng, types):
    for transposes, beta in [((False, True), 0), ((True, False), 2)]:
        multiply(queue, rng, (5, 19, 23), transposes, beta=beta, types=types)


@pytest.mark.parametrize("remake", ["copy", "archive"])
def test_a_copied_or_archived_matmul(queue, rng, remake):
    multiply(queue, rng, (3, 4, 5), (True, False), remake=remake)


@pytest.mark.parametrize("dtype", ["f4", "f2"])
def test_the_short_form_is_a_plain_matmul_that_never_reads_its_result(device, queue, rng, dtype):
    a, b = normal(rng, 2, 4).astype(dtype), normal(rng, 4, 3).astype(dtype)
    by_keyword = Multiplication(device, result_rows=2, result_columns=3, interior_columns=4)
    for kernel in (Multiplication(device, 2, 3, 4), by_keyword):
        result = Guarded(device, np.full((2, 3), np.nan, dtype))
        with queue.command_buffer() as commands:
            kernel.encode(commands, *(mps.MPSMatrix.from_numpy(device, each) for each in (a, b)), result.view)
        result.check(a.astype(float) @ b)


@pytest.mark.parametrize(("start", "size"), [(0, 2**64 - 1), (2, 1), (1, 0)])
def test_a_matmul_takes_all_of_a_batch_or_nothing(device, queue, rng, start, size):
    kernel = assign(Multiplication(device, 2, 3, 4), batch_start=start, batch_size=size)
    a, b, c = (
        random_view(device, rng, shape, count=count)[0] for shape, count in [((2, 4), 4), ((4, 3), 3), ((2, 3), 5)]
    )
    with queue.command_buffer() as commands:
        kernel.encode(commands, a.view, b.view, c.view)
    c.check(a.values[:3] @ b.values if size else None, np.s_[:3])


@pytest.mark.parametrize("beta", [0, 1])
def test_a_matmul_reads_each_distinct_temporary_once(device, queue, rng, beta):
    a, c = normal(rng, 2, 3, 3)
    with queue.command_buffer() as commands:
        source, result = temporary_copy(commands, a, 2), temporary_copy(commands, c, 2)
        Multiplication(device, False, True, 3, 3, 3, 1, beta).encode(commands, source, source, result)
        assert (source.read_count, result.read_count) == (1, 2 - beta)
        copy = permanent_copy(commands, result)
    assert_close(copy.numpy(), a.astype(float) @ a.T + beta * c)


def test_the_result_may_be_another_window_of_the_same_matrix(device, queue, rng):
    whole = Guarded(device, normal(rng, 3, 9))
    kernel = assign(Multiplication(device, 3, 3, 3), right_matrix_origin=(0, 6, 0), result_matrix_origin=(0, 3, 0))
    with queue.command_buffer() as commands:
        kernel.encode(commands, whole.view, whole.view, whole.view)
    whole.check(whole.values[:, :3] @ whole.values[:, 6:], np.s_[:, 3:6])


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize(("dtype", "remake"), [("f4", "same"), ("f2", "copy"), ("f4", "archive")])
@pytest.mark.parametrize("shape", [(1, 1), (4, 19), (130, 67)], ids=str)
def test_sums(device, queue, rng, transpose, dtype, remake, shape):
    fused = some_neuron("ELU", 0)
    kernel = assign(Sum(device, 3, *shape, transpose), result_matrix_origin=(2, 1, 0))
    kernel.set_neuron_type(mps.MPSCNNNeuronType.ELU, *fused[1:], 2, 3)
    kernel = REMAKES[remake](kernel)
    assert (kernel.count, kernel.rows, kernel.columns, kernel.transpose) == (3, *shape, transpose)
    assert (kernel.neuron_parameter_a, kernel.neuron_parameter_b, kernel.neuron_parameter_c) == (fused[1], 2, 3)
    scales, origins = Guarded(device, normal(rng, 5), 1), rng.integers(4, size=(5, 2)).astype("u4")
    sources = [random_view(device, rng, shape, origin.tolist(), dtype=dtype) for origin in origins[2:]]
    shape = shape[::-1] if transpose else shape
    (result, window), (bias, _) = (
        random_view(device, rng, shape, (2, 1), 1, dtype),
        random_view(device, rng, shape[1:], dtype=dtype),
    )
    with queue.command_buffer() as commands:
        kernel.encode(
            commands,
            [each.view for each, _ in sources],
            result.view,
            scales.view,
            Guarded(device, origins.ravel(), 3).view,
            bias.view,
            2,
        )
    total = sum(scale * each.values[part] for scale, (each, part) in zip(scales.values[2:], sources, strict=True))
    result.check(neuron((total.T if transpose else total) + bias.values, *fused), window)


@pytest.mark.parametrize("position", range(3))
def test_a_plain_sum_in_place_of_any_source(device, queue, rng, position):
    sources = [random_view(device, rng, (5, 21))[0] for _ in range(3)]
    with queue.command_buffer() as commands:
        Sum(device, 3, 5, 21).encode(commands, [each.view for each in sources], sources[position].view)
    sources[position].check(sum(each.values for each in sources))


def test_a_sum_of_many_reads_each_distinct_temporary_once(device, queue, rng):
    values, result = normal(rng, 20, 2, 3), random_view(device, rng, (2, 3))[0]
    with queue.command_buffer() as commands:
        sources = [temporary_copy(commands, each) for each in values]
        Sum(device, 40, 2, 3).encode(commands, sources * 2, result.view)
        assert {source.read_count for source in sources} == {0}
    result.check(2 * values.sum(0, float))
