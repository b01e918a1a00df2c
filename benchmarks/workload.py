"""What every workload has. A step runs from a NumPy batch to a result that Python can read."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

import pympsnn as mps

OURS = "pympsnn"
# A step for us, and one for each of PyTorch's settings, of which the fastest counts.
Contenders = dict[str, Callable[[], object]]


class Workload(NamedTuple):
    make_contenders: Callable[[mps.MTLDevice], Contenders]
    gigaflop: float


def assert_same_work(ours: ArrayLike, theirs: ArrayLike) -> None:
    """The two sides' results agree, to a thousandth of the largest value."""
    np.testing.assert_allclose(np.ravel(ours), np.ravel(theirs), rtol=0, atol=1e-3 * np.abs(theirs).max())
