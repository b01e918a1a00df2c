"""Where a picture's boxes and arrows go.

The forward pass runs down the left. The backward pass runs up the right, each gradient level with its forward node.
Arrows go across in the gaps between rows, and up or down through empty cells or the gutters between columns, so that
none crosses a box.
"""

import heapq
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from ._network import Step

BOX_HEIGHT, GAP = 36, 24
_GUTTER, _LANE = 20, 8
_LONGEST_STRAIGHT = 64  # rows; looking further for empty cells would take quadratic time

Point = tuple[float, float]


class Box(NamedTuple):
    x: float
    y: float
    width: float


class Arrow(NamedTuple):
    source: Step
    points: list[Point]


class Layout(NamedTuple):
    boxes: dict[Step, Box]
    arrows: list[Arrow]
    width: float
    height: float


def goes_up(step: Step) -> bool:
    """A loss is the foot of the forward pass, though its result is a gradient."""
    return step.is_gradient or any(source.is_backward for source in step.sources)


def _drawn_sources(step: Step) -> list[Step]:
    """The forward images of a gradient node are left out: being level with its forward node says that."""
    return [source for i, source in enumerate(step.sources) if i == 0 or source.is_backward or not step.is_gradient]


def _rows(steps: Sequence[Step]) -> dict[Step, int]:
    # A level is a forward row, and how far above it.
    levels: dict[Step, tuple[int, int]] = {}
    for step in steps:
        if not goes_up(step):
            levels[step] = (max((levels[source][0] + 1 for source in step.sources), default=0), 0)
    readers: dict[Step, list[int]] = defaultdict(list)
    for step, (row, _) in levels.items():
        for source in step.sources:
            readers[source].append(row)
    foot = max(levels.values())[0] + 1
    for step in steps:
        if step.is_input:
            levels[step] = (min(readers[step], default=foot + 1) - 1, 0)
        elif goes_up(step):
            below = [levels[source] for source in step.sources if goes_up(source)]
            wishes = [(row, height - 1) for row, height in below]
            if step.is_gradient and step.forward:
                wishes.append(levels[step.forward])
            levels[step] = min(wishes or [max(levels[source] for source in step.sources)])
    rows = {level: row for row, level in enumerate(sorted(set(levels.values())))}
    return {step: rows[levels[step]] for step in steps}


def _columns(steps: Sequence[Step], rows: Mapping[Step, int], first: int) -> dict[Step, int]:
    """For the steps of one pass. Each keeps the column of its leftmost source, or takes the next free one."""
    columns: dict[Step, int] = {}
    by_row = defaultdict(list)
    for step in steps:
        by_row[rows[step]].append(step)

    def wish(step: Step) -> tuple[int, ...]:
        column = min((columns[source] for source in _drawn_sources(step) if source in columns), default=first)
        return column, step.is_input, (step.forward if step.is_gradient and step.forward else step).number, step.operand

    for row in sorted(by_row, reverse=bool(first)):
        free = first
        for step in sorted(by_row[row], key=wish):
            columns[step] = max(free, wish(step)[0])
            free = columns[step] + 1
    return columns


class _Route(NamedTuple):
    source: Step
    target: Step
    gaps: tuple[int, int]  # that it leaves into and arrives from; gap i lies above row i
    column: int | None  # whose empty cells it runs through, or else it takes the gutter
    gutter: int  # gutter i lies left of column i


def _routes(steps: Sequence[Step], rows: Mapping[Step, int], columns: Mapping[Step, int]) -> list[_Route]:
    taken: dict[tuple[int, int], Step | None] = {(rows[step], columns[step]): None for step in steps}
    routes = []
    for target in steps:
        for source in dict.fromkeys(_drawn_sources(target)):
            gaps = (rows[source] + (not goes_up(source)), rows[target] + goes_up(target))
            crossed, column = range(min(gaps), max(gaps)), None
            for choice in (columns[source], columns[target]) if len(crossed) <= _LONGEST_STRAIGHT else ():
                if column is None and all(taken.get((row, choice), source) is source for row in crossed):
                    column = choice
                    taken |= {(row, choice): source for row in crossed}
            routes.append(_Route(source, target, gaps, column, min(columns[source], columns[target]) + 1))
    return routes


def _lanes(routes: Sequence[_Route]) -> dict[tuple[int, Step], int]:
    """By gutter and source, since the arrows of one image may share a lane."""
    spans: dict[tuple[int, Step], list[int]] = defaultdict(list)
    for route in routes:
        if route.column is None:
            spans[route.gutter, route.source] += route.gaps
    lanes = {}
    in_use: dict[int, list[tuple[int, int]]] = defaultdict(list)  # for each gutter, a heap of last gaps and lanes
    for key in sorted(spans, key=lambda key: min(spans[key])):
        heap = in_use[key[0]]
        lanes[key] = heapq.heappop(heap)[1] if heap and heap[0][0] < min(spans[key]) else len(heap)
        heapq.heappush(heap, (max(spans[key]), lanes[key]))
    return lanes


def lay_out(steps: Sequence[Step], widths: Mapping[Step, float]) -> Layout:
    rows = _rows(steps)
    columns = _columns([step for step in steps if not goes_up(step)], rows, 0)
    columns |= _columns([step for step in steps if goes_up(step)], rows, max(columns.values()) + 1)
    routes = _routes(steps, rows, columns)
    lanes = _lanes(routes)

    count = max(columns.values()) + 1
    column_widths, gutters = [0.0] * count, [_GUTTER] * (count + 1)
    for step, column in columns.items():
        column_widths[column] = max(column_widths[column], widths[step])
    for (gutter, _), lane in lanes.items():
        gutters[gutter] = max(gutters[gutter], _GUTTER + _LANE * (lane + 1))
    lefts = list(accumulate(map(sum, zip(gutters, [0.0, *column_widths], strict=True))))
    boxes = {
        step: Box(lefts[columns[step]], GAP + rows[step] * (BOX_HEIGHT + GAP), column_widths[columns[step]])
        for step in steps
    }

    def middle(column: int) -> float:
        return lefts[column] + column_widths[column] / 2

    def track(route: _Route) -> float:
        if route.column is not None:
            return middle(route.column)
        return (
            lefts[route.gutter]
            - gutters[route.gutter]
            + _GUTTER / 2
            + _LANE * (lanes[route.gutter, route.source] + 0.5)
        )

    arriving = defaultdict(list)
    for route in routes:
        arriving[route.target].append(route)
    arrows = []
    for target, group in arriving.items():
        # Each arrow has a place of its own on the box, in the order in which they come.
        group.sort(key=track)
        centre, pitch = middle(columns[target]), min(24, boxes[target].width / 2 / len(group))
        straight = next((i for i, route in enumerate(group) if track(route) >= centre), len(group) - 1)
        for i, route in enumerate(group):
            start, across, end = middle(columns[route.source]), track(route), centre + pitch * (i - straight)
            # Leaving and arriving arrows cross a gap at different heights.
            out, into = (-1 if goes_up(step) else 1 for step in (route.source, target))
            first, last = (gap * (BOX_HEIGHT + GAP) + GAP / 2 for gap in route.gaps)
            turns = [(start, first - 5 * out), (across, first - 5 * out), (across, last + into), (end, last + into)]
            if first == last:
                turns = [(start, last + into), (end, last + into)]
            arrows.append(Arrow(route.source, [(start, first - GAP / 2 * out), *turns, (end, last + GAP / 2 * into)]))
    return Layout(boxes, arrows, lefts[-1], GAP + (max(rows.values()) + 1) * (BOX_HEIGHT + GAP))
