"""The programs that we ship."""

import ctypes
import gzip
import os
import re
import runpy
import shlex
import shutil
import subprocess

import numpy as np
import pytest
from commands import idx_bytes
from support import ROOT, run_python

from pympsnn import capi
from pympsnn.examples import idx
from pympsnn.examples._common.cli import InputError


def test_the_digit_classifier_learns(tmp_path):
    child = run_python("-m", "pympsnn.examples.digits", "--steps", "40", cwd=tmp_path, timeout=600)
    assert child.returncode == 0, child.stderr
    lines = child.stdout.splitlines()
    assert re.match("back end: (metal|portable), on ", lines[0])
    assert float(re.fullmatch(r"test accuracy: (\d+\.\d)%", lines[-1])[1]) > 80


def test_the_bundled_digits_are_balanced_and_apart():
    training, testing = (idx.read_examples(idx.BUNDLED, prefix) for prefix in ("train", "t10k"))
    assert (np.bincount(training.labels).tolist(), np.bincount(testing.labels).tolist()) == ([400] * 10, [100] * 10)
    assert not {image.tobytes() for image in training.images} & {image.tobytes() for image in testing.images}


@pytest.mark.parametrize(
    "name",
    ["{}-idx{}-ubyte", "{}.idx{}-ubyte", "{}-idx{}-ubyte.gz", "{}.idx{}-ubyte.gz", "{0}-idx{1}-ubyte/{0}.idx{1}-ubyte"],
)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_idx_files_under_each_usual_name(tmp_path, rng, name, pack):
    images, labels = rng.integers(256, size=(3, 28, 28)), np.array([9, 0, 4])
    for stem, values in (("train-images", images), ("train-labels", labels)):
        path = tmp_path / name.format(stem, values.ndim)
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(pack(idx_bytes(values)))
    read = idx.read_examples(tmp_path, "train")
    np.testing.assert_array_equal(read.images[..., 0], images)
    np.testing.assert_array_equal(read.labels, labels)


IMAGES, LABELS = "t10k-images-idx3-ubyte.gz", "t10k-labels-idx1-ubyte.gz"


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        (LABELS, None, "is missing"),
        (IMAGES, lambda data: data[:5000], "is cut short: its gzip stream"),
        (IMAGES, lambda data: data[:-8] + bytes(8), "damaged gzip"),
        (IMAGES, lambda data: gzip.decompress(data)[:-1], "is cut short: it has 784015 bytes"),
        (IMAGES, lambda data: gzip.decompress(data) + b"\n", "is too long"),
        (IMAGES, lambda data: b"", "is cut short: it has 0 bytes"),
        (IMAGES, lambda data: b"<html>Not found</html>", "is no IDX file of images"),
        (IMAGES, lambda data: idx_bytes(np.zeros(1000)), "is no IDX file of images"),
        (IMAGES, lambda data: idx_bytes(np.zeros((1000, 32, 30))), "has images of 30x32"),
        (IMAGES, lambda data: idx_bytes(np.zeros((0, 28, 28))), "is empty"),
        (LABELS, lambda data: idx_bytes(np.zeros(999)), "has 999 labels, but"),
        (LABELS, lambda data: idx_bytes(np.full(1000, 26)), "has the label 26"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, name, change, cause):
    path = shutil.copytree(idx.BUNDLED, tmp_path / "data") / name
    if change:
        path.write_bytes(change(path.read_bytes()))
    else:
        path.unlink()
    with pytest.raises(InputError, match=f"{re.escape(str(path).removesuffix('.gz'))}.*{cause}"):
        idx.read_examples(path.parent, "t10k")


def test_the_example_reports_bad_data_without_a_traceback(tmp_path):
    child = run_python("-m", "pympsnn.examples.digits", "--data", tmp_path)
    assert child.returncode == 1
    assert child.stderr.startswith(f"digits: {tmp_path / 'train-images-idx3-ubyte'} is missing")
    assert child.stderr.count("\n") == 1


