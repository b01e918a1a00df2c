"""Copies between matrices, and between matrices and images."""

import numpy as np
import pytest
from networks import normal
from support import FLOAT32, REMAKES, Guarded, assign, permanent_copy, random_view, temporary_copy

import pympsnn as mps

Copy, Copies = mps.MPSMatrixCopy, mps.MPSMatrixCopyDescriptor
ToMatrix, ToImage, Layout = mps.MPSImageCopyToMatrix, mps.MPSMatrixCopyToImage, mps.MPSDataLayout
# Apple decides what a vector of offsets or of indices means for a transposed matrix.
TRANSPOSED = [(False, True), (True, False), (True, True)]
each_transposition = pytest.mark.parametrize(
    "transposes",
    [(False, False), *(pytest.param(each, marks=pytest.mark.assumes("recurrent-18")) for each in TRANSPOSED)],
    ids=str,
)


def indices(device, values):
    return Guarded(device, np.ravel(values).astype("u4"), 4).view


def stored(shape, transposes):
    return [shape[::-1] if transposed else shape for transposed in transposes]


@each_transposition
@pytest.mark.parametrize(("dtype", "remake"), [("f4", "same"), ("f2", "copy"), ("f4", "archive")])
@pytest.mark.parametrize("shape", [(1, 1), (3, 5), (70, 33)], ids=str)
def test_windows_are_copied_by_each_kind_of_descriptor(device, queue, rng, transposes, dtype, remake, shape):
    kernel = REMAKES[remake](Copy(device, *shape, *transposes))
    assert (kernel.copy_rows, kernel.copy_columns) == shape
    assert (kernel.sources_are_transposed, kernel.destinations_are_transposed) == transposes
    offsets, shapes = rng.integers(4, size=(5, 4)).tolist(), stored(shape, transposes)
    sources = [random_view(device, rng, shapes[0], each[:2], 0, dtype) for each in offsets]
    targets = [random_view(device, rng, shapes[1], each[2:], 1, dtype) for each in offsets]
    a, b = ([guarded.view for guarded, _ in side] for side in (sources, targets))
    listed = Copies(device, 2)
    listed.set_copy_operation(1, a[1], b[1], mps.MPSMatrixCopyOffsets(*offsets[1]))
    listed.set_copy_operation(index=0, source_matrix=a[2], destination_matrix=b[2], offsets=offsets[2])
    with queue.command_buffer() as commands:
        for descriptor in (Copies(a[0], b[0], offsets[0]), listed, Copies(a[3:], b[3:], indices(device, offsets), 48)):
            kernel.encode(commands, descriptor)
    for (source, part), (target, window) in zip(sources, targets, strict=True):
        target.check(source.values[part].T if transposes[0] != transposes[1] else source.values[part], window, 0)


@pytest.mark.assumes("recurrent-18")
@each_transposition
@pytest.mark.parametrize("axes", ["row", "column", "row column"])
def test_permutations_scatter_in_the_stored_destination(device, queue, rng, transposes, axes):
    shapes, keywords, positions = stored((3, 5), transposes), {}, []
    for axis, size, origin in zip(("row", "column"), shapes[1], (1, 2), strict=True):
        order = np.roll(np.arange(size), 1) if axis in axes else np.arange(size)  # not its own inverse
        positions.append(origin + order)
        if axis in axes:
            keywords |= {
                f"{axis}_permute_indices": indices(device, [99] * origin + list(order)),
                f"{axis}_permute_offset": origin,
            }
    (source, part), (target, _) = (
        random_view(device, rng, shapes[0], (2, 0)),
        random_view(device, rng, shapes[1], (1, 2), 1),
    )
    with queue.command_buffer() as commands:
        Copy(device, 3, 5, *transposes).encode(commands, Copies(source.view, target.view, (2, 0, 1, 2)), **keywords)
    target.check(
        source.values[part].T if transposes[0] != transposes[1] else source.values[part], np.ix_(*positions), 0
    )


