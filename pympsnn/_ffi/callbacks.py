"""Lets the C library call Python objects.

The C library holds only integer tokens, never Python objects, so the garbage collector can free any cycle.
"""

import functools
import itertools
import weakref
from collections.abc import Callable
from typing import Any, Generic, Self, TypeVar

from ..errors import MPSStateError
from .library import check, define_callback, ffi, lib
from .object import get_uint

T = TypeVar("T")

# By context; cffi's pointers compare by address. As for wrappers, no Python code runs when a receiver is collected.
_receivers: "dict[Any, weakref.ref[Any]]" = {}
_tokens = itertools.count(1)
_CONTEXT = ffi.typeof("void *")


def context_of(receiver: object) -> Any:
    """Return the `void *` context for a C callback. It is valid while the receiver lives."""
    context = ffi.cast(_CONTEXT, next(_tokens))
    _receivers[context] = weakref.ref(receiver, functools.partial(_receivers.pop, context))
    return context


def receiver_of(context: Any, what: str) -> Any:
    if (entry := _receivers.get(context)) is None or (receiver := entry()) is None:
        raise MPSStateError(
            f"{what} has been collected; keep the Python node, graph or kernel while you use its handle"
        )
    return receiver


def route_callback(function: str, what: str, method: str, *args: object) -> None:
    """Make a C callback that tools/emit_cffi.py declares call `method` on the receiver of its context."""

    def call(context: Any, *arguments: object) -> int:
        getattr(receiver_of(context, what), method)(*args, *arguments)
        return 0

    define_callback(function, call)


class _Call:
    def __init__(self, function: Callable[[], Any]) -> None:
        self._function = function

    def _run(self) -> None:
        self.result = self._function()


route_callback("pympsnn_call", "a function", "_run")


def with_commits_paused(function: Callable[[], T]) -> T:
    """Call the function while other threads' commits wait. It sees the state as of the last commit."""
    call = _Call(function)
    check(lib.mpsnn_with_commits_paused(lib.pympsnn_call, context_of(call)))
    result: T = call.result
    return result


def overrides(target: object, protocol: type, method: str) -> bool:
    """Whether an object overrides one of a protocol's optional methods."""
    return getattr(getattr(target, method), "__func__", None) is not getattr(protocol, method)


class Hook(Generic[T]):
    """Forwards C callbacks to a user's object. Every node or graph that uses the context must keep the hook alive."""

    def __init__(self, target: T) -> None:
        self.target, self.context = target, context_of(self)
        self.where = type(target).__name__

    @classmethod
    def of(cls, handle: int, property_id: int) -> Self | None:
        """Return the hook whose context is stored in that property of a native object, or None."""
        entry = _receivers.get(ffi.cast(_CONTEXT, get_uint(handle, property_id)))
        found = entry and entry()
        return found if isinstance(found, cls) else None
