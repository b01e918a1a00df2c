"""Escaping labels, and formatting tables for terminals and notebooks."""

import html
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

_JOINERS = "\u200c\u200d"  # invisible, but Persian, Indic scripts and emoji need them
_MARKS_PER_COLUMN = 3


def _columns(character: str) -> int:
    if unicodedata.category(character) in ("Mn", "Me", "Cf"):
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1


def width(text: str) -> int:
    """The number of columns that the text takes in a monospaced font."""
    return len(text) if text.isascii() else sum(map(_columns, text))


def printable(text: str, columns: int) -> str:
    """Cut the text to one line of `columns`, escaping characters that break or reorder a line or that XML forbids."""
    characters, used = [], 0
    for character in text[: _MARKS_PER_COLUMN * columns]:
        is_plain = character.isprintable() or character in _JOINERS or unicodedata.category(character) == "Zs"
        characters.append(character if is_plain else ascii(character)[1:-1])
        used += width(characters[-1])
    if used <= columns and len(characters) == len(text):
        return "".join(characters)
    while used >= columns:
        used -= width(characters.pop())
    return "".join(characters) + "…"


def format_shape(shape: Iterable[int] | None) -> str:
    return "" if shape is None else "x".join(map(str, shape))


class Table(NamedTuple):
    """The cells and notes must already be printable()."""

    headings: Sequence[str]
    alignments: str  # "<" or ">" for each column
    rows: Sequence[Sequence[str]]
    notes: Sequence[str]

    def _filled(self) -> tuple[list[str], list[list[str]]]:
        """Return the alignments and the rows, headings first, without the empty columns."""
        kept = [i for i in range(len(self.alignments)) if any(row[i] for row in self.rows)]
        return [self.alignments[i] for i in kept], [[row[i] for i in kept] for row in (self.headings, *self.rows)]

    def text(self) -> str:
        alignments, rows = self._filled()
        widths = [max(map(width, column)) for column in zip(*rows, strict=True)]

        def padded(cell: str, alignment: str, columns: int) -> str:
            return f"{cell:{alignment}{columns + len(cell) - width(cell)}}"

        return "\n".join([*("  ".join(map(padded, row, alignments, widths)).rstrip() for row in rows), *self.notes])

    def html(self) -> str:
        alignments, (headings, *rows) = self._filled()

        def line(tag: str, cells: Sequence[str]) -> str:
            styles = (f"text-align:{'left' if alignment == '<' else 'right'}" for alignment in alignments)
            parts = (
                f'<{tag} style="{style}"><bdi>{html.escape(cell)}</bdi></{tag}>'
                for cell, style in zip(cells, styles, strict=True)
            )
            return f"<tr>{''.join(parts)}</tr>"

        body = "\n".join(line("td", row) for row in rows)
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self.notes)
        return no_mathjax(f"<table><thead>{line('th', headings)}</thead><tbody>{body}</tbody></table>{notes}")


def no_mathjax(markup: str) -> str:
    """Wrap HTML so that a notebook does not typeset the text between two dollar signs as a formula."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{markup}</div>'


class Tabular:
    """A report that shows as a table."""

    def _table(self) -> Table:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()
