"""Runs completion handlers on a thread that Python owns, so that they keep no thread of a back end waiting."""

import atexit
import itertools
import os
import sys
import threading
import traceback
import weakref
from collections.abc import Callable
from typing import Any

from ._abi import check, ffi, lib, unclaimed
from ._object import new_handle

_STOP = 0


class Handler:
    """One handler of one command buffer. It keeps its exception for whoever waits on the buffer."""

    def __init__(self, commands: Any, block: Callable[[Any], object]) -> None:
        self.token = next(_tokens)
        self.follows_updates = False
        self.error: BaseException | None = None
        self.call: tuple[Any, Callable[[Any], object]] | None = (commands, block)

    def run(self) -> None:
        if self.call:
            commands, block = self.call
            try:
                block(commands)
            except BaseException as error:
                self.error = error

    @property
    def has_news(self) -> bool:
        # Only a wait can tell whose an unclaimed exception is.
        return bool(self.call or self.error is not None or (self.follows_updates and unclaimed()))

    def take_error(self) -> BaseException:
        error, self.error = self.error, None
        assert error is not None
        return error

    def __del__(self, show: Callable[..., None] = traceback.print_exception, system: Any = sys) -> None:
        if self.error is not None:
            print("Exception in a completion handler, whose buffer nobody waited on:", file=system.stderr)
            show(self.error)


class _Dispatcher:
    def __init__(self) -> None:
        self.inbox = new_handle(lib.mpsnn_inbox_create)
        # Only a commit keeps a handler alive, so that a buffer that is dropped uncommitted is collected.
        self.added: weakref.WeakValueDictionary[int, Handler] = weakref.WeakValueDictionary()
        self.committed: dict[int, Handler] = {}
        self.progress = threading.Condition()
        self.thread = threading.Thread(target=self._serve, name="pympsnn completions", daemon=True)
        self.thread.start()

    def _serve(self) -> None:
        token = ffi.new("uint64_t *")
        while lib.mpsnn_inbox_take(self.inbox, -1, token) == lib.MPSNN_OK and token[0] != _STOP:
            self._run(token[0])
            with self.progress:
                self.progress.notify_all()

    def _run(self, token: int) -> None:
        if handler := self.added.get(token):
            handler.run()
            handler.call = None
            self.committed.pop(token, None)


_tokens = itertools.count(_STOP + 1)
_turns = itertools.count()
_dispatcher: _Dispatcher | None = None
_starting = threading.Lock()


def add(commands: Any, block: Callable[[Any], object]) -> Handler:
    global _dispatcher
    with _starting:
        _dispatcher = dispatcher = _dispatcher or _Dispatcher()
    handler = Handler(commands, block)
    dispatcher.added[handler.token] = handler
    check(lib.mpsnn_inbox_post_on_completion(dispatcher.inbox, commands._handle, handler.token))
    return handler


def expect_callbacks(commands: Any, receivers: object) -> None:
    """For a buffer whose completion calls Python from a back end's thread, as an update on the CPU does.

    The receivers are kept until then, and so is the interpreter, since such a call cannot be made while it exits.
    """
    root = commands._root
    root._handlers += (add(root, lambda _: receivers),)
    root._handlers[-1].follows_updates = True


def commit(root: Any, function: Callable[[int], int], handle: int) -> None:
    """Commit with one of the C functions, and keep the root buffer's handlers until they have run."""
    turn = next(_turns)
    check(function(handle))
    root._turn = turn
    for handler in root._handlers:
        if _dispatcher and handler.token in _dispatcher.added:
            _dispatcher.committed[handler.token] = handler
            if not handler.call:  # it has run already
                _dispatcher.committed.pop(handler.token, None)


def wait_for_handlers(commands: Any) -> None:
    """Wait until this finished buffer, and those before it in its queue, have run their handlers, as Metal does."""
    dispatcher = _dispatcher
    if dispatcher is None or not dispatcher.added or threading.current_thread() is dispatcher.thread:
        return
    queue = commands.command_queue

    def is_due(handler: Handler) -> bool:
        # One that was added before a fork is not this dispatcher's, and never runs.
        if not (call := handler.call) or handler.token not in dispatcher.added:
            return False
        return bool(call[0]._turn <= commands._turn and call[0].command_queue is queue and call[0]._is_finished)

    due = list(filter(is_due, (*commands._handlers, *list(dispatcher.committed.values()))))
    with dispatcher.progress:
        dispatcher.progress.wait_for(lambda: not any(handler.call for handler in due))


@atexit.register
def _stop() -> None:
    """Handlers that are due still run; those of unfinished buffers do not."""
    if _dispatcher:
        for handler in list(_dispatcher.committed.values()):
            if handler.follows_updates and (call := handler.call):
                lib.mpsnn_command_buffer_wait(call[0]._handle, -1)
        lib.mpsnn_inbox_post(_dispatcher.inbox, _STOP)
        _dispatcher.thread.join(timeout=5)
        _forget()  # so that a later exit function does not wait for this thread
        for error in unclaimed():
            print("Exception in a callback, whose buffer nobody waited on:", file=sys.stderr)
            traceback.print_exception(error)


def _forget() -> None:
    global _dispatcher, _starting
    _dispatcher, _starting = None, threading.Lock()


os.register_at_fork(after_in_child=_forget)
