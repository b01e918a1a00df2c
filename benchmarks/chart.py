"""Draws the wide benchmark's speed-ups as an SVG. It has no background, and suits both light and dark pages."""

import math
from html import escape
from typing import Any

from .wide import HELD_OUT, SIZES, TASKS

GREY, COLOURS = "#757d86", ("#79b8ff", "#2f6fe0")  # one for each size
LEFT, PANEL, LABEL, TOP, ROW, BAR = 180, 300, 50, 84, 32, 12
HEADINGS = {"train": "a training step", "infer": "inference on one sample"}


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(words)}</text>'


def draw(cases: dict[str, dict[str, Any]], caption: str) -> str:
    """Each task gets a panel, with a bar for each size of each family. A dashed line marks the peer's speed."""
    ratios = {tuple(case.split("/")): row["ratio"]["median"] for case, row in cases.items()}
    families = list(dict.fromkeys(family for family, _, _ in ratios))
    unit, height = (PANEL - LABEL) / math.ceil(max(1, *ratios.values())), TOP + ROW * len(families)
    title, bold = "Speed relative to the fastest of PyTorch and ONNX Runtime (longer is faster)", 'font-weight="bold"'
    parts = [f"<title>{title}</title>", text(0, 16, title, f'font-size="15" {bold}'), text(0, 36, caption)]
    for i, size in enumerate(SIZES):
        parts.append(text(60 * i, TOP - 18, f"■ {size}", f'fill="{COLOURS[i]}"'))
    for i, family in enumerate(families):
        name = f"{family} (held out)" if family in HELD_OUT else family
        parts.append(text(LEFT - 10, TOP + ROW * i + BAR + 5, name, 'text-anchor="end"'))
    for (family, size, task), ratio in ratios.items():
        x, i = LEFT + PANEL * TASKS.index(task), SIZES.index(size)
        y = TOP + ROW * families.index(family) + (BAR + 1) * i
        parts.append(f'<rect x="{x}" y="{y}" width="{unit * ratio:.1f}" height="{BAR}" fill="{COLOURS[i]}"/>')
        parts.append(text(x + unit * max(ratio, 1) + 5, y + BAR - 2, f"{ratio:.2f}x", 'font-size="11"'))
    for i, task in enumerate(TASKS):
        x = LEFT + PANEL * i
        parts.append(text(x, TOP - 18, HEADINGS[task], bold))
        parts.append(f'<path d="M{x + unit:.1f} {TOP - 6}V{height}" stroke="{GREY}" stroke-dasharray="3"/>')
    width = LEFT + PANEL * len(TASKS)
    size = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
    style = f'font-family="system-ui, Helvetica, Arial, sans-serif" font-size="13" fill="{GREY}"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" role="img" {size} {style}>', *parts, "</svg>\n"])
