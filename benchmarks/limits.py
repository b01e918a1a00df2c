"""Measures memory, half precision, thread scaling, idle CPU use, growth with the batch, and stand-alone kernels.

Each side of a comparison runs in its own process.
"""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

from .catalog import WORKLOADS
from .child import Child, Job
from .timing import Turns, interleave, pooled, ratio
from .workload import LAYOUT_NAMES

TURNS, GROWTH = 5, 10
Results = dict[str, Any]


class Measurement(NamedTuple):
    turns: Turns
    peak_mb: float
    imports_mb: float


def run_in_turns(jobs: list[Job], seconds: float) -> list[Measurement]:
    with ExitStack() as stack:
        children = {str(index): stack.enter_context(Child(job)) for index, job in enumerate(jobs)}
        times = interleave({name: partial(child.ask, "times") for name, child in children.items()}, seconds, TURNS)
        return [Measurement(times[name], **child.ask("memory")) for name, child in children.items()]


def compare_times(case: Measurement, baseline: Measurement) -> tuple[str, Results]:
    slow, fast, factor = pooled(case.turns), pooled(baseline.turns), ratio(case.turns, baseline.turns)
    results = {"ms": [slow._asdict(), fast._asdict()], "time_ratio": factor._asdict()}
    return f"{factor} times, {slow.median:.4g} ms against {fast.median:.4g}", results


def memory(job: Job, seconds: float) -> tuple[str, Results]:
    ours, *peers = run_in_turns([job, *(job._replace(pytorch_layout=name) for name in LAYOUT_NAMES)], seconds / 4)
    theirs = min(peers, key=lambda peer: peer.peak_mb)
    share = ours.peak_mb / theirs.peak_mb
    summary = f"{share:.2f} of PyTorch's peak, {ours.peak_mb:.0f} MB against {theirs.peak_mb:.0f}"
    results = {"peak_mb": [ours.peak_mb, theirs.peak_mb], "imports_mb": [ours.imports_mb, theirs.imports_mb]}
    return f"{summary}; imports take {ours.imports_mb:.0f} and {theirs.imports_mb:.0f}", results | {"ratio": share}


def half(job: Job, seconds: float) -> tuple[str, Results]:
    summary, results = compare_times(*run_in_turns([job._replace(is_half=True), job], seconds))
    return f"half precision against float32: {summary}", results


def threads(job: Job, seconds: float) -> tuple[str, Results]:
    summary, results = compare_times(*run_in_turns([job._replace(threads=count) for count in (1, 2)], seconds))
    return f"one thread against two: {summary}", results


def idle(job: Job, seconds: float) -> tuple[str, Results]:
    with Child(job) as child:
        results = child.ask("idle", seconds)
    summary = f"{results['settling_ms']:.2f} ms of processor time in the {seconds:g} s after a step"
    return f"{summary}, then {results['share']:.3%} of a processor", results


def growth(job: Job, seconds: float) -> tuple[str, Results]:
    """The memory of the imports is subtracted, since a constant would make the growth look smaller."""
    measurements = run_in_turns([job._replace(scale=GROWTH), job], seconds)
    times, results = compare_times(*measurements)
    large, small = (each.peak_mb - each.imports_mb for each in measurements)
    summary = f"{GROWTH} times the data: {times}; memory {large / small:.1f} times, {large:.0f} MB against {small:.0f}"
    return summary, results | {"mb": [large, small], "memory_ratio": large / small}


def kernels(job: Job, seconds: float) -> tuple[str, Results]:
    variant = "training" if job.workload.endswith("_train") else "inference"
    summary, results = compare_times(*run_in_turns([job._replace(kernels=variant), job], seconds))
    return f"kernels against the graph: {summary}", results


def sample(job: Job, seconds: float) -> tuple[str, Results]:
    graph = job._replace(is_half=True)
    summary, results = compare_times(*run_in_turns([graph._replace(kernels="hello_world"), graph], seconds))
    return f"hello_world's kernels against the graph, in half precision: {summary}", results


GRAPHS = ["digits_train", "vgg_bn_train"]
MEASURES: list[tuple[Callable[[Job, float], tuple[str, Results]], list[str]]] = [
    (memory, GRAPHS),
    (half, [*GRAPHS, "digits_infer", "resnet18_infer"]),
    (threads, ["vgg_bn_train"]),
    (idle, ["vgg_bn_train"]),
    (growth, [name for name in WORKLOADS if name.endswith("_train")]),
    (kernels, ["digits_train", "digits_infer"]),
    (sample, ["digits_infer"]),
]
CASES = {f"{measure.__name__}/{name}": (measure, name) for measure, names in MEASURES for name in names}


def run(cases: list[str], thread_count: int, seconds: float) -> Results:
    rows = {}
    for case in cases:
        measure, workload = CASES[case]
        summary, rows[case] = measure(Job(workload, thread_count), seconds)
        print(f"{case:<21}{summary}", flush=True)
    return {"limits": rows}
