"""The matrix kernels. All of each result's buffer is compared, so that a stray write shows."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

import pympsnn as mps

from ..networks import Array, commands, configured, device, indices, vector
from .table import EXACT, HALF, SINGLE, Outputs, Rng, add, slug

Type = mps.MPSCNNNeuronType
Layout = mps.MPSDataLayout
ROWS, INPUTS, OUTPUTS = 5, 7, 9
_PRIMARY, _SECONDARY, _RESULT = (1, 2, 0), (2, 1, 0), (3, 1, 0)


class Form(NamedTuple):
    """How a case's operands lie in memory."""

    dtype: Any = np.float32
    is_window: bool = False  # inside a larger matrix with padded rows, which starts inside its buffer
    matrices: int = 1

    def data_type(self) -> mps.MPSDataType:
        return mps.MPSDataType[np.dtype(self.dtype).name.upper()]

    def matrix(self, rng: Rng, rows: int, columns: int) -> mps.MPSMatrix:
        rows, columns, padding, start = (rows + 3, columns + 2, 3, 8) if self.is_window else (rows, columns, 0, 0)
        values = rng.uniform(-2, 2, start + self.matrices * rows * (columns + padding)).astype(self.dtype)
        row_bytes = (columns + padding) * values.itemsize
        descriptor = mps.MPSMatrixDescriptor(rows, columns, row_bytes, self.data_type(), matrices=self.matrices)
        return mps.MPSMatrix(mps.MPSVector.from_numpy(device(), values).data, start * values.itemsize, descriptor)

    def vector(self, rng: Rng, length: int) -> mps.MPSVector:
        return mps.MPSVector.from_numpy(device(), rng.uniform(-1, 1, length).astype(self.dtype))

    def aim(self, kernel: Any, **settings: object) -> Any:
        """Give the kernel these origins and limits if the operands are windows, and part of any batch."""
        if self.matrices > 1:
            configured(kernel, batch_start=1, batch_size=self.matrices - 2)
        return configured(kernel, **settings) if self.is_window else kernel

    def aim_binary(self, kernel: Any, **limits: int) -> Any:
        return self.aim(
            kernel,
            primary_source_matrix_origin=_PRIMARY,
            secondary_source_matrix_origin=_SECONDARY,
            result_matrix_origin=_RESULT,
            **limits,
        )

    def aim_unary(self, kernel: Any, **limits: int) -> Any:
        return self.aim(kernel, source_matrix_origin=_PRIMARY, result_matrix_origin=_RESULT, **limits)


PLAIN, WINDOW, BATCH = Form(), Form(is_window=True), Form(is_window=True, matrices=4)
FORMS = {"plain": PLAIN, "window": WINDOW, "half": Form(np.float16, is_window=True)}


