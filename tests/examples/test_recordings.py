"""The activity example's CSV files, as people save them."""

import re
import sys

import pytest

from pympsnn.examples._activity import recordings
from pympsnn.examples._activity.recordings import ColumnNames
from pympsnn.examples._activity.table import CsvFormat
from pympsnn.examples._common.cli import InputError

pytest.importorskip("pandas")

PLAIN = """\
recording,time,x,pressure,label
r1,0,-0.5,1013.25,walking
r2,0,1.125,998,café
r1,1,2e-3,1001.5,café
r2,1,0,999,walking
"""
SEMICOLONS = PLAIN.replace(",", ";")
HEADER, *ROWS = PLAIN.splitlines(keepends=True)


def read(folder, content, like=None, **options):
    path = folder / "data.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    names = ColumnNames(*(options.pop(name, None) for name in ColumnNames._fields))
    return recordings.read(path, CsvFormat(**options), names, like)


def assert_is_plain(data):
    assert ([name.lower() for name in data.sensors], data.classes) == (["x", "pressure"], ["café", "walking"])
    found = [(readings.tolist(), labels.tolist()) for readings, labels in data.recordings]
    assert found == [([[-0.5, 1013.25], [0.002, 1001.5]], [1, 0]), ([[1.125, 998], [0, 999]], [0, 1])]


