"""Times several contenders in turns, and summarizes their times. All times are in milliseconds."""

import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import NamedTuple

from .workload import OURS, PeerSteps, Step

Turns = list[list[float]]  # the time of each step of each turn


class Quartiles(NamedTuple):
    """A median and its quartiles."""

    low: float
    median: float
    high: float

    @staticmethod
    def of(values: Iterable[float]) -> "Quartiles":
        return Quartiles(*statistics.quantiles([*values] * 2, n=4))  # doubled, since quantiles() needs two values

    def __str__(self) -> str:
        return f"{format_number(self.median)} ({format_number(self.low)}-{format_number(self.high)})"


class Comparison(NamedTuple):
    ours: Quartiles
    theirs: Quartiles
    setting: str  # the peer's fastest setting
    ratio: Quartiles


def format_number(value: float) -> str:
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


def cpu_utilization(seconds: float) -> float:
    """How many processors this process keeps busy while the caller sleeps."""
    before = time.process_time()
    time.sleep(seconds)
    return (time.process_time() - before) / seconds


def wait_until_idle() -> None:
    """Threads spin for a while after their last job, which would slow the next contender."""
    for _ in range(100):
        if cpu_utilization(0.02) < 0.1:  # longer than the tick at which a running thread's time is counted
            return
    raise RuntimeError("a contender's threads still spin after two seconds, so no other can be timed fairly")


def time_steps(step: Step, seconds: float) -> list[float]:
    step()  # wakes its threads and fills the caches
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or not times:
        step()
        times.append(1000 * (time.perf_counter() - start))
    wait_until_idle()
    return times


def interleave(timers: Mapping[str, Callable[[float], list[float]]], seconds: float, turns: int) -> dict[str, Turns]:
    """Short turns expose every contender to the same noise. The first round only warms up."""
    rounds = [{name: timer(seconds / turns) for name, timer in timers.items()} for _ in range(1 + turns)]
    return {name: [times[name] for times in rounds[1:]] for name in timers}


def pooled(turns: Turns) -> Quartiles:
    return Quartiles.of(step for turn in turns for step in turn)


def ratio(case: Turns, baseline: Turns) -> Quartiles:
    """The ratio of the two medians. The quartiles are those of each round's ratio, so they need not enclose it."""
    rounds = Quartiles.of(statistics.median(a) / statistics.median(b) for a, b in zip(case, baseline, strict=True))
    return rounds._replace(median=pooled(case).median / pooled(baseline).median)


def summarize(times: dict[str, Turns]) -> Comparison:
    setting = min((name for name in times if name != OURS), key=lambda name: pooled(times[name]).median)
    return Comparison(pooled(times[OURS]), pooled(times[setting]), setting, ratio(times[setting], times[OURS]))


def compare(ours: Step, theirs: PeerSteps, seconds: float, turns: int) -> Comparison:
    timers = {name: partial(time_steps, step) for name, step in ({OURS: ours} | theirs).items()}
    return summarize(interleave(timers, seconds, turns))
