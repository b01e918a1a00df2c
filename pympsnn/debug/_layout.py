"""Placing the boxes and arrows of a picture.

The forward pass runs down the left side. The backward pass runs up the right side, with each gradient node beside its
forward node. No arrow crosses a box: arrows run sideways in the gaps between rows, and up or down through empty cells
or in the gutters between columns.
"""

import heapq
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from ._ir import Op

BOX_HEIGHT, GAP = 36, 24
_GUTTER, _LANE = 20, 8
_LONGEST_STRAIGHT = 64  # rows; looking further for empty cells would take quadratic time

Point = tuple[float, float]


class Box(NamedTuple):
    x: float
    y: float
    width: float


class Arrow(NamedTuple):
    source: Op
    points: list[Point]


class Layout(NamedTuple):
    boxes: dict[Op, Box]
    arrows: list[Arrow]
    width: float
    height: float


def is_backward_side(op: Op) -> bool:
    """A loss is drawn at the bottom of the forward pass, although its result is a gradient."""
    return op.is_gradient or any(source.is_backward for source in op.sources)


def _drawn_sources(op: Op) -> list[Op]:
    """A gradient node's forward images get no arrows, since its place beside its forward node implies them."""
    return [source for i, source in enumerate(op.sources) if i == 0 or source.is_backward or not op.is_gradient]


def _rows(ops: Sequence[Op]) -> dict[Op, int]:
    # A level is a row of the forward pass and an offset from it. Backward ops with no forward op go between rows.
    levels: dict[Op, tuple[int, int]] = {}
    for op in ops:
        if not is_backward_side(op):
            levels[op] = (max((levels[source][0] + 1 for source in op.sources), default=0), 0)
    readers: dict[Op, list[int]] = defaultdict(list)
    for op, (row, _) in levels.items():
        for source in op.sources:
            readers[source].append(row)
    bottom = max(levels.values())[0] + 1
    for op in ops:
        if op.is_input:
            levels[op] = (min(readers[op], default=bottom + 1) - 1, 0)
        elif is_backward_side(op):
            below = [levels[source] for source in op.sources if is_backward_side(source)]
            limits = [(row, height - 1) for row, height in below]
            if op.is_gradient and op.forward:
                limits.append(levels[op.forward])
            levels[op] = min(limits or [max(levels[source] for source in op.sources)])
    rows = {level: row for row, level in enumerate(sorted(set(levels.values())))}
    return {op: rows[levels[op]] for op in ops}


def _columns(ops: Sequence[Op], rows: Mapping[Op, int], first: int) -> dict[Op, int]:
    """Place the ops of one pass. Each op takes the column of its leftmost source, or the next free column."""
    columns: dict[Op, int] = {}
    by_row = defaultdict(list)
    for op in ops:
        by_row[rows[op]].append(op)

    def preference(op: Op) -> tuple[int, ...]:
        column = min((columns[source] for source in _drawn_sources(op) if source in columns), default=first)
        return column, op.is_input, (op.forward if op.is_gradient and op.forward else op).number, op.operand

    for row in sorted(by_row, reverse=bool(first)):
        free = first
        for op in sorted(by_row[row], key=preference):
            columns[op] = max(free, preference(op)[0])
            free = columns[op] + 1
    return columns


class _Route(NamedTuple):
    source: Op
    target: Op
    gaps: tuple[int, int]  # the gaps where the arrow starts and ends; gap i lies above row i
    column: int | None  # the column whose empty cells the arrow runs through, or None if it takes the gutter
    gutter: int  # gutter i lies left of column i


def _routes(ops: Sequence[Op], rows: Mapping[Op, int], columns: Mapping[Op, int]) -> list[_Route]:
    taken: dict[tuple[int, int], Op | None] = {(rows[op], columns[op]): None for op in ops}
    routes = []
    for target in ops:
        for source in dict.fromkeys(_drawn_sources(target)):
            gaps = (rows[source] + (not is_backward_side(source)), rows[target] + is_backward_side(target))
            crossed, column = range(min(gaps), max(gaps)), None
            for choice in (columns[source], columns[target]) if len(crossed) <= _LONGEST_STRAIGHT else ():
                if column is None and all(taken.get((row, choice), source) is source for row in crossed):
                    column = choice
                    taken |= {(row, choice): source for row in crossed}
            routes.append(_Route(source, target, gaps, column, min(columns[source], columns[target]) + 1))
    return routes


def _lanes(routes: Sequence[_Route]) -> dict[tuple[int, Op], int]:
    """Assign the lanes within each gutter, by gutter and source. The arrows from one image share a lane."""
    spans: dict[tuple[int, Op], list[int]] = defaultdict(list)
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


def lay_out(ops: Sequence[Op], widths: Mapping[Op, float]) -> Layout:
    rows = _rows(ops)
    columns = _columns([op for op in ops if not is_backward_side(op)], rows, 0)
    columns |= _columns([op for op in ops if is_backward_side(op)], rows, max(columns.values()) + 1)
    routes = _routes(ops, rows, columns)
    lanes = _lanes(routes)

    count = max(columns.values()) + 1
    column_widths, gutters = [0.0] * count, [_GUTTER] * (count + 1)
    for op, column in columns.items():
        column_widths[column] = max(column_widths[column], widths[op])
    for (gutter, _), lane in lanes.items():
        gutters[gutter] = max(gutters[gutter], _GUTTER + _LANE * (lane + 1))
    lefts = list(accumulate(map(sum, zip(gutters, [0.0, *column_widths], strict=True))))
    boxes = {op: Box(lefts[columns[op]], GAP + rows[op] * (BOX_HEIGHT + GAP), column_widths[columns[op]]) for op in ops}

    def middle(column: int) -> float:
        return lefts[column] + column_widths[column] / 2

    def track(route: _Route) -> float:
        if route.column is not None:
            return middle(route.column)
        gutter_left = lefts[route.gutter] - gutters[route.gutter]
        return gutter_left + _GUTTER / 2 + _LANE * (lanes[route.gutter, route.source] + 0.5)

    arriving = defaultdict(list)
    for route in routes:
        arriving[route.target].append(route)
    arrows = []
    for target, group in arriving.items():
        # Each arrow ends at its own point on the box. The points are sorted as the arrows are, so that none cross.
        group.sort(key=track)
        centre, pitch = middle(columns[target]), min(24, boxes[target].width / 2 / len(group))
        straight = next((i for i, route in enumerate(group) if track(route) >= centre), len(group) - 1)
        for i, route in enumerate(group):
            start, across, end = middle(columns[route.source]), track(route), centre + pitch * (i - straight)
            # Leaving and arriving arrows cross a gap at different heights.
            out, into = (-1 if is_backward_side(op) else 1 for op in (route.source, target))
            first, last = (gap * (BOX_HEIGHT + GAP) + GAP / 2 for gap in route.gaps)
            turns = [(start, first - 5 * out), (across, first - 5 * out), (across, last + into), (end, last + into)]
            if first == last:
                turns = [(start, last + into), (end, last + into)]
            arrows.append(Arrow(route.source, [(start, first - GAP / 2 * out), *turns, (end, last + GAP / 2 * into)]))
    return Layout(boxes, arrows, lefts[-1], GAP + (max(rows.values()) + 1) * (BOX_HEIGHT + GAP))
