"""Encodes of the matrix kernels that must be refused, by name, and change nothing."""

import math

import numpy as np
import pytest
from matrix_kernels import FORMS
from refusals import refused
from support import FLOAT32, assign, needs_engine, temporary_copy

import pympsnn as mps

Copy, Copies, Multiplication, Sum = (
    mps.MPSMatrixCopy,
    mps.MPSMatrixCopyDescriptor,
    mps.MPSMatrixMultiplication,
    mps.MPSMatrixSum,
)
TOP = 2**64 - 1


class Bench:
    """A command buffer, and operands full of ones, which must be unchanged after it has run."""

    def __init__(self, queue):
        self.device, self.commands, self.made = queue.device, queue.command_buffer(), []

    def ones(self, *shape, dtype="f"):
        self.made.append(
            (mps.MPSVector if len(shape) == 1 else mps.MPSMatrix).from_numpy(self.device, np.ones(shape, dtype))
        )
        return self.made[-1]

    def indices(self, *values):
        return mps.MPSVector.from_numpy(self.device, np.uint32(values))

    def refuses(self, method, operands, error, *words, **changes):
        with refused(error, type(method.__self__).__name__, *words):
            method(self.commands, **operands | changes)


@pytest.fixture
def bench(queue):
    bench = Bench(queue)
    with bench.commands:
        yield bench
    assert all((each.numpy() == 1).all() for each in bench.made)


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_operands_of_a_dense_head(device, bench, form):
    shapes = {name: [{"n": 4, "i": 3, "o": 5}[axis] for axis in axes] for name, axes in form.operands.items()}
    good, first = {name: bench.ones(*shape) for name, shape in shapes.items()}, next(iter(shapes))
    good[first] = counted = temporary_copy(bench.commands, good[first].numpy())

    def encode(**properties):
        return getattr(assign(form.make(device), **properties), form.method)

    for name, shape in shapes.items():
        bench.refuses(encode(), good, TypeError, name, "INT32", **{name: bench.ones(*shape, dtype="i4")})
        if name != "weight_matrix":
            bench.refuses(encode(), good, TypeError, name, "FLOAT16", **{name: bench.ones(*shape, dtype="f2")})
        bench.refuses(encode(), good, TypeError, name, **{name: bench.ones(*[9] * (3 - len(shape)))})
        if name in form.results or len(shape) == 1:
            bench.refuses(
                encode(), good, ValueError, name, str(shape[0] - 1), **{name: bench.ones(shape[0] - 1, *shape[1:])}
            )
    for name, origin in form.origins().items():
        bench.refuses(encode(), good, TypeError, name, "None", **{name: None})
        for outside in [(5, 0, 0), (0, 5, 0), (TOP, TOP, 0)]:
            bench.refuses(encode(**{origin: outside}), good, ValueError, name, str(max(outside)))
        with refused(ValueError, form.kind, origin, "z"):
            encode(**{origin: (0, 0, 1)})
    bench.refuses(encode(batch_start=1), good, ValueError, "batch_start", "1")
    buffer, result = bench.ones(40).data, next(iter(form.results))
    for offset in [4] if form.in_place else [4, 0]:
        views = {
            name: mps.MPSMatrix(buffer, at, mps.MPSMatrixDescriptor(*shapes[name]))
            for name, at in [(first, 0), (result, offset)]
        }
        bench.refuses(encode(), good, ValueError, first, result, "overlaps", **views)
    assert counted.read_count == 1
    counted.read_count = 0
    bench.refuses(encode(), good, RuntimeError, first, "read_count")


