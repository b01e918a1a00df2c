"""Learns to recognize activities, such as walking, from the readings of motion sensors.

This port follows the network and the sequence of calls of Turi Create's activity classifier: a convolution, an LSTM, a
batch normalization and a loss, trained kernel by kernel without a graph. With no file, it runs on generated data.
"""

import argparse
import math
import time
from typing import NamedTuple

import numpy as np

from pympsnn.examples._activity import recordings
from pympsnn.examples._activity.model import NO_LABEL, ActivityClassifier, Labels
from pympsnn.examples._activity.recordings import LABEL_NAMES, RECORDING_NAMES, ColumnNames, Dataset, Recording
from pympsnn.examples._activity.table import CsvFormat
from pympsnn.examples._common.aliases import Floats
from pympsnn.examples._common.cli import (
    DEFAULT,
    InputError,
    add_training_options,
    announced_device,
    run_command,
    user_path,
)
from pympsnn.examples._common.loss_plot import LossPlot
from pympsnn.examples._common.text import ENCODING_HELP

BATCH_SIZE, SEQUENCE_LENGTH = 32, 20  # the sequences in a batch, and the most windows in each
STEPS_PER_REPORT = 20
MAX_WINDOW, MAX_CLASSES = 500, 1000


class LabelledSequences(NamedTuple):
    readings: Floats  # count, windows, readings in a window, sensors
    labels: Labels  # count, windows
    recording_ids: Labels  # the recording that each sequence came from


class Windower:
    """Cuts recordings into sequences of windows, and standardizes each sensor by the training set's statistics."""

    def __init__(self, training: list[Recording], window: int) -> None:
        readings = np.concatenate([recording.readings for recording in training])
        self.mean, self.std = readings.mean(0), np.where(np.ptp(readings, axis=0) > 0, readings.std(0), 1)
        # Use the median length, since padding would distort the statistics of the batch normalization.
        windows = math.ceil(np.median([len(recording.labels) for recording in training]) / window)
        self.shape = (min(SEQUENCE_LENGTH, windows), window, readings.shape[1])

    def cut(self, recordings: list[Recording]) -> LabelledSequences:
        """Each recording is padded with zeros. A window gets the commonest label of its readings."""
        (length, window, _), parts = self.shape, []
        for recording_id, (readings, labels) in enumerate(recordings):
            scaled = np.pad((readings - self.mean) / self.std, [(0, -len(labels) % (length * window)), (0, 0)])
            commonest = [np.bincount(labels[i : i + window]).argmax() for i in range(0, len(labels), window)]
            targets = np.append(commonest, np.full(-len(commonest) % length, NO_LABEL)).reshape(-1, length)
            windows = scaled.astype(np.float32).reshape(-1, *self.shape)
            parts.append((windows, targets, np.full(len(targets), recording_id)))
        return LabelledSequences(*map(np.concatenate, zip(*parts, strict=True)))


def train(
    classifier: ActivityClassifier, sequences: LabelledSequences, steps: int, rng: np.random.Generator, plot: LossPlot
) -> None:
    start, losses = time.perf_counter(), []
    for step in range(1, steps + 1):
        chosen = rng.choice(len(sequences.labels), classifier.rows, replace=False)
        losses.append(classifier.step(sequences.readings[chosen], sequences.labels[chosen]))
        plot.training.append(losses[-1])
        if not math.isfinite(losses[-1]):
            raise InputError("the training has diverged; try a lower --learning-rate")
        if step % STEPS_PER_REPORT == 0 or step in (1, steps):
            print(f"step {step:>4}  loss {np.mean(losses):8.4f}  {time.perf_counter() - start:5.1f} s", flush=True)
            losses.clear()


def report(probabilities: Floats, sequences: LabelledSequences, classes: list[str]) -> None:
    def accuracy(right: np.ndarray) -> str:
        return f"{right.mean():.1%} ({right.sum()} of {right.size})"

    is_real = sequences.labels != NO_LABEL
    probabilities, labels = probabilities[is_real], sequences.labels[is_real]
    recording_ids = sequences.recording_ids.repeat(is_real.sum(1))
    right = probabilities.argmax(1) == labels
    for label in np.unique(labels):
        print(f"  {classes[label]:<{max(map(len, classes))}}  {accuracy(right[labels == label])}")
    commonest = np.bincount(labels).max() / len(labels)
    print(f"test accuracy by window: {accuracy(right)}; one answer for all gets {commonest:.1%}")
    starts = np.flatnonzero(np.diff(recording_ids, prepend=-1))
    if np.array_equal(labels, labels[starts][recording_ids]):  # only if each recording has a single activity
        predictions = np.add.reduceat(probabilities, starts).argmax(1)
        print(f"test accuracy by recording: {accuracy(predictions == labels[starts])}")


