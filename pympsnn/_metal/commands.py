"""Command queues and command buffers."""

import math
from collections.abc import Callable
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self, overload

from .._ffi import completion as _completion
from .._ffi.arguments import bind, instance, integer, wrong_type
from .._ffi.library import POLL_INTERVAL, check, error_for, exception_of, lib, wait
from .._ffi.object import Property, get_object, get_string, get_uint, label_property, wrap_result
from ..enums import MTLCommandBufferStatus
from ..errors import MPSError, MPSStateError
from .native import MetalObject, Pointer

if TYPE_CHECKING:
    from .blit import MTLBlitCommandEncoder
    from .device import MTLDevice


class MTLCommandQueue(MetalObject):
    """Runs command buffers in the order in which they are committed, like a CUDA stream."""

    _how_to_get = "call device.new_command_queue()"
    _native_kind = lib.MPSNN_KIND_QUEUE
    _repr_names = ("device",)

    label = label_property()
    device: "Property[MTLDevice]" = Property(None, "The device that does the work.")

    def command_buffer(self) -> "MTLCommandBuffer":
        """Create an empty command buffer. Blocks while 64 are in flight. Mirrors ``commandBuffer``."""
        return wrap_result(lib.mpsnn_command_buffer_create, self._handle, kind=MTLCommandBuffer)

    def command_buffer_with_unretained_references(self) -> "MTLCommandBuffer":
        """The same as command_buffer(). Work always keeps what it uses alive.

        Mirrors ``commandBufferWithUnretainedReferences``.
        """
        return self.command_buffer()


