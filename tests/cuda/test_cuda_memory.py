"""Apple's storage modes on a CUDA device, and what happens when the device fails."""

import ctypes
import gc
import time
from functools import partial

import numpy as np
import pytest
from networks import Regression, forward, normal
from resumable import Training
from support import LONG, ON_CUDA_STANDIN, Layer, graph_of, needs_cuda, run_code

import pympsnn as mps

pytestmark = needs_cuda
only_on_the_standin = pytest.mark.skipif(not ON_CUDA_STANDIN, reason="only the stand-in shows that")
Options = mps.MTLResourceOptions
# A short CPU write is uploaded with the next command buffer, and a long one at once.
each_length = pytest.mark.parametrize("length", [7, 50_001])


def row(device, length, options=Options.STORAGE_MODE_MANAGED):
    """Returns a matrix of zeros, and a NumPy view of its host memory."""
    buffer = device.new_buffer(4 * length, options)
    layout = mps.MPSMatrixDescriptor(1, length, mps.MPSDataType.FLOAT32)
    return mps.MPSMatrix(buffer, layout), np.frombuffer(buffer.contents(), np.float32)


def doubled(commands, source, result):
    kernel = mps.MPSMatrixNeuron(commands.device)
    kernel.alpha = 2
    kernel.encode(commands, source, None, result)


def run(queue, *encodes):
    with queue.command_buffer() as commands:
        for encode in encodes:
            encode(commands)


