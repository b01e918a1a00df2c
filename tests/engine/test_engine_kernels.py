"""How the engine runs stand-alone kernels: cached programs, borrowed workspace, and rows in a profile."""

import numpy as np
import pytest
from networks import normal
from support import Layer, assert_close, assign, needs_engine

import pympsnn as mps
from pympsnn import profiling

pytestmark = needs_engine


def blank(device, *shape, dtype="f"):
    return mps.MPSImage.from_numpy(device, np.zeros(shape, dtype))


def test_a_kernel_has_rows_under_its_class_and_label(device, queue, rng):
    kernel = assign(mps.MPSCNNConvolution(device, Layer(normal(rng, 4, 3, 3, 2))), label="first")
    sources = mps.MPSImageBatch.from_numpy(device, normal(rng, 5, 6, 7, 2))
    with profiling.record(device) as profile, queue.command_buffer() as commands:
        kernel.encode_batch(commands, sources)
        mps.MPSCNNPoolingMax(device, 2, 2, 2, 2).encode_batch(commands, kernel.encode_batch(commands, sources))
        kernel.label = "renamed"
        kernel.encode(commands, sources[0])
    assert [(entry.name, entry.label, entry.shape, entry.calls, entry.flops) for entry in profile.entries] == [
        ("MPSCNNConvolution", "first", (5, 6, 7, 4), 2, 2 * 5 * 42 * 2 * 72),
        ("MPSCNNPoolingMax", None, (5, 3, 4, 4), 1, 5 * 48 * 4),
        ("MPSCNNConvolution", "renamed", (1, 6, 7, 4), 1, 42 * 2 * 72),
    ]


@pytest.mark.parametrize("stride", [1, 2, 5, 16000])
def test_a_moving_window_is_right_in_each_encode_and_keeps_no_memory(device, queue, rng, stride):
    """One command buffer uses more offsets than the plan cache holds. The longest stride spans gigabytes of padding."""
    weights, x = normal(rng, 3, 3, 3, 2), normal(rng, 9, 11, 2)
    kernel = mps.MPSCNNConvolution(device, Layer(weights, stride_in_pixels_x=stride, stride_in_pixels_y=stride))
    source, offsets = mps.MPSImage.from_numpy(device, x), [(i, 3 - i // 2) for i in range(-12, 14)] + [(-16000, 4)]
    results = [blank(device, 4, 5, 3) for _ in offsets]

    def encode_all():
        with queue.command_buffer() as commands:
            for (across, down), result in zip(offsets, results, strict=True):
                kernel.offset = (across, down, 0)
                kernel.encode(commands, source, result)
        return device.current_allocated_size

    assert encode_all() == encode_all()
    zero_padded = np.pad(x.astype("d"), [(1, 1), (1, 1), (0, 0)])
    for (across, down), result in zip(offsets, results, strict=True):
        rows, columns = (
            np.clip(start + stride * np.arange(count)[:, None] + np.arange(3), 0, extent + 1)
            for start, count, extent in [(down, 4, 9), (across, 5, 11)]
        )
        patches = zero_padded[rows[:, None, :, None], columns[None, :, None, :]]
        assert_close(result.numpy(), np.einsum("yxijc,oijc->yxo", patches, weights))


def test_kernels_keep_no_working_memory_between_encodes(device, queue, rng):
    kernels = [mps.MPSCNNConvolution(device, Layer(normal(rng, 4, 2, 2, 4))) for _ in range(20)]
    image = mps.MPSImage.from_numpy(device, normal(rng, 128, 128, 4).astype("e"))
    before = device.current_allocated_size
    with queue.command_buffer() as commands:
        for kernel in kernels:
            image = kernel.encode(commands, image)
        image.read_count = 0
    assert device.current_allocated_size - before < 128 * 128 * 4 * 2  # less than one image


def test_a_temporary_in_half_precision_holds_just_what_a_permanent_image_does(device, queue, rng):
    """The engine stores such a temporary as float32.

    A clipped encode, a matrix copy and a whole encode each use one.
    """
    x = np.concatenate([normal(rng, 3, 4, 6) * scale for scale in (1e-6, 1, 1e5)])
    half = mps.MPSImageDescriptor(mps.MPSImageFeatureChannelFormat.FLOAT16, 4, 9, 6)
    with np.errstate(over="ignore"):
        rounded = x.astype("e")
    matrix = mps.MPSMatrix.from_numpy(device, np.zeros((1, x.size), "e"))
    layout, result = mps.MPSDataLayout.HEIGHT_X_WIDTH_X_FEATURE_CHANNELS, blank(device, *x.shape)
    copy = mps.MPSNNSlice(device)
    with queue.command_buffer() as commands:
        first, second = (mps.MPSTemporaryImage(commands, half) for _ in range(2))
        for top, height in [(0, 5), (5, 4)]:
            part = assign(mps.MPSNNSlice(device), offset=(0, top, 0), clip_rect=((0, top, 0), (4, height, 1)))
            part.encode(commands, mps.MPSImage.from_numpy(device, x), first)
        first.read_count = 2
        direct = blank(device, *x.shape)
        copy.encode(commands, first, direct)
        mps.MPSImageCopyToMatrix(device, layout).encode(commands, first, matrix)
        mps.MPSMatrixCopyToImage(device, layout).encode(commands, matrix, second)
        copy.encode(commands, second, result)
    np.testing.assert_array_equal(matrix.numpy(), rounded.reshape(1, -1))
    for image in (direct, result):
        np.testing.assert_array_equal(image.numpy(), rounded.astype("f"))