class MTLCommandBuffer(MetalObject):
    """A list of work for a device. An encode only records work, and commit() starts it.

    As a context manager, the buffer commits at the end of the block, waits, and raises any error. If the block raises,
    the work is discarded.
    """

    _how_to_get = "call queue.command_buffer(), or use MPSCommandBuffer(queue)"
    _native_kind = lib.MPSNN_KIND_COMMAND_BUFFER
    _repr_names = ("status",)
    _handlers: tuple[_completion.Handler, ...] = ()
    _commit_index = math.inf  # its position among all commits; infinite until it is committed
    _is_discarded = False
    _is_external = False  # code outside pympsnn may commit it

    device: "Property[MTLDevice]" = Property(None, "The device that does the work.")
    command_queue: Property[MTLCommandQueue] = Property(None, "The queue that created the buffer.")
    label = label_property()
    status = Property(MTLCommandBufferStatus, "How far the work has progressed.")
    gpu_start_time = Property(float, "The start time in seconds; 0 until the work ends.", mirrors="GPUStartTime")
    gpu_end_time = Property(float, "The end time in seconds; 0 until the work ends.", mirrors="GPUEndTime")

    @property
    def error(self) -> MPSError | None:
        """The reason why the work failed, or None. Mirrors ``error``."""
        if not (outcome := get_uint(self._handle, lib.MPSNN_PROPERTY_OUTCOME)):
            return None
        return error_for(outcome, f"{self._name}: {get_string(self._handle, lib.MPSNN_PROPERTY_ERROR)}")

    @property
    def _root(self) -> "MTLCommandBuffer":
        return self

    @property
    def _is_finished(self) -> bool:
        return self.status >= MTLCommandBufferStatus.COMPLETED

    @property
    def _needs_wait(self) -> bool:
        """Whether a wait may still have something to report about the buffer or its handlers."""
        pending = any(handler.needs_wait for handler in self._handlers)
        return pending or self.status != MTLCommandBufferStatus.COMPLETED

    def _did_become_external(self) -> None:
        root = self._root
        if not root._is_external and not root._is_discarded:
            root._is_external = True
            _completion.hold(root._handlers)

    def blit_command_encoder(self) -> "MTLBlitCommandEncoder":
        """Start recording copies and fills. End the encoder before other work. Mirrors ``blitCommandEncoder``."""
        return wrap_result(lib.mpsnn_blit_create, self._handle)

    def commit(self) -> None:
        """Start the work, and return without waiting for it. Mirrors ``commit``."""
        _completion.commit(self._plain_root() or self._root, lib.mpsnn_command_buffer_commit, self._handle)

    def discard(self) -> None:
        """Drop the uncommitted work, so that it changes nothing.

        If the buffer is already committed, this does nothing, so it is always safe in an `except` block.
        """
        if get_uint(self._handle, lib.MPSNN_PROPERTY_STATUS) == lib.MPSNN_COMMAND_BUFFER_STATUS_NOT_ENQUEUED:
            root = self._root
            check(lib.mpsnn_command_buffer_discard(root._handle))
            root._is_discarded = True
            _completion.let_go(root._handlers)

    def _discard_quietly(self) -> None:
        if lib.mpsnn_command_buffer_discard(self._handle) == lib.MPSNN_OK:  # it fails if the buffer is committed
            _completion.let_go(self._root._handlers)

    def add_completed_handler(self, block: Callable[["MTLCommandBuffer"], object]) -> None:
        """Have `block(buffer)` called when the work is done.

        Handlers run one at a time on a separate thread. If a handler raises, wait_until_completed() raises its
        exception. Mirrors ``addCompletedHandler:``.
        """
        if not callable(block):
            raise wrong_type(f"{self._name}.add_completed_handler", "block", block, "a function")
        root = self._root
        root._handlers += (_completion.add(root, block),)

    def wait_until_scheduled(self) -> None:
        """Check that the work is committed, which fixes its place in the queue. Mirrors ``waitUntilScheduled``."""
        if self.status == MTLCommandBufferStatus.NOT_ENQUEUED:
            raise MPSStateError(
                f"{self._name}.wait_until_scheduled: the command buffer is not committed, so the wait would never end; "
                "commit it first"
            )

    def wait_until_completed(self) -> None:
        """Wait for the work and its handlers.

        If the work fails, this does not raise: check `error`. Mirrors ``waitUntilCompleted``.
        """
        if self._plain_root():
            wait(lib.mpsnn_command_buffer_wait, self._handle)
        else:
            self._wait_for(self._root)

    def _wait_for(self, root: "MTLCommandBuffer") -> None:
        try:
            wait(lib.mpsnn_command_buffer_wait, root._handle)
        except Exception:
            # If the buffer has finished, the exception came from a CPU update, and the handlers still run.
            if lib.mpsnn_command_buffer_wait(root._handle, 0) == lib.MPSNN_OK:
                _completion.wait_for_handlers(root)
            raise
        _completion.wait_for_handlers(root)
        for commands in self._root_buffers():
            if commands._commit_index < root._commit_index and any(
                handler.is_for_cpu_updates for handler in commands._handlers
            ):
                wait(lib.mpsnn_command_buffer_wait, commands._handle)
            for handler in commands._handlers:
                if handler.failure:
                    raise handler.take_error()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, value: BaseException | None, trace: TracebackType | None
    ) -> None:
        try:
            if kind is None and self._plain_root():
                self.__dict__.setdefault("_commit_index", _completion.next_commit_index())
                if not (status := lib.mpsnn_command_buffer_run(self._handle, POLL_INTERVAL)):
                    return
                if status != lib.MPSNN_ERROR_TIMEOUT:
                    failure = exception_of(status)
                    if self.status == MTLCommandBufferStatus.COMPLETED:  # a CPU update's, which is reported only once
                        raise failure
            # After any other failure above, the steps below take up the wait or find the error.
            if kind is not None or self._root_buffers()[-1]._is_discarded:
                self._discard_quietly()
                return
            root = self._root  # a wrapper asks the library for it, so it is looked up only once
            if get_uint(self._handle, lib.MPSNN_PROPERTY_STATUS) == lib.MPSNN_COMMAND_BUFFER_STATUS_NOT_ENQUEUED:
                _completion.commit(root, lib.mpsnn_command_buffer_commit, self._handle)
        except KeyboardInterrupt:
            self._discard_quietly()
            raise
        self._wait_for(root)
        for commands in self._root_buffers():
            if error := commands.error:
                raise error

    def _root_buffers(self) -> list["MTLCommandBuffer"]:
        return [self]

    def _plain_root(self) -> "MTLCommandBuffer | None":
        """What stands for the root if no handler is involved, so that a commit or a wait is the C call alone."""
        return None if self._handlers or _completion.has_handlers() else self


