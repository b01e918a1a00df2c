"""Drawing a graph as SVG. The SVG has no style sheet and no ids, so several drawings can share a page."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path

from .._ffi.arguments import boolean, wrong_type
from .._ffi.library import lib
from .._graph.graph import MPSNNGraph
from ..errors import MPSValueError
from ._ir import GraphIR, Op
from ._layout import BOX_HEIGHT, Arrow, Box, is_backward_side, lay_out
from ._shapes import ImageInfo, SourceOrShape, infer_shapes
from ._summary import Row, summarize
from ._text import format_shape, no_mathjax, printable, width

_FONT = "ui-monospace, Menlo, Consolas, 'DejaVu Sans Mono', monospace"
_SIZE, _SMALL_SIZE = 12, 11
_ADVANCE = 0.61  # a character's width relative to the font size, in the widest of those fonts
_MARGIN, _LINE = 8, 16
_LABEL_COLUMNS, _TOOLTIP_COLUMNS = 28, 400
_INK, _FAINT, _BACKWARD = "#1f2328", "#4d5660", "#b4401c"
_FORMATS = {"FLOAT16": "f16", "FLOAT32": "f32", "UNORM8": "u8", "UNORM16": "u16"}
_FILLS = {
    lib.MPSNN_FAMILY_CONVOLUTION: "#d5e6fb",
    lib.MPSNN_FAMILY_NORMALIZATION: "#d9f1dc",
    lib.MPSNN_FAMILY_LOCAL_NORMALIZATION: "#d9f1dc",
    lib.MPSNN_FAMILY_POOLING: "#e8defa",
    lib.MPSNN_FAMILY_REDUCTION: "#e8defa",
    lib.MPSNN_FAMILY_ARITHMETIC: "#fdf0c4",
    lib.MPSNN_FAMILY_CONCATENATION: "#fdf0c4",
    lib.MPSNN_FAMILY_LOSS: "#fbdcd5",
    lib.MPSNN_FAMILY_YOLO_LOSS: "#fbdcd5",
    lib.MPSNN_FAMILY_FORWARD_LOSS: "#fbdcd5",
}


@dataclass(frozen=True, repr=False)
class Picture:
    """The result of picture(). A notebook shows it inline."""

    svg: str

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the drawing to a file, whose name must end in .svg."""
        if not isinstance(path, str | os.PathLike):
            raise wrong_type("Picture.save", "path", path, "a file's name")
        if Path(path).suffix.lower() != ".svg":
            raise MPSValueError(f"Picture.save: path is {os.fspath(path)!r}; it must end in .svg")
        Path(path).write_text(self.svg, encoding="utf-8")

    def _repr_svg_(self) -> str:
        return self.svg

    def __repr__(self) -> str:
        return f"<Picture of {self.svg.count('<title>')} nodes; save(path) writes its SVG>"


