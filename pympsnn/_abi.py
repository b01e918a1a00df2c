"""The C library, and the passage of errors through it in both directions."""

import itertools
from collections.abc import Callable
from typing import Any

from . import errors

try:
    from ._mpsnn import ffi, lib
except ModuleNotFoundError as error:
    if error.name != "pympsnn._mpsnn":
        raise
    raise ImportError(
        "pympsnn's native libraries are not built. Run `pip install .` in the checkout, "
        "or `./build.sh` and then .venv/bin/python."
    ) from None

__all__ = ["check", "error_for", "ffi", "lib", "shielded", "unclaimed", "wait"]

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
_raised: dict[int, BaseException] = {}
_tickets = itertools.count()


def error_for(status: int, message: str) -> errors.MPSError:
    return _ERRORS.get(status, errors.MPSError)(message)


def check(status: int) -> None:
    """Raise the exception that a status of the C library stands for."""
    if status:
        if status in _raised:
            raise _raised.pop(status)
        raise error_for(status, ffi.string(lib.mpsnn_last_error()).decode(errors="replace"))


def shielded(body: Callable[..., None], *arguments: Any) -> int:
    """Run the body of a callback, and return the status for the C library."""
    try:
        body(*arguments)
    except BaseException as error:
        ticket = -1 - next(_tickets) % 2**30
        _raised[ticket] = error
        return ticket
    return 0


def unclaimed() -> list[BaseException]:
    """The exceptions of callbacks that no call has raised yet."""
    return list(_raised.values())


def wait(function: Callable[..., int], *arguments: Any) -> None:
    """Call a function whose last parameter is a time limit, in turns short enough for Ctrl-C to be heard."""
    while (status := function(*arguments, 0.1)) == lib.MPSNN_ERROR_TIMEOUT:
        pass
    check(status)
