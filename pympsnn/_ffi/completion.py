"""Runs completion handlers on a thread that Python owns, so that a handler never blocks a back end's thread.

When a command buffer completes, the C library posts each handler's token to an inbox, which is a thread-safe queue. The
dispatcher thread takes tokens from the inbox and runs their handlers.
"""

import atexit
import itertools
import os
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from .library import POLL_INTERVAL, check, exception_of, ffi, lib, pending_exceptions
from .object import uint_result

_STOP = 0
_FORK_TIMEOUT, _EXIT_TIMEOUT = 0.5, 5  # seconds


class _UnreportedError:
    """Prints its exception if no wait has raised it. A __del__ on every Handler could lose a Ctrl-C."""

    def __init__(self, error: BaseException) -> None:
        self.errors = [error]

    def __del__(self, show: Callable[..., None] = traceback.print_exception, system: Any = sys) -> None:
        for error in self.errors:
            print("Exception in a completion handler, whose buffer nobody waited on:", file=system.stderr)
            show(error)


class Handler:
    """One completion handler of one command buffer. If it raises, a wait on the buffer raises the exception."""

    def __init__(self, commands: Any, block: Callable[[Any], object]) -> None:
        self.token = next(_tokens)
        self.is_for_cpu_updates = False
        self.failure: _UnreportedError | None = None
        self.commands = commands  # None once the handler has run
        self._block = block

    def run(self) -> None:
        try:
            self._block(self.commands)
        except BaseException as error:
            self.failure = _UnreportedError(error)
        # In this order, whatever only the block kept alive is freed before a wait returns.
        del self._block
        self.commands = None

    @property
    def needs_wait(self) -> bool:
        # Only a wait can find out which command buffer a pending exception belongs to.
        return bool(self.commands or self.failure or (self.is_for_cpu_updates and pending_exceptions()))

    def take_error(self) -> BaseException:
        failure, self.failure = self.failure, None
        assert failure is not None
        return failure.errors.pop()


class _Dispatcher:
    def __init__(self) -> None:
        self.inbox = uint_result(lib.mpsnn_inbox_create)
        # Handlers are held weakly until their commit, so a buffer that is dropped uncommitted can be collected.
        self.added: weakref.WeakValueDictionary[int, Handler] = weakref.WeakValueDictionary()
        self.committed: dict[int, Handler] = {}
        self.progress = threading.Condition()
        self.thread = threading.Thread(target=self._serve, name="pympsnn completions", daemon=True)
        self.thread.start()

    def _serve(self) -> None:
        token = ffi.new("uint64_t *")
        while True:
            # A wait with no timeout would keep waking this thread to check for Ctrl-C.
            if (status := lib.mpsnn_inbox_take(self.inbox, 86400, token)) == lib.MPSNN_ERROR_TIMEOUT:
                continue
            if status != lib.MPSNN_OK or token[0] == _STOP:
                return
            self._run(token[0])
            with self.progress:
                self.progress.notify_all()

    def _run(self, token: int) -> None:
        if handler := self.added.get(token):
            handler.run()
            self.committed.pop(token, None)


_tokens = itertools.count(_STOP + 1)
next_commit_index = itertools.count().__next__
_dispatcher: _Dispatcher | None = None
_starting = threading.Lock()


def add(commands: Any, block: Callable[[Any], object]) -> Handler:
    global _dispatcher
    with _starting:
        _dispatcher = dispatcher = _dispatcher or _Dispatcher()
    handler = Handler(commands, block)
    dispatcher.added[handler.token] = handler
    check(lib.mpsnn_inbox_post_on_completion(dispatcher.inbox, commands._handle, handler.token))
    if commands._is_external:
        hold([handler])
    return handler


def has_handlers() -> bool:
    """Whether any command buffer may have a handler that a wait must wait for."""
    return _dispatcher is not None and bool(_dispatcher.added)


def expect_callbacks(commands: Any, receivers: object) -> None:
    """Prepare for a buffer that calls Python from a back end's thread when it completes, as a CPU update does.

    This keeps the receivers alive until then. It also delays the interpreter's exit, since Python cannot be called
    while it shuts down.
    """
    root = commands._root
    root._handlers += (add(root, lambda _: receivers),)
    root._handlers[-1].is_for_cpu_updates = True


