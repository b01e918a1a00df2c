"""Timing contenders in turns, and summing up their times, which are in milliseconds."""

import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import NamedTuple

from .workload import OURS, Settings, Step

Turns = list[list[float]]  # the time of each step of each turn


class Spread(NamedTuple):
    """A median and its quartiles."""

    low: float
    median: float
    high: float

    @staticmethod
    def of(values: Iterable[float]) -> "Spread":
        return Spread(*statistics.quantiles([*values] * 2, n=4))  # twice, since one value alone is refused

    def __str__(self) -> str:
        return f"{figure(self.median)} ({figure(self.low)}-{figure(self.high)})"


class Comparison(NamedTuple):
    ours: Spread
    theirs: Spread
    setting: str  # the peer's fastest
    ratio: Spread


def figure(value: float) -> str:
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


def processor_share(seconds: float) -> float:
    """How many processors this process keeps busy while the caller sleeps."""
    before = time.process_time()
    time.sleep(seconds)
    return (time.process_time() - before) / seconds


def wait_until_parked() -> None:
    """Threads spin for a while after their last job, which would slow the next contender."""
    for _ in range(100):
        if processor_share(0.02) < 0.1:  # longer than the tick at which a running thread's time is counted
            return
    raise RuntimeError("a contender's threads still spin after two seconds, so no other can be timed fairly")


def take_turn(step: Step, seconds: float) -> list[float]:
    step()  # wakes its threads and fills the caches
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or not times:
        step()
        times.append(1000 * (time.perf_counter() - start))
    wait_until_parked()
    return times


def alternate(takers: Mapping[str, Callable[[float], list[float]]], seconds: float, turns: int) -> dict[str, Turns]:
    """Short turns expose every contender to the same noise. The first round only warms up."""
    rounds = [{name: take(seconds / turns) for name, take in takers.items()} for _ in range(1 + turns)]
    return {name: [times[name] for times in rounds[1:]] for name in takers}


def pooled(turns: Turns) -> Spread:
    return Spread.of(step for turn in turns for step in turn)


def ratio(above: Turns, below: Turns) -> Spread:
    """That of the two medians, with the quartiles of the rounds' own ratios, which need not enclose it."""
    rounds = Spread.of(statistics.median(a) / statistics.median(b) for a, b in zip(above, below, strict=True))
    return rounds._replace(median=pooled(above).median / pooled(below).median)


def summarize(times: dict[str, Turns]) -> Comparison:
    setting = min((name for name in times if name != OURS), key=lambda name: pooled(times[name]).median)
    return Comparison(pooled(times[OURS]), pooled(times[setting]), setting, ratio(times[setting], times[OURS]))


def compare(ours: Step, theirs: Settings, seconds: float, turns: int) -> Comparison:
    takers = {name: partial(take_turn, step) for name, step in ({OURS: ours} | theirs).items()}
    return summarize(alternate(takers, seconds, turns))
