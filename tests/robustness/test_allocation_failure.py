"""Each allocation of a training step fails in its turn: the step raises MemoryError, and the next one is right."""

import os
import shlex
import subprocess
import sys

import pytest
from support import LONG, ROOT, needs_cpu, run_code, run_python

pytestmark = [needs_cpu, pytest.mark.skipif(sys.platform != "linux", reason="the failing allocator needs Linux")]


@pytest.fixture(scope="module")
def allocator(tmp_path_factory):
    library = tmp_path_factory.mktemp("allocator") / "libfailing.so"
    command = [*shlex.split(os.environ.get("CXX", "c++")), "-std=c++17", "-O1", "-shared", "-fPIC"]
    subprocess.run([*command, ROOT / "tests/fuzz/failing_allocator.cpp", "-ldl", "-o", library], check=True)
    return str(library)


@pytest.mark.parametrize(("model", "stride"), [("Graph", 1), ("Kernels", 5), ("LSTM", 5)])
def test_a_step_survives_each_failure(allocator, model, stride):
    """The suite fails only every fifth allocation of the slower models. `./build.sh check-fuzz` fails every one."""
    stride = 1 if LONG else stride
    child = run_python(
        "-m", "failing_allocations", model, stride, timeout=600, LD_PRELOAD=allocator, PYMPSNN_THREADS="2"
    )
    assert child.returncode == 0, child.stderr
    first, later, while_running = map(int, child.stdout.split())
    assert first > later > 100 // stride
    assert while_running > 0 or model == "Graph"  # whose commands allocate nothing as they run


@pytest.mark.parametrize("failures", [1, 2**60])
@pytest.mark.parametrize("method", ["commit", "commit_and_continue"])
def test_a_commit_that_is_refused_can_be_tried_again(allocator, method, failures):
    code = f"import failing_allocations; print(failing_allocations.sweep_commits({method!r}, {failures}))"
    assert int(run_code(code, timeout=60, LD_PRELOAD=allocator)) > 0
