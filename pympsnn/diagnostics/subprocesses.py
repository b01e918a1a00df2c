"""Child processes, whose deaths and hangs become text."""

import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Generator, Mapping, Sequence
from typing import Any, NamedTuple, Self

# Changes to the environment. None removes a variable.
Variables = Mapping[str, str | None]

# Starts each line that is meant for the parent, since libraries print too. shim/probe/ uses the same.
LINE_PREFIX = "pympsnn> "


class Outcome(NamedTuple):
    """A job's value, or why there is none. `exception` is the class of what it raised, if it did."""

    value: Any = None
    trouble: str | None = None
    exception: str | None = None


class Child:
    """A process that has `timeout` seconds for each line. As a context manager it leaves nothing running."""

    def __init__(self, command: Sequence[str], variables: Variables, timeout: float) -> None:
        self._timeout, self._unread, self.has_hung = timeout, b"", False
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 (closed by __exit__)
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            env={name: value for name, value in {**os.environ, **variables}.items() if value is not None},
            start_new_session=True,  # so that a device's trial can be ended with it
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._errors, self.process:
            if self.process.poll() is None:
                os.killpg(self.process.pid, signal.SIGKILL)

    def read(self) -> str | None:
        """The next marked line, or None if the process has ended or hung."""
        assert self.process.stdout
        pipe, deadline = self.process.stdout.fileno(), time.monotonic() + self._timeout
        while True:
            while b"\n" in self._unread:
                line, self._unread = self._unread.split(b"\n", 1)
                if text := line.decode(errors="replace").partition(LINE_PREFIX)[2]:
                    return text
            left = deadline - time.monotonic()
            self.has_hung = left <= 0 or not select.select([pipe], [], [], left)[0]
            if self.has_hung or not (more := os.read(pipe, 1 << 16)):
                return None
            self._unread += more

    def wait_for_exit(self) -> str | None:
        """Wait for the end, and say what was wrong with it, if anything."""
        try:
            status = self.process.wait(0 if self.has_hung else self._timeout)
        except subprocess.TimeoutExpired:
            self.has_hung = True
            return f"hung for {self._timeout:g} seconds"
        if status == 0:
            return None
        names = {-number: number.name for number in signal.Signals}
        how = f"exited with status {status}" if status > 0 else f"killed by {names.get(status, f'signal {-status}')}"
        self._errors.seek(0)
        last_error = self._errors.read().decode(errors="replace").strip().rpartition("\n")[2]
        return f"{how}: {last_error[-400:]}" if last_error else how


def run_jobs(jobs: Sequence[str], variables: Variables, timeout: float) -> Generator[Outcome, None, None]:
    """The outcome of each of worker.py's jobs. A death or a hang costs one job; a new child does the rest."""
    left = list(jobs)
    while left:
        with Child([sys.executable, "-m", f"{__package__}.worker", *left], variables, timeout) as child:
            while left:
                left.pop(0)
                line = child.read()
                # The last job answers for the exit too.
                trouble = child.wait_for_exit() if line is None or not left else None
                if line is None or trouble:
                    break
                yield Outcome(*json.loads(line))
            else:
                return
        yield Outcome(trouble=trouble or "exited without an answer")
