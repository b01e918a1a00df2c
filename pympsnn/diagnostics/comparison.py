"""Deciding whether two back ends agree on a case, and whether an observation matches its assumption."""

import math
from typing import Any

import numpy as np

from .subprocesses import Outcome


def _difference(values: object, expected: object) -> float:
    """The largest difference, relative to the largest expected value. NaN and infinity never agree."""
    ours, theirs = np.asarray(values, np.float64), np.asarray(expected, np.float64)
    if ours.shape != theirs.shape or not (np.isfinite(ours).all() and np.isfinite(theirs).all()):
        return math.inf
    return float(np.abs(ours - theirs).max() / (np.abs(theirs).max() or 1))


def judge_case(outcomes: dict[str, Outcome], tolerance: float) -> dict[str, Any]:
    """Return a case's entry in the report. `outcomes` has the tested side first, and then the reference side."""
    if troubles := [f"{side}: {outcome.trouble}" for side, outcome in outcomes.items() if outcome.trouble]:
        return {"verdict": "failed", "trouble": "; ".join(troubles)}
    tested, expected = (outcome.value for outcome in outcomes.values())
    differences = {name: _difference(tested[name], values) for name, values in expected.items()}
    entry = {"verdict": "agrees", "tolerance": tolerance, "differences": differences}
    if wrong := [name for name, difference in differences.items() if difference > tolerance]:
        sizes = ", ".join(f"{name} by {differences[name]:.2g}" for name in wrong)
        values = {name: {side: outcome.value[name] for side, outcome in outcomes.items()} for name in wrong}
        entry |= {"verdict": "differs", "trouble": f"{sizes}, where {tolerance:g} is allowed", "values": values}
    return entry


def agrees(assumed: object, observed: object) -> bool:
    if isinstance(assumed, dict) and isinstance(observed, dict):
        return assumed.keys() == observed.keys() and all(agrees(assumed[key], observed[key]) for key in assumed)
    if isinstance(assumed, list) and isinstance(observed, list):
        return len(assumed) == len(observed) and all(map(agrees, assumed, observed))
    if isinstance(assumed, int | float) and isinstance(observed, float):
        # Loose enough for a GPU's functions, and tight enough to tell a half from a float.
        return math.isclose(assumed, observed, rel_tol=5e-5, abs_tol=1e-9 if assumed else 1e-6)
    return assumed == observed


def judge_experiment(assumed: object, outcome: Outcome) -> dict[str, Any]:
    if outcome.trouble:
        return {"verdict": "failed", "observed": outcome.trouble}
    observed, notes = outcome.value
    entry = {"verdict": "agrees" if agrees(assumed, observed) else "differs", "observed": observed}
    return entry if notes is None else entry | {"notes": notes}