def test_neurons(device, bench):
    for kernel in (
        mps.MPSMatrixNeuron(device),
        mps.MPSMatrixNeuronGradient(device),
        mps.MPSMatrixFullyConnected(device),
        mps.MPSMatrixBatchNormalization(device),
        mps.MPSMatrixBatchNormalizationGradient(device),
        Sum(device, 2, 1, 1),
    ):
        for bad, words in [((mps.MPSCNNNeuronType.PRELU,), "PRELU"), ((99,), "neuron_type is 99")]:
            with refused(ValueError, type(kernel).__name__, words):
                kernel.set_neuron_type(*bad)
        assert kernel.neuron_type() is mps.MPSCNNNeuronType.NONE
    kernel, operands = (
        mps.MPSMatrixNeuron(device),
        {"input_matrix": bench.ones(2, 3), "result_matrix": bench.ones(2, 3)},
    )
    for count in (2, 4):
        kernel.set_neuron_to_prelu(np.ones(count, "f"))
        bench.refuses(kernel.encode, operands, ValueError, f"{count} slopes")
    with refused(TypeError, "MPSMatrixNeuron", "parameters_a", "float64"):
        kernel.set_neuron_to_prelu(np.ones(3))
    with refused(ValueError, "MPSMatrixNeuron", "alpha is nan"):
        kernel.alpha = math.nan


@pytest.mark.parametrize(
    ("kind", "arguments", "error", "words"),
    [
        (Multiplication, (0, 1, 1), ValueError, "result_rows is 0"),
        (Multiplication, (1, -1, 1), ValueError, "result_columns is -1"),
        (Multiplication, (1, 1, 0), ValueError, "interior_columns is 0"),
        (Multiplication, (1, 1), TypeError, "interior_columns"),
        (Multiplication, (False, False, 1, 1, 1, math.nan, 0), ValueError, "alpha is nan"),
        (mps.MPSMatrixVectorMultiplication, (0, 1), ValueError, "rows is 0"),
        (mps.MPSMatrixVectorMultiplication, (1,), TypeError, "columns"),
        (Sum, (1, 2, 2), ValueError, "count is 1"),
        (Sum, (2, 0, 2), ValueError, "rows is 0"),
        (Copy, (2, 0), ValueError, "copy_columns is 0"),
        (mps.MPSImageCopyToMatrix, (2,), ValueError, "data_layout is 2"),
    ],
)
def test_bad_settings(device, kind, arguments, error, words):
    with refused(error, kind.__name__, words):
        kind(device, *arguments)


def test_operands_of_a_matmul(device, bench):
    shapes = {"left_matrix": (2, 4), "right_matrix": (4, 3), "result_matrix": (2, 3)}
    kernel, good = Multiplication(device, 2, 3, 4), {name: bench.ones(*shape) for name, shape in shapes.items()}
    for name, (rows, columns) in shapes.items():
        bench.refuses(
            kernel.encode, good, ValueError, name, f"{rows}x{columns - 1}", **{name: bench.ones(rows, columns - 1)}
        )
        for origin in [(1, 0, 0), (0, TOP, 0)]:
            bench.refuses(
                assign(kernel.copy(), **{f"{name}_origin": origin}).encode, good, ValueError, name, str(max(origin))
            )
        with refused(ValueError, "MPSMatrixMultiplication", f"{name}_origin", "z"):
            setattr(kernel, f"{name}_origin", (0, 0, 1))
    bench.refuses(Multiplication(device, True, False, 2, 3, 4, 1, 0).encode, good, ValueError, "left_matrix", "2x4")
    bench.refuses(assign(kernel.copy(), batch_start=1).encode, good, ValueError, "batch_start", "1")
    for types in ["f2 f4 f4", "f4 f4 f2", "f4 f2 f2", "i1 i2 f4", "i2 i2 f2", "i1 i1 i1", "i4 i4 f4", "u1 u1 f4"]:
        mixed = {
            name: bench.ones(*shapes[name], dtype=dtype) for name, dtype in zip(shapes, types.split(), strict=True)
        }
        bench.refuses(kernel.encode, mixed, TypeError, *(each.data_type.name for each in mixed.values()))
    bench.refuses(kernel.encode, good, ValueError, "result_matrix", "overlaps", result_matrix=good["right_matrix"])


