"""Feeds mutated archives to pympsnn, and keeps those that reach new code. Any exception but an MPSError is a
finding, and so is whatever kills the process.
"""

import argparse
import contextlib
import ctypes
import faulthandler
import mmap
import random
import sys
import traceback
from pathlib import Path

import pympsnn as mps

from .archive_mutations import Mutator, Parts
from .archive_seeds import all_seeds
from .feedback import PACKAGE, Branches, LineJumps

LONGEST_ALLOCATION, MOST_SECONDS = 1 << 20, 120


class Fuzzer:
    def __init__(self, options):
        self.folder, self.random = options.folder, random.Random(options.seed)
        self.seeds = all_seeds(mps.MTLCreateSystemDefaultDevice().new_command_queue(), self.folder)
        self.lineages = [[Parts.of(seed.data)] for seed in self.seeds]
        self.mutator = Mutator(self.random, [lineage[0] for lineage in self.lineages])
        self.seed_indices = [i for i, seed in enumerate(self.seeds) for _ in range(seed.weight)]
        self.jumps, self.branches = LineJumps(), Branches() if options.native_feedback else ()
        self.findings, self.opened, self.used = {}, 0, 0

    def reached(self):
        return len(self.jumps) + len(self.branches)

    def attempt(self, seed, data, before):
        try:
            # Tracing doubles the time, and a line that one input reaches is soon reached again.
            with self.jumps if self.random.random() < 0.2 else contextlib.nullcontext():
                opened = seed.open(data)
            self.opened += 1
            if self.random.random() < 0.25 or self.reached() > before:
                self.used += 1
                seed.use(opened)
        except mps.MPSError:
            pass
        except Exception as error:
            frames = [each for each in traceback.extract_tb(error.__traceback__) if each.filename.startswith(PACKAGE)]
            # Without such a frame, a test's helper has met a result that it did not expect.
            if frames and self.findings.setdefault((type(error), *frames[-1][:2]), data) is data:
                path = self.folder / f"finding-{len(self.findings)}.safetensors"
                path.write_bytes(data)
                print(f"FINDING, saved as {path}:\n{traceback.format_exc()}", flush=True)

    def run(self, count):
        for seed in self.seeds:
            seed.use(seed.open(seed.data))
        # With this limit, huge sizes are refused before they take long.
        if limit := getattr(ctypes.CDLL(None), "limit_allocations", None):
            limit(ctypes.c_size_t(LONGEST_ALLOCATION))
        # This file holds the length and the bytes of the current input, which therefore survives a crash.
        with open(self.folder / "latest-archive", "w+b") as file:
            file.truncate(1 << 20)
            latest = mmap.mmap(file.fileno(), 0)
        reached = self.reached()
        for number in range(1, count + 1):
            if number % 100 == 1:
                faulthandler.dump_traceback_later(MOST_SECONDS, exit=True)
            index = self.random.choice(self.seed_indices)
            lineage = self.lineages[index]
            data, parts = self.mutator.mutate(self.random.choice(lineage) if self.random.random() < 0.3 else lineage[0])
            record = (len(data).to_bytes(8, "little") + data)[: len(latest)]
            latest[: len(record)] = record
            self.attempt(self.seeds[index], data, reached)
            if reached < (reached := self.reached()) and parts:
                lineage.append(parts)
            if number % 10_000 == 0 or number == count:
                print(
                    f"{number} archives, of which {self.opened} opened and {self.used} were used; "
                    f"{sum(map(len, self.lineages))} kept, {len(self.findings)} findings",
                    flush=True,
                )
        faulthandler.cancel_dump_traceback_later()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where findings are saved")
    parser.add_argument("count", type=int)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--native-feedback", action="store_true", help="finds more, but depends on how threads run")
    options = parser.parse_args()
    fuzzer = Fuzzer(options)
    fuzzer.run(options.count)
    sys.exit(bool(fuzzer.findings))