def test_runs_of_copies_between_the_same_matrices_gather_rows(device, queue, rng):
    tables, rows = normal(rng, 2, 9, 3), rng.integers(8, size=12)
    first, second = (mps.MPSMatrix.from_numpy(device, each) for each in tables)
    result, kernel = mps.MPSMatrix(device, mps.MPSMatrixDescriptor(24, 3)), Copy(device, 2, 3)
    copies = Copies([first] * 12, [result] * 12, indices(device, [(row, 0, 2 * i, 0) for i, row in enumerate(rows)]))
    for changed in ([], [5, 6]):
        for index in changed:
            copies.set_copy_operation(index, second, result)
        with queue.command_buffer() as commands:
            kernel.encode(commands, copies)
        expected = [tables[int(i in changed), row : row + 2] for i, row in enumerate(rows)]
        np.testing.assert_array_equal(result.numpy(), np.vstack(expected))


TYPES = [kind for kind in mps.MPSDataType.__members__.values() if kind.value & 0xFFFF >= 8]


def random_matrix(device, rng, shape, kind):
    """Returns a matrix of random bits with padded rows, and a function that reads it as unsigned integers."""
    size, (rows, columns) = (kind.value & 0xFFFF) // 8, shape
    whole = mps.MPSVector.from_numpy(device, rng.integers(256, size=size * (1 + rows * (columns + 1)), dtype="u1"))
    matrix = mps.MPSMatrix(whole.data, size, mps.MPSMatrixDescriptor(rows, columns, size * (columns + 1), kind))
    return matrix, lambda: whole.numpy().view(f"u{size}")[1:].reshape(rows, -1)


@each_transposition
@pytest.mark.parametrize("by_vector", [False, True])
def test_every_data_type_is_copied_bit_for_bit_even_in_one_descriptor(device, queue, rng, transposes, by_vector):
    shapes, offsets = stored((3, 5), transposes), rng.integers(3, size=(len(TYPES), 4))
    sources, targets = ([random_matrix(device, rng, np.add(shape, 2), kind) for kind in TYPES] for shape in shapes)
    a, b, order = [each for each, _ in sources], [each for each, _ in targets], rng.permutation(shapes[1][0])
    expected = [read() for _, read in targets]
    copies = Copies(a, b, indices(device, offsets)) if by_vector else Copies(device, len(TYPES))
    for i, (top, left, row, column) in enumerate(offsets.tolist()):
        block = sources[i][1]()[top : top + shapes[0][0], left : left + shapes[0][1]]
        expected[i][row + order, column : column + shapes[1][1]] = block.T if transposes[0] != transposes[1] else block
        if not by_vector:
            copies.set_copy_operation(i, a[i], b[i], (top, left, row, column))
    with queue.command_buffer() as commands:
        Copy(device, 3, 5, *transposes).encode(commands, copies, row_permute_indices=indices(device, order))
    for kind, (_, read), values in zip(TYPES, targets, expected, strict=True):
        np.testing.assert_array_equal(read(), values, kind.name)


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "i4", "i8", "c8"])
def test_whole_matrices_of_integers_are_copied_and_transposed(device, queue, rng, dtype):
    values = rng.integers(-99, 99, (10, 500)).astype(dtype)
    source, same, turned = (mps.MPSMatrix.from_numpy(device, each) for each in (values, values[::-1], values.T[::-1]))
    with queue.command_buffer() as commands:
        Copy(device, 10, 500).encode(commands, Copies(source, same))
        Copy(device, 500, 10, True, False).encode(commands, Copies(source, turned))
    np.testing.assert_array_equal(same.numpy(), values)
    np.testing.assert_array_equal(turned.numpy(), values.T)


