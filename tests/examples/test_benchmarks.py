"""The parts of the benchmarks work. Nothing here depends on how long anything takes."""

import json
import os
from unittest import mock
from xml.etree import ElementTree

import numpy as np
import pytest
from commands import run_main
from support import FLOAT32, ROOT, needs_engine, run_python

from benchmarks import __main__ as command
from benchmarks import (
    building,
    catalog,
    chart,
    digit_kernels,
    digits,
    host,
    interfaces,
    limits,
    peak,
    sweep,
    timing,
    vgg,
)
from benchmarks.layers import LayerShape
from benchmarks.workload import OURS, assert_same_work
from pympsnn.examples._common.aliases import Format

pytestmark = needs_engine


@pytest.fixture(autouse=True)
def _no_telemetry(monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")


def require(peer):
    """Returns a number of threads that leaves PyTorch as other tests expect it."""
    first, *_ = (pytest.importorskip(name) for name in catalog.MODULES[peer])
    return first.get_num_threads() if peer == catalog.PYTORCH else 1


def bench(*arguments):
    with mock.patch.dict(os.environ):  # the command sets variables for its children
        return run_main(command, "--seconds", "0.001", *arguments)


def figures(folder, *arguments):
    status, _, errors = bench("--json", folder / "figures.json", *arguments)
    assert status == 0, errors
    return json.loads((folder / "figures.json").read_text())


def test_contenders_alternate_and_the_first_round_is_dropped():
    clock = iter(range(100))
    timers = dict.fromkeys("ab", lambda seconds: [next(clock), seconds])
    assert timing.interleave(timers, 10, 2) == {"a": [[2, 5], [4, 5]], "b": [[3, 5], [5, 5]]}


def test_the_peers_fastest_setting_counts():
    result = timing.summarize({OURS: [[1, 2, 9]] * 3, "slow": [[1, 8, 8]] * 3, "fast": [[4], [6], [10]]})
    assert (result.setting, result.ours.median, result.theirs.median, result.ratio) == ("fast", 2, 6, (2, 3, 5))


@pytest.mark.parametrize(("ours", "theirs"), [([1, 2.01], [1, 2]), ([0], [0]), ([np.nan], [np.nan]), ([np.nan], [1])])
def test_results_that_differ_or_say_nothing_are_refused(ours, theirs):
    with pytest.raises(AssertionError):
        assert_same_work(ours, theirs)


def test_the_charts_bars_are_in_proportion():
    ratios = {"narrow/small/train": 2.5, "narrow/large/train": 1, "<mine>/small/infer": 0.5}
    drawn = chart.draw({case: {"ratio": {"median": ratio}} for case, ratio in ratios.items()}, "&")
    widths = np.array([float(bar.get("width")) for bar in ElementTree.XML(drawn).findall("{*}rect")])
    np.testing.assert_allclose(widths / widths[1], [2.5, 1, 0.5], rtol=0.01)


@pytest.mark.parametrize("name", catalog.WORKLOADS)
def test_each_workload_agrees_with_its_peer(device, name, monkeypatch):
    monkeypatch.setattr(vgg, "BATCH_SIZE", 8)
    make_ours, peer, _ = catalog.WORKLOADS[name]
    threads = require(peer)
    assert catalog.peer_settings(name, make_ours(device, FLOAT32, 1), threads)


@pytest.mark.parametrize("case", sweep.CASES)
def test_each_shape_agrees_with_pytorch(device, case, monkeypatch):
    threads, name = require(catalog.PYTORCH), case.split("/")[0]
    shape = sweep.SHAPES[name]
    if isinstance(shape, LayerShape):
        smaller = shape._replace(batch=min(shape.batch, 2), side=min(shape.side, 10 + shape.side % 2))
    else:
        smaller = shape._replace(steps=5, rows=min(shape.rows, 4))
    monkeypatch.setitem(sweep.SHAPES, name, smaller)
    assert sweep.peer_settings(sweep.make_ours(device, case), threads)


def test_the_digit_kernels_give_the_graphs_losses(device, monkeypatch):
    monkeypatch.setattr(digits.Float32Classifier, "keep_probability", 1 - 2**-24)  # the two draw other masks
    graph, kernels = (kind(device, FLOAT32, 1) for kind in (digits.Training, digit_kernels.Training))
    np.testing.assert_allclose([kernels.step() for _ in range(3)], [graph.step() for _ in range(3)], rtol=1e-3)


@pytest.mark.parametrize(
    ("kind", "format"), [(digit_kernels.Inference, FLOAT32), (digit_kernels.HelloWorld, Format.FLOAT16)]
)
def test_the_digit_kernels_give_the_graphs_probabilities(device, kind, format):
    found, expected = (each(device, format, 1).step().ravel() for each in (kind, digits.Inference))
    np.testing.assert_allclose(found, expected, rtol=1e-3 if format == FLOAT32 else 0.1, atol=1e-6)


def test_a_peer_with_other_weights_is_noticed(device):
    threads, ours = require(catalog.PYTORCH), sweep.make_ours(device, "lstm_batch_1/forward")
    ours.layer.assign(
        lstm_input_gate_bias_terms=np.ones(256)
    )  # the peer copies these, and our inference layer does not
    with pytest.raises(AssertionError, match="Mismatched"):
        sweep.peer_settings(ours, threads)


def test_a_run_writes_its_figures(tmp_path):
    require(catalog.ONNX_RUNTIME)
    # Only a new process can choose its number of threads.
    outputs = "--json", tmp_path / "figures.json"
    child = run_python("-m", "benchmarks", "digits_infer", "--seconds=0.001", "--threads=1", *outputs, cwd=ROOT)
    assert child.returncode == 0, child.stderr
    found = json.loads((tmp_path / "figures.json").read_text())
    ((name, row),) = found["workloads"].items()
    assert (name, row["peer"]) == ("digits_infer", "ONNX Runtime")
    assert "1 thread" in found["device"]
    assert row["ratio"]["median"] == pytest.approx(row["theirs_ms"]["median"] / row["ours_ms"]["median"])
    assert row["share_of_peak"] == pytest.approx(28 / row["ours_ms"]["median"] / found["peak_gigaflops"])


def test_a_part_of_the_sweep_is_summarized(tmp_path, monkeypatch):
    monkeypatch.setattr(sweep, "TURNS", 1)
    monkeypatch.setattr(timing, "wait_until_idle", lambda: None)  # other tests may have left threads running
    found = figures(tmp_path, "--sweep", "spatial", "--threads", require(catalog.PYTORCH))
    assert list(found["sweep"]) == ["spatial_mean/forward", "spatial_mean/training"]
    low, high = sorted(row["ratio"]["median"] for row in found["sweep"].values())
    assert (found["lowest"], found["geometric_mean"]) == pytest.approx((low, (low * high) ** 0.5))


def test_the_wide_benchmark_checks_its_peers_and_reports_the_held_out_networks_apart(tmp_path):
    require(catalog.ONNX_RUNTIME)
    cases = ("perceptron/small", "plain_rnn/small/infer", "--chart", tmp_path / "chart.svg")
    results = figures(tmp_path, "--wide", "--threads", require(catalog.PYTORCH), *cases)
    assert list(results["geometric_means"]) == ["train, tuned", "infer, tuned", "infer, held out"]
    ratio = results["wide"]["plain_rnn/small/infer"]["ratio"]["median"]
    assert results["geometric_means"]["infer, held out"] == pytest.approx(ratio)
    assert f"{ratio:.2f}x" in (tmp_path / "chart.svg").read_text()


@pytest.mark.parametrize("route", interfaces.ROUTES)
def test_each_interface_agrees_with_the_peers(device, route):
    require(catalog.ONNX_RUNTIME)
    _, peers = interfaces.steps_of(device, f"{route}/small", require(catalog.PYTORCH))
    assert peers


def test_the_hosts_costs_are_differences_between_steps(tmp_path, monkeypatch):
    times = iter([0.1, 0.1 + 0.032, 0.1 + 0.064, 0.1 + 0.096, 0.1 + 0.128] * (1 + host.TURNS))
    monkeypatch.setattr(host, "time_steps", lambda step, _: [next(times) * np.isfinite(step()).all()])
    expected = {"fixed": 98, "dense": 1, "normalization": 2, "own_update": 3, "image": 0.5}
    assert figures(tmp_path, "--host")["host_microseconds"] == pytest.approx(expected)


def test_every_case_of_building_runs(tmp_path, monkeypatch):
    pytest.importorskip("onnx")
    sizes = {"CHAIN": 3, "MODEL_LAYERS": 1, "MODEL_CHANNELS": 4, "CHECKPOINTS": {"small": (2, 4), "large": (1, 8)}}
    for name, value in sizes.items():
        monkeypatch.setattr(building, name, value)
    assert list(figures(tmp_path, "--building")["building_ms"]) == building.CASES


def test_each_child_counts_its_own_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "TURNS", 1)
    monkeypatch.setattr(limits, "GROWTH", 4)
    found = figures(tmp_path, "--limits", "growth/lstm", "idle", "kernels/digits_infer")["limits"]
    large, small = found["growth/lstm_train"]["mb"]
    assert large > small > 0
    assert set(found["idle/vgg_bn_train"]) == {"settling_ms", "share"}
    kernels, graph = (each["median"] for each in found["kernels/digits_infer"]["ms"])
    assert found["kernels/digits_infer"]["time_ratio"]["median"] == pytest.approx(kernels / graph)


