"""Labelled recordings of sensors: from a CSV file, or generated."""

import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pympsnn.examples._activity.table import Table
from pympsnn.examples._common.cli import InputError

RECORDING_NAMES = ("recording", "recording_id", "session", "session_id")
LABEL_NAMES = ("label", "activity", "class")
# Columns that count or name things. Taken for sensors, they would give the labels away. A unit may follow.
CLOCKS = re.compile(r"(t|time|timestamp|time_stamp|seconds|seconds_elapsed)(_?[(\[].*|_(s|ms|us|ns|sec))?")
COUNTERS = re.compile(r"|unnamed:_\d+|date|datetime|index|row|sample|step|frame|id|user|subject|participant|.*_id")
HOLD_OUT_EVERY = 5  # one recording in this many


class Recording(NamedTuple):
    readings: NDArray[np.float64]  # count, sensors
    labels: NDArray[np.int64]  # one for each reading


class Dataset(NamedTuple):
    recordings: list[Recording]
    sensors: list[str]
    classes: list[str]
    ignored: list[str]  # the other columns


class CsvOptions(NamedTuple):
    """What a file does not show by itself."""

    recording: str | None = None
    label: str | None = None
    sensors: list[str] | None = None
    decimal: str | None = None
    encoding: str | None = None


def _sensor_columns(table: Table, names: list[str] | None) -> list[int]:
    if names is None:
        names = [
            table.names[column]
            for column, key in enumerate(table.keys)
            if not (column in table.roles.values() or CLOCKS.fullmatch(key) or COUNTERS.fullmatch(key))
            and table.has_numbers(column)
        ]
    if not names:
        raise InputError(f"{table.path}, row {table.header_row}: no column is a sensor's; name them with --sensors")
    columns = [table.column([name], "--sensors") for name in names]
    for role, column in table.roles.items():
        if [*columns, *table.roles.values()].count(column) > 1:
            raise table.error(table.header_row, column, f"it holds the {role}, so it can be nothing else as well")
    return columns


def _check_order(table: Table, groups: list[list[int]], decimal: str | None) -> None:
    """The rows' order is taken for that in time, so a clock that is a number must agree."""
    for column in (column for column, key in enumerate(table.keys) if CLOCKS.fullmatch(key)):
        try:
            times = table.numbers([column], decimal)[:, 0]
        except InputError:
            continue
        for group in groups:
            for before in np.flatnonzero(np.diff(times[group]) < 0):
                earlier, later = (table.rows[i][0] for i in group[before : before + 2])
                advice = "sort each recording by time, and give each its own name"
                raise table.error(later, column, f"the time is before that of row {earlier}; {advice}")


def read(path: Path, layout: CsvOptions, like: Dataset | None = None) -> Dataset:
    """A row is one reading. Letter case never matters. A file `like` another has its sensors and classes."""
    roles = {
        "recording": [layout.recording] if layout.recording else RECORDING_NAMES,
        "label": [layout.label] if layout.label else LABEL_NAMES,
    }
    table = Table(path, roles, layout.encoding)
    columns = _sensor_columns(table, like.sensors if like else layout.sensors)
    advice = "; if this column is no sensor's, name those that are with --sensors"
    readings = table.numbers(columns, layout.decimal, advice)

    words = table.categories(table.roles["label"])
    classes = like.classes if like else sorted(set(words), key=str.casefold)
    numbers = {name.casefold(): number for number, name in enumerate(classes)}
    for (row, _), word in zip(table.rows, words, strict=True):
        if word.casefold() not in numbers:
            raise table.error(row, table.roles["label"], f"{word!r} is none of the training's {', '.join(classes)}")
    labels = np.array([numbers[word.casefold()] for word in words])

    groups = defaultdict(list)
    for index, name in enumerate(table.categories(table.roles["recording"])):
        groups[name].append(index)
    _check_order(table, list(groups.values()), layout.decimal)
    used = [*columns, *table.roles.values()]
    return Dataset(
        [Recording(readings[group], labels[group]) for group in groups.values()],
        [table.names[column] for column in columns],
        classes,
        [
            name or f"column {column + 1}"
            for column, name in enumerate(table.names)
            if column not in used and (name or table.has_numbers(column))
        ],
    )


def generate(rng: np.random.Generator) -> Dataset:
    """Noisy swings on three axes. Each activity has its own pace and strength, and each recording its own tilt."""
    activities = {"cycling": (0.9, 0.8), "resting": (0.3, 0.1), "running": (1.5, 2.0), "walking": (0.5, 0.8)}
    recordings = []
    for label, (pace, strength) in list(enumerate(activities.values())) * 40:
        angles = np.arange(100)[:, None] * pace * rng.uniform(0.9, 1.1) + rng.uniform(0, 2 * np.pi, 3)
        readings = strength * rng.uniform(0.7, 1.3, 3) * np.sin(angles) + rng.normal(0, 0.3, 3)
        recordings.append(Recording(readings + rng.normal(0, 0.3, readings.shape), np.full(100, label)))
    return Dataset(recordings, ["x", "y", "z"], list(activities), [])


def split(recordings: list[Recording]) -> tuple[list[Recording], list[Recording]]:
    """Some to train on and some to test, from each activity. Windows of one recording are too alike to be parted."""
    by_label = defaultdict(list)
    for index in np.random.default_rng(0).permutation(len(recordings)):
        by_label[np.bincount(recordings[index].labels).argmax()].append(index)
    held_out = {index for group in by_label.values() for index in group[1::HOLD_OUT_EVERY]}
    training = [recording for index, recording in enumerate(recordings) if index not in held_out]
    return training, [recordings[index] for index in sorted(held_out)]
