"""Definitions that all workloads share. A step runs from a NumPy batch to a result that Python can read."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray

OURS = "pympsnn"
LAYOUT_NAMES = ("channels first", "channels last")  # PyTorch's
RATE = 0.001  # Adam's learning rate
Batches = Iterator[tuple[NDArray[np.float32], NDArray[np.int64]]]  # pictures and their classes
Step = Callable[[], object]
# A step for each of a peer's settings, of which the fastest counts.
PeerSteps = dict[str, Step]


def random_batches(size: int, side: int, classes: int, count: int) -> Batches:
    """Endless batches that cycle through `count` batches of random pictures.

    The labels have a longer cycle, so the network cannot memorize them, which would make the gradients denormal.
    """
    rng = np.random.default_rng(0)
    pictures = rng.standard_normal((count, size, side, side, 3), np.float32)
    return zip(itertools.cycle(pictures), itertools.cycle(rng.integers(classes, size=(509, size))))


def assert_same_work(ours: ArrayLike, theirs: ArrayLike, tolerance: float = 1e-3) -> None:
    """Check that the two sides' results agree. The tolerance is relative to the largest value."""
    largest = np.abs(theirs).max()
    assert 0 < largest < np.inf, f"the peer's largest value is {largest}, so agreeing would prove nothing"
    np.testing.assert_allclose(np.ravel(ours), np.ravel(theirs), rtol=0, atol=tolerance * largest)