def test_operands_of_a_vector_multiplication(device, bench):
    kernel = mps.MPSMatrixVectorMultiplication(device, 3, 3)
    good = {"input_matrix": bench.ones(3, 3), "input_vector": bench.ones(3), "result_vector": bench.ones(3)}
    for changes, error, words in [
        ({"input_matrix": bench.ones(3, 2)}, ValueError, ["input_matrix", "3x2"]),
        ({"input_vector": bench.ones(2)}, ValueError, ["input_vector", "length 2"]),
        ({"result_vector": bench.ones(2)}, ValueError, ["result_vector", "length 2"]),
        ({"input_vector": bench.ones(1, 3)}, TypeError, ["input_vector", "MPSVector"]),
        ({"result_vector": bench.ones(3, dtype="f2")}, TypeError, ["result_vector", "FLOAT16"]),
        ({"result_vector": good["input_vector"]}, ValueError, ["result_vector", "overlaps"]),
    ]:
        bench.refuses(kernel.encode, good, error, *words, **changes)
    for name in ("secondary_source_matrix_origin", "result_matrix_origin"):
        for origin in [(1, 0, 0), (TOP, 0, 0), (0, 1, 0)]:
            bench.refuses(assign(kernel.copy(), **{name: origin}).encode, good, ValueError, name, str(max(origin)))


def test_operands_of_a_top_k(device, bench):
    kernel, source = mps.MPSMatrixFindTopK(device, 2), bench.ones(3, 4)
    good = {"result_index_matrix": bench.ones(3, 2, dtype="u4"), "result_value_matrix": bench.ones(3, 2)}
    good["input_matrix"] = source
    for changes, error, words in [
        ({"input_matrix": bench.ones(3, 1)}, ValueError, ["number_of_top_k_values is 2", "1 columns"]),
        ({"input_matrix": bench.ones(3, 4, dtype="i4")}, TypeError, ["input_matrix", "INT32"]),
        ({"result_index_matrix": bench.ones(3, 2, dtype="i4")}, TypeError, ["result_index_matrix", "UINT32"]),
        ({"result_index_matrix": bench.ones(2, 2, dtype="u4")}, ValueError, ["result_index_matrix", "2x2"]),
        ({"result_value_matrix": bench.ones(3, 1)}, ValueError, ["result_value_matrix", "3x1"]),
        ({"result_value_matrix": bench.ones(3, 2, dtype="f2")}, TypeError, ["result_value_matrix", "FLOAT16"]),
        ({"result_value_matrix": source}, ValueError, ["result_value_matrix", "overlaps"]),
    ]:
        bench.refuses(kernel.encode, good, error, *words, **changes)
    bench.refuses(assign(kernel, number_of_top_k_values=0).encode, good, ValueError, "number_of_top_k_values is 0")


def test_operands_of_a_batch_normalization(device, bench):
    forward = assign(mps.MPSMatrixBatchNormalization(device), compute_statistics=True)
    shared = {f"{name}_vector": bench.ones(3) for name in ("mean", "variance", "gamma", "beta")}
    shared["input_matrix"] = bench.ones(2, 3)
    results = {f"result_gradient_for_{name}_vector": bench.ones(3) for name in ("gamma", "beta")}
    results |= {"gradient_matrix": bench.ones(2, 3), "result_gradient_for_data_matrix": bench.ones(2, 3)}
    for kernel, good in [
        (mps.MPSMatrixBatchNormalizationGradient(device), shared | results),
        (forward, shared | {"result_matrix": bench.ones(2, 3)}),
    ]:
        for name in (name for name in good if name.endswith("vector")):
            bench.refuses(kernel.encode, good, ValueError, name, "length 2", **{name: bench.ones(2)})
            bench.refuses(kernel.encode, good, TypeError, name, "FLOAT16", **{name: bench.ones(3, dtype="f2")})
        bench.refuses(kernel.encode, good, TypeError, "mean_vector is None", mean_vector=None)
        for epsilon in (math.nan, 1e300):
            with refused(ValueError, type(kernel).__name__, "epsilon"):
                kernel.epsilon = epsilon
    bench.refuses(forward.encode, good, ValueError, "overlaps", variance_vector=good["mean_vector"])
    batch = {name: bench.ones(2, 2, 3) for name in ("input_matrix", "result_matrix")}
    bench.refuses(forward.encode, good, ValueError, "mean_vector has vectors 1", "needs 2", **batch)


