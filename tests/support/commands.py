"""Helpers for the tests of the examples' commands."""

import contextlib
import io
import struct
import sys
from typing import NamedTuple
from unittest import mock

import numpy as np

from pympsnn.examples import idx


class Outcome(NamedTuple):
    status: object  # the exit status, or the message that the command exited with
    stdout: str
    stderr: str


def run_main(module, *arguments):
    """Run a module's main() in this process, which saves the start of an interpreter."""
    status, stdout, stderr = 0, io.StringIO(), io.StringIO()
    argv = mock.patch.object(sys, "argv", [module.__name__, *map(str, arguments)])
    with argv, contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        try:
            module.main()
        except SystemExit as exit:
            status = exit.code
    return Outcome(status, stdout.getvalue(), stderr.getvalue())


def output_of(module, *arguments):
    """What a command prints. The command must succeed."""
    status, stdout, stderr = run_main(module, *arguments)
    assert (status, stderr) == (0, "")
    return stdout


def idx_bytes(values):
    return struct.pack(f">HBB{values.ndim}I", 0, 8, values.ndim, *values.shape) + values.astype(np.uint8).tobytes()


def write_few_digits(folder):
    """Make a folder for --data, with the same 21 digits for training and for testing."""
    images, labels = (part[::49] for part in idx.read_examples(idx.BUNDLED, "t10k"))
    for prefix in ("train", "t10k"):
        (folder / f"{prefix}-images-idx3-ubyte").write_bytes(idx_bytes(images[..., 0]))
        (folder / f"{prefix}-labels-idx1-ubyte").write_bytes(idx_bytes(labels))
    return folder
