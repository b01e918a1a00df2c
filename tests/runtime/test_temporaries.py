"""Temporaries and their read counts."""

import numpy as np
import pytest
from refusals import refused
from support import FLOAT32, graph_of

import pympsnn as mps

IMAGE = mps.MPSImageDescriptor(FLOAT32, 3, 2, 10)
MATRIX, VECTOR = mps.MPSMatrixDescriptor(3, 5), mps.MPSVectorDescriptor(7)
MAKERS = {
    "MPSTemporaryImage": lambda commands: mps.MPSTemporaryImage(commands, IMAGE),
    "MPSTemporaryMatrix": lambda commands: mps.MPSTemporaryMatrix(commands, MATRIX),
    "MPSTemporaryVector": lambda commands: mps.MPSTemporaryVector(commands, VECTOR),
    "MPSState": lambda commands: mps.MPSState.temporary_state(commands, 13),
}
each_kind = pytest.mark.parametrize("name", MAKERS)


def subtract(commands, a, b, result):
    """result = a - b, which reads both and writes the result."""
    mps.MPSNNOptimizerStochasticGradientDescent(commands.device, 1.0).encode(commands, b, a, None, result)
    return result


def doubler(device, *, temporary):
    graph = graph_of(device, mps.MPSCNNNeuronLinearNode(mps.MPSNNImageNode(), a=2.0, b=0.0))
    graph.destination_image_allocator = (mps.MPSTemporaryImage if temporary else mps.MPSImage).default_allocator()
    return graph


@pytest.fixture
def matrices(device, rng):
    """Two arrays of small integers, the same as matrices, and a matrix for a result."""
    a, b = rng.integers(-99, 99, (2, 3, 5)).astype("f")
    return a, b, *(mps.MPSMatrix.from_numpy(device, each) for each in (a, b, 0 * a))


@each_kind
def test_a_count_starts_at_1_and_stays_at_0(queue, name):
    with queue.command_buffer() as commands:
        temporary = MAKERS[name](commands)
        assert (type(temporary).__name__, temporary.read_count) == (name, 1)
        temporary.read_count += 4
        for count, kind in [(-1, ValueError), (2**63, ValueError), (2**64, ValueError), (1.0, TypeError)]:
            with refused(kind, name, f"read_count is {count}"):
                temporary.read_count = count
        assert temporary.read_count == 5
        temporary.read_count = 0
        with refused(mps.MPSStateError, name, "read_count is 0", "become 2"):
            temporary.read_count = 2
        assert temporary.read_count == 0


@each_kind
@pytest.mark.parametrize("ending", ["dropped first", "committed", "never committed"])
def test_an_unread_temporary_is_harmless(queue, name, ending):
    commands = queue.command_buffer()
    temporary = MAKERS[name](commands)
    temporary.read_count = 3
    if ending == "dropped first":
        del temporary
    if ending != "never committed":
        commands.commit()
        commands.wait_until_completed()
        assert commands.error is None
    del commands
    if ending != "dropped first":
        assert temporary.read_count == 3


@each_kind
def test_a_temporary_needs_an_open_command_buffer(device, queue, name):
    with refused(TypeError, name, "command_buffer is"):
        MAKERS[name](device)
    with queue.command_buffer() as commands:
        pass
    with refused(mps.MPSStateError, "has been committed"):
        MAKERS[name](commands)


def test_the_cpu_cannot_reach_a_temporary(queue):
    with queue.command_buffer() as commands:
        image, matrix, vector, state = (make(commands) for make in MAKERS.values())
        memory = np.zeros(60, "f")
        for reach in (image.numpy, matrix.numpy, vector.numpy, matrix.data.contents):
            with refused(mps.MPSStateError, "is a temporary"):
                reach()
        for reach in (image.read_bytes, image.write_bytes):
            with refused(mps.MPSStateError, "MPSImage", "is a temporary"):
                reach(memory)
        with refused(mps.MPSStateError, "MPSState.synchronize", "is a temporary"):
            state.synchronize(commands)
        with refused(mps.MPSStateError, "private"):
            mps.MPSMatrix(matrix.data, MATRIX).numpy()
        for private in (image, matrix, vector):
            private.synchronize(commands)  # this does nothing in MPS either
            assert private.read_count == 1


