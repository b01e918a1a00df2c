"""Input that Apple's framework may accept, but that can only give a wrong result, is refused."""

import array

import numpy as np
import pytest
from graph_runs import image
from networks import normal
from soft_max_losses import by_kernel, by_node, descriptor
from support import FLOAT32, assign, graph_of, run_graph

import pympsnn as mps
from pympsnn import debug

Loss, Type = mps.MPSCNNLossType, mps.MPSDataType
each_route = pytest.mark.parametrize("route", [by_node, by_kernel])
NO_CLASSES = r"label_smoothing is 0.1 and number_of_classes is 1; set that to the {} classes"


def labels_of(device, *shape):
    return mps.MPSCNNLossLabelsBatch.from_numpy(device, np.zeros(shape, "f"))


@each_route
def test_smoothing_needs_the_number_of_classes(device, rng, route):
    settings = descriptor(label_smoothing=0.1)
    with pytest.raises(mps.MPSValueError, match="MPSCNNLoss.*" + NO_CLASSES.format(5)):
        route(device, settings, normal(rng, 1, 1, 1, 5), labels_of(device, 1, 5))
    route(device, settings, normal(rng, 1, 1, 1, 1), labels_of(device, 1, 1))


def test_smoothing_in_a_forward_loss_or_yolo_needs_the_number_of_classes(device, queue, rng):
    settings, y = descriptor(label_smoothing=0.1), normal(rng, 1, 1, 1, 8)
    with pytest.raises(mps.MPSValueError, match=NO_CLASSES.format(8)):
        run_graph(graph_of(device, mps.MPSNNForwardLossNode([image(), image()], settings)), y, y)
    batch, one = (mps.MPSImageBatch.from_numpy(device, each) for each in (y, y[..., :1]))
    with mps.MPSCommandBuffer(queue) as commands:
        with pytest.raises(mps.MPSValueError, match=NO_CLASSES.format(8)):
            assign(mps.MPSNNForwardLoss(device, descriptor()), label_smoothing=0.1).encode_batch(commands, batch, batch)
        with pytest.raises(mps.MPSValueError, match=NO_CLASSES.format(8)):
            mps.MPSNNLossGradient(device, settings).encode_batch(commands, one, batch, batch)
    yolo = mps.MPSCNNYOLOLossDescriptor(*[Loss.MEAN_SQUARED_ERROR] * 4, settings.reduction_type, np.ones(2, "f"), 1)
    graph = graph_of(device, mps.MPSCNNYOLOLossNode(image(), assign(yolo, classes_loss_descriptor=settings)))
    with pytest.raises(mps.MPSValueError, match=NO_CLASSES.format(3)):
        run_graph(graph, y, labels=labels_of(device, 1, 8))


@each_route
@pytest.mark.parametrize(("classes", "most"), [(1, 4), (4, 4), (10, 12)])
def test_labels_may_only_be_padded_to_four(device, rng, route, classes, most):
    y = normal(rng, 1, 1, 1, classes)
    assert route(device, descriptor(), y, labels_of(device, 1, most)).shape == y.shape
    with pytest.raises(mps.MPSValueError, match=f"labels are 1x1x{most + 1} .* source's 1x1x{classes}, or .* padded"):
        route(device, descriptor(), y, labels_of(device, 1, most + 1))


def test_more_labels_than_images(device, rng):
    y, labels = normal(rng, 2, 1, 1, 3), labels_of(device, 3, 3)
    for route in (by_node, by_kernel):
        with pytest.raises(mps.MPSValueError, match=r"has 3 entries; .* 2"):
            route(device, descriptor(), y, labels)
    with pytest.raises(mps.MPSValueError, match=r"has 3 entries; .* 2"):
        debug.trace(graph_of(device, mps.MPSCNNLossNode(image(), descriptor())), [y], [labels])


