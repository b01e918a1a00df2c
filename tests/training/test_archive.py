"""Archives: their layout, their refusals, and old ones."""

import contextlib
import json
import mmap

import numpy as np
import pytest
from archives import corrupted, header_of, packed, rewritten
from cells import Cell
from refusals import refused
from support import ROOT, run_code

import pympsnn as mps
from pympsnn._io import archive as _archive

Adam = mps.MPSNNOptimizerAdam


@pytest.fixture
def archive(device):
    return Adam(device, 0.25, beta1=0.5, time_step=7).archive()


def test_the_layout_is_that_of_safetensors(device, archive):
    for data in (archive, mps.MPSMatrixRandomPhilox(device).archive()):  # the second holds infinities
        header, payload = header_of(data)
        metadata = header.pop("__metadata__")
        assert data[8:9] == b"{"
        assert (len(data) - len(payload)) % 8 == 0
        assert {type(value) for value in metadata.values()} == {str}
        assert (metadata["format"], metadata["version"]) == ("pympsnn", "1")
        assert max((tensor["data_offsets"][1] for tensor in header.values()), default=0) == len(payload)
    assert json.loads(header_of(archive)[0]["__metadata__"]["structure"])["class"] == "MPSNNOptimizerAdam"


def test_a_plain_kernel_keeps_its_label_and_options(device):
    kernel = mps.MPSKernel(device)
    kernel.label, kernel.options = 'größe "1"', mps.MPSKernelOptions.SKIP_API_VALIDATION
    data = kernel.archive()
    for other in (kernel.copy(device), *(mps.MPSKernel.unarchive(kind(data), device) for kind in (bytes, memoryview))):
        assert other is not kernel
        assert (other.label, other.options, other.device) == (kernel.label, kernel.options, device)
        assert other.archive() == data
    with refused(TypeError, "MPSKernel.copy", "device is 0"):
        kernel.copy(0)
    with refused(ValueError, "MPSKernel", "options is 0x100"):
        kernel.options = 256


def test_a_file_of_version_1_still_opens(device):
    adam = Adam.unarchive((ROOT / "tests/data/adam-version-1.safetensors").read_bytes(), device)
    assert (adam.label, adam.learning_rate, adam.gradient_rescale, adam.time_step) == ("old", 0.25, 2, 41)
    assert (adam.beta1, adam.beta2, adam.epsilon) == (0.8, 0.95, 2**-10)
    assert (adam.apply_gradient_clipping, adam.gradient_clip_min, adam.gradient_clip_max) == (True, -3, 4)
    assert (adam.regularization_type, adam.regularization_scale) == (mps.MPSNNRegularizationType.L1, 0.5)


def test_every_cut_and_every_altered_byte_is_refused(device, archive):
    for index in range(len(archive)):
        with refused(ValueError, "MPSNNOptimizerAdam.unarchive: data", "cut short" if index > 8 else "not an archive"):
            Adam.unarchive(archive[:index], device)
        altered = bytearray(archive)
        altered[index] ^= 1
        with refused(ValueError, "MPSNNOptimizerAdam.unarchive: data"):
            Adam.unarchive(altered, device)
    with refused(ValueError, "checksum"):
        Adam.unarchive(archive + b"\0", device)
    assert Adam.unarchive(archive, device).time_step == 7


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"version": "2"}, "format version 2, and this pympsnn reads 1; upgrade"),
        ({"version": "one"}, "damaged"),
        ({"version": float("inf")}, "damaged"),
        ({"format": "pt"}, "not an archive of pympsnn"),
        ({"structure": None}, "damaged"),
    ],
)
def test_newer_and_foreign_files_are_told_apart(device, archive, changes, words):
    with refused(ValueError, words):
        Adam.unarchive(packed({"__metadata__": header_of(archive)[0]["__metadata__"] | changes}), device)


def test_an_archive_opens_as_its_own_class_only(device, archive):
    class Mine(Adam):
        pass

    assert type(mps.MPSKernel.unarchive(archive, device)) is Adam
    assert type(Mine.unarchive(archive, device)) is type(Mine(device).copy()) is Mine
    assert type(Adam.unarchive(Mine(device).archive(), device)) is Adam
    with refused(TypeError, "holds an MPSNNOptimizerAdam", "must hold an MPSNNOptimizerRMSProp"):
        mps.MPSNNOptimizerRMSProp.unarchive(archive, device)
    for kind in (Adam, Mine):
        with refused(TypeError, "holds an MPSKernel", "must hold an MPSNNOptimizerAdam"):
            kind.unarchive(mps.MPSKernel(device).archive(), device)
    with refused(TypeError, "data is 'adam.bin'"):
        Adam.unarchive("adam.bin", device)
    with refused(TypeError, "device is None"):
        Adam.unarchive(archive, None)


