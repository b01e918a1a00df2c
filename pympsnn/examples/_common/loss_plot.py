"""The training examples' --plot: the loss of each step, as SVG."""

import math
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Self

import numpy as np

from pympsnn.examples._common.cli import InputError, check_writable

WIDTH, HEIGHT = 720, 420
LEFT, RIGHT, TOP, BOTTOM = 70, 690, 50, 365
MAX_POINTS = 2000  # a longer run is drawn as the means of neighbouring steps
LOGARITHMIC_FROM = 30  # the ratio of the largest loss to the smallest
COLOURS = {"training": "#1f66b8", "validation": "#c2480f"}


def round_ticks(high: float) -> list[float]:
    """Axis ticks from 0 to at least `high`, in at most six steps of 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(high / 6))
    step = next(factor * power for factor in (1, 2, 5, 10, 20) if 6 * factor * power >= high)
    return [i * step for i in range(math.ceil(high / step) + 1)]


class LossPlot:
    """A context manager that writes the plot on exit, even after an error. Without a path it writes nothing."""

    def __init__(self, path: Path | None = None, title: str = "") -> None:
        self.path, self.title = path, title
        self.training: list[float] = []
        self.validation: dict[int, float] = {}  # by step, from 1

    def __enter__(self) -> Self:
        if self.path:
            if self.path.suffix.lower() != ".svg":
                raise InputError(f"--plot is {self.path}; its name must end in .svg")
            check_writable(self.path)
        return self

    def __exit__(self, *_: object) -> None:
        if self.path and self.training:
            try:
                self.path.write_text(self.svg(), encoding="utf-8")
            except OSError as error:
                raise InputError(f"cannot write {self.path}: {error.strerror}") from None
            print(f"plotted the loss in {self.path}")

    def curves(self) -> dict[str, np.ndarray]:
        """The curves by name. Each is an array with a row of (step, loss) for every finite loss."""
        training = np.array([*enumerate(self.training, 1)], float).reshape(-1, 2)
        training = training[np.isfinite(training[:, 1])]
        if len(training) > MAX_POINTS:
            training = np.array([part.mean(0) for part in np.array_split(training, MAX_POINTS)])
        validation = np.array([point for point in self.validation.items() if math.isfinite(point[1])])
        return {name: points for name, points in zip(COLOURS, (training, validation), strict=True) if len(points)}

    def _parts(self) -> Iterator[str]:
        curves = self.curves()
        losses = np.concatenate([points[:, 1] for points in curves.values()] or [np.ones(1)])
        low, high = float(losses.min()), float(losses.max())
        is_logarithmic = 0 < LOGARITHMIC_FROM * low < high
        if is_logarithmic:
            first, last = math.floor(math.log10(low)), math.ceil(math.log10(high))
            stride = math.ceil((last - first) / 8)
            y_ticks = [10.0**power for power in range(first, last + stride, stride)]
        else:
            y_ticks = round_ticks(high if high > 0 else 1)
        steps = round_ticks(max(len(self.training), 6))

        def x_of(step: float) -> float:
            return LEFT + (RIGHT - LEFT) * step / steps[-1]

        def y_of(loss: float) -> float:
            value, bottom, top = map(math.log if is_logarithmic else float, (max(loss, 0), y_ticks[0], y_ticks[-1]))
            return BOTTOM - (BOTTOM - TOP) * (value - bottom) / (top - bottom)

        def text(x: float, y: float, words: str, anchor: str, colour: str = "#1f2328") -> str:
            return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" fill="{colour}">{escape(words)}</text>'

        for tick in y_ticks:
            yield f'<path d="M{LEFT} {y_of(tick):.1f}H{RIGHT}" stroke="#d8dde3"/>'
            yield text(LEFT - 8, y_of(tick) + 4, f"{tick:g}", "end")
        for step in steps:
            yield f'<path d="M{x_of(step):.1f} {TOP}V{BOTTOM}" stroke="#d8dde3"/>'
            yield text(x_of(step), BOTTOM + 20, f"{step:,.0f}", "middle")
        for i, (name, points) in enumerate(curves.items()):
            coordinates = [f"{x_of(step):.1f},{y_of(loss):.1f}" for step, loss in points]
            line = f'fill="none" stroke="{COLOURS[name]}" stroke-width="{1.5 if coordinates[1:] else 6}"'
            yield f'<polyline points="{" ".join(coordinates if coordinates[1:] else coordinates * 2)}" {line}/>'
            yield text(RIGHT - 80 * (len(curves) - 1 - i), TOP - 14, name, "end", COLOURS[name])
        yield text(LEFT, TOP - 14, self.title + ", on a logarithmic scale" * is_logarithmic, "start")
        first_non_finite = next((step for step, loss in enumerate(self.training, 1) if not math.isfinite(loss)), None)
        x_label = f"step; not finite at step {first_non_finite}" if first_non_finite else "step"
        yield text((LEFT + RIGHT) / 2, BOTTOM + 42, x_label, "middle")

    def svg(self) -> str:
        size = f'width="{WIDTH}" height="{HEIGHT}"'
        style = 'font-family="Helvetica, Arial, \'DejaVu Sans\', sans-serif" font-size="13" stroke-linecap="round"'
        head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}><rect {size} fill="#ffffff"/>'
        return "\n".join([head, *self._parts(), "</svg>"])
