"""Reads a CSV file as people save it. What is missing or ambiguous gets a message with its row and column."""

import csv
import io
import itertools
import math
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pympsnn.examples._char_rnn.text import decoded
from pympsnn.examples._common.cli import InputError

SEPARATORS = ",;\t| "
MAX_HEADER_ROW = 100
MISSING = {"", "na", "n/a", "#n/a", "nan", "?", "-"}
MARKS = {"point": ".", "comma": ","}
# By decimal mark. Groups of three digits may be parted by the other mark, an apostrophe or a space.
NUMBERS = {
    mark: re.compile(
        rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{other}' ]\d{{3}})+)(?:\{mark}\d*)?|\{mark}\d+)(?:[eE][-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1b\x7f\xad\u200b\u200e\u200f\u2060\ufeff]")
# What two spellings of one name may differ in: markup, punctuation at the ends, a joint between words, or ".0".
DRESSING = re.compile(r"</?\w+>|&nbsp;|^[*_'`]+|[*_'`,;:!]+$|\.0*$|(?<=[^\W\d])[-_ ]")
PLAIN_SIGNS = str.maketrans("\N{MINUS SIGN}\N{EN DASH}\N{RIGHT SINGLE QUOTATION MARK}", "--'")
TO_PYTHON = {".": str.maketrans("", "", ",' "), ",": str.maketrans(",", ".", ".' ")}


def tidy(cell: str) -> str:
    """With plain single spaces, and without what cannot be seen."""
    return " ".join(INVISIBLE.sub("", cell).split())


def key(name: str) -> str:
    """The same for the spellings of one column's name."""
    return re.sub(r"[ _]+", "_", tidy(name).casefold().lstrip("# "))


class Table:
    """The rows below the header, which is the first row with a name for each of `roles`. Blank rows are left out."""

    def __init__(self, path: Path, roles: Mapping[str, Sequence[str]], encoding: str | None = None) -> None:
        if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
            raise InputError(f"{path} is a spreadsheet; save it as CSV")
        self.path, text = path, decoded(path, encoding)
        self.separator, self.header_row, self.names = self._find_header(text, roles)
        self.keys = [key(name) for name in self.names]
        self.roles = {role: self.column(names, f"--{role}") for role, names in roles.items()}
        self.rows: list[tuple[int, list[str]]] = []
        width, folded = len(self.names), [name.casefold() for name in self.names]
        for row, cells in self._read(text, self.separator, self.header_row - 1):
            is_comment = len(cells) == 1 and cells[0].startswith("#")
            if not cells or is_comment or [cell.casefold() for cell in cells] == folded:  # joined files repeat it
                continue
            if len(cells) > width:
                advice = "; put quotes round numbers with decimal commas" if self.separator == "," else ""
                raise self.error(row, width, f"{cells[-1]!r} lies beyond the header's {width} columns{advice}")
            self.rows.append((row, cells + [""] * (width - len(cells))))
        if not self.rows:
            raise InputError(f"{path} has nothing below its header in row {self.header_row}")

    def _read(self, text: str, separator: str, skipped: int) -> Iterator[tuple[int, list[str]]]:
        """Each row's first line, and its cells up to the last that holds anything."""
        lines = itertools.islice(io.StringIO(text), skipped, None)
        reader, row = csv.reader(lines, delimiter=separator, skipinitialspace=True), skipped + 1
        try:
            for raw in reader:
                if any(cell.count("\n") and cell.count(separator) > 1 for cell in raw):
                    raise csv.Error("it swallows the next rows")
                yield row, _trimmed(raw)
                row = skipped + reader.line_num + 1
        except csv.Error as error:
            raise InputError(f"{self.path}, row {row}: a quote is not closed ({error})") from None

    def _find_header(self, text: str, roles: Mapping[str, Sequence[str]]) -> tuple[str, int, list[str]]:
        def lacking(cells: list[str]) -> list[str]:
            keys = set(map(key, cells))
            return [role for role, names in roles.items() if keys.isdisjoint(map(key, names))]

        tries = [
            (separator, row, _trimmed(next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True))))
            for row, line in enumerate(text.split("\n", MAX_HEADER_ROW)[:MAX_HEADER_ROW], 1)
            for separator in SEPARATORS
        ]
        # A title may have the same words, so spaces part the columns only where nothing else does.
        best = min(tries, key=lambda it: (len(lacking(it[2])), it[0] == " ", len(it[2]) < 2, it[1], -len(it[2])))
        _, row, cells = best
        if missing := lacking(cells):
            role, found = missing[0], ", ".join(cells[:12])[:200]
            raise InputError(
                f"{self.path}, row {row}: no column is named {' or '.join(roles[role])}, among {found}; "
                f"the file needs a header, and --{role} NAME says which column holds the {role}"
            )
        return best

    def error(self, row: int, column: int, trouble: str) -> InputError:
        return InputError(f"{self.path}, {self._place(row, column)}: {trouble}")

    def _place(self, row: int, column: int) -> str:
        name = self.names[column] if column < len(self.names) else ""
        return f"row {row}, column {column + 1}" + (f" ({name})" if name else "")

    def column(self, names: Sequence[str], option: str) -> int:
        """The only one with any of these names."""
        found = [column for column, name in enumerate(self.keys) if name in map(key, names)]
        if not found:
            raise InputError(
                f"{self.path}, row {self.header_row}: no column is named {names[0]}, among {', '.join(self.names)}"
            )
        if found[1:]:
            first, second = found[:2]
            advice = "rename one" if self.keys[first] == self.keys[second] else f"choose with {option} NAME"
            raise self.error(self.header_row, second, f"column {first + 1} is named {self.names[first]} too; {advice}")
        return found[0]

    def _words(self, column: int) -> list[str]:
        """A column in which nothing is missing."""
        for row, cells in self.rows:
            if cells[column].casefold() in MISSING:
                found = f" (it says {cells[column]!r})" if cells[column] else ""
                raise self.error(row, column, f"the value is missing{found}; fill it in, or delete the row")
        return [cells[column] for _, cells in self.rows]

    def categories(self, column: int) -> list[str]:
        """A column of names, each in the letter case in which it first came."""
        firsts: dict[str, tuple[int, str]] = {}
        names = []
        for (row, _), word in zip(self.rows, self._words(column), strict=True):
            bare = DRESSING.sub("", unicodedata.normalize("NFKC", word).casefold())
            first_row, name = firsts.setdefault(bare, (row, word))
            if name.casefold() != word.casefold():
                advice = "spell them alike, or more differently"
                raise self.error(row, column, f"{word!r} may or may not be the {name!r} of row {first_row}; {advice}")
            names.append(name)
        return names

    def has_numbers(self, column: int) -> bool:
        return any(re.match(r"\W*\d", cells[column]) for _, cells in self.rows)

    def numbers(self, columns: Sequence[int], decimal: str | None, advice: str = "") -> NDArray[np.float64]:
        """As (rows, columns). Without a name from MARKS, the cells must show which is their decimal mark."""
        texts = [[word.translate(PLAIN_SIGNS) for word in self._words(column)] for column in columns]
        cells = [
            (row, column, text)
            for (row, _), row_texts in zip(self.rows, zip(*texts, strict=True), strict=True)
            for column, text in zip(columns, row_texts, strict=True)
        ]
        mark = MARKS[decimal] if decimal else self._decimal_mark(cells)
        values = []
        for row, column, text in cells:
            if not NUMBERS[mark].fullmatch(text):
                if any(pattern.fullmatch(text) for pattern in NUMBERS.values()):
                    raise self.error(row, column, f"{text!r} does not have the decimal {decimal} of --decimal")
                raise self.error(row, column, f"{text[:40]!r} is no number{advice}")
            values.append(float(text.translate(TO_PYTHON[mark])))
            if not math.isfinite(values[-1] * values[-1]):
                raise self.error(row, column, f"{text[:40]!r} is too large")
        return np.reshape(values, (len(self.rows), len(columns)))

    def _decimal_mark(self, cells: list[tuple[int, int, str]]) -> str:
        # For each mark, the first cell where only it can be the decimal one, and the first where it may part thousands.
        proofs: dict[str, tuple[int, int, str]] = {}
        doubts: dict[str, tuple[int, int, str]] = {}
        for cell in cells:
            text = cell[2]
            for mark, other in (".,", ",."):
                if mark not in proofs and mark in text and NUMBERS[mark].fullmatch(text):
                    (doubts if NUMBERS[other].fullmatch(text) else proofs).setdefault(mark, cell)
        if len(proofs) == 2:
            (*first, other_text), (row, column, text) = sorted(proofs.values())
            clash = f"{other_text!r} in {self._place(*first)}"
            raise self.error(row, column, f"{text!r} has another decimal mark than {clash}; use one of them throughout")
        mark = next(iter(proofs), "." if self.separator == "," else "")
        for row, column, text in sorted(cell for doubted, cell in doubts.items() if doubted != mark):
            advice = "say which mark is the decimal one, with --decimal point or --decimal comma"
            raise self.error(row, column, f"{text!r} may be thousands or a fraction; {advice}")
        return mark or "."


def _trimmed(raw: list[str]) -> list[str]:
    cells = [tidy(cell) for cell in raw]
    while cells and not cells[-1]:
        cells.pop()
    return cells
