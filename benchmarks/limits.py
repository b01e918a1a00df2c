"""Memory, half precision, threads, idleness, growth and kernels. Every contender runs in a process of its own."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

from .catalog import WORKLOADS
from .child import Child, Job
from .timing import Turns, alternate, pooled, ratio
from .workload import LAYOUT_NAMES

TURNS, GROWTH = 5, 10
Figures = dict[str, Any]


class Outcome(NamedTuple):
    turns: Turns
    peak_mb: float
    imports_mb: float


def run_in_turns(jobs: list[Job], seconds: float) -> list[Outcome]:
    with ExitStack() as stack:
        children = {str(index): stack.enter_context(Child(job)) for index, job in enumerate(jobs)}
        times = alternate({name: partial(child.ask, "times") for name, child in children.items()}, seconds, TURNS)
        return [Outcome(times[name], **child.ask("memory")) for name, child in children.items()]


def times_of(above: Outcome, below: Outcome) -> tuple[str, Figures]:
    slow, fast, factor = pooled(above.turns), pooled(below.turns), ratio(above.turns, below.turns)
    figures = {"ms": [slow._asdict(), fast._asdict()], "time_ratio": factor._asdict()}
    return f"{factor} times, {slow.median:.4g} ms against {fast.median:.4g}", figures


def memory(job: Job, seconds: float) -> tuple[str, Figures]:
    ours, *peers = run_in_turns([job, *(job._replace(pytorch_layout=name) for name in LAYOUT_NAMES)], seconds / 4)
    theirs = min(peers, key=lambda peer: peer.peak_mb)
    share = ours.peak_mb / theirs.peak_mb
    words = f"{share:.2f} of PyTorch's peak, {ours.peak_mb:.0f} MB against {theirs.peak_mb:.0f}"
    figures = {"peak_mb": [ours.peak_mb, theirs.peak_mb], "imports_mb": [ours.imports_mb, theirs.imports_mb]}
    return f"{words}; imports take {ours.imports_mb:.0f} and {theirs.imports_mb:.0f}", figures | {"ratio": share}


def half(job: Job, seconds: float) -> tuple[str, Figures]:
    words, figures = times_of(*run_in_turns([job._replace(is_half=True), job], seconds))
    return f"half precision against float32: {words}", figures


def threads(job: Job, seconds: float) -> tuple[str, Figures]:
    words, figures = times_of(*run_in_turns([job._replace(threads=count) for count in (1, 2)], seconds))
    return f"one thread against two: {words}", figures


def idle(job: Job, seconds: float) -> tuple[str, Figures]:
    with Child(job) as child:
        figures = child.ask("idle", seconds)
    words = f"{figures['settling_ms']:.2f} ms of processor time in the {seconds:g} s after a step"
    return f"{words}, then {figures['share']:.3%} of a processor", figures


def growth(job: Job, seconds: float) -> tuple[str, Figures]:
    """Memory is counted without the imports, which would flatter it."""
    outcomes = run_in_turns([job._replace(scale=GROWTH), job], seconds)
    (words, figures), (large, small) = times_of(*outcomes), (each.peak_mb - each.imports_mb for each in outcomes)
    words = f"{GROWTH} times the data: {words}; memory {large / small:.1f} times, {large:.0f} MB against {small:.0f}"
    return words, figures | {"mb": [large, small], "memory_ratio": large / small}


def kernels(job: Job, seconds: float) -> tuple[str, Figures]:
    form = "training" if job.workload.endswith("_train") else "inference"
    words, figures = times_of(*run_in_turns([job._replace(kernels=form), job], seconds))
    return f"kernels against the graph: {words}", figures


def sample(job: Job, seconds: float) -> tuple[str, Figures]:
    graph = job._replace(is_half=True)
    words, figures = times_of(*run_in_turns([graph._replace(kernels="hello_world"), graph], seconds))
    return f"hello_world's kernels against the graph, in half precision: {words}", figures


GRAPHS = ["digits_train", "vgg_bn_train"]
MEASURES: list[tuple[Callable[[Job, float], tuple[str, Figures]], list[str]]] = [
    (memory, GRAPHS),
    (half, [*GRAPHS, "digits_infer", "resnet18_infer"]),
    (threads, ["vgg_bn_train"]),
    (idle, ["vgg_bn_train"]),
    (growth, [name for name in WORKLOADS if name.endswith("_train")]),
    (kernels, ["digits_train", "digits_infer"]),
    (sample, ["digits_infer"]),
]
CASES = {f"{measure.__name__}/{name}": (measure, name) for measure, names in MEASURES for name in names}


def run(cases: list[str], thread_count: int, seconds: float) -> Figures:
    rows = {}
    for case in cases:
        measure, workload = CASES[case]
        words, rows[case] = measure(Job(workload, thread_count), seconds)
        print(f"{case:<21}{words}", flush=True)
    return {"limits": rows}
