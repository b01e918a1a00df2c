"""What every workload has. A step runs from a NumPy batch to a result that Python can read."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

OURS = "pympsnn"
LAYOUT_NAMES = ("channels first", "channels last")  # PyTorch's
Step = Callable[[], object]
# A step for each of a peer's settings, of which the fastest counts.
PeerSteps = dict[str, Step]


def assert_same_work(ours: ArrayLike, theirs: ArrayLike, tolerance: float = 1e-3) -> None:
    """The two sides' results agree, to this share of the largest value."""
    largest = np.abs(theirs).max()
    assert 0 < largest < np.inf, f"the peer's largest value is {largest}, so agreeing would prove nothing"
    np.testing.assert_allclose(np.ravel(ours), np.ravel(theirs), rtol=0, atol=tolerance * largest)
