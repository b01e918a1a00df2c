"""The wide benchmark: whole networks of twelve families through pympsnn.models, beside the fastest peer."""

import itertools
import statistics
from typing import TYPE_CHECKING, Any, NamedTuple

import pympsnn as mps

from .report import compare_cases
from .workload import PeerSteps, Step

if TYPE_CHECKING:
    from .pytorch_wide import Sides

TURNS = 4


class Size(NamedTuple):
    width: int
    shape: tuple[int, ...]  # of a training batch


_PICTURES = Size(16, (16, 3, 32, 32)), Size(64, (8, 3, 128, 128))
_TOKENS = Size(32, (16, 20)), Size(192, (32, 64))
# The small and the large size of each function of pytorch_networks.
TUNED = {
    **dict.fromkeys(("residual", "depthwise", "concatenating"), _PICTURES),
    **dict.fromkeys(("encoder_decoder", "generator"), (Size(16, (8, 3, 32, 32)), Size(48, (4, 3, 96, 96)))),
    "perceptron": (Size(256, (64, 784)), Size(2048, (256, 784))),
    "narrow": (Size(8, (256, 8)), Size(128, (1024, 128))),
    "lstm": _TOKENS,
}
# Nobody profiles these or tunes for them, so they show what a user's own network gets.
HELD_OUT = {
    **dict.fromkeys(("excited", "branching"), _PICTURES),
    "temporal": (Size(32, (16, 8, 128)), Size(128, (16, 8, 1024))),
    "plain_rnn": _TOKENS,
}
SIZES, TASKS = ("small", "large"), ("train", "infer")
CASES = ["/".join(parts) for parts in itertools.product(TUNED | HELD_OUT, SIZES, TASKS)]


def sides_of(device: mps.MTLDevice, family: str, size: str, threads: int, compiles: bool = False) -> "Sides":
    import torch

    from .pytorch_wide import Sides

    torch.set_num_threads(threads)
    return Sides(device, family, *(TUNED | HELD_OUT)[family][SIZES.index(size)], compiles)


def steps_of(device: mps.MTLDevice, case: str, threads: int, compiles: bool) -> tuple[Step, PeerSteps]:
    """Return pympsnn's step and the peers', after checking that they all do the same work."""
    family, size, task = case.split("/")
    sides = sides_of(device, family, size, threads, compiles)
    return sides.training() if task == "train" else sides.inference(threads)


def run(device: mps.MTLDevice, cases: list[str], threads: int, seconds: float, compiles: bool) -> dict[str, Any]:
    rows = compare_cases(cases, lambda case: steps_of(device, case, threads, compiles), seconds, TURNS)
    groups = dict[str, list[float]]()
    for case, row in rows.items():
        family, _, task = case.split("/")
        group = f"{task}, {'held out' if family in HELD_OUT else 'tuned'}"
        groups.setdefault(group, []).append(row["ratio"]["median"])
    means = {name: statistics.geometric_mean(ratios) for name, ratios in groups.items()}
    for name, mean in means.items():
        print(f"{name}: the geometric mean is {mean:.2f}x, and the worst case {min(groups[name]):.2f}x")
    return {"wide": rows, "geometric_means": means, "compiled_peer": compiles}
