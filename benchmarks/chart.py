"""Draws each workload's speed-up as an SVG. The chart has no background, and suits both light and dark pages."""

import math
from html import escape
from typing import Any

from .timing import format_number

GREY, BLUE = "#757d86", "#2f81f7"
WIDTH, LEFT, RIGHT, TOP, ROW, BAR = 760, 130, 190, 56, 44, 15


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(words)}</text>'


def draw(workloads: dict[str, dict[str, Any]], caption: str) -> str:
    """Each workload gets a bar for pympsnn and one for the peer. A bar's length is the speed relative to the peer."""
    unit = (WIDTH - LEFT - RIGHT) / math.ceil(max(1, *(row["ratio"]["median"] for row in workloads.values())))
    title, height = "Speed beside the peer (longer is faster)", TOP + ROW * len(workloads)
    parts = [f"<title>{title}</title>", text(0, 16, title, 'font-size="15" font-weight="bold"'), text(0, 36, caption)]
    for index, (name, row) in enumerate(workloads.items()):
        top, ratio = TOP + ROW * index, row["ratio"]["median"]
        parts.append(text(LEFT - 10, top + BAR + 5, name, 'text-anchor="end" font-weight="bold"'))
        bars = [
            (top, ratio, BLUE, f"pympsnn, {format_number(row['ours_ms']['median'])} ms: {ratio:.2f}x"),
            (top + BAR + 2, 1, GREY, f"{row['peer']}, {format_number(row['theirs_ms']['median'])} ms"),
        ]
        for y, speed, colour, label in bars:
            parts.append(f'<rect x="{LEFT}" y="{y}" width="{unit * speed:.1f}" height="{BAR}" fill="{colour}"/>')
            parts.append(text(LEFT + unit * speed + 6, y + BAR - 3, label, f'fill="{colour}"'))
    size = f'width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}"'
    style = f'font-family="system-ui, Helvetica, Arial, sans-serif" font-size="13" fill="{GREY}"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" role="img" {size} {style}>', *parts, "</svg>\n"])
