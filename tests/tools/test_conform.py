"""`python -m pympsnn conform`."""

import json
import math
import re
import subprocess

import pytest
from injected_faults import inject_fault
from kernel_cases import ABSTRACT as ABSTRACT_KERNELS
from support import ON_A_MAC, ON_CUDA, STANDIN, needs_standin, run_python, skip_if_the_gpu_fails_its_trial

import pympsnn as mps
from pympsnn._ffi.object import NativeObject
from pympsnn.diagnostics import conform, machine
from pympsnn.diagnostics.cases import CASES
from pympsnn.diagnostics.comparison import agrees, judge_case
from pympsnn.diagnostics.experiments import EXPERIMENTS, Probe
from pympsnn.diagnostics.experiments.table import PROBE
from pympsnn.diagnostics.subprocesses import Outcome

ABSTRACT = {
    "MPSKernel",
    "MPSUnaryImageKernel",
    "MPSImageScale",
    "MPSMatrixUnaryKernel",
    "MPSMatrixBinaryKernel",
    "MPSMatrixRandom",
    "MPSNNOptimizer",
    "MPSNNFilterNode",
    "MPSNNGradientFilterNode",
    "MPSCNNPoolingNode",
    "MPSCNNPoolingGradientNode",
    "MPSCNNNormalizationNode",
    "MPSNNArithmeticGradientNode",
    "MPSNNBinaryArithmeticNode",
    "MPSNNScaleNode",
    "MPSNNUnaryReductionNode",
} | ABSTRACT_KERNELS


def run_conform(folder, *arguments, **environment):
    child = run_python("-m", "pympsnn", "conform", *arguments, cwd=folder, **environment)
    assert "Traceback" not in child.stderr
    # Strictly, so that any reader of JSON can open it.
    return child, json.loads((folder / "pympsnn-conform.json").read_text(), parse_constant=pytest.fail)


@pytest.fixture(scope="module")
def run_here(tmp_path_factory):
    """Runs the command in this process, which saves time by opening each back end only once."""
    output, opened, open_backend = tmp_path_factory.mktemp("conform") / "report.json", {}, machine.open_backend

    def open_once(chosen, timeout):
        if str(chosen) not in opened:
            opened[str(chosen)] = open_backend(chosen, timeout)
        return opened[str(chosen)]

    def run(switch, only):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(machine, "open_backend", open_once)
            patch.setenv("METAL_STANDIN", switch)
            return conform.run(*conform.select([only]), output, 120), json.loads(output.read_text())

    return run


def verdicts(entries):
    return {name: entry["verdict"] for name, entry in entries.items()}


def test_every_node_and_kernel_class_is_in_a_case(monkeypatch):
    made, adopt = set(), NativeObject._take_reference
    monkeypatch.setattr(NativeObject, "_take_reference", lambda self, new: made.add(type(self)) or adopt(self, new))
    for name, case in CASES.items():
        case.run(name)
    exported = (getattr(mps, name) for name in mps.__all__)
    wanted = {
        kind for kind in exported if isinstance(kind, type) and issubclass(kind, mps.MPSNNFilterNode | mps.MPSKernel)
    }
    assert {kind.__name__ for kind in wanted - made} == ABSTRACT


@pytest.mark.parametrize(("topic", "count"), [("graph", 30), ("recurrent", 22), ("kernels", 18)])
def test_every_question_has_an_experiment(topic, count):
    asked = {name.partition("/")[0] for name in EXPERIMENTS if name.startswith(f"{topic}-")}
    assert asked == {f"{topic}-{number}" for number in range(1, count + 1)}


@pytest.mark.skipif(ON_A_MAC, reason="Apple's framework may differ; the command reports how")
def test_unchanged_everything_agrees_and_nothing_is_settled(tmp_path):
    # The stand-in has no validation layer, so one of the "-validated" experiments is enough.
    names = [name for name in (*CASES, *EXPERIMENTS) if not name.endswith("-validated")]
    child, report = run_conform(tmp_path, "--only", *names, "graph-29/commit-twice-validated")
    assert child.returncode == 0, child.stdout
    assert verdicts(report["cases"]) == dict.fromkeys(CASES, "agrees")
    assert len({line.index(" of ") for line in child.stdout.splitlines() if re.search(r" of \d+ agree$", line)}) == 1
    assert len(report["experiments"]) == len(names) - len(CASES) + 1
    for name, entry in report["experiments"].items():
        can_run = STANDIN or not isinstance(EXPERIMENTS[name], Probe)
        assert entry["verdict"] == ("agrees" if can_run else "not run"), (name, entry)
        assert "not modelled" not in str(entry.get("notes")), "it must die of its own mistake"
    assert report["compared"] == (["metal", "portable"] if STANDIN else ["portable", "cpu" if ON_CUDA else "reference"])
    assert report["conclusion"].startswith("Nothing was settled")
    assert report["conclusion"] in child.stdout
    words = "stand-in" if STANDIN else "CUDA" if ON_CUDA else "Only convolution has separate reference loops"
    assert words in report["conclusion"]


@needs_standin
def test_the_probe_and_the_table_have_the_same_experiments():
    listed = subprocess.run([PROBE], capture_output=True, text=True, check=True).stdout.split()
    assert sorted(listed) == sorted({entry.function for entry in EXPERIMENTS.values() if isinstance(entry, Probe)})