def test_a_workload_whose_peer_is_missing_is_skipped(monkeypatch):
    monkeypatch.setitem(catalog.MODULES, catalog.ONNX_RUNTIME, ["no_such_runtime"])
    monkeypatch.setattr(peak, "measure", lambda *_: 1)
    status, output, _ = bench("digits_infer")
    assert status == 0
    assert "digits_infer   skipped, because this environment lacks no_such_runtime" in output


def test_our_side_runs_alone_without_a_peer():
    child = run_python(
        "-X", "importtime", "-m", "benchmarks", "--alone", "--half", "--seconds=0.001", "digits", cwd=ROOT
    )
    assert child.returncode == 0, child.stderr
    assert [line.split()[0] for line in child.stdout.splitlines()[1:]] == ["digits_train", "digits_infer"]
    imported = {line.split()[-1] for line in child.stderr.splitlines()}
    assert imported & {"pympsnn", "torch", "onnxruntime"} == {"pympsnn"}


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["alexnet"], "choose from digits_train"),
        (["--threads", "0"], "must be above 0"),
        (["--half"], "needs --alone"),
        (["--alone", "--limits"], "compares nothing"),
        (["--sweep", "--chart", "chart.svg"], "--chart needs --wide"),
        (["--json", "no/such/folder.json"], "does not exist"),
    ],
)
def test_bad_arguments_are_refused(arguments, advice):
    status, _, errors = bench(*arguments)
    assert status == 2
    assert advice in errors
