"""Runs one side of a workload in a child process, so that its memory and threads can be measured alone."""

import json
import os
import resource
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

import pympsnn as mps
from pympsnn.examples._common.aliases import Format

from .catalog import WORKLOADS
from .digit_kernels import KERNEL_VARIANTS
from .timing import cpu_utilization, time_steps
from .workload import Step


class Job(NamedTuple):
    workload: str
    threads: int
    scale: int = 1
    is_half: bool = False
    pytorch_layout: str | None = None  # if given, the child runs PyTorch's side
    kernels: str | None = None  # if given, this entry of KERNEL_VARIANTS replaces the graph


class Child:
    """A child process that runs only on request, so that several children can take turns."""

    def __init__(self, job: Job) -> None:
        self.job, pipe = job, subprocess.PIPE
        command, variables = [sys.executable, "-m", __name__, json.dumps(job)], {"PYMPSNN_THREADS": str(job.threads)}
        root = Path(__file__).resolve().parent.parent
        self.process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, text=True, cwd=root, env=os.environ | variables
        )

    def __enter__(self) -> "Child":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.communicate()

    def ask(self, question: str, seconds: float = 0) -> Any:
        """Send one of the questions that serve() lists, and wait for the answer."""
        assert self.process.stdin
        assert self.process.stdout
        print(question, seconds, file=self.process.stdin, flush=True)
        if not (answer := self.process.stdout.readline()):
            raise RuntimeError(f"the process for {self.job} ended with status {self.process.wait()}")
        return json.loads(answer)


def peak_megabytes() -> float:
    """The peak resident memory. On Linux, getrusage() would include the parent's memory from before exec."""
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def make_step(job: Job) -> tuple[Step, float]:
    """Returns the job's step, and the megabytes that the imports alone have taken."""
    if job.pytorch_layout:
        import torch

        from . import pytorch

        torch.set_num_threads(job.threads)
        imports = peak_megabytes()
        return pytorch.TRAININGS[job.workload](pytorch.LAYOUTS[job.pytorch_layout]).step, imports
    assert "torch" not in sys.modules
    imports, format = peak_megabytes(), Format.FLOAT16 if job.is_half else Format.FLOAT32
    make = KERNEL_VARIANTS[job.kernels] if job.kernels else WORKLOADS[job.workload].make_ours
    return make(mps.MTLCreateSystemDefaultDevice(), format, job.scale).step, imports


def serve(job: Job) -> None:
    step, imports = make_step(job)

    def idle(seconds: float) -> dict[str, float]:
        step()
        return {"settling_ms": 1000 * seconds * cpu_utilization(seconds), "share": cpu_utilization(seconds)}

    answers = {
        "times": lambda seconds: time_steps(step, seconds),
        "memory": lambda _: {"peak_mb": peak_megabytes(), "imports_mb": imports},
        "idle": idle,
    }
    for question, seconds in map(str.split, sys.stdin):
        print(json.dumps(answers[question](float(seconds))), flush=True)


if __name__ == "__main__":
    serve(Job(*json.loads(sys.argv[1])))