def load(options: argparse.Namespace, rng: np.random.Generator) -> tuple[Dataset, list[Recording], list[Recording]]:
    """Returns the data set, its training recordings and the test recordings."""
    format = CsvFormat(options.encoding, options.separator, options.skip_rows, options.decimal)
    names = ColumnNames(options.recording, options.label, options.sensors)
    if options.file:
        data = recordings.read(options.file, format, names)
    else:
        print("no CSV_FILE, so this runs on generated data")
        data = recordings.generate(rng)
    if not 2 <= len(data.classes) <= MAX_CLASSES:
        found = f"only the label {data.classes[0]!r}" if len(data.classes) == 1 else f"{len(data.classes):,} labels"
        raise InputError(f"{options.file} has {found}; from 2 to {MAX_CLASSES:,} would do")
    if (typical := np.median([len(labels) for _, labels in data.recordings])) < options.window:
        advice = "choose a smaller --window, or another column with --recording"
        raise InputError(f"a typical recording has {typical:.0f} readings, and a window {options.window}; {advice}")
    if options.test:
        return data, data.recordings, recordings.read(options.test, format, names, like=data).recordings
    training, testing = recordings.split(data.recordings)
    if not testing:
        raise InputError(f"{options.file} has no two recordings of one activity, so none can be held out; give --test")
    return data, training, testing


def run(options: argparse.Namespace) -> None:
    rng, queue = np.random.default_rng(options.seed), announced_device().new_command_queue()
    data, training, testing = load(options, rng)
    print(f"sensors: {', '.join(data.sensors)}" + (f"; ignored: {', '.join(data.ignored)}" if data.ignored else ""))
    print(f"activities: {', '.join(data.classes)}")
    windower = Windower(training, options.window)
    sequences, test_sequences = windower.cut(training), windower.cut(testing)
    rows = min(BATCH_SIZE, len(sequences.labels))
    print(
        f"{len(training)} training and {len(testing)} test recordings;"
        f" {options.steps} steps of {rows} x {windower.shape[0]} windows of {options.window} readings",
        flush=True,
    )
    classifier = ActivityClassifier(queue, (rows, *windower.shape), len(data.classes), options.learning_rate, rng)
    with LossPlot(options.plot, "activity: cross-entropy") as plot:
        train(classifier, sequences, options.steps, rng, plot)
    report(classifier.probabilities(test_sequences.readings), test_sequences, data.classes)


def parse_options() -> argparse.Namespace:
    def names(text: str) -> list[str]:
        return [name for name in text.split(",") if name.strip()]

    parser = argparse.ArgumentParser(prog="python -m pympsnn.examples.activity", description=__doc__)
    add = parser.add_argument
    add("file", nargs="?", type=user_path, metavar="CSV_FILE", help="a header, then a row for each reading, in order")
    add("--window", type=int, default=10, metavar="READINGS", help=f"how many readings get one prediction {DEFAULT}")
    add_training_options(parser, steps=200, learning_rate=0.001)
    add = parser.add_argument_group("reading CSV files").add_argument
    add("--test", type=user_path, metavar="CSV_FILE", help="recordings to test on (default: a fifth are held out)")
    add("--recording", metavar="NAME", help=f"the column of recording names (default: {' or '.join(RECORDING_NAMES)})")
    add("--label", metavar="NAME", help=f"the column of labels (default: {' or '.join(LABEL_NAMES)})")
    add("--sensors", type=names, metavar="A,B", help="the sensor columns (default: all numeric ones but times and ids)")
    add("--separator", metavar="CHARACTER", help="the character between columns (default: found from the header)")
    add("--skip-rows", type=int, metavar="COUNT", help="how many lines, such as a title, come before the header")
    add("--decimal", choices=["point", "comma"], help="the decimal mark (default: point)")
    add("--encoding", help=ENCODING_HELP)
    options = parser.parse_args()
    for name in ("test", *ColumnNames._fields, *CsvFormat._fields):
        if getattr(options, name) is not None and not options.file:
            parser.error(f"--{name.replace('_', '-')} needs a CSV_FILE to train on")
    if options.steps < 1 or options.seed < 0 or not 1 <= options.window <= MAX_WINDOW:
        parser.error(f"--steps must be at least 1, --seed at least 0, and --window from 1 to {MAX_WINDOW}")
    if (options.skip_rows or 0) < 0:
        parser.error("--skip-rows must be at least 0")
    if not 0 < options.learning_rate <= 1:
        parser.error("--learning-rate must be above 0, and at most 1")
    return options


def main() -> None:
    run_command("activity", lambda: run(parse_options()))


if __name__ == "__main__":
    main()
