"""Reads a CSV file with pandas. A bad cell is reported with its row and column, counted as in a spreadsheet."""

import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pympsnn.examples._common.cli import InputError, require
from pympsnn.examples._common.text import read_text

MISSING = ["", "na", "n/a", "#n/a", "nan", "?", "-"]
# Two names that differ only in this are probably one name, as "walking." and "walking" are. "-1" and "1" are two.
SPELLING = r"[-_ .,;:!*'`\0\u200b](?!\d)|\.0+$"
INTEGER = r"[-+]?(?:\d+|[1-9]\d{0,2}\.\d{3})"  # perhaps with a point between thousands


class CsvFormat(NamedTuple):
    """The command's options of the same names."""

    encoding: str | None = None
    separator: str | None = None
    skip_rows: int | None = None
    decimal: str | None = None


def column_key(name: str) -> str:
    """Column names match whatever their letter case, and whether spaces or underscores join their words."""
    return "_".join(name.casefold().lstrip("#").replace("_", " ").split())


class Table:
    """`cells` is a DataFrame of strings. Its index holds the file's row numbers, and its columns count from 0."""

    def __init__(self, path: Path, format: CsvFormat) -> None:
        require("activity", "pandas")
        import pandas

        if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
            raise InputError(f"{path} is a spreadsheet; save it as CSV")
        self.path, self.decimal = path, format.decimal
        lines = read_text(path, format.encoding).split("\n")
        body = list(itertools.dropwhile(lambda line: not line.strip(), lines[format.skip_rows :]))
        self.header_row = len(lines) - len(body) + 1
        self.has_commas = "," in "".join(body[:1])
        text = "\n" * (self.header_row - 1) + "\n".join(body)  # the blank lines keep pandas' line numbers right
        try:
            cells = pandas.read_csv(
                io.StringIO(text),
                sep=format.separator or None,  # None lets pandas find the separator in the header
                engine="python",
                header=None,
                skiprows=self.header_row - 1,
                skip_blank_lines=False,
                skipinitialspace=True,
                dtype=str,
                keep_default_na=False,
            )
        except (ValueError, csv.Error, re.error) as error:
            raise InputError(
                f"{path} is not a table with its header in row {self.header_row} ({error}); skip any title with "
                "--skip-rows COUNT, name the separator with --separator, and check the quotes"
            ) from None
        cells = cells.fillna("").map(lambda cell: " ".join(cell.split()))
        cells.index += self.header_row
        self.names: list[str] = list(cells.iloc[0])
        self.keys = [column_key(name) for name in self.names]

        is_header = (cells == self.names).all(axis=1)  # concatenated files repeat the header
        is_blank_or_comment = (cells.iloc[:, 1:] == "").all(axis=1) & cells[0].str.match("#|$")
        self.cells = cells[~(is_header | is_blank_or_comment)]

    def error(self, row: int, column: int, problem: str) -> InputError:
        name = f" ({self.names[column]})" if self.names[column] else ""
        return InputError(f"{self.path}, row {row}, column {column + 1}{name}: {problem}")

    def refuse(self, column: int, is_bad: Any, problem: str) -> None:
        """Raise for the first cell of a column that the mask `is_bad` selects. `problem` follows the cell's text."""
        for row, cell in self.cells[column][is_bad].items():
            raise self.error(row, column, f"{cell[:40]!r} {problem}")

    def column(self, names: Sequence[str], option: str) -> int:
        """Find the one column that has any of these names."""
        found = [column for column, key in enumerate(self.keys) if key in map(column_key, names)]
        if not found:
            raise InputError(
                f"{self.path}, row {self.header_row}: no column is named {' or '.join(names)}, among "
                f"{str(self.names)[:200]}; name the column with {option}, skip any title with --skip-rows COUNT, "
                "or name the separator with --separator"
            )
        if len(found) > 1:
            first, second = found[:2]
            advice = "rename one" if self.keys[first] == self.keys[second] else f"choose with {option} NAME"
            raise self.error(self.header_row, second, f"column {first + 1} is named {self.names[first]} too; {advice}")
        return found[0]

    def _filled(self, column: int) -> Any:
        cells = self.cells[column]
        self.refuse(column, cells.str.casefold().isin(MISSING), "is a missing value; fill it in, or delete the row")
        return cells

    def categories(self, column: int) -> Any:
        """A column of names. Letter case does not matter: each name is returned as it was first written."""
        cells = self._filled(column)
        stems = cells.map(lambda cell: re.sub(SPELLING, "", unicodedata.normalize("NFKC", cell).casefold()))
        names = cells.groupby(stems).transform("first")
        is_unlike = names.str.casefold() != cells.str.casefold()
        for name in names[is_unlike]:
            self.refuse(column, is_unlike, f"may or may not mean {name!r}; spell them alike, or more differently")
        return names

    def has_numbers(self, column: int) -> bool:
        """Whether any cell starts like a number, so that a badly written sensor column is reported and not ignored."""
        return bool(self.cells[column].str.match(r"\W*\d").any())

    def parse_numbers(self, column: int) -> NDArray[np.float64]:
        """A column's values, with NaN for each cell that is not a number."""
        import pandas

        cells = self.cells[column]
        if self.decimal == "comma":  # pandas' own `thousands` option would read a stray 0.5 as 5
            cells = cells.str.translate(str.maketrans(",.", ".,"))
        return np.asarray(pandas.to_numeric(cells, errors="coerce"), np.float64)

    def numbers(self, columns: Sequence[int], advice: str) -> NDArray[np.float64]:
        """The values of these columns, as (rows, columns). Every cell must be a number."""
        mark, other = ("comma", "point") if self.decimal == "comma" else ("point", "comma")
        hint = f"use a plain minus and no units or thousands separators, give --decimal {other} for a decimal {other}"
        values = [self.parse_numbers(column) for column in columns]
        for column, numbers in zip(columns, values, strict=True):
            self._filled(column)
            self.refuse(column, np.isnan(numbers), f"is not a number with a decimal {mark}; {hint}, {advice}")
            self.refuse(column, np.abs(numbers) > 1e150, "is too large")  # the variance would overflow
        # Semicolons are usual in the countries that write 1125 as 1.125.
        if not (self.decimal or self.has_commas) and self.cells[columns].stack().str.fullmatch(INTEGER).all():
            for column in columns:
                problem = "may be thousands or a fraction; give --decimal point, or remove the thousands separators"
                self.refuse(column, self.cells[column].str.contains(".", regex=False), problem)
        return np.stack(values, axis=1)
