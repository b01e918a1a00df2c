"""Devices and buffers."""

import array
import copy
import gc
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from refusals import refused
from support import run_code

import pympsnn as mps
from pympsnn import capi
from pympsnn._ffi.object import _wrappers, existing_wrapper

Options = mps.MTLResourceOptions


def test_the_default_device_is_listed_and_usable(device):
    assert device in mps.MTLCopyAllDevices()
    assert mps.MPSGetPreferredDevice(mps.MPSDeviceOptions.DEFAULT) is device
    assert mps.MPSSupportsMTLDevice(mps.MPSGetPreferredDevice(mps.MPSDeviceOptions.LOW_POWER))
    assert not mps.MPSSupportsMTLDevice(None)
    assert device.name in repr(device)
    assert min(device.max_buffer_length, device.recommended_max_working_set_size) >= 256 << 20
    with refused(ValueError, "MPSGetPreferredDevice", "options is 0x40"):
        mps.MPSGetPreferredDevice(64)
    with refused(TypeError, "MPSSupportsMTLDevice", "device is 'gpu'"):
        mps.MPSSupportsMTLDevice("gpu")


def test_listing_the_devices_and_dropping_them_exits_with_status_0():
    code = """
        for _ in range(3):
            devices = mps.MTLCopyAllDevices()
            print(len(devices) > 0 and all(device.name for device in devices))
            del devices
    """
    assert run_code(code).split() == ["True"] * 3


@pytest.mark.parametrize("mode", ["SHARED", "MANAGED"])
def test_a_new_buffer_is_zeros_and_its_contents_are_writable(device, mode):
    buffer = device.new_buffer(37, Options[f"STORAGE_MODE_{mode}"])
    assert (buffer.length, buffer.storage_mode) == (37, mps.MTLStorageMode[mode])
    assert buffer.contents() == bytes(37)
    buffer.contents()[5:8] = b"abc"
    buffer.did_modify_range(mps.NSRange(5, 3))  # Metal would abort on shared storage
    assert buffer.contents() == bytes(5) + b"abc" + bytes(29)


def test_a_buffer_copies_anything_with_the_buffer_protocol(device, rng):
    values = rng.normal(size=(5, 7)).astype("f")
    for given in (b"seven b", bytearray(b"xyz"), array.array("h", [1, -2, 3]), values, values.T, values[::2, 1::3]):
        assert device.new_buffer(given).contents() == memoryview(given).tobytes()
    first = device.new_buffer(bytes=values, length=12, options=Options.STORAGE_MODE_MANAGED)
    expected = values.tobytes()[:12]
    values[:] = 0
    assert first.contents() == expected
    assert device.new_buffer(values, Options.STORAGE_MODE_MANAGED).storage_mode == mps.MTLStorageMode.MANAGED


def test_a_view_from_contents_stays_valid_after_the_buffers_last_name_is_gone(device, rng):
    gc.collect()
    before, values = capi.live_objects(), rng.integers(256, size=1 << 20, dtype=np.uint8)
    buffer = device.new_buffer(values)
    view = np.frombuffer(buffer.contents()[3:], np.uint8)
    del buffer
    gc.collect()
    others = [device.new_buffer(len(values)) for _ in range(4)]  # these would take over freed memory
    np.testing.assert_array_equal(view, values[3:])
    view[:] = 9
    assert not any(np.frombuffer(other.contents(), np.uint8).any() for other in others)
    del view, others
    assert capi.live_objects() == before


def test_a_256_mb_buffer_that_is_dropped_gives_its_memory_back(device):
    gc.collect()
    before = device.current_allocated_size
    buffer = device.new_buffer(256 << 20)
    buffer.contents()[-1] = 1
    assert device.current_allocated_size >= before + (256 << 20)
    del buffer
    assert device.current_allocated_size < before + (1 << 20)


def test_the_cpu_cannot_reach_private_storage(device):
    buffer = device.new_buffer(16, Options.STORAGE_MODE_PRIVATE)
    with refused(mps.MPSStateError, "MTLBuffer.contents", "private"):
        buffer.contents()
    with refused(mps.MPSStateError, "MTLDevice.new_buffer", "private"):
        device.new_buffer(b"1234", 4, Options.STORAGE_MODE_PRIVATE)
    assert buffer.length == 16