SAME = {
    "plain": PLAIN,
    "semicolons": SEMICOLONS,
    "tabs": PLAIN.replace(",", "\t"),
    "spaces": PLAIN.replace(",", "   "),
    "space_after_comma": PLAIN.replace(",", ", "),
    "quotes": re.sub(r"[^,\n]+", r'"\g<0>"', PLAIN),
    "byte_order_mark": PLAIN.encode("utf-8-sig"),
    "windows_line_ends": PLAIN.replace("\n", "\r\n"),
    "old_line_ends": PLAIN.replace("\n", "\r"),
    "blank_rows": "\n" + PLAIN.replace("\n", "\n \n,,,,\n"),
    "comments": "# " + PLAIN + "# the end\n",
    "hash_in_names": PLAIN.replace("r1", "#1").replace("r2", "#2"),
    "numbers_as_names": PLAIN.replace("r1", "1").replace("r2", "-1"),
    "joined_files": HEADER + ROWS[0] + "\ufeff" + HEADER + "".join(ROWS[1:]),
    "letter_case": HEADER.upper() + "".join(ROWS[:3]) + ROWS[3].upper(),
    "other_names": PLAIN.replace("recording", "Session ID").replace("label", "Activity").replace("time", "Time (s)"),
    "accents": PLAIN.replace("é", "e\u0301", 1),
    "trailing_separators": PLAIN.replace("\n", ",\n"),
    "row_numbers": "," + HEADER + "".join(f"{i},{row}" for i, row in enumerate(ROWS)),
    "remarks": PLAIN.replace("label", "label,remarks").replace("walking", 'walking,"fine,\nI think"'),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_each_saved_form_reads_the_same(tmp_path, content):
    assert_is_plain(read(tmp_path, content))


NEEDS_AN_OPTION = {
    "bars": (PLAIN.replace(",", "|"), "separator", "|"),
    "decimal_commas": (SEMICOLONS.replace(".", ","), "decimal", "comma"),
    "quoted_decimal_commas": (re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', PLAIN), "decimal", "comma"),
    "utf_16": (PLAIN.encode("utf-16"), "encoding", "utf-16"),
    "utf_16_without_a_mark": (PLAIN.replace("é", "e\u0301").encode("utf-16-le"), "encoding", "utf-16-le"),
    "cp1252": (PLAIN.encode("cp1252"), "encoding", "cp1252"),
    "title": ('Readings of "Monday\n\n' + SEMICOLONS, "skip_rows", 1),
    "separator_line": ("sep=;\n" + SEMICOLONS, "skip_rows", 1),
    "leading_comments": ("# one\n# two\n" + PLAIN, "skip_rows", 2),
}


@pytest.mark.parametrize(("content", "option", "value"), NEEDS_AN_OPTION.values(), ids=NEEDS_AN_OPTION)
def test_the_message_names_the_option_that_reads_the_file(tmp_path, content, option, value):
    with pytest.raises(InputError, match=f"--{option.replace('_', '-')}"):
        read(tmp_path, content)
    assert_is_plain(read(tmp_path, content, **{option: value}))


WRONG = [
    (PLAIN.replace("1.125", ""), "row 3, column 3 (x): '' is a missing value"),
    ("\n\n" + PLAIN.replace("1.125", "NaN"), "row 5, column 3 (x): 'NaN' is a missing value"),
    (PLAIN.replace(",walking", ""), "row 2, column 5 (label): '' is a missing value"),
    (PLAIN.replace("r2", ""), "row 3, column 1 (recording): '' is a missing value"),
    (PLAIN.replace("998", "998 hPa"), "row 3, column 4 (pressure): '998 hPa' is not a number"),
    (PLAIN.replace("-0", "\N{MINUS SIGN}0"), "row 2, column 3 (x): '\N{MINUS SIGN}0.5' is not a number"),
    (PLAIN.replace("998", "inf"), "row 3, column 4 (pressure): 'inf' is too large"),
    (PLAIN.replace("998", "1e200"), "row 3, column 4 (pressure): '1e200' is too large"),
    (PLAIN.replace("998", '"1,998"'), "row 3, column 4 (pressure): '1,998' is not a number with a decimal point"),
    ("recording;x;label\na;998;b\na;1.125;b\n", "row 3, column 2 (x): '1.125' may be thousands or a fraction"),
    (PLAIN.replace(".", ","), "Expected 5 fields in line 2, saw 7"),
    (PLAIN.replace("walking", '"walking', 1), "check the quotes"),
    (PLAIN.replace("walking", "café.", 1), "row 3, column 5 (label): 'café' may or may not mean 'café.'"),
    (PLAIN.replace("r1,1", "\uff521,1"), "row 4, column 1 (recording): '\uff521' may or may not mean 'r1'"),
    (
        PLAIN.replace("walking", "wakling", 1),
        "row 2, column 5 (label): 'wakling' labels only this one row",
    ),
    (PLAIN.replace("r1,1", "r1\u200b,1"), r"row 4, column 1 (recording): 'r1\u200b' may or may not mean 'r1'"),
    (PLAIN.replace("r1,1", "r1,-1"), "row 4, column 2 (time): '-1' is earlier than the recording's previous row"),
    (PLAIN.replace("pressure", "X"), "row 1, column 4 (X): column 3 is named x too; rename one"),
    (PLAIN.replace("time", "class"), "row 1, column 5 (label): column 2 is named class too; choose with --label"),
    (PLAIN.replace("label", "kind"), "row 1: no column is named label or activity or class, among ['recording', "),
    ("".join(ROWS), "row 1: no column is named recording"),
    ("recording,time,label\na,1,b\n", "row 1: found no sensor columns"),
    (HEADER, "has nothing below its header"),
    (" \n", "is empty"),
]


@pytest.mark.parametrize(("content", "cause"), WRONG, ids=[cause for _, cause in WRONG])
def test_what_is_missing_or_ambiguous_is_named(tmp_path, content, cause):
    with pytest.raises(InputError, match=f"data.csv.*{re.escape(cause)}"):
        read(tmp_path, content)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"decimal": "comma"}, "'-0.5' is not a number with a decimal comma"),
        ({"skip_rows": 50}, "is not a table"),
        ({"separator": "(("}, "is not a table"),
        ({"sensors": ["x", "label"]}, "this column holds the label"),
    ],
)
def test_a_wrong_option_is_refused(tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, SEMICOLONS, **options)


def test_options_name_the_columns(tmp_path):
    content = "Träger;t;y;Art\n" + "a;1.125;7;b\n" * 2
    data = read(tmp_path, content, recording="träger", label="ART", sensors=["t"], decimal="point")
    assert (data.recordings[0].readings.tolist(), data.ignored) == ([[1.125]] * 2, ["y"])


def test_a_test_file_is_read_by_the_training_files_names(tmp_path):
    like = read(tmp_path, PLAIN)
    ((readings, labels),) = read(tmp_path, "Label;Pressure;y;X;Recording\nWALKING;1;2;3;a\n", like).recordings
    assert (readings.tolist(), labels.tolist()) == ([[3, 1]], [1])
    with pytest.raises(InputError, match=r"row 2, column 5 \(label\): 'running' is not among .* labels: café, walking"):
        read(tmp_path, PLAIN.replace("walking", "running"), like)
    with pytest.raises(InputError, match="row 1: no column is named x"):
        read(tmp_path, PLAIN.replace("x", "y"), like)


def test_missing_pandas_is_named_with_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(InputError, match=r"pandas is missing; run: .* -m pip install .*\[activity\]"):
        read(tmp_path, PLAIN)