@pytest.mark.parametrize(
    "change",
    [
        lambda structure: structure | {"class": "MTLBuffer"},
        lambda structure: structure | {"class": "os.system"},
        lambda structure: structure | {"class": "MPSNNOptimizer"},
        lambda structure: structure | {"class": "MPSMatrixRandomPhilox"},
        lambda structure: structure | {"properties": {}},
        lambda structure: structure | {"properties": {"options": -1, "label": None}},
        lambda structure: structure | {"settings": [1]},
        lambda structure: structure | {"settings": {"time_step": -1}},
        lambda structure: structure | {"settings": {"beta1": "x"}},
        lambda structure: structure | {"settings": {"beta1": 2}},
        lambda structure: [structure],
    ],
)
def test_a_checksum_does_not_excuse_bad_contents(device, archive, change):
    assert mps.MPSKernel.unarchive(rewritten(archive, dict), device).beta1 == 0.5
    with refused(mps.MPSError):
        mps.MPSKernel.unarchive(rewritten(archive, change), device)


def test_weights_are_tensors_that_the_checksum_covers(device, rng):
    cell = Cell(rng, "single", without="Ug")
    data = mps.MPSRNNMatrixInferenceLayer(device, cell.descriptor()).archive()
    header, payload = header_of(data)
    del header["__metadata__"]
    saved = {tuple(each["shape"]): (each["dtype"], payload[slice(*each["data_offsets"])]) for each in header.values()}
    assert saved == {(5, 3): ("F32", cell.values["Wg"].tobytes()), (5,): ("F32", cell.values["bg"].tobytes())}
    for bad in (data[:-1], data[:-1] + bytes([data[-1] ^ 1])):
        with refused(ValueError, "checksum"):
            mps.MPSKernel.unarchive(bad, device)


def test_what_is_too_large_is_refused_before_it_is_touched(device, tmp_path):
    """The files are sparse and the array is a broadcast of one value, so the test needs little memory."""

    def unarchive(length, header_length):
        with (tmp_path / "hole").open("w+b") as file:
            file.write(header_length.to_bytes(8, "little") + b"{")
            file.truncate(length)
            Adam.unarchive(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), device)

    with refused(ValueError, "unarchive: data takes 34,359,738,369 bytes", "34,359,738,368"):
        unarchive(2**35 + 1, 8)
    with refused(ValueError, "unarchive: the header of data takes 536,870,913 bytes", "536,870,912"):
        unarchive(2**30, 2**29 + 1)
    with refused(ValueError, "save: the archive takes", "34,359,738,368"):
        _archive.write({"values": np.broadcast_to(np.float32(1), 2**33)}, "save")


def test_a_small_archive_cannot_stand_for_a_large_one():
    data = _archive.write({"values": [np.arange(6, dtype="f").reshape(2, 3).T]})
    assert _archive.read("open", data)["values"][0].tolist() == [[0, 3], [1, 4], [2, 5]]
    with refused(ValueError, "damaged"):
        _archive.read("open", rewritten(data, lambda structure: {"values": structure["values"] * 2}))


def test_any_structure_opens_or_raises_our_error(device, rng):
    descriptor, neuron = Cell(rng, "single").descriptor(), mps.MPSMatrixNeuron(device)
    neuron.set_neuron_to_prelu(np.ones(3, "f"))
    layers = mps.MPSRNNMatrixInferenceLayer(device, descriptor), mps.MPSRNNMatrixTrainingLayer(device, descriptor, [])
    for kernel in (*layers, neuron):
        data, opened = kernel.archive(), []
        structures = list(corrupted(json.loads(header_of(data)[0]["__metadata__"]["structure"])))
        for structure in structures:
            with contextlib.suppress(mps.MPSError):
                opened.append(type(mps.MPSKernel.unarchive(rewritten(data, lambda _, new=structure: new), device)))
        assert set(opened) == {type(kernel)}
        assert len(opened) < len(structures) / 3


def test_a_kernel_is_copied_when_nothing_else_holds_its_device():
    code = """
        kernel = mps.MPSNNOptimizerAdam(mps.MTLCreateSystemDefaultDevice(), learning_rate=0.5)
        print(kernel.copy().learning_rate)
    """
    assert run_code(code) == "0.5\n"