def test_operands_of_a_sum(device, bench):
    first, kernel = bench.ones(3, 3), Sum(device, 2, 3, 3)
    good = {"source_matrices": [first, bench.ones(3, 3)], "result_matrix": bench.ones(3, 3)}
    for changes, error, words in [
        ({"source_matrices": [first] * 3}, ValueError, ["source_matrices", "3"]),
        ({"source_matrices": [first, bench.ones(3, 2)]}, ValueError, ["source_matrices[1]", "3x2"]),
        ({"source_matrices": [first, bench.ones(3, 3, dtype="f2")]}, TypeError, ["source_matrices[1]", "FLOAT16"]),
        ({"result_matrix": bench.ones(2, 3)}, ValueError, ["result_matrix", "2x3"]),
        ({"bias_vector": bench.ones(2)}, ValueError, ["bias_vector", "2"]),
        ({"scale_vector": bench.ones(2, dtype="f2")}, TypeError, ["scale_vector", "FLOAT16"]),
        ({"scale_vector": bench.ones(2), "start_index": 1}, ValueError, ["scale_vector", "2"]),
        ({"scale_vector": bench.ones(2), "start_index": TOP}, ValueError, []),
        ({"offset_vector": bench.ones(4)}, TypeError, ["offset_vector", "FLOAT32"]),
        ({"offset_vector": bench.indices(0, 0, 0, 0), "start_index": 2**63}, ValueError, []),
        ({"offset_vector": bench.indices(0, 0, 0)}, ValueError, ["offset_vector", "3"]),
        ({"offset_vector": bench.indices(0, 0, 0, 1)}, ValueError, ["source_matrices[1]"]),
    ]:
        bench.refuses(kernel.encode, good, error, *words, **changes)
    bench.refuses(Sum(device, 2, 3, 3, True).encode, good, ValueError, "overlaps", result_matrix=first)