@needs_standin
@pytest.mark.parametrize(
    ("switch", "changes"),
    [
        ("graph-6", {"bias": {"weight": 0.0999756, "bias": 0.0999756}}),
        ("graph-8", {"gelu-descriptor": "MPSCNNNeuronGeLUNode", "keep-probability": "0.9"}),
        ("graph-11", {"never": [0, -0.75]}),
        ("graph-16", {"sum-gradients": "2 1", "product-gradients": "10 6"}),
        ("graph-13", {"dropout-states": "1"}),
        ("graph-22", {"both-weights": "loss: 24; gradient: 12 12 12 12"}),
        ("graph-30", {"scalar-loss": "loss: 1; gradient: 2 2 2 2"}),
        ("graph-23", {"loss-node": "loss: 1; gradient: 0.5 0.5 0.5 0.5"}),
        ("graph-25", {"stop-gradient": "handled: none; last: loss"}),
        ("recurrent-3", {"temporary-gradients": "zeros"}),
        ("recurrent-5", {"short-form": "2"}),
        ("recurrent-6", {"state-read-counts": "training: 1 0; recurrent: 1 1"}),
        ("recurrent-7", {"copied-layer": "kept kept kept"}),
        ("recurrent-11", {"first-step": "no no no"}),
        ("recurrent-12", {"last-state-only": "even: right; odd: right"}),
        ("recurrent-13", {"image-read-count": "1 0"}),
        ("recurrent-15", {"no-momentum": "-1 9"}),
        ("recurrent-19", {"second-encode": "restarts"}),
        ("recurrent-20", {"wide-source": "fatal", "wide-source-validated": "fatal"}),
        ("recurrent-22", {"offset": [1, 3, 5, 7], "edge-mode": [1, 3, 5, 7]}),
    ],
    ids=lambda value: value if isinstance(value, str) else "+".join(value),
)
def test_another_behaviour_changes_the_observed_column(run_here, capsys, switch, changes):
    passed, report = run_here(switch, only=switch)
    assert passed, "a new answer is no failure"
    entries = report["experiments"]
    observed = {name.split("/")[1]: each["observed"] for name, each in entries.items() if each["verdict"] != "agrees"}
    assert agrees(changes, observed), observed
    shown = [line.split()[1] for line in capsys.readouterr().out.splitlines() if line.startswith("  DIFFERS")]
    assert shown == [f"{switch}/{name}" for name in changes]


def test_a_wrong_kernel_and_an_abort_each_cost_one_case(tmp_path):
    skip_if_the_gpu_fails_its_trial()
    faults = f"""
        tanh = mps.MPSCNNNeuronTanHNode.__init__
        mps.MPSCNNNeuronTanHNode.__init__ = lambda self, source, a, b: tanh(self, source, a * 1.01, b)
        def die(*_):
            print("in {tmp_path}/secret.py", file=sys.stderr, flush=True)
            os.abort()
        mps.MPSCNNNeuronSigmoidNode.__init__ = die
    """
    chosen = {"neuron/relu": "agrees", "neuron/sigmoid": "failed", "neuron/tanh": "differs", "neuron/elu": "agrees"}
    child, report = run_conform(tmp_path, "--only", *chosen, **inject_fault(tmp_path, faults))
    assert (child.returncode, report["passed"]) == (1, False)
    assert verdicts(report["cases"]) == chosen
    assert "DIFFERS neuron/tanh: result by 0.0" in child.stdout
    assert list(report["cases"]["neuron/tanh"]["values"]["result"]) == report["compared"]
    assert report["cases"]["neuron/sigmoid"]["trouble"] == "portable: killed by SIGABRT: in secret.py"


@needs_standin
def test_a_gpu_that_fails_its_trial_is_questioned_and_fails_the_run(tmp_path, monkeypatch):
    monkeypatch.setenv("METAL_STANDIN", "graph-wrong")
    assert not conform.run(["pooling/max-same"], [], tmp_path / "report.json", 120)
    report = json.loads((tmp_path / "report.json").read_text())
    assert "failed its trial: in training_step" in report["backends"]["metal"]["trial"]
    assert verdicts(report["cases"]) == {"pooling/max-same": "differs"}


@pytest.mark.parametrize("wrong", [[1.0, math.nan], [1.0, math.inf], [1.0], [[1.0, 2.0]], [1.0, 2.001]], ids=str)
def test_values_that_do_not_agree(wrong):
    sides = {"tested": Outcome({"result": wrong}), "expected": Outcome({"result": [1.0, 2.0]})}
    assert judge_case(sides, 1e-4)["verdict"] == "differs"


@pytest.mark.parametrize(
    ("text", "public"),
    [
        ("at /Users/ann lee/work/a.py, line 3", "at a.py, line 3"),
        ("'/Volumes/Secret Plans/x/lib.dylib' is missing", "'lib.dylib' is missing"),
        ("0.5/255 and graph-29/commit-twice", "0.5/255 and graph-29/commit-twice"),
    ],
)
def test_the_report_names_no_folder(monkeypatch, text, public):
    monkeypatch.setenv("HOME", "/Users/ann lee")
    assert machine.without_folders(text) == public


@pytest.mark.parametrize(
    ("arguments", "words"),
    [(["--only", "graph-99"], "no case or experiment matches 'graph-99'"), (["--output", "."], "cannot write .")],
    ids=["only", "output"],
)
def test_a_mistake_in_the_arguments_is_one_line(tmp_path, arguments, words):
    child = run_python("-m", "pympsnn", "conform", *arguments, cwd=tmp_path)
    assert (child.returncode, child.stdout) == (2, "")
    assert len(child.stderr.splitlines()) == 1
    assert words in child.stderr