def test_reads_count_at_encode_time_and_writes_do_not(queue, matrices):
    a, b, first, second, result = matrices
    with queue.command_buffer() as commands:
        middle = subtract(commands, first, second, mps.MPSTemporaryMatrix(commands, MATRIX))
        assert middle.read_count == 1
        middle.read_count = 3
        subtract(commands, middle, middle, first)
        assert middle.read_count == 2  # given twice, counted once
        subtract(commands, middle, second, result)
        subtract(commands, result, middle, second)
        assert middle.read_count == 0
        for operands in [(middle, first, result), (first, second, middle)]:
            with refused(mps.MPSStateError, "GradientDescent", "read_count is 0"):
                subtract(commands, *operands)
        # Its memory may be handed on now, which must not disturb the reads that are encoded.
        subtract(commands, first, first, mps.MPSTemporaryMatrix(commands, MATRIX))
    np.testing.assert_array_equal(result, a - 2 * b)
    np.testing.assert_array_equal(second, -b)


def test_a_refused_encode_takes_no_count(device, queue, matrices):
    _, _, first, second, _ = matrices
    with queue.command_buffer() as commands:
        middle = subtract(commands, first, second, mps.MPSTemporaryMatrix(commands, MATRIX))
        with refused(ValueError, "2x5"):
            subtract(commands, middle, second, mps.MPSMatrix(device, mps.MPSMatrixDescriptor(2, 5)))
        assert middle.read_count == 1


def test_the_optimizers_vector_forms_leave_counts_alone(device, queue):
    ramp, ones = (mps.MPSVector.from_numpy(device, each) for each in (np.arange(7, dtype="f"), np.ones(7, "f")))
    with queue.command_buffer() as commands:
        middle = subtract(commands, ramp, ones, mps.MPSTemporaryVector(commands, VECTOR))
        subtract(commands, middle, ones, ramp)
        assert middle.read_count == 1
    assert ramp.numpy().tolist() == list(range(-2, 5))


def test_a_temporary_serves_one_command_buffer(queue, matrices):
    a, b, first, second, result = matrices
    own, other = queue.command_buffer(), queue.command_buffer()
    middle = subtract(own, first, second, mps.MPSTemporaryMatrix(own, MATRIX))
    middle.read_count = 2
    for alias in (middle, mps.MPSMatrix(middle.data, MATRIX)):
        with refused(mps.MPSStateError, "another or a committed command buffer"):
            subtract(other, alias, second, result)
    with own:
        subtract(mps.MPSCommandBuffer(own), middle, second, result)  # a wrapper is the same buffer
    with refused(mps.MPSStateError, "another or a committed command buffer"):
        subtract(other, middle, second, result)
    np.testing.assert_array_equal(result, a - 2 * b)


def test_temporaries_survive_commit_and_continue(device, queue, rng, matrices):
    a, b, first, second, result = matrices
    pixels = rng.normal(size=(2, 3, 10)).astype("f")
    with mps.MPSCommandBuffer(queue) as commands:
        middle = subtract(commands, first, second, mps.MPSTemporaryMatrix(commands, MATRIX))
        image = doubler(device, temporary=True).encode(commands, [mps.MPSImage.from_numpy(device, pixels)])
        for _ in range(2):
            root = commands.root_command_buffer
            commands.commit_and_continue()
            root.wait_until_completed()
        subtract(commands, middle, second, result)
        last = doubler(device, temporary=False).encode(commands, [image])
        assert (middle.read_count, image.read_count) == (0, 0)
    np.testing.assert_array_equal(result, a - 2 * b)
    np.testing.assert_array_equal(last, 4 * pixels)


def test_a_view_holds_one_count_of_its_parent(device, queue, rng):
    pixels, reader = rng.normal(size=(2, 3, 10)).astype("f"), doubler(device, temporary=False)
    with queue.command_buffer() as commands:
        parent = doubler(device, temporary=True).encode(commands, [mps.MPSImage.from_numpy(device, pixels)])
        view, unread = parent.sub_image((4, 6)), parent.sub_image((0, 4))
        assert (type(view), view.parent, view.read_count, parent.read_count) == (mps.MPSTemporaryImage, parent, 1, 3)
        del unread
        assert parent.read_count == 2
        whole = reader.encode(commands, [parent])
        inner = view.sub_image((4, 2))
        part = reader.encode(commands, [view])
        assert (inner.read_count, view.read_count, parent.read_count) == (1, 1, 1)
        tail = reader.encode(commands, [inner])
        assert (inner.read_count, view.read_count, parent.read_count) == (0, 0, 0)
        with refused(mps.MPSStateError, "parent_image", "read_count is 0"):
            parent.sub_image((0, 4))
    for image, first in [(whole, 0), (part, 4), (tail, 8)]:
        np.testing.assert_array_equal(image, 4 * pixels[..., first:])