def test_operands_of_a_copy(device, bench):
    source, target, kernel, zeros = bench.ones(2, 3), bench.ones(4, 4), Copy(device, 2, 3), (0, 0, 0, 0)
    partly = Copies(device, 2)
    partly.set_copy_operation(0, source, target, zeros)
    for copies, error, words in [
        (Copies(source, target, (1, 0, 0, 0)), ValueError, ["source", "2x3"]),
        (Copies(source, target, (0, 0, 0, 2)), ValueError, ["destination", "4x4"]),
        (Copies(source, target, (0, 0, 2**32 - 1, 0)), ValueError, ["destination", str(2**32 - 1)]),
        (Copies(source, bench.ones(2, 3, dtype="f2"), zeros), TypeError, ["FLOAT16"]),
        (Copies(target, target, (0, 0, 1, 1)), ValueError, ["overlaps"]),
        (Copies([source, source], [target, target]), ValueError, ["overlaps"]),
        (Copies([source] * 2, [target] * 2, bench.indices(*zeros, 0, 0, 1, 0)), ValueError, ["overlaps"]),
        (Copies([target] * 2, [target] * 2, bench.indices(2, 0, 0, 0, 2, 1, 2, 0)), ValueError, ["overlaps"]),
        (Copies([source] * 2, [target] * 2, bench.indices(*zeros, 1, 0, 2, 0)), ValueError, ["source_matrices[1]"]),
        (Copies([source], [target], bench.indices(0, 0, 3, 0)), ValueError, ["destination", "3"]),
        (Copies([source], [target], bench.indices(*zeros), 16), ValueError, ["offset_vector", "4"]),
        (partly, ValueError, ["1"]),
        (source, TypeError, ["copy_descriptor"]),
    ]:
        bench.refuses(kernel.encode, {"copy_descriptor": copies}, error, *words)
    good = {"copy_descriptor": Copies(source, target, (0, 0, 1, 1))}
    for changes, error, words in [
        ({"row_permute_indices": bench.indices(0)}, ValueError, ["row_permute_indices", "1"]),
        ({"row_permute_indices": bench.indices(1, 1)}, ValueError, ["row_permute_indices", "twice"]),
        (
            {"copy_descriptor": Copies(target, target, (0, 0, 0, 0)), "row_permute_indices": bench.indices(2, 0)},
            ValueError,
            ["overlaps"],
        ),
        ({"row_permute_indices": bench.indices(0, 3)}, ValueError, ["row_permute_indices", "3"]),
        ({"row_permute_indices": bench.indices(1, 0), "row_permute_offset": TOP}, ValueError, ["row_permute"]),
        ({"column_permute_indices": bench.indices(0, 1, 7)}, ValueError, ["column_permute_indices", "7"]),
        ({"column_permute_indices": bench.ones(3)}, TypeError, ["column_permute_indices", "FLOAT32"]),
    ]:
        bench.refuses(kernel.encode, good, error, *words, **changes)
    with refused(ValueError, "MPSMatrixCopyDescriptor", "index is 2"):
        partly.set_copy_operation(2, source, target, zeros)
    with refused(ValueError, "MPSMatrixCopyDescriptor", "destination_matrices"):
        Copies([source], [target, target])
    with refused(ValueError, "MPSMatrixCopy", "offset is 4"):
        kernel.encode(bench.commands, Copies([source], [target], bench.indices(*zeros, 0), 4))


@needs_engine
def test_indices_that_are_computed_out_of_range_fail_the_command_buffer(device, queue):
    bench = Bench(queue)
    commands, order, source, target = bench.commands, bench.indices(1, 0), bench.ones(2, 3), bench.ones(2, 3)
    mps.MPSMatrixRandomPhilox(device).encode(commands, order)
    Copy(device, 2, 3).encode(commands, Copies(source, target, (0, 0, 0, 0)), row_permute_indices=order)
    with refused(mps.MPSError, "MPSMatrixCopy"), commands:
        pass


@pytest.mark.parametrize(
    ("kind", "side", "other"),
    [(mps.MPSImageCopyToMatrix, "destination", "source"), (mps.MPSMatrixCopyToImage, "source", "destination")],
)
def test_operands_of_an_image_copy(device, bench, kind, side, other):
    def image(width=3, format=FLOAT32, **more):
        return mps.MPSImage(device, mps.MPSImageDescriptor(format, width, 2, 1, **more))

    matrix, images, first = f"{side}_matrix", f"{other}_images", image()
    good = {matrix: bench.ones(2, 6), images: [first, image()]}
    for changes, error, words in [
        ({matrix: bench.ones(2, 5)}, ValueError, [matrix, "2x5"]),
        ({matrix: bench.ones(1, 6)}, ValueError, [matrix, "1x6"]),
        ({matrix: bench.ones(2, 6, dtype="f2")}, TypeError, [matrix, "FLOAT16"]),
        ({images: [first, image(2)]}, ValueError, [f"{images}[1]"]),
        ({images: [first, image(number_of_images=2)]}, ValueError, [f"{images}[1]", "2"]),
        (
            {images: [first, image(format=mps.MPSImageFeatureChannelFormat.UNORM8)]},
            TypeError,
            [f"{images}[1]", "UNORM8"],
        ),
    ]:
        bench.refuses(kind(device).encode_batch, good, error, *words, **changes)
    for name, value in [
        (f"{matrix}_origin", (0, 1, 0)),
        (f"{matrix}_origin", (TOP, 0, 0)),
        (f"{matrix}_batch_index", 1),
    ]:
        bench.refuses(assign(kind(device), **{name: value}).encode_batch, good, ValueError, matrix)
