"""Times the workloads on the CPU and prints their table. Also describes the machine for every report."""

import platform
import subprocess
import sys
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any

import pympsnn as mps
from pympsnn.examples._common.aliases import Format

from . import peak
from .catalog import WORKLOADS, missing_modules, peer_settings
from .timing import Comparison, compare
from .workload import PeerSteps, Step

TURNS = 10
LEGEND = "Medians, with the quartiles of the steps' times and of the rounds' speed-ups."


def processor() -> str:
    if sys.platform == "darwin":
        return subprocess.check_output(["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"], text=True).strip()
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    return next((line.split(":", 1)[1].strip() for line in lines if line.startswith("model name")), platform.machine())


def describe(device: mps.MTLDevice) -> dict[str, Any]:
    peers = (found for package in ("torch", "onnxruntime") for found in metadata.distributions(name=package))
    versions = {"pympsnn": mps.__version__} | {found.name: found.version for found in peers}
    return {"device": device.name, "processor": processor(), "versions": versions}


def record(result: Comparison) -> dict[str, Any]:
    quartiles = {"ours_ms": result.ours, "theirs_ms": result.theirs, "ratio": result.ratio}
    return {name: each._asdict() for name, each in quartiles.items()} | {"setting": result.setting}


def compare_cases(
    cases: list[str], steps_of: Callable[[str], tuple[Step, PeerSteps]], seconds: float, turns: int
) -> dict[str, Any]:
    """Print a row for each case, and return the rows' figures."""
    print(f"{'case':<29}{'pympsnn, ms':>28}{'peer, ms':>28}{'speed-up':>25}  peer")
    rows = {}
    for case in cases:
        result = compare(*steps_of(case), seconds, turns)
        print(f"{case:<29}{result.ours!s:>28}{result.theirs!s:>28}{result.ratio!s:>25}  {result.setting}", flush=True)
        rows[case] = record(result)
    print(LEGEND)
    return rows


def run(device: mps.MTLDevice, names: list[str], threads: int, seconds: float) -> dict[str, Any]:
    kernels = peak.kernel_set(device.name)
    best = peak.measure(kernels, threads) if kernels else None
    if best:
        print(f"The peak is {best:.0f} GFLOP/s, measured with a loop of {kernels} multiply-adds on the same threads.")
    print(f"{'workload':<15}{'pympsnn, ms':>22}{'peer, ms':>22}{'speed-up':>20}{'GFLOP/s':>9}{'of peak':>9}  peer")
    rows = {}
    for name in names:
        make_ours, peer, gigaflop = WORKLOADS[name]
        if missing := missing_modules(peer):
            print(f"{name:<15}skipped, because this environment lacks {' and '.join(missing)}")
            continue
        ours = make_ours(device, Format.FLOAT32, 1)
        result = compare(ours.step, peer_settings(name, ours, threads), seconds, TURNS)
        rate = 1000 * gigaflop / result.ours.median
        share = rate / best if best else None
        rows[name] = record(result) | {"peer": peer, "gigaflops": rate, "share_of_peak": share}
        times, of_peak = (
            f"{result.ours!s:>22}{result.theirs!s:>22}{result.ratio!s:>20}",
            f"{share:.0%}" if share else "-",
        )
        print(f"{name:<15}{times}{rate:>9.0f}{of_peak:>9}  {peer}, {result.setting}", flush=True)
    print(LEGEND)
    print("GFLOP/s counts the operations of the direct algorithms, so one that needs fewer can pass the peak.")
    return {"peak_gigaflops": best, "workloads": rows}