def _text(x: float, y: float, text: str, attributes: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {attributes}>{escape(text)}</text>' if text else ""


class _Caption:
    """The text in the four corners of a node's box."""

    def __init__(self, row: Row) -> None:
        self.name = f"{row.number} {row.kind}"
        self.label = printable(row.label or "", _LABEL_COLUMNS)
        self.settings = row.settings
        self.result = f"{format_shape(row.shape)} {_FORMATS[row.format.name] if row.format else ''}".strip()
        count = f"{row.parameters:,} parameters" if row.parameters else ""
        self.tooltip = ", ".join(filter(None, [self.name, printable(row.label or "", _TOOLTIP_COLUMNS), count]))
        upper = (width(self.name) + width(self.label) + 2) * _SIZE
        lower = (width(self.settings) + width(self.result) + 2) * _SMALL_SIZE
        self.width = 2 * math.ceil(_MARGIN + _ADVANCE * max(upper, lower) / 2)

    def draw(self, op: Op, box: Box, *, is_result: bool) -> str:
        line = f'stroke="{_BACKWARD if is_backward_side(op) else _FAINT}" stroke-width="{2.5 if is_result else 1}"'
        fill = "#ffffff" if op.is_input else _FILLS.get(op.family, "#eef0f2")
        small = f'font-size="{_SMALL_SIZE}" fill="{_FAINT}"'
        # The label gets its own viewport, which clips it if its script's font is wider than estimated.
        start, right = _MARGIN + _ADVANCE * _SIZE * (width(self.name) + 1), box.width - _MARGIN
        label = _text(right - start, 15, self.label, 'text-anchor="end"')
        return "".join(
            [
                f'<g transform="translate({box.x:.1f} {box.y:.1f})"><title>{escape(self.tooltip)}</title>',
                f'<rect width="{box.width:.1f}" height="{BOX_HEIGHT}" rx="{14 if op.is_input else 4}"',
                f' fill="{fill}" {line}/>',
                _text(_MARGIN, 15, self.name, 'font-weight="bold"'),
                label and f'<svg x="{start:.1f}" width="{box.width - start:.1f}" height="20">{label}</svg>',
                _text(_MARGIN, 30, self.settings, small),
                _text(right, 30, self.result, f'{small} text-anchor="end"'),
                "</g>",
            ]
        )


def _arrow(arrow: Arrow) -> str:
    colour = _BACKWARD if arrow.source.is_backward else _FAINT
    (_, before), (x, y) = arrow.points[-2:]
    base = y - math.copysign(7, y - before)
    points = " ".join(f"{x:.1f},{y:.1f}" for x, y in [*arrow.points[:-1], (x, base)])
    return (
        f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="1.4" stroke-linejoin="round"/>'
        f'<polygon points="{x:.1f},{y:.1f} {x - 4:.1f},{base:.1f} {x + 4:.1f},{base:.1f}" fill="{colour}"/>'
    )


def _forward_links(boxes: Mapping[Op, Box]) -> Iterator[str]:
    """Yield a dotted line from each gradient node to the forward node beside it."""
    for op, box in boxes.items():
        if op.is_gradient and op.forward and (other := boxes[op.forward]).y == box.y:
            path = f"M{other.x + other.width:.1f} {box.y + BOX_HEIGHT / 2:.1f}H{box.x:.1f}"
            yield f'<path d="{path}" stroke="#aab2bb" stroke-dasharray="2 4"/>'


def draw(ir: GraphIR, infos: Mapping[Op, ImageInfo], *, backward: bool) -> Picture:
    summary, results = summarize(ir, infos), set(ir.results)
    ops = [op for op in ir.ops if backward or not is_backward_side(op)]
    captions = {op: _Caption(summary.rows[op.number]) for op in ops}
    layout = lay_out(ops, {op: caption.width for op, caption in captions.items()})
    left, notes = min(box.x for box in layout.boxes.values()), summary._totals()
    parts = [_text(left, 4, "forward", f'fill="{_FAINT}" font-weight="bold"')]
    if lefts := [box.x for op, box in layout.boxes.items() if is_backward_side(op)]:
        parts.append(_text(min(lefts), 4, "backward", f'fill="{_BACKWARD}" font-weight="bold"'))
    parts += [*_forward_links(layout.boxes), *map(_arrow, layout.arrows)]
    parts += [captions[op].draw(op, box, is_result=op in results) for op, box in layout.boxes.items()]
    parts += [_text(left, layout.height + _LINE * (i + 0.5), note, f'fill="{_FAINT}"') for i, note in enumerate(notes)]
    across = math.ceil(max(layout.width, 2 * left + _ADVANCE * _SIZE * max(map(width, notes))))
    down = math.ceil(layout.height) + _LINE * (len(notes) + 2)
    size = f'width="{across}" height="{down}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 {-_LINE} {across} {down}"'
        f' font-family="{_FONT}" font-size="{_SIZE}" fill="{_INK}"><rect y="{-_LINE}" {size} fill="#ffffff"/>'
    )
    return Picture("\n".join([head, *parts, "</svg>"]))


def picture(
    graph: MPSNNGraph, source_images: Sequence[SourceOrShape] | None = None, *, backward: bool = True
) -> Picture:
    """Draw the forward pass and, unless `backward` is False, any backward pass beside it.

    `source_images` adds the shapes, as in summary().
    """
    ir = GraphIR("debug.picture", graph)
    return draw(ir, infer_shapes(ir, source_images), backward=boolean(ir.where, "backward", backward))


def picture_with_summary(graph: MPSNNGraph) -> str:
    """The HTML that a notebook shows for a graph: the picture, below a collapsed summary."""
    ir = GraphIR("MPSNNGraph", graph)
    table, drawing = summarize(ir, {})._repr_html_(), draw(ir, {}, backward=True).svg
    return no_mathjax(f'<details><summary>summary</summary>{table}</details><div style="overflow:auto">{drawing}</div>')