def test_the_c_program(tmp_path):
    folder, program = capi.library_path.parent, tmp_path / "train"
    command = [*shlex.split(os.environ.get("CC", "cc")), "-std=c11", "-Wall", "-Wextra", "-Werror", "-pedantic"]
    command += [ROOT / "examples/train.c", f"-I{capi.include_dir}", f"-L{folder}", "-lmpsnn", f"-Wl,-rpath,{folder}"]
    compiler_environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    subprocess.run([*command, "-o", program], check=True, env=compiler_environment)
    output = subprocess.run([program], capture_output=True, text=True, check=True, timeout=120).stdout
    losses = [float(value) for value in re.findall(r"loss (\S+)", output)]
    assert losses[0] > 1
    assert losses[-1] < 1e-3


def test_the_cffi_program():
    child = run_python(ROOT / "examples/train_cffi.py")
    assert child.stdout == "weights: 2.000 -3.000 0.500\n", child.stderr


def test_the_ctypes_program_needs_only_the_standard_library():
    child = run_python("-I", "-S", ROOT / "examples/train_ctypes.py", capi.library_path)
    assert child.stdout == "weights: 2.000 -3.000 0.500\n", child.stderr


def test_the_ctypes_programs_structs_have_the_headers_layout():
    program = runpy.run_path(ROOT / "examples/train_ctypes.py")
    structs = {name: kind for name, kind in program.items() if hasattr(kind, "_fields_")}
    assert len(structs) == 8
    for name, kind in structs.items():
        declared = "mpsnn" + re.sub("([A-Z])", r"_\1", name).lower()
        assert ctypes.sizeof(kind) == capi.ffi.sizeof(declared), name
        for field in dict(kind._fields_).keys() - {"unused"}:
            assert getattr(kind, field).offset == capi.ffi.offsetof(declared, field), f"{name}.{field}"


def test_the_annotated_program():
    child = run_python(ROOT / "examples/train.py")
    errors = [float(value) for value in re.findall(r"error is (\S+)", child.stdout)]
    assert len(errors) == 2, child.stderr
    assert max(errors) < 0.02


def test_plain_ctypes_needs_nothing_of_the_package():
    code = """if True:
        import sys
        from ctypes import *
        lib = CDLL(sys.argv[1])
        lib.mpsnn_last_error.restype = c_char_p
        device, buffer, start, length = c_uint64(), c_uint64(), c_void_p(), c_size_t()
        assert lib.mpsnn_device_preferred(c_uint64(0), byref(device)) == 0
        assert lib.mpsnn_buffer_create(device, b"hello", c_size_t(5), c_uint64(0), byref(buffer)) == 0
        assert lib.mpsnn_buffer_contents(buffer, byref(start), byref(length)) == 0
        print(lib.mpsnn_abi_version(), string_at(start, length.value), *map(lib.mpsnn_release, [buffer, buffer]))
        print(lib.mpsnn_last_error().decode())
    """
    child = run_python("-I", "-S", "-c", code, capi.library_path)
    assert child.stdout.startswith(f"{capi.lib.MPSNN_ABI_VERSION} b'hello' 0 3\nmpsnn_release: handle is the stale"), (
        child.stderr
    )


def test_the_library_has_every_function_of_the_installed_header():
    declared = re.findall(r"^\w.*\b(mpsnn_\w+)\(", (capi.include_dir / "mpsnn.h").read_text(), re.MULTILINE)
    library = ctypes.CDLL(str(capi.library_path))
    assert len(declared) > 60
    assert [name for name in declared if not hasattr(library, name)] == []


def test_the_steps_for_adding_a_node_quote_the_source():
    steps = re.findall(r"`(\S+)`:\n\n +```\w+\n(.*?)```", (ROOT / "docs/adding-a-node.md").read_text(), re.DOTALL)
    assert len(steps) == 5
    for name, code in steps:
        assert "".join(code.split()) in "".join((ROOT / name).read_text().split()), name
