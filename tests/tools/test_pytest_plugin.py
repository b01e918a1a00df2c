"""The pytest plugin, in projects of its own. `./build.sh check-package` also runs it from the installed wheel."""

import re
import textwrap
import tomllib

import pytest
from support import ROOT, run_python

import pympsnn as mps

IS_METAL = mps.backend().name == "metal"
USER = """
    import numpy as np, pytest
    import pympsnn as mps

    def test_fixtures(mps_device, mps_queue):
        assert mps_queue.device is mps_device is mps.MTLCreateSystemDefaultDevice()

    @pytest.mark.needs_metal
    def test_metal():
        assert mps.backend().name == "metal"
"""


@pytest.fixture
def run(tmp_path):
    """Runs a project of one file, and gives the output, and each test's outcomes."""
    (module,) = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]["pytest11"].values()

    def run(code, *options, ini="", **environment):
        (tmp_path / "test_mine.py").write_text(textwrap.dedent(code))
        (tmp_path / "pytest.ini").write_text(f"[pytest]\nfilterwarnings = error\n{ini}")
        command = ["-m", "pytest", "-p", module, "-p", "no:cacheprovider", "--strict-markers", "-v", *options]
        environment |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": None, "COLUMNS": "400"}
        child = run_python(*command, cwd=tmp_path, **environment)
        outcomes = {}
        for name, outcome in re.findall(r"^test_mine.py::(?:\w+::)?test_(\w+) ([A-Z]+)", child.stdout, re.MULTILINE):
            outcomes[name] = f"{outcomes.get(name, '')} {outcome}".strip()
        assert outcomes, child.stdout + child.stderr
        return child.stdout, outcomes

    return run


def test_a_project_that_does_not_use_it_pays_nothing(run):
    output, outcomes = run("""
        import sys

        def test_alone(request):
            assert "pytest_pympsnn" in sys.modules
            assert not {"pympsnn", "numpy", "cffi", "pytest_pympsnn._leaks"} & set(sys.modules)
            assert request.fixturenames == ["request"]
    """)
    assert outcomes == {"alone": "PASSED"}
    assert "back end" not in output


def test_fixtures_marker_and_header(run, device):
    output, outcomes = run(USER)
    assert outcomes == {"fixtures": "PASSED", "metal": "PASSED" if IS_METAL else "SKIPPED"}
    assert output.count(f"\npympsnn back end: {mps.backend().name} on {device.name} (") == 1
    assert output.index("pympsnn back end") < output.index("::test_fixtures")


@pytest.mark.parametrize(("options", "ini"), [(["--mps-require-metal"], ""), ([], "mps_require_metal = true")])
def test_the_switch_turns_skips_into_failures(run, options, ini):
    output, outcomes = run(USER, *options, ini=ini, PYMPSNN_BACKEND="portable")
    assert outcomes == {"fixtures": "PASSED", "metal": "FAILED"}
    assert "needs Metal, and the back end is portable on " in output
    assert output.count("pympsnn back end: portable") == 1
    assert output.index("pympsnn back end") < output.index("collected")


def test_a_missing_back_end_is_never_a_skip(run):
    output, outcomes = run(USER, PYMPSNN_BACKEND="abacus")
    assert outcomes == {"fixtures": "ERROR", "metal": "FAILED"}
    assert re.search(r"^pympsnn back end: unavailable \(.*abacus", output, re.MULTILINE)


def test_the_leak_check_blames_only_the_test_that_leaks(run):
    code = """
        import unittest
        import numpy as np, pytest
        import pympsnn as mps

        kept = [mps.MPSNNImageNode()]

        def image():
            return mps.MPSImage.from_numpy(mps.MTLCreateSystemDefaultDevice(), np.ones((2, 2, 1), "f"))

        own, shared, late = (
            pytest.fixture(lambda: image(), scope=scope, name=name)
            for name, scope in {"own": "function", "shared": "module", "late": "session"}.items()
        )

        def test_fixtures(own, shared, request):
            request.getfixturevalue("late")

        def test_cycle():
            cycle = [image()]
            cycle.append(cycle)

        def test_in_flight(mps_queue):
            graph = mps.MPSNNGraph(mps_queue.device, mps.MPSCNNSoftMaxNode(mps.MPSNNImageNode()).result_image)
            commands = mps_queue.command_buffer()
            result = graph.encode(commands, [image()])
            commands.add_completed_handler(lambda _: result.numpy())
            commands.commit()

        def test_leak():
            kept.extend([image(), image(), mps.MPSNNImageNode()])

        @pytest.mark.mps_keeps_objects
        def test_exempt():
            kept.append(image())

        class TestClass:
            def setup_method(self):
                self.image = image()

            def test_method(self):
                self.other = image()

        class Case(unittest.TestCase):
            def setUp(self):
                self.image = image()

            def test_case(self):
                self.other = image()

        def test_failure():
            held = image()
            assert held.width == 3

        def test_afterwards(shared):
            pass
    """
    output, outcomes = run(code, "--mps-check-leaks")
    passing = ("fixtures", "cycle", "in_flight", "exempt", "method", "case", "afterwards")
    assert outcomes == dict.fromkeys(passing, "PASSED") | {"leak": "PASSED ERROR", "failure": "FAILED"}, output
    assert "the test left objects of pympsnn alive (image: 2, image node: 1)" in output


def test_the_manuals_tests_run(run):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/testing.md").read_text(), re.DOTALL)
    _, outcomes = run(code, ini="mps_check_leaks = true")
    assert outcomes == {"relu": "PASSED", "on_the_gpu": "PASSED" if IS_METAL else "SKIPPED"}