def test_a_read_count_cannot_fall_below_zero(queue):
    with queue.command_buffer() as commands:
        images = [mps.MPSTemporaryImage(commands, mps.MPSImageDescriptor(FLOAT32, 1, 1, 1)) for _ in range(2)]
        states = [mps.MPSState.temporary_state(commands, 4) for _ in range(2)]
        for batch, add in (
            (images, mps.MPSImageBatchIncrementReadCount),
            (states, mps.MPSStateBatchIncrementReadCount),
        ):
            batch[0].read_count = 3
            with pytest.raises(mps.MPSValueError, match=r"amount is -2 and the read_count of batch\[1\] is 1"):
                add(batch, -2)
            assert [each.read_count for each in batch] == [3, 1]
            add(batch, -1)
            with pytest.raises(mps.MPSValueError, match=r"amount is -1 and the read_count of batch\[1\] is 0"):
                add(batch, -1)
        matrix = mps.MPSTemporaryMatrix(commands, mps.MPSMatrixDescriptor(1, 1))
        for each in (images[0], states[0], matrix, mps.MPSTemporaryVector(commands, mps.MPSVectorDescriptor(1))):
            with pytest.raises(mps.MPSValueError, match="read_count is -"):
                each.read_count -= 3


def test_a_copy_to_a_matrix_may_be_followed_by_one_decrement(device, queue):
    """Turi Create does that, although the copy has counted its read."""
    source, matrix = np.ones((1, 1, 1, 4), "f"), mps.MPSMatrix(device, mps.MPSMatrixDescriptor(1, 4))
    with queue.command_buffer() as commands:
        images = mps.MPSCNNSoftMax(device).encode_batch(commands, mps.MPSImageBatch.from_numpy(device, source))
        mps.MPSImageCopyToMatrix(device, mps.MPSDataLayout(0)).encode_batch(commands, images, matrix)
        mps.MPSImageBatchIncrementReadCount(images, -1)
        with pytest.raises(mps.MPSValueError, match="must not fall below 0"):
            mps.MPSImageBatchIncrementReadCount(images, -1)
    assert matrix.numpy().tolist() == [[0.25] * 4]


READERS = {
    "vector": lambda buffer: mps.MPSVector(buffer, mps.MPSVectorDescriptor(4)),
    "indices": lambda buffer: mps.MPSVector(buffer, mps.MPSVectorDescriptor(4, Type.UINT32)),
    "matrix": lambda buffer: mps.MPSMatrix(buffer, 0, mps.MPSMatrixDescriptor(2, 2)),
    "weights": mps.MPSCNNConvolutionWeightsAndBiasesState,
    "gamma": lambda buffer: mps.MPSCNNNormalizationGammaAndBetaState(buffer, buffer),
    "mean": lambda buffer: mps.MPSCNNNormalizationMeanAndVarianceState(buffer, buffer),
    "numpy": lambda buffer: buffer.numpy(),
    "asarray": np.asarray,
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("dtype", ["float64", "int64", ">f4", "complex64"])
def test_a_buffer_of_a_foreign_type_is_read_only_as_that(device, reader, dtype):
    values = np.arange(4).astype(dtype)
    buffer = device.new_buffer(values)
    with pytest.raises(mps.MPSTypeError, match=f"was made from {dtype}, and would be read as (float|uint)32"):
        READERS[reader](buffer)
    np.testing.assert_array_equal(buffer.numpy(dtype), values)
    assert buffer.numpy(np.uint8).tobytes() == buffer.contents() == values.tobytes()
    READERS[reader](device.new_buffer(values.tobytes()))


def test_other_typed_buffers(device):
    for foreign in (array.array("d", [1, 2]), np.zeros(2, [("x", "f8")])):
        with pytest.raises(mps.MPSTypeError, match="would be read as float32"):
            READERS["vector"](device.new_buffer(foreign))
    for kind in (Type.INT64, Type.UINT64):
        assert mps.MPSVector(device.new_buffer(np.int64([7])), mps.MPSVectorDescriptor(1, kind)).numpy() == [7]
    for words in (np.ones(4, np.int32), np.ones(2, [("row", "u4"), ("column", "u4")])):
        assert READERS["indices"](device.new_buffer(words)).numpy().tolist() == [1] * 4


@pytest.mark.parametrize("dtype", ["float64", "int32", ">f4"])
def test_an_image_takes_only_its_own_type(device, dtype):
    target = mps.MPSImage.from_numpy(device, np.zeros((1, 1, 2), "f"))
    for transfer in (target.write_bytes, target.read_bytes):
        with pytest.raises(mps.MPSTypeError, match=f"holds {dtype}; it must hold float32"):
            transfer(np.zeros(8, np.uint8).view(dtype))
