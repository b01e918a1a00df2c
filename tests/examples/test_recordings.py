"""The activity example's CSV files, as people save them."""

import re

import pytest

from pympsnn.examples._activity import recordings
from pympsnn.examples._activity.recordings import CsvOptions
from pympsnn.examples._common.cli import InputError

PLAIN = """\
recording,time,x,pressure,label
r1,0,-0.5,1013.25,walking
r2,0,1.125,998,café
r1,1,2e-3,1001.5,café
"""
SEMICOLONS = PLAIN.replace(",", ";")
HEADER, *ROWS = PLAIN.splitlines(keepends=True)


def read(folder, content, like=None, **layout):
    path = folder / "data.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return recordings.read(path, CsvOptions(**layout), like)


SAME = {
    "plain": PLAIN,
    "semicolons": SEMICOLONS,
    "tabs": PLAIN.replace(",", "\t"),
    "bars": PLAIN.replace(",", " | "),
    "spaces": PLAIN.replace(",", "   "),
    "decimal_commas": SEMICOLONS.replace(".", ","),
    "quoted_decimal_commas": re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', PLAIN),
    "thousands": SEMICOLONS.replace(".", ",").replace("1013", "1.013").replace("1001", "1\N{NO-BREAK SPACE}001"),
    "typeset_minus": PLAIN.replace("-0", "\N{MINUS SIGN}0"),
    "byte_order_mark": PLAIN.encode("utf-8-sig"),
    "utf_16": PLAIN.replace("\n", "\r\n").encode("utf-16"),
    "old_line_ends": PLAIN.replace("\n", "\r"),
    "blank_rows": "\n" + PLAIN.replace("\n", "\n \n,,,,\n"),
    "title": "sep=;\nEach recording has a label\n" + SEMICOLONS,
    "comments": "# " + PLAIN + "# the end\n",
    "joined_files": HEADER + ROWS[0] + "\ufeff" + HEADER + ROWS[1] + ROWS[2],
    "letter_case": HEADER.upper() + ROWS[0] + ROWS[1] + ROWS[2].upper(),
    "other_names": PLAIN.replace("recording", "Session ID").replace("label", "Activity").replace("time", "Time (s)"),
    "accents": PLAIN.replace("é", "e\u0301", 1),
    "invisible": PLAIN.replace("café", "\x1b[32mcafé\x1b[0m\u200b\0", 1),
    "trailing_separators": PLAIN.replace("\n", ",\n"),
    "row_numbers": "," + HEADER + "".join(f"{i},{row}" for i, row in enumerate(ROWS)),
    "remarks": PLAIN.replace("label", "label,remarks").replace("walking", 'walking,"fine, I think"'),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_each_way_to_save_a_file_reads_the_same(tmp_path, content):
    data = read(tmp_path, content)
    assert ([name.lower() for name in data.sensors], data.classes) == (["x", "pressure"], ["café", "walking"])
    found = [(readings.tolist(), labels.tolist()) for readings, labels in data.recordings]
    assert found == [([[-0.5, 1013.25], [0.002, 1001.5]], [1, 0]), ([[1.125, 998]], [0])]


WRONG = [
    (PLAIN.replace("1.125", ""), "row 3, column 3 (x): the value is missing"),
    ("\n\n" + PLAIN.replace("1.125", "NaN"), "row 5, column 3 (x): the value is missing (it says 'NaN')"),
    (PLAIN.replace(",walking", ""), "row 2, column 5 (label): the value is missing"),
    (PLAIN.replace("r2", ""), "row 3, column 1 (recording): the value is missing"),
    (PLAIN.replace("998", "998 hPa"), "row 3, column 4 (pressure): '998 hPa' is no number"),
    (PLAIN.replace("998", "inf"), "row 3, column 4 (pressure): 'inf' is no number"),
    (PLAIN.replace("998", "1e200"), "row 3, column 4 (pressure): '1e200' is too large"),
    (PLAIN.replace("998", '"1,998"'), "row 3, column 4 (pressure): '1,998' may be thousands or a fraction"),
    ("recording;x;label\na;1.125;b\n", "row 2, column 2 (x): '1.125' may be thousands or a fraction"),
    (SEMICOLONS.replace("1001.5", "1001,5"), "row 4, column 4 (pressure): '1001,5' has another decimal mark than"),
    (PLAIN.replace(".", ","), "row 2, column 6: 'walking' lies beyond the header's 5 columns; put quotes"),
    (PLAIN.replace("walking", '"walking'), "row 2: a quote is not closed"),
    (PLAIN.replace("walking", "café."), "row 3, column 5 (label): 'café' may or may not be the 'café.' of row 2"),
    (PLAIN.replace("r1,1", "\uff521,1"), "row 4, column 1 (recording): '\uff521' may or may not be the 'r1' of row 2"),
    (PLAIN.replace("r1,1", "r1,-1"), "row 4, column 2 (time): the time is before that of row 2"),
    (PLAIN.replace("pressure", "X"), "row 1, column 4 (X): column 3 is named x too; rename one"),
    (PLAIN.replace("time", "class"), "row 1, column 5 (label): column 2 is named class too; choose with --label"),
    (PLAIN.replace("label", "kind"), "row 1: no column is named label or activity or class, among recording, time"),
    ("".join(ROWS), "row 1: no column is named recording"),
    ("recording,time,label\na,1,b\n", "row 1: no column is a sensor's"),
    (HEADER, "has nothing below its header"),
    (" \n", "is empty"),
    (PLAIN.encode("cp1252"), "--encoding cp1252"),
]


@pytest.mark.parametrize(("content", "cause"), WRONG, ids=[cause for _, cause in WRONG])
def test_what_is_missing_or_ambiguous_is_named(tmp_path, content, cause):
    with pytest.raises(InputError, match=f"data.csv.*{re.escape(cause)}"):
        read(tmp_path, content)


@pytest.mark.parametrize(("decimal", "value"), [("point", 1125), ("comma", 1.125)])
def test_options_settle_what_a_file_leaves_open(tmp_path, decimal, value):
    content = "Träger;t;y;Art\na;1,125;7;b\n".encode("cp1252")
    data = read(tmp_path, content, recording="träger", label="ART", sensors=["t"], decimal=decimal, encoding="cp1252")
    assert (data.recordings[0].readings.tolist(), data.ignored) == ([[value]], ["y"])


def test_the_labels_cannot_be_a_sensor(tmp_path):
    with pytest.raises(InputError, match="it holds the label"):
        read(tmp_path, "recording,x,label\na,1,2\n", sensors=["x", "label"])


def test_a_test_file_is_read_by_the_trainings_names(tmp_path):
    like = read(tmp_path, PLAIN)
    ((readings, labels),) = read(tmp_path, "Label;Pressure;y;X;Recording\nWALKING;1;2;3;a\n", like).recordings
    assert (readings.tolist(), labels.tolist()) == ([[3, 1]], [1])
    with pytest.raises(InputError, match=r"row 2, column 5 \(label\): 'running' is none of the training's café"):
        read(tmp_path, PLAIN.replace("walking", "running"), like)
    with pytest.raises(InputError, match="row 1: no column is named x"):
        read(tmp_path, PLAIN.replace("x", "y"), like)