def whole(result: mps.MPSMatrix) -> Array:
    length = result.offset + result.matrices * result.matrix_bytes
    size = 2 if result.data_type == mps.MPSDataType.FLOAT16 else 4
    return mps.MPSVector(result.data, mps.MPSVectorDescriptor(length // size, result.data_type)).numpy()


def multiplication(rng: Rng, left: Form, right: Form, result: Form, flips: tuple[bool, bool], beta: float) -> Outputs:
    kernel = mps.MPSMatrixMultiplication(device(), *flips, ROWS, OUTPUTS, INPUTS, 0.75, beta)
    result.aim(kernel, left_matrix_origin=_PRIMARY, right_matrix_origin=_SECONDARY, result_matrix_origin=_RESULT)
    a = left.matrix(rng, *((INPUTS, ROWS) if flips[0] else (ROWS, INPUTS)))
    b = right.matrix(rng, *((OUTPUTS, INPUTS) if flips[1] else (INPUTS, OUTPUTS)))
    c = result.matrix(rng, ROWS, OUTPUTS)
    with commands() as buffer:
        kernel.encode(buffer, a, b, c)
    return {"result": whole(c)}


def soft_max(rng: Rng, form: Form, forward: Any, backward: Any, *, in_place: bool = False) -> Outputs:
    x, g, y, dx = (form.matrix(rng, ROWS, OUTPUTS) for _ in range(4))
    y, dx = (x, g) if in_place else (y, dx)
    limits = {"source_rows": ROWS, "source_columns": OUTPUTS}
    gradient = form.aim(form.aim_binary(backward(device()), **limits), secondary_source_matrix_origin=_RESULT)
    with commands() as buffer:
        form.aim_unary(forward(device()), **limits).encode(buffer, x, y)
        gradient.encode(buffer, g, y, dx)
    return {"result": whole(y), "gradient": whole(dx)}


def set_neuron(kernel: Any, kind: Type) -> Any:
    """With these, the power and the logarithm are defined for every input of the neuron's cases."""
    if kind == Type.PRELU:
        kernel.set_neuron_to_prelu(np.linspace(-0.5, 0.7, OUTPUTS, dtype=np.float32))
    else:
        kernel.set_neuron_type(kind, 0.2, 0.7, 1.7)
    return kernel


def neuron(rng: Rng, form: Form, kind: Type = Type.TANH, *, in_place: bool = False) -> Outputs:
    x, g, y, dx = (form.matrix(rng, ROWS, OUTPUTS) for _ in range(4))
    y, dx = (x, g) if in_place else (y, dx)
    bias, bias_gradient = form.vector(rng, OUTPUTS), form.vector(rng, OUTPUTS)
    limits = {"source_number_of_feature_vectors": ROWS, "source_input_feature_channels": OUTPUTS}
    forward = set_neuron(form.aim_unary(mps.MPSMatrixNeuron(device()), **limits), kind)
    backward = set_neuron(form.aim_binary(mps.MPSMatrixNeuronGradient(device()), **limits), kind)
    forward.alpha = backward.alpha = 0.8
    with commands() as buffer:
        backward.encode(buffer, g, x, bias, dx, bias_gradient if form.matrices == 1 else None)
        forward.encode(buffer, x, bias, y)
    return {"result": whole(y), "gradient": whole(dx), "bias gradient": bias_gradient.numpy()}


def fully_connected(rng: Rng, form: Form) -> Outputs:
    shapes = (ROWS, INPUTS), (INPUTS, OUTPUTS), (ROWS, OUTPUTS)
    x, w, y, dx, dw, g = (form.matrix(rng, *shape) for shape in shapes * 2)
    bias, bias_gradient = form.vector(rng, OUTPUTS), form.vector(rng, OUTPUTS)
    limits = {
        "source_number_of_feature_vectors": ROWS,
        "source_input_feature_channels": INPUTS,
        "source_output_feature_channels": OUTPUTS,
    }
    forward = set_neuron(form.aim_binary(mps.MPSMatrixFullyConnected(device()), **limits), Type.RELU)
    backward = form.aim_binary(mps.MPSMatrixFullyConnectedGradient(device()), **limits)
    forward.alpha = backward.alpha = 0.8
    with commands() as buffer:
        forward.encode(buffer, x, w, bias, y)
        backward.encode_gradient_for_data(buffer, g, w, dx)
        backward.encode_gradient_for_weights_and_bias(buffer, g, x, dw, bias_gradient if form.matrices == 1 else None)
    return {"result": whole(y), "gradient": whole(dx), "weights": whole(dw), "biases": bias_gradient.numpy()}


def total(rng: Rng, form: Form, *, transpose: bool = False, in_place: bool = False) -> Outputs:
    kernel = set_neuron(mps.MPSMatrixSum(device(), 3, ROWS, INPUTS, transpose), Type.ELU)
    form.aim(kernel, result_matrix_origin=_RESULT)
    sources = [form.matrix(rng, ROWS, INPUTS) for _ in range(3)]
    rows, columns = (INPUTS, ROWS) if transpose else (ROWS, INPUTS)
    result = sources[1] if in_place else form.matrix(rng, rows, columns)
    offsets = indices([(0, 0), (1, 2), (3, 0), (2, 1)]) if form.is_window else None
    with commands() as buffer:
        kernel.encode(buffer, sources, result, vector(rng.normal(size=4)), offsets, form.vector(rng, columns), 1)
    return {"result": whole(result)}


def copy(rng: Rng, form: Form, flips: tuple[bool, bool], *, permutes: bool = False, by_vector: bool = False) -> Outputs:
    read, written = ((INPUTS, ROWS) if flip else (ROWS, INPUTS) for flip in flips)
    sources, results = ([form.matrix(rng, *shape) for _ in range(2)] for shape in (read, written))
    offsets = [(1, 2, 3, 0), (2, 0, 1, 1)]
    if by_vector:
        descriptor = mps.MPSMatrixCopyDescriptor(sources, results, indices([(0, 0, 0, 0), *offsets]), 16)
    else:
        descriptor = mps.MPSMatrixCopyDescriptor(device(), 2)
        for index, places in enumerate(offsets):
            descriptor.set_copy_operation(index, sources[index], results[index], places)
    orders: dict[str, Any] = {}
    for side, count, start in zip(("row", "column"), written, (1, 2), strict=True) if permutes else ():
        orders[f"{side}_permute_indices"] = indices([*[0] * start, *rng.permutation(count)])
        orders[f"{side}_permute_offset"] = start
    with commands() as buffer:
        mps.MPSMatrixCopy(device(), ROWS, INPUTS, *flips).encode(buffer, descriptor, **orders)
    return {"first": whole(results[0]), "second": whole(results[1])}


def several_in_one(values: Array) -> mps.MPSImage:
    count, height, width, channels = values.shape
    format = mps.MPSImageFeatureChannelFormat[values.dtype.name.upper()]
    image = mps.MPSImage(device(), mps.MPSImageDescriptor(format, width, height, channels, number_of_images=count))
    for index, pixels in enumerate(values):
        image.write_bytes(pixels, Layout.HEIGHT_X_WIDTH_X_FEATURE_CHANNELS, image_index=index)
    return image


def image_copies(rng: Rng, form: Form, layout: Layout, *, as_batch: bool = True) -> Outputs:
    shape = (3, 2, 4, 5)
    index, origin = form.matrices - 1, _PRIMARY if form.is_window else (0, 0, 0)
    gather = configured(
        mps.MPSImageCopyToMatrix(device(), layout),
        destination_matrix_origin=origin,
        destination_matrix_batch_index=index,
    )
    scatter = configured(
        mps.MPSMatrixCopyToImage(device(), layout), source_matrix_origin=origin, source_matrix_batch_index=index
    )
    filled, emptied = (form.matrix(rng, shape[0], int(np.prod(shape[1:]))) for _ in range(2))
    values = rng.normal(size=shape).astype(form.dtype)
    make: Any = partial(mps.MPSImageBatch.from_numpy, device()) if as_batch else several_in_one
    read, written = make(values), make(np.zeros_like(values))
    with commands() as buffer:
        (gather.encode_batch if as_batch else gather.encode)(buffer, read, filled)
        (scatter.encode_batch if as_batch else scatter.encode)(buffer, emptied, written)
    return {"matrix": whole(filled), "images": written.numpy()}


SOFT_MAXES = {
    "soft-max": (mps.MPSMatrixSoftMax, mps.MPSMatrixSoftMaxGradient),
    "log-soft-max": (mps.MPSMatrixLogSoftMax, mps.MPSMatrixLogSoftMaxGradient),
}
FLIPS = {
    "straight": (False, False),
    "first-transposed": (True, False),
    "second-transposed": (False, True),
    "both-transposed": (True, True),
}
STRAIGHT = FLIPS["straight"]

for label, layout_form in (FORMS | {"batch": BATCH}).items():
    allowed = HALF if label == "half" else SINGLE
    add(f"multiplication/{label}", multiplication, *[layout_form] * 3, STRAIGHT, 0, tolerance=allowed)
    add(f"matrix-neuron/{label}", neuron, layout_form, tolerance=allowed)
    add(f"matrix-fully-connected/{label}", fully_connected, layout_form, tolerance=allowed)
    for family, pair in SOFT_MAXES.items():
        add(f"matrix-{family}/{label}", soft_max, layout_form, *pair, tolerance=allowed)
    for order, data_layout in zip(("last", "first"), Layout, strict=True):
        add(f"image-copy/{label}-channels-{order}", image_copies, layout_form, data_layout, tolerance=EXACT)
    if label in FORMS:
        add(f"matrix-sum/{label}", total, layout_form, tolerance=allowed)

for label, transposes in FLIPS.items():
    add(f"multiplication/{label}-added", multiplication, *[WINDOW] * 3, transposes, -0.5)
    add(f"matrix-copy/{label}", copy, WINDOW, transposes, tolerance=EXACT)
    add(f"matrix-copy/{label}-permuted", copy, WINDOW, transposes, permutes=True, tolerance=EXACT)

for types in ((np.float32, np.float16), (np.float16, np.float16), (np.int8, np.int8), (np.int16, np.int16)):
    label = "-by-".join(np.dtype(each).name for each in types)
    add(f"multiplication/{label}", multiplication, *map(Form, types), PLAIN, STRAIGHT, 0, tolerance=HALF)

for member in Type:
    add(f"matrix-neuron/{slug(member)}", neuron, PLAIN, member)
for family, pair in SOFT_MAXES.items():
    add(f"matrix-{family}/in-place", soft_max, PLAIN, *pair, in_place=True)
add("matrix-neuron/in-place", neuron, PLAIN, in_place=True)
add("matrix-sum/in-place", total, PLAIN, in_place=True)
add("matrix-sum/transposed", total, WINDOW, transpose=True)
add("matrix-copy/half", copy, FORMS["half"], STRAIGHT, tolerance=EXACT)
add("matrix-copy/offset-vector", copy, WINDOW, STRAIGHT, by_vector=True, tolerance=EXACT)
add(
    "image-copy/several-in-one",
    image_copies,
    WINDOW,
    Layout.HEIGHT_X_WIDTH_X_FEATURE_CHANNELS,
    as_batch=False,
    tolerance=EXACT,
)
