"""The C library, and the passage of errors through it in both directions."""

import itertools
import os
import threading
from collections.abc import Callable
from types import TracebackType
from typing import Any

from .. import errors

try:
    from .._mpsnn import ffi, lib
except ModuleNotFoundError as error:
    if error.name != "pympsnn._mpsnn":
        raise
    raise ImportError(
        "pympsnn's native libraries are not built. Run `pip install .` in the checkout, "
        "or `./build.sh` and then .venv/bin/python."
    ) from None

__all__ = [
    "POLL_INTERVAL",
    "check",
    "define_callback",
    "error_for",
    "exception_of",
    "ffi",
    "lib",
    "pending_exceptions",
    "wait",
]

if lib.mpsnn_abi_version() < lib.MPSNN_ABI_VERSION:
    raise ImportError(
        f"libmpsnn has ABI version {lib.mpsnn_abi_version()} and pympsnn needs {lib.MPSNN_ABI_VERSION}; "
        "remove the older copy from the library path, or reinstall."
    )

_ERRORS: dict[int, type[errors.MPSError]] = {
    lib.MPSNN_ERROR_VALUE: errors.MPSValueError,
    lib.MPSNN_ERROR_TYPE: errors.MPSTypeError,
    lib.MPSNN_ERROR_HANDLE: errors.MPSValueError,
    lib.MPSNN_ERROR_STATE: errors.MPSStateError,
    lib.MPSNN_ERROR_MEMORY: errors.MPSMemoryError,
    lib.MPSNN_ERROR_BACKEND: errors.MPSBackendError,
    lib.MPSNN_ERROR_UNSUPPORTED: errors.MPSUnsupportedError,
}

# A callback's exception waits here under a negative status, which the library hands back unchanged. That works
# whichever thread the callback ran on.
_pending: dict[int, BaseException] = {}
_exception_ids = itertools.count()

POLL_INTERVAL = 0.1  # seconds that a wait may go without hearing Ctrl-C


def error_for(status: int, message: str) -> errors.MPSError:
    return _ERRORS.get(status, errors.MPSError)(message)


def exception_of(status: int) -> BaseException:
    """What the status of this thread's latest call stands for."""
    if status in _pending:
        return _pending.pop(status)
    return error_for(status, ffi.string(lib.mpsnn_last_error()).decode(errors="replace"))


def check(status: int) -> None:
    """Raise the exception that a status of the C library stands for."""
    if status:
        raise exception_of(status)


def _store_exception(_kind: object, error: BaseException, trace: TracebackType | None) -> int:
    status = -1 - next(_exception_ids) % 2**30
    _pending[status] = error.with_traceback(trace)
    return status


def define_callback(function: str, body: Callable[..., int]) -> None:
    """Give its body to a function that tools/emit_cffi.py declares. The body returns 0, or raises."""
    # No `try` would do: a Ctrl-C that came while the library worked is raised before the body's first line.
    ffi.def_extern(function, error=lib.MPSNN_ERROR_STATE, onerror=_store_exception)(body)


def pending_exceptions() -> list[BaseException]:
    """The exceptions of callbacks that no call has raised yet."""
    return list(_pending.values())


def wait(function: Callable[..., int], *arguments: Any) -> None:
    """Call a function whose last parameter is a time limit, in turns short enough for Ctrl-C to be heard."""
    while (status := function(*arguments, POLL_INTERVAL)) == lib.MPSNN_ERROR_TIMEOUT:
        pass
    check(status)


def _check_signals_in(thread: threading.Thread) -> None:
    """Calls that wait and take no time limit then run the signal handlers, and fail with what those raise."""
    lib.pympsnn_set_main_thread(thread.ident)


define_callback("pympsnn_run_signal_handlers", lambda: 0)  # entering Python is all it takes
_check_signals_in(threading.main_thread())
os.register_at_fork(after_in_child=lambda: _check_signals_in(threading.current_thread()))
