"""The table of experiments. An Experiment uses the public API, and a Probe calls Apple's classes directly."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from pympsnn import capi

from ..subprocesses import Child, Outcome

PROBE = capi.library_path.with_name("mpsnn_probe")
FATAL, SURVIVED = "fatal", "carries on"
_RAISED = 3  # the probe's exit status after an Objective-C exception

Body = TypeVar("Body", bound=Callable[[], object])


class Observation(NamedTuple):
    """What an experiment observed, with raw data for the report in case that differs from the assumption."""

    observed: object
    notes: object = None


class Experiment(NamedTuple):
    """An experiment that uses the public API, in a worker process."""

    question: str
    assumed: object
    body: Callable[[], object]

    def run(self) -> Observation:
        observed = self.body()
        return observed if isinstance(observed, Observation) else Observation(observed)


class Probe(NamedTuple):
    """An experiment in shim/probe/, for calls that the public API would refuse, count or correct."""

    question: str
    assumed: str
    function: str
    validates: bool

    def run(self, device: str, timeout: float) -> Outcome:
        """The probe's last line is its observation, and earlier ones are notes."""
        variables = {"MTL_DEBUG_LAYER": "1" if self.validates else None}
        try:
            child = Child([str(PROBE), self.function, device], variables, timeout)
        except OSError as error:
            return Outcome(trouble=f"{PROBE.name} did not start: {error.strerror}")
        with child:
            lines = list(iter(child.read, None))
            trouble, status = child.wait_for_exit(), child.process.returncode
        if trouble is None:
            return Outcome(Observation(lines[-1], lines[:-1] or None) if lines else Observation(SURVIVED))
        if child.has_hung or status < 0 or status == _RAISED:
            return Outcome(Observation(FATAL, [*lines, trouble]))
        return Outcome(trouble=trouble)


EXPERIMENTS: dict[str, Experiment | Probe] = {}


def _add(name: str, entry: Experiment | Probe) -> None:
    assert name not in EXPERIMENTS, name
    EXPERIMENTS[name] = entry


def experiment(name: str, question: str, assumed: object) -> Callable[[Body], Body]:
    """Add a function that returns text, numbers, or lists and dictionaries of them."""

    def register(body: Body) -> Body:
        _add(name, Experiment(question, assumed, body))
        return body

    return register


def probe(name: str, question: str, assumed: str, *, also_validated: bool = False) -> None:
    """Register a function of the probe. Its name is the part after the slash, with underscores for hyphens."""
    function = name.partition("/")[2].replace("-", "_")
    _add(name, Probe(question, assumed, function, validates=False))
    if also_validated:
        _add(f"{name}-validated", Probe(f"{question} (MTL_DEBUG_LAYER=1)", assumed, function, validates=True))
