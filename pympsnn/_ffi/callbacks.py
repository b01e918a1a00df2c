"""How the C library calls Python objects. It holds only tokens, so a cycle through one is collected like any other."""

import itertools
import weakref
from collections.abc import Callable
from typing import Any, Generic, Self, TypeVar

from ..errors import MPSStateError
from .library import check, define_callback, ffi, lib
from .object import get_uint

T = TypeVar("T")

_receivers: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()
_tokens = itertools.count(1)


def context_of(receiver: object) -> Any:
    """The context for a C callback, which is good for as long as the receiver lives."""
    token = next(_tokens)
    _receivers[token] = receiver
    return ffi.cast("void *", token)


def route_callback(function: str, what: str, method: str, *args: object) -> None:
    """Have a function that tools/emit_cffi.py declares call a method of its context's receiver."""

    def call(context: Any, *arguments: object) -> int:
        receiver = _receivers.get(int(ffi.cast("uintptr_t", context)))
        if receiver is None:
            raise MPSStateError(
                f"{what} has been collected; keep the Python node, graph or kernel while you use its handle"
            )
        getattr(receiver, method)(*args, *arguments)
        return 0

    define_callback(function, call)


class _Call:
    def __init__(self, function: Callable[[], Any]) -> None:
        self._function = function

    def _run(self) -> None:
        self.result = self._function()


route_callback("pympsnn_call", "a function", "_run")


def with_commits_paused(function: Callable[[], T]) -> T:
    """Call it while other threads' commits wait. It sees training as of the last commit, whatever is encoded."""
    call = _Call(function)
    check(lib.mpsnn_with_commits_paused(lib.pympsnn_call, context_of(call)))
    result: T = call.result
    return result


def overrides(target: object, protocol: type, method: str) -> bool:
    """Whether an object has its own version of one of a protocol's optional methods."""
    return getattr(getattr(target, method), "__func__", None) is not getattr(protocol, method)


class Hook(Generic[T]):
    """Receives the calls for a user's object. Each node or graph that has its context must keep it."""

    def __init__(self, target: T) -> None:
        self.target, self.context = target, context_of(self)
        self.where = type(target).__name__

    @classmethod
    def of(cls, handle: int, property_id: int) -> Self | None:
        """The one whose context a native object has."""
        found = _receivers.get(get_uint(handle, property_id))
        return found if isinstance(found, cls) else None