@each_length
def test_a_change_leaves_the_rest_of_the_gpus_copy_alone(device, queue, rng, length):
    values = normal(rng, 1, length)
    result, found = row(device, length)
    run(queue, lambda commands: doubled(commands, mps.MPSMatrix.from_numpy(device, values), result))
    expected = 2 * values[0]
    for start, end in [(4, 5), (0, 1), (3, 4), (length // 8 + 5, length)]:
        found[start:end] = expected[start:end] = normal(rng, end - start)
        result.data.did_modify_range((4 * start, 4 * (end - start)))
    run(queue, result.synchronize)
    np.testing.assert_array_equal(found, expected)


@each_length
def test_shared_storage_needs_no_telling(device, queue, rng, length):
    (source, given), (result, found) = (row(device, length, Options.STORAGE_MODE_SHARED) for _ in range(2))
    given[:] = normal(rng, length)
    run(queue, lambda commands: doubled(commands, source, result))
    np.testing.assert_array_equal(found, 2 * given)


def test_memory_that_comes_back_is_zeros_for_its_next_owner(device, queue):
    for length in (7, 50_001) * 3:
        matrix, found = row(device, length)
        run(queue, matrix.synchronize)
        assert not found.any()
        run(queue, partial(doubled, source=mps.MPSMatrix.from_numpy(device, found[None] + 1), result=matrix))


def test_objects_of_two_devices_do_not_mix(device, queue, rng):
    for other in mps.MTLCopyAllDevices()[1:]:
        graph = graph_of(device, mps.MPSCNNNeuronReLUNode(mps.MPSNNImageNode()))
        x = normal(rng, 1, 2, 2, 3)
        with pytest.raises(ValueError, match="belongs to the device") as caught, queue.command_buffer() as commands:
            graph.encode_batch(commands, [mps.MPSImageBatch.from_numpy(other, x)])
        assert other.name in str(caught.value)
        assert device.name in str(caught.value)
        with pytest.raises(ValueError, match="belongs to the device"), queue.command_buffer() as commands:
            doubled(commands, row(other, 3)[0], row(device, 3)[0])
        np.testing.assert_array_equal(forward(other, mps.MPSCNNNeuronReLUNode, x), np.maximum(x, 0))


def test_a_gpu_that_is_full_raises_and_goes_on(device, queue, rng):
    net = Regression(device, rng).build()
    first = net.step()
    # Two such buffers never fit. Even the first may not, if the GPU has other users.
    length, held = device.max_buffer_length * 3 // 5 // 4096 * 4096, []
    with pytest.raises(MemoryError):
        held.extend(device.new_buffer(length, Options.STORAGE_MODE_PRIVATE) for _ in range(2))
    commands = mps.MPSCommandBuffer(queue)
    layout = mps.MPSMatrixDescriptor(length // 4096, 1024, mps.MPSDataType.FLOAT32)
    temporary = mps.MPSTemporaryMatrix(commands, layout)
    mps.MPSMatrixRandomPhilox(device, mps.MPSDataType.FLOAT32, 0).encode(commands, temporary)
    temporary.read_count = 0
    with pytest.raises(MemoryError), commands:
        pass
    held.clear()
    assert 0 < net.step() < first


def test_temporaries_that_follow_one_another_need_not_fit_together(device, queue):
    source, shares = mps.MPSMatrix.from_numpy(device, np.full((1, 1), 7, "f")), (0.2, 0.25, 0.3, 0.35)
    with mps.MPSCommandBuffer(queue) as commands:
        for share in shares:
            layout = mps.MPSMatrixDescriptor(int(device.max_buffer_length * share) // 4096, 1024)
            temporary, result = mps.MPSTemporaryMatrix(commands, layout), row(device, 1)[0]
            for pair in ((source, temporary), (temporary, result)):
                mps.MPSMatrixCopy(device, 1, 1).encode(commands, mps.MPSMatrixCopyDescriptor(*pair, (0, 0, 0, 0)))
            source = result
    assert result.numpy() == 7


@only_on_the_standin
def test_freed_memory_goes_back_to_the_driver():
    printed = run_code("""
        mapped = lambda: int(open("/proc/self/statm").read().split()[0]) * 4096
        device = mps.MTLCreateSystemDefaultDevice()
        device.new_buffer(4)
        before, private = mapped(), mps.MTLResourceOptions.STORAGE_MODE_PRIVATE
        [device.new_buffer(device.max_buffer_length // 10, private) for _ in range(8)]
        print((mapped() - before) / device.max_buffer_length)
    """)
    assert 0.1 < float(printed) < 0.26


def test_a_change_beside_running_work_is_kept(device, queue):
    kernel, half = mps.MPSMatrixNeuron(device), mps.MPSMatrixDescriptor(1, 8)
    for trial in range(5):
        (whole, given), (result, _) = row(device, 16), row(device, 8)
        low, high = mps.MPSMatrix(whole.data, 0, half), mps.MPSMatrix(whole.data, 32, half)
        commands = queue.command_buffer()
        for _ in range(5000):
            kernel.encode(commands, low, None, result)
        commands.commit()
        time.sleep(0.0004 * (1 + trial))  # so that the write happens while the launches are being recorded
        given[8:] = 7
        whole.data.did_modify_range((32, 32))
        run(queue, partial(doubled, source=high, result=result))
        np.testing.assert_array_equal(result.numpy(), 14)


@only_on_the_standin
@pytest.mark.parametrize("side", [4, 401], ids=["at the end", "before autotuning"])
def test_a_failed_launch_is_the_command_buffers_error_and_loses_nothing(device, queue, rng, monkeypatch, side):
    source, (result, _) = mps.MPSMatrix.from_numpy(device, values := normal(rng, 1, 5)), row(device, 5)
    squares = [mps.MPSMatrix(device, mps.MPSMatrixDescriptor(side, side)) for _ in range(3)]
    convolution = mps.MPSCNNConvolution(device, Layer(weights := normal(rng, 2, 1, 1, 3)))
    zeros = mps.MPSCNNConvolutionWeightsAndBiasesState(device.new_buffer(weights.nbytes))
    monkeypatch.setenv("CUDA_STANDIN_FAILS", "1")
    commands = queue.command_buffer()
    doubled(commands, source, result)
    convolution.reload_weights_and_biases(commands, zeros)
    mps.MPSMatrixMultiplication(device, side, side, side).encode(commands, *squares)
    with pytest.raises(mps.MPSBackendError, match="CUDA reports: the stand-in was told to fail"), commands:
        pass
    assert commands.status == mps.MTLCommandBufferStatus.ERROR
    monkeypatch.delenv("CUDA_STANDIN_FAILS")
    with queue.command_buffer() as commands:
        doubled(commands, source, result)
        exported = convolution.export_weights_and_biases(commands, False)
    np.testing.assert_array_equal(result.numpy(), 2 * values)
    np.testing.assert_array_equal(mps.MPSVector(exported.weights, mps.MPSVectorDescriptor(6)).numpy(), weights.ravel())


def test_a_forked_child_is_told_and_may_use_the_cpu():
    printed = run_code("""
        import os, signal
        from networks import Regression
        gpu, *_, cpu = mps.MTLCopyAllDevices()
        net, queue = Regression(gpu, np.random.default_rng(0)).build(), gpu.new_command_queue()
        first = net.step()
        for _ in range(20):
            with mps.MPSCommandBuffer(queue) as commands:
                labels = net.encode(commands)
        if os.fork() == 0:
            signal.alarm(30)
            for call in (net.step, queue.command_buffer, labels.loss_images().numpy, lambda: gpu.new_buffer(4)):
                try:
                    call()
                except mps.MPSError as error:
                    print("spawn it instead" in str(error))
            print(np.isclose(Regression(cpu, np.random.default_rng(0)).build().step(), first))
            raise SystemExit
        print(os.wait()[1] == 0 and net.step() < first)
    """)
    assert printed.split() == ["True"] * 6


def used_on_the_gpu(device):
    """The memory in use according to the driver, which counts other processes too. The stand-in has no such figure."""
    if ON_CUDA_STANDIN or not LONG:
        return 0
    driver, context, free, total = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_size_t(), ctypes.c_size_t()
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == driver.cuCtxSetCurrent(context) == 0
    assert driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)) == 0
    return total.value - free.value


def test_the_gpus_memory_is_flat(device, rng):
    training = Training(device)

    def after(steps):
        for _ in range(steps):
            training.step()
        run(training.queue)
        gc.collect()
        return device.current_allocated_size, used_on_the_gpu(device)

    before = after(200)
    print(before, later := after(10_000 if LONG else 500))
    assert later == before