class _RootProperty(Property[MTLCommandBuffer]):
    def _read(self, instance: Any) -> Any:
        instance._root_buffers()  # keeps the root's wrapper, and so its handlers, alive
        return super()._read(instance)


class MPSCommandBuffer(MTLCommandBuffer):
    """A command buffer that can commit its work so far and continue, while its temporaries stay valid."""

    # Earlier root buffers that still have something to report, and then the current root. Nested wrappers share it.
    # It is empty until something asks for the root, since most steps never need that wrapper.
    _roots: Any = ()

    @overload
    def __init__(self, command_queue: MTLCommandQueue) -> None: ...
    @overload
    def __init__(self, command_buffer: MTLCommandBuffer) -> None: ...
    def __init__(self, *args: object, **kwargs: object) -> None:
        """Take a new command buffer from a queue, or wrap an existing command buffer.

        Mirrors ``commandBufferFromCommandQueue:``, ``commandBufferWithCommandBuffer:`` and ``initWithCommandBuffer:``.
        """
        inner: Any
        if kwargs or len(args) != 1 or type(inner := args[0]) is not MTLCommandQueue:
            wraps = kwargs.get("command_buffer") is not None or (args and isinstance(args[0], MTLCommandBuffer))
            name, kind = ("command_buffer", MTLCommandBuffer) if wraps else ("command_queue", MTLCommandQueue)
            inner = instance(self._name, name, bind(self._name, args, (name,), kwargs)[name], kind)
            if isinstance(inner, MTLCommandBuffer):
                self.__dict__.setdefault("_roots", inner._root_buffers())
        self._create(lib.mpsnn_command_buffer_wrap, inner._handle)

    @classmethod
    def from_native(cls, pointer: Pointer) -> Self:
        """Return a new wrapper around MTLCommandBuffer.from_native(pointer)."""
        return cls(MTLCommandBuffer.from_native(pointer))

    command_buffer: Property[MTLCommandBuffer] = _RootProperty(None, "The wrapped buffer, which may be a wrapper too.")
    root_command_buffer: Property[MTLCommandBuffer] = _RootProperty(None, "The Metal buffer that receives encodes.")

    @property
    def _root(self) -> MTLCommandBuffer:
        root: MTLCommandBuffer = get_object(self._handle, lib.MPSNN_PROPERTY_ROOT_COMMAND_BUFFER, MTLCommandBuffer)
        if not self._roots:
            root._commit_index, self._roots = min(root._commit_index, self._commit_index), [root]
        elif root not in self._roots:
            self._roots[:] = [*(old for old in self._roots if old._needs_wait), root]
        return root

    def _root_buffers(self) -> list[MTLCommandBuffer]:
        if not self._roots:
            _ = self._root
        roots: list[MTLCommandBuffer] = self._roots
        return roots

    def _plain_root(self) -> MTLCommandBuffer | None:
        return None if self._roots or _completion.has_handlers() else self

    def commit_and_continue(self) -> None:
        """Commit the root buffer with its handlers, and continue in a new root buffer.

        Blocks while 64 of the queue's buffers are in flight. Mirrors ``commitAndContinue``.
        """
        _completion.commit(self._root, lib.mpsnn_command_buffer_commit_and_continue, self._handle)

    def allow_early_start(self) -> None:
        """Let Metal start a graph's work, up to its first weight update, while the graph is still being encoded.

        In return, do not change the graph's inputs or weights between the encode and the commit. discard() still
        changes nothing, and `error` covers the early work too.
        """
        check(lib.mpsnn_command_buffer_allow_early_start(self._handle))

    def prefetch_heap(self, workload_size: int) -> None:
        """Hint how many bytes upcoming temporaries need. Mirrors ``prefetchHeapForWorkloadSize:``."""
        size = integer("MPSCommandBuffer.prefetch_heap", "workload_size", workload_size)
        check(lib.mpsnn_command_buffer_prefetch(self._handle, size))
