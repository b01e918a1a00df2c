"""Labelled sensor recordings, read from a CSV file or generated."""

import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pympsnn.examples._activity.table import CsvFormat, Table
from pympsnn.examples._common.cli import InputError

RECORDING_NAMES = ("recording", "recording_id", "session", "session_id")
LABEL_NAMES = ("label", "activity", "class")
# Times, counters and ids are numbers too, but as sensors they would leak the labels. A time's name may end in a unit.
CLOCKS = re.compile(r"(t|time|timestamp|time_stamp|seconds|seconds_elapsed)(_?[(\[].*|_(s|ms|us|ns|sec))?")
COUNTERS = re.compile(r"|unnamed:_\d+|date|datetime|index|row|sample|step|frame|id|user|subject|participant|.*_id")
HOLD_OUT_EVERY = 5  # one recording in this many


class Recording(NamedTuple):
    readings: NDArray[np.float64]  # readings, sensors
    labels: NDArray[np.int64]  # one for each reading


class Dataset(NamedTuple):
    recordings: list[Recording]
    sensors: list[str]
    classes: list[str]
    ignored: list[str]  # the names of the unused columns


class ColumnNames(NamedTuple):
    """The command's options of the same names. None chooses the columns by their usual names."""

    recording: str | None = None
    label: str | None = None
    sensors: list[str] | None = None


def _sensor_columns(table: Table, names: list[str] | None, roles: dict[str, int]) -> list[int]:
    if names is None:
        names = [
            table.names[column]
            for column, key in enumerate(table.keys)
            if not (column in roles.values() or CLOCKS.fullmatch(key) or COUNTERS.fullmatch(key))
            and table.has_numbers(column)
        ]
    if not names:
        raise InputError(f"{table.path}, row {table.header_row}: found no sensor columns; name them with --sensors")
    columns = [table.column([name], "--sensors") for name in names]
    for role, column in roles.items():
        if [*columns, *roles.values()].count(column) > 1:
            raise table.error(table.header_row, column, f"this column holds the {role}, so it can have no other use")
    return columns


def _labels(table: Table, column: int, classes: list[str] | None) -> tuple[NDArray[np.int64], list[str]]:
    """Each row's class number, and the classes. A test file must use the `classes` of the training file."""
    names = table.categories(column)
    if classes is None:
        classes = sorted(set(names), key=str.casefold)
        table.refuse(column, ~names.duplicated(keep=False), "labels only this one row; correct it, or delete the row")
    labels = names.str.casefold().map({name.casefold(): number for number, name in enumerate(classes)})
    table.refuse(column, labels.isna(), f"is not among the training file's labels: {', '.join(classes)}")
    return labels.to_numpy(np.int64), classes


def _check_order(table: Table, groups: list[list[int]]) -> None:
    """The model takes a recording's rows to be in order of time, so any numeric time column must agree."""
    for column in (column for column, key in enumerate(table.keys) if CLOCKS.fullmatch(key)):
        times, is_early = table.parse_numbers(column), np.zeros(len(table.cells), bool)
        for group in groups:
            is_early[group[1:]] = times[group[1:]] < times[group[:-1]]
        problem = (
            "is earlier than the recording's previous row; sort each recording by time, and give each its own name"
        )
        table.refuse(column, is_early, problem)


def read(path: Path, format: CsvFormat, names: ColumnNames, like: Dataset | None = None) -> Dataset:
    """Read a file that has one reading in each row. A test file takes its sensors and classes from `like`."""
    table = Table(path, format)
    roles = {
        "recording": table.column([names.recording] if names.recording else RECORDING_NAMES, "--recording"),
        "label": table.column([names.label] if names.label else LABEL_NAMES, "--label"),
    }
    if table.cells.empty:
        raise InputError(f"{path} has nothing below its header in row {table.header_row}")
    sensors = _sensor_columns(table, like.sensors if like else names.sensors, roles)
    readings = table.numbers(sensors, advice="or leave this column out with --sensors")

    groups = defaultdict(list)
    for index, name in enumerate(table.categories(roles["recording"])):
        groups[name].append(index)
    _check_order(table, list(groups.values()))
    labels, classes = _labels(table, roles["label"], like.classes if like else None)
    ignored = [
        name or f"column {column + 1}"
        for column, name in enumerate(table.names)
        if column not in (*sensors, *roles.values()) and (name or table.has_numbers(column))
    ]
    recordings = [Recording(readings[group], labels[group]) for group in groups.values()]
    return Dataset(recordings, [table.names[column] for column in sensors], classes, ignored)


def generate(rng: np.random.Generator) -> Dataset:
    """Noisy sine waves on three axes. Each activity has its own frequency and amplitude, and each recording a bias."""
    activities = {"cycling": (0.9, 0.8), "resting": (0.3, 0.1), "running": (1.5, 2.0), "walking": (0.5, 0.8)}
    recordings = []
    for label, (frequency, amplitude) in list(enumerate(activities.values())) * 40:
        angles = np.arange(100)[:, None] * frequency * rng.uniform(0.9, 1.1) + rng.uniform(0, 2 * np.pi, 3)
        readings = amplitude * rng.uniform(0.7, 1.3, 3) * np.sin(angles) + rng.normal(0, 0.3, 3)
        recordings.append(Recording(readings + rng.normal(0, 0.3, readings.shape), np.full(100, label)))
    return Dataset(recordings, ["x", "y", "z"], list(activities), [])


def split(recordings: list[Recording]) -> tuple[list[Recording], list[Recording]]:
    """Split each activity into training and test recordings. A recording stays whole, since its windows are alike."""
    by_label = defaultdict(list)
    for index in np.random.default_rng(0).permutation(len(recordings)):
        by_label[np.bincount(recordings[index].labels).argmax()].append(index)
    held_out = {index for group in by_label.values() for index in group[1::HOLD_OUT_EVERY]}
    training = [recording for index, recording in enumerate(recordings) if index not in held_out]
    return training, [recordings[index] for index in sorted(held_out)]
