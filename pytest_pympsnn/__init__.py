"""The pytest plugin of pympsnn. See docs/testing.md.

pytest loads the plugin in every project of an environment. The plugin therefore lies outside `pympsnn`, and imports
`pympsnn` only when a test or an option needs it.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import pytest

if TYPE_CHECKING:
    from pympsnn import MTLCommandQueue, MTLDevice

_OPTIONS = {
    "mps_require_metal": "fail the tests marked needs_metal, instead of skipping them, where Metal is not the back end",
    "mps_check_leaks": "report an error for each test that leaves objects of pympsnn alive",
}
_MARKERS = (
    "needs_metal: skip the test unless pympsnn runs on Metal",
    "mps_keeps_objects: exempt the test from pympsnn's leak check",
)


class _Backend(NamedTuple):
    name: str | None  # None if the requested back end is missing
    description: str


@functools.cache
def _backend() -> _Backend:
    import pympsnn as mps

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", mps.MPSFallbackWarning)  # the description has the reason
            name, reason = mps.backend()
        return _Backend(name, f"{name} on {mps.MTLCreateSystemDefaultDevice().name} ({reason})")
    except mps.MPSError as error:
        return _Backend(None, f"unavailable ({error})")


def _is_on(config: pytest.Config, option: str) -> bool:
    return bool(config.getoption(option) or config.getini(option))


def _has_any_option(config: pytest.Config) -> bool:
    return any(_is_on(config, option) for option in _OPTIONS)


def _header() -> list[str]:
    return [f"pympsnn back end: {_backend().description}"]


def _lacks_metal(item: pytest.Item) -> str | None:
    """Return the reason if the test needs Metal and cannot have it."""
    if item.get_closest_marker("needs_metal") and _backend().name != "metal":
        return f"needs Metal, and the back end is {_backend().description}"
    return None


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("pympsnn")
    for option, meaning in _OPTIONS.items():
        group.addoption("--" + option.replace("_", "-"), action="store_true", help=meaning)
        parser.addini(option, meaning, type="bool", default=False)


def pytest_configure(config: pytest.Config) -> None:
    for marker in _MARKERS:
        config.addinivalue_line("markers", marker)
    if _is_on(config, "mps_check_leaks"):
        from ._leaks import LeakCheck

        config.pluginmanager.register(LeakCheck(), "pympsnn-leaks")


def pytest_report_header(config: pytest.Config) -> list[str]:
    return _header() if _has_any_option(config) else []


def pytest_report_collectionfinish(config: pytest.Config, items: Sequence[pytest.Item]) -> list[str]:
    """Without an option, only the collected tests show whether the project uses the plugin and wants its header."""
    if _has_any_option(config) or config.getoption("verbose", 0) < 0 or config.getoption("no_header", False):
        return []
    is_used = any(
        "mps_device" in getattr(item, "fixturenames", ()) or item.get_closest_marker("needs_metal") for item in items
    )
    return _header() if is_used else []


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if not _is_on(config, "mps_require_metal"):
        for item in items:
            # A back end that was asked for by name and is missing is a failure, never a skip.
            if (reason := _lacks_metal(item)) and _backend().name:
                item.add_marker(pytest.mark.skip(reason=reason))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_call(item: pytest.Item) -> None:
    if reason := _lacks_metal(item):
        pytest.fail(reason, pytrace=False)


@pytest.fixture(scope="session")
def mps_device() -> MTLDevice:
    """The default device of pympsnn's back end."""
    import pympsnn as mps

    _backend()
    return mps.MTLCreateSystemDefaultDevice()


@pytest.fixture
def mps_queue(mps_device: MTLDevice) -> Iterator[MTLCommandQueue]:
    """A new command queue. The fixture's teardown waits for the work that the test committed to the queue."""
    queue = mps_device.new_command_queue()
    yield queue
    with queue.command_buffer():
        pass
