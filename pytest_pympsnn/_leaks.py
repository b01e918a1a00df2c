"""The leak check, which counts the live native objects before and after each test."""

from __future__ import annotations

import gc
import sys
import time
from collections import Counter
from collections.abc import Generator, Iterator
from typing import Any

import pytest

_PREFIX = "MPSNN_KIND_"
_IGNORED_KINDS = ("ANY", "DEVICE", "INBOX")  # the total, and the kinds that live as long as the process
_GRACE_PERIOD = 1.0  # seconds for a back end's thread to release the objects of finished work


def _count() -> Counter[str]:
    if "pympsnn" not in sys.modules:
        return Counter()
    from pympsnn import capi

    kinds = {name.removeprefix(_PREFIX): getattr(capi.lib, name) for name in dir(capi.lib) if name.startswith(_PREFIX)}
    return +Counter({name: capi.live_objects(kind) for name, kind in kinds.items() if name not in _IGNORED_KINDS})


def _count_reachable() -> Counter[str]:
    if _count():
        gc.collect()
    return _count()


def _leaked_objects(expected: Counter[str]) -> Counter[str]:
    deadline = time.monotonic() + _GRACE_PERIOD
    while (extra := _count_reachable() - expected) and time.monotonic() < deadline:
        time.sleep(0.02)
    return extra


class LeakCheck:
    """A plugin that is registered only on request, because its fixture is added to every test."""

    def __init__(self) -> None:
        self._expected: Counter[str] | None = None  # None unless a test that is being checked has passed so far
        self._wide_fixtures = 0  # the depth of nested setups of wider-scoped fixtures

    @pytest.fixture(autouse=True)
    def _mps_check_leaks(self, request: pytest.FixtureRequest) -> Iterator[None]:
        # pytest sets this up after the fixtures of wider scopes, and before the test's own.
        own = getattr(request.instance, "__dict__", {})
        had = set(own)
        self._expected = None if request.node.get_closest_marker("mps_keeps_objects") else _count_reachable()
        yield
        expected, self._expected = self._expected, None
        if expected is None:
            return
        # pytest itself drops the arguments and the test's instance only later.
        request.node.funcargs.clear()
        for name in own.keys() - had:
            del own[name]
        if extra := _leaked_objects(expected):
            kinds = ", ".join(f"{kind.lower().replace('_', ' ')}: {count}" for kind, count in sorted(extra.items()))
            advice = "drop the references to them, or mark the test mps_keeps_objects"
            pytest.fail(f"the test left objects of pympsnn alive ({kinds}); {advice}", pytrace=False)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, Any, None]:
        """Do not blame the test for objects that a wider-scoped fixture creates, even in the middle of the test."""
        if self._expected is None or fixturedef.scope == "function" or self._wide_fixtures:
            yield
            return
        before = _count_reachable()
        self._wide_fixtures += 1
        yield
        self._wide_fixtures -= 1
        self._expected += _count_reachable() - before

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not report.passed:  # the failure's traceback keeps objects alive
            self._expected = None
