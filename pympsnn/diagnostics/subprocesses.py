"""Running child processes, and describing their crashes and hangs."""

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

# Marks the lines that are meant for the parent, since libraries print too. shim/probe/ uses the same prefix.
LINE_PREFIX = "pympsnn> "


class Outcome(NamedTuple):
    """A job's value, or in `trouble` the reason that it has none. `exception` names the class that the job raised."""

    value: Any = None
    trouble: str | None = None
    exception: str | None = None


class Child:
    """A process that may take `timeout` seconds for each line of output. Leaving the context kills it."""

    def __init__(self, command: Sequence[str], variables: Variables, timeout: float) -> None:
        self._timeout, self._unread, self.has_hung = timeout, b"", False
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 (closed by __exit__)
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            env={name: value for name, value in {**os.environ, **variables}.items() if value is not None},
            start_new_session=True,  # so that killpg() also ends any device trial that the child started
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
        """Wait for the process to exit, and describe a crash or a hang. Returns None after a clean exit."""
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
    """Yield the outcome of each job of worker.py. After a crash or a hang, a new child runs the remaining jobs."""
    left = list(jobs)
    while left:
        with Child([sys.executable, "-m", f"{__package__}.worker", *left], variables, timeout) as child:
            while left:
                left.pop(0)
                line = child.read()
                # A crash at exit is reported against the last job.
                trouble = child.wait_for_exit() if line is None or not left else None
                if line is None or trouble:
                    break
                yield Outcome(*json.loads(line))
            else:
                return
        yield Outcome(trouble=trouble or "exited without an answer")