def released_view():
    with memoryview(b"1234") as view:
        return view


@pytest.mark.parametrize(
    ("arguments", "kind", "words"),
    [
        ((0,), ValueError, "length is 0"),
        ((-1,), ValueError, "length is -1"),
        ((2.5,), TypeError, "length is 2.5"),
        ((2**62,), MemoryError, f"length is {2**62}"),
        ((2**64,), ValueError, f"length is {2**64}"),
        ((10**5000,), ValueError, "length is"),
        ((), TypeError, "length is None"),
        ((b"",), ValueError, "length is 0"),
        ((b"abc", 4), ValueError, "length is 4"),
        (("text",), TypeError, "bytes is 'text'"),
        (([1, 2],), TypeError, "bytes is [1, 2]"),
        ((released_view(),), TypeError, "bytes is"),
        ((np.array([None]),), TypeError, "Python objects"),
        ((np.broadcast_to(np.uint8(0), 2**60),), MemoryError, "bytes has shape"),
        ((8, 0x30), ValueError, "options is 0x30"),
        ((8, 1 << 40), ValueError, "options is 0x10000000000"),
        ((8, Options(1 << 70)), ValueError, "options is"),
        ((8, ""), TypeError, "options is ''"),
        ((8, np.zeros(2)), TypeError, "options is array"),
        ((8, mps.MTLStorageMode.MANAGED), TypeError, "MTLResourceOptions"),
        ((8, mps.MTLStorageMode.SHARED), TypeError, "MTLResourceOptions"),
        ((8, 0, 0), TypeError, "3 positional"),
    ],
)
def test_bad_buffers_are_refused(device, arguments, kind, words):
    with refused(kind, "MTLDevice.new_buffer", words):
        device.new_buffer(*arguments)


@pytest.mark.parametrize(
    ("given", "kind"),
    [
        ((4, 5), ValueError),
        ((2**64 - 1, 2), ValueError),
        ((-1, 2), ValueError),
        ((0, 1.0), TypeError),
        ((1, 2, 3), TypeError),
        (4, TypeError),
        (np.array(4), TypeError),
    ],
)
def test_bad_ranges_are_refused(device, given, kind):
    buffer = device.new_buffer(8, Options.STORAGE_MODE_MANAGED)
    with refused(kind, "MTLBuffer.did_modify_range", "range"):
        buffer.did_modify_range(given)
    buffer.did_modify_range((8, 0))


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickle.dumps])
def test_a_handle_is_never_duplicated_behind_the_librarys_back(device, duplicate):
    with pytest.raises(mps.MPSTypeError, match="MTLBuffer refers to native memory"):
        duplicate(device.new_buffer(4))


def test_a_thread_never_gets_a_wrapper_that_another_is_dropping(device):
    vector = mps.MPSVector.from_numpy(device, np.zeros(3, "f"))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            lengths = list(pool.map(lambda _: {vector.data.length for _ in range(2000)}, range(4)))
    finally:
        sys.setswitchinterval(interval)
    assert lengths == [{12}] * 4


def test_a_wrapper_cannot_be_found_until_it_is_whole(device):
    """Another thread could run between any two bytecodes, so the test looks before each one."""
    vector = mps.MPSVector.from_numpy(device, np.zeros(3, "f"))
    pooling = mps.MPSCNNPoolingMaxNode(mps.MPSNNImageNode(), filter_size=2)
    graph = mps.MPSNNGraph(device, pooling.result_image)
    first_seen = {}

    def look(frame, event, argument):
        frame.f_trace_opcodes = True
        for handle in _wrappers.keys() - older - first_seen.keys():
            first_seen[handle] = set(vars(existing_wrapper(handle)))
        return look

    older, tracer = set(_wrappers), sys.gettrace()
    sys.settrace(look)
    try:
        (copied,), _ = graph._copy_results()
        made = [vector.data, copied, copied._producer]
    finally:
        sys.settrace(tracer)
    assert [first_seen[wrapper._handle] for wrapper in made] == [set(vars(wrapper)) for wrapper in made]
