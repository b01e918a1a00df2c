"""Loads the C library. Turns its statuses into exceptions, and the exceptions of callbacks into statuses."""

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

# When a callback raises, the exception is stored here under a negative status. The C library returns that status
# unchanged from the call that caused the callback, so this works whichever thread the callback ran on.
_pending: dict[int, BaseException] = {}
_exception_ids = itertools.count()

POLL_INTERVAL = 0.1  # seconds between checks for Ctrl-C during a wait


def error_for(status: int, message: str) -> errors.MPSError:
    return _ERRORS.get(status, errors.MPSError)(message)


def exception_of(status: int) -> BaseException:
    """Return the exception for the status of this thread's latest C call."""
    if status in _pending:
        return _pending.pop(status)
    return error_for(status, ffi.string(lib.mpsnn_last_error()).decode(errors="replace"))


def check(status: int) -> None:
    """Raise the exception for a status of the C library, unless the status is MPSNN_OK."""
    if status:
        raise exception_of(status)


def _store_exception(_kind: object, error: BaseException, trace: TracebackType | None) -> int:
    status = -1 - next(_exception_ids) % 2**30
    _pending[status] = error.with_traceback(trace)
    return status


def define_callback(function: str, body: Callable[..., int]) -> None:
    """Implement a C callback that tools/emit_cffi.py declares. The body must return 0 or raise."""
    # A `try` in the body is not enough: a Ctrl-C that arrived during the C call is raised before the body's first line.
    ffi.def_extern(function, error=lib.MPSNN_ERROR_STATE, onerror=_store_exception)(body)


def pending_exceptions() -> list[BaseException]:
    """Return the exceptions from callbacks that no call has raised yet."""
    return list(_pending.values())


def wait(function: Callable[..., int], *arguments: Any) -> None:
    """Call a C function whose last parameter is a timeout, repeatedly and briefly, so that Ctrl-C is noticed."""
    while (status := function(*arguments, POLL_INTERVAL)) == lib.MPSNN_ERROR_TIMEOUT:
        pass
    check(status)


def _check_signals_in(thread: threading.Thread) -> None:
    """Make this thread's C waits that have no timeout run Python's signal handlers, and raise what they do."""
    lib.pympsnn_set_main_thread(thread.ident)


define_callback("pympsnn_run_signal_handlers", lambda: 0)  # Python runs pending handlers on entry
_check_signals_in(threading.main_thread())
os.register_at_fork(after_in_child=lambda: _check_signals_in(threading.current_thread()))
