"""Measures the processor's float32 peak, with a loop of multiply-adds compiled for the kernel set in use."""

import ctypes
import os
import re
import shlex
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# For each instruction set: the lanes of a vector, how many accumulators fit in registers, and the compiler's options.
INSTRUCTIONS: dict[str, tuple[int, int, list[str]]] = {
    "avx512": (16, 24, ["-mavx512f"]),
    "avx2": (8, 14, ["-mavx2", "-mfma"]),
    "neon": (4, 24, []),
    "baseline": (4, 14, []),
}
ROUNDS, TRIES = 4_000_000, 10


def kernel_set(device_name: str) -> str | None:
    found = re.search(r"(\w+) kernels", device_name)
    return found[1] if found and found[1] in INSTRUCTIONS else None


def measure(kernels: str, threads: int) -> float:
    """The peak in GFLOP/s: the best of several tries, with all the threads running at once."""
    lanes, chains, options = INSTRUCTIONS[kernels]
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_suffix(".c"), Path(folder, "peak.so")
        command = [*shlex.split(os.environ.get("CC", "cc")), "-O3", "-ffp-contract=fast", "-shared", "-fPIC", *options]
        subprocess.run([*command, f"-DLANES={lanes}", f"-DCHAINS={chains}", source, "-o", library], check=True)
        spin = ctypes.CDLL(str(library)).spin
    spin.argtypes = [ctypes.c_long, ctypes.c_float]
    times = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(TRIES):
            start = time.perf_counter()
            list(pool.map(lambda _: spin(ROUNDS, 0.5), range(threads)))
            times.append(time.perf_counter() - start)
    return threads * ROUNDS * 2 * lanes * chains / min(times) / 1e9