def test_a_view_goes_with_a_parent_whose_count_is_set_to_0(device, queue):
    with queue.command_buffer() as commands:
        source = mps.MPSImage.from_numpy(device, np.ones((2, 3, 8), "f"))
        parent = doubler(device, temporary=True).encode(commands, [source])
        view = parent.sub_image((4, 4))
        parent.read_count = 0
        with refused(mps.MPSStateError, "read_count is 0"):
            doubler(device, temporary=False).encode(commands, [view])


def test_each_image_of_a_batch_representation_holds_a_count(queue):
    with queue.command_buffer() as commands:
        parent = mps.MPSTemporaryImage(commands, mps.MPSImageDescriptor(FLOAT32, 3, 2, 5, number_of_images=3))
        batch = parent.batch_representation()
        assert parent.read_count == 4
        assert mps.MPSImageBatchIncrementReadCount(batch, -1) == 3
        assert parent.read_count == 1


@pytest.mark.parametrize("name", ["MPSTemporaryImage", "MPSState"])
def test_a_batchs_counts_change_once_for_each_distinct_temporary(device, queue, name):
    is_state = name == "MPSState"
    add = mps.MPSStateBatchIncrementReadCount if is_state else mps.MPSImageBatchIncrementReadCount
    permanent = mps.MPSState(device, 8) if is_state else mps.MPSImage(device, IMAGE)
    with queue.command_buffer() as commands:
        a, b = MAKERS[name](commands), MAKERS[name](commands)
        b.read_count = 5
        for amount, counts in [(2, (3, 7)), (-3, (0, 4)), (1, (0, 5))]:
            assert add([a, b, a, permanent], amount) == 3
            assert (a.read_count, b.read_count) == counts
    with refused(ValueError, add.__name__, f"amount is {2**63}"):
        add([a], 2**63)


def test_states(device, queue):
    state = mps.MPSState(device, buffer_size=13)
    assert (state.resource_count, state.buffer_size(0), state.is_temporary, state.read_count) == (1, 13, False, 0)
    assert mps.MPSStateBatchResourceSize([state, state]) == state.resource_size() >= 13
    assert mps.MPSStateBatchResourceSize(None) == mps.MPSStateBatchIncrementReadCount(None, 1) == 0
    assert state.destination_image_descriptor([], None, mps.MPSKernel(device), IMAGE) is IMAGE
    with queue.command_buffer() as commands:
        mps.MPSStateBatchSynchronize(mps.MPSStateBatch([state]), commands)
        empty = mps.MPSState.temporary_state(commands)
        assert (empty.resource_count, empty.is_temporary, empty.read_count) == (0, True, 1)
    with refused(mps.MPSStateError, "MPSState", "read_count cannot become 1", "permanent"):
        state.read_count = 1
    with refused(ValueError, "MPSState.buffer_size", "index is 1"):
        state.buffer_size(1)
    for size, kind in [(0, ValueError), (-1, ValueError), (2**62, MemoryError), (1.5, TypeError)]:
        with refused(kind, "MPSState", f"buffer_size is {size}"):
            mps.MPSState(device, size)


@pytest.mark.parametrize(
    ("kind", "descriptor"),
    [(mps.MPSTemporaryImage, IMAGE), (mps.MPSTemporaryMatrix, MATRIX), (mps.MPSTemporaryVector, VECTOR)],
)
def test_prefetching_is_only_a_hint(device, kind, descriptor):
    with mps.MPSCommandBuffer(device.new_command_queue()) as commands:
        commands.prefetch_heap(1 << 16)
        kind.prefetch_storage(commands, [])
        kind.prefetch_storage(commands, [descriptor, descriptor])
        with refused(TypeError, f"{kind.__name__}.prefetch_storage", "is 3"):
            kind.prefetch_storage(commands, [descriptor, 3])
        with refused(ValueError, "prefetch_heap", f"workload_size is {2**62}"):
            commands.prefetch_heap(2**62)
        assert kind(commands, descriptor).read_count == 1