class UpdateFailure:
    """Holds the exception of a buffer's CPU updates for a handler, whichever thread waits for them first."""

    def __init__(self, commands: Any) -> None:
        self._commands, self._lock, self._process = commands, threading.Lock(), os.getpid()
        self._error: BaseException | None = None

    def collect(self) -> BaseException | None:
        """Wait for the updates, and return their exception, if any. Where waits are forbidden, do nothing."""
        status, handle = lib.MPSNN_ERROR_TIMEOUT, self._commands._handle
        # A forked child does not run the handler, and the lock may have been held when it forked.
        while status == lib.MPSNN_ERROR_TIMEOUT and os.getpid() == self._process:
            with self._lock:
                status = lib.mpsnn_command_buffer_wait(handle, POLL_INTERVAL)
                if status not in (lib.MPSNN_OK, lib.MPSNN_ERROR_TIMEOUT):
                    error = exception_of(status)
                    if lib.mpsnn_command_buffer_wait(handle, 0) == lib.MPSNN_OK:  # the error was not a refused wait
                        self._error = error
        return self._error


def commit(root: Any, function: Callable[[int], int], handle: int) -> None:
    """Commit by calling the C function, and keep the root buffer's handlers alive until they have run."""
    index = next_commit_index()
    check(function(handle))
    root.__dict__["_commit_index"] = index  # faster than StrictAttributes.__setattr__
    if root._handlers:
        hold(root._handlers)


def hold(handlers: Iterable[Handler]) -> None:
    """Keep handlers alive until they have run. Their buffer is committed, or other code may commit it unnoticed."""
    for handler in handlers:
        if _dispatcher and handler.token in _dispatcher.added:
            _dispatcher.committed[handler.token] = handler
            if not handler.commands:  # the handler has already run
                _dispatcher.committed.pop(handler.token, None)


def let_go(handlers: Iterable[Handler]) -> None:
    """Undo hold() for a buffer that has been discarded."""
    for handler in handlers:
        if _dispatcher:
            _dispatcher.committed.pop(handler.token, None)


def wait_for_handlers(commands: Any) -> None:
    """Wait for the handlers of this finished buffer and of earlier buffers in its queue, as Metal does."""
    dispatcher = _dispatcher
    if dispatcher is None or not dispatcher.added or threading.current_thread() is dispatcher.thread:
        return
    queue = commands.command_queue

    def is_due(handler: Handler) -> bool:
        # A handler that was added before a fork belongs to the parent's dispatcher, and never runs here.
        if not (other := handler.commands) or handler.token not in dispatcher.added:
            return False
        is_earlier = other._commit_index <= commands._commit_index and other.command_queue is queue
        return bool(is_earlier and other._is_finished)

    due = list(filter(is_due, (*commands._handlers, *list(dispatcher.committed.values()))))
    with dispatcher.progress:
        while any(handler.commands for handler in due):
            dispatcher.progress.wait(POLL_INTERVAL)  # the OS may deliver Ctrl-C to another thread


def _await_updates(seconds: float) -> None:
    """Wait for the committed CPU updates. Their exceptions stay pending, for a later wait to raise."""
    if (dispatcher := _dispatcher) is None:
        return
    end = time.monotonic() + seconds
    for handler in list(dispatcher.committed.values()):
        while handler.is_for_cpu_updates and handler.commands and time.monotonic() < end:
            time.sleep(0.001)


@atexit.register
def _stop() -> None:
    """At exit, wait for CPU updates and run the handlers of finished buffers. Other handlers never run."""
    if _dispatcher:
        for handler in list(_dispatcher.committed.values()):
            if handler.is_for_cpu_updates and (commands := handler.commands):
                while lib.mpsnn_command_buffer_wait(commands._handle, POLL_INTERVAL) == lib.MPSNN_ERROR_TIMEOUT:
                    pass
        lib.mpsnn_inbox_post(_dispatcher.inbox, _STOP)
        for _ in range(round(_EXIT_TIMEOUT / POLL_INTERVAL)):
            _dispatcher.thread.join(POLL_INTERVAL)
        _reset()  # so that a later exit function does not wait for this thread
        for error in pending_exceptions():
            print("Exception in a callback, whose buffer nobody waited on:", file=sys.stderr)
            traceback.print_exception(error)


def _reset() -> None:
    global _dispatcher, _starting
    _dispatcher, _starting = None, threading.Lock()


# The wait before a fork has a timeout, because an update may need a lock that the forking thread holds.
os.register_at_fork(before=lambda: _await_updates(_FORK_TIMEOUT), after_in_child=_reset)