def test_one_temporary_is_spread_over_a_matrix_for_one_read(device, queue, rng):
    values, target = normal(rng, 2, 3), random_view(device, rng, (2, 9))[0]
    with queue.command_buffer() as commands:
        source, copies = temporary_copy(commands, values), Copies(device, 3)
        for index in range(3):
            copies.set_copy_operation(index, source, target.view, (0, 0, 0, 3 * index))
        Copy(device, 2, 3).encode(commands, copies)
        assert source.read_count == 0
    target.check(np.tile(values, 3), tolerance=0)


def test_without_an_offset_vector_the_offsets_are_zero(device, queue, rng):
    (source, part), (target, window) = (random_view(device, rng, (2, 3), spare=1) for _ in range(2))
    with queue.command_buffer() as commands:
        Copy(device, 2, 3).encode(commands, Copies(source_matrices=[source.view], destination_matrices=[target.view]))
    target.check(source.values[part], window, 0)


def rows_of(pixels, layout):
    return (pixels if layout == Layout.HEIGHT_X_WIDTH_X_FEATURE_CHANNELS else pixels.transpose(0, 3, 1, 2)).reshape(
        len(pixels), -1
    )


@pytest.mark.parametrize("layout", Layout, ids=Layout.__members__)
@pytest.mark.parametrize(("dtype", "remake"), [("f4", "same"), ("f2", "copy"), ("f4", "archive")])
@pytest.mark.parametrize("channels", [1, 3, 4, 9])
def test_each_image_is_a_row(device, queue, rng, layout, dtype, remake, channels):
    pixels = normal(rng, 3, 2, 5, channels).astype(dtype)
    images, others = (mps.MPSImageBatch.from_numpy(device, each) for each in (pixels, 0 * pixels))
    (target, window), (source, part) = (
        random_view(device, rng, (3, 10 * channels), (1, 2), 1, dtype, 3) for _ in range(2)
    )
    outward = assign(ToMatrix(device, layout), destination_matrix_origin=(1, 2, 0), destination_matrix_batch_index=1)
    inward = assign(ToImage(device, layout), source_matrix_origin=(1, 2, 0), source_matrix_batch_index=2)
    outward, inward = REMAKES[remake](outward), REMAKES[remake](inward)
    assert outward.data_layout is inward.data_layout is layout
    with queue.command_buffer() as commands:
        outward.encode_batch(commands, images, target.view)
        inward.encode_batch(commands, source.view, list(others))
    target.check(rows_of(pixels, layout), (1, *window), 0)
    np.testing.assert_array_equal(rows_of(others.numpy(), layout), source.values[2][part])


@pytest.mark.parametrize("count", [1, 3])
def test_one_image_may_hold_several_and_channels_come_first(device, queue, rng, count):
    source, (target, _) = Guarded(device, normal(rng, count, 30), 1, 2), random_view(device, rng, (count, 30))
    image = mps.MPSImage(device, mps.MPSImageDescriptor(FLOAT32, 3, 2, 5, number_of_images=count))
    with queue.command_buffer() as commands:
        ToImage(device).encode(commands, source.view, image)
        ToMatrix(device).encode(commands, image, target.view)
    np.testing.assert_array_equal(
        image.numpy().reshape(count, 2, 3, 5), source.values.reshape(count, 5, 2, 3).transpose(0, 2, 3, 1)
    )
    target.check(source.values, tolerance=0)


def test_image_copies_count_their_reads(device, queue, rng):
    values = normal(rng, 2, 30)
    with queue.command_buffer() as commands:
        source, target = temporary_copy(commands, values), temporary_copy(commands, 0 * values)
        images = [mps.MPSTemporaryImage(commands, mps.MPSImageDescriptor(FLOAT32, 3, 2, 5)) for _ in range(2)]
        ToImage(device).encode_batch(commands, source, images)
        assert [each.read_count for each in (source, *images)] == [0, 1, 1]
        ToMatrix(device).encode_batch(commands, images, target)
        assert [each.read_count for each in (*images, target)] == [0, 0, 1]
        copy = permanent_copy(commands, target)
    np.testing.assert_array_equal(copy.numpy(), values)
