"""Bridges: the C library's data sources whose callbacks read a Python data source."""

import itertools
import threading
import weakref
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from .._ffi.arguments import boolean
from .._ffi.callbacks import context_of, route_callback
from .._ffi.library import check, ffi, lib
from .._ffi.object import NativeObject, borrow, classes, existing_wrapper, optional_handle, set_string
from .._ffi.protocols import answer
from ..enums import MPSNNTrainingStyle
from ..errors import MPSStateError


class _LoadedArrays(threading.local):
    """Keeps the arrays of this thread's loads alive, since the C library reads them until the matching purge."""

    def __init__(self) -> None:
        self.stack: list[object] = []


_loaded = _LoadedArrays()
clock = itertools.count(1)  # orders the loads of graphs and the states that replace their weights


def commands_of(handle: int) -> Any:
    """Return the wrapper of the command buffer that an update receives."""
    if (commands := existing_wrapper(handle)) is None:
        commands = borrow(handle)
        commands._did_become_external()  # native code will commit it
    return commands


class NativeSource(NativeObject):
    """A data source of the C library."""

    _source: Any = None  # the Python data source, if any
    _styles: frozenset[MPSNNTrainingStyle] = frozenset()  # the training styles that the data source implements
    _is_shared = False  # see mpsnn_data_source_share()

    def _attach(self, handle: int) -> None:
        # By class name, the last state that replaced the values in a graph or a kernel, and the `clock` at that time.
        self._replacements: dict[str, tuple[Any, int]] = {}

    def _note_replacement(self, state: object, class_name: str) -> None:
        if state is not None and not self._is_shared:
            self._replacements[class_name] = state, next(clock)


class SourceBridge(NativeSource):
    """A data source of the C library that forwards its load, purge and updates to a Python object."""

    _has_load = True

    def _create_source(self, source: object, create: Any, struct: str, callbacks: dict[str, Any]) -> None:
        self._source, self._where = source, type(source).__name__
        styles = {"update": MPSNNTrainingStyle.UPDATE_DEVICE_GPU, "update_on_cpu": MPSNNTrainingStyle.UPDATE_DEVICE_CPU}
        self._styles = frozenset(style for name, style in styles.items() if name in callbacks)
        common = {"context": context_of(self), "purge": lib.pympsnn_purge}
        self._create(create, ffi.NULL, ffi.new(f"{struct} *", common | callbacks))

    def _recipe(self) -> tuple[str, object]:
        """Return the kind of bridge, and the argument that the bridge for a copy of the data source needs."""
        raise NotImplementedError

    def _fill(self, struct: Any) -> object:
        """Fill the struct of a load. The caller must keep the result alive, since the struct points into it."""
        raise NotImplementedError

    def _call_load(self) -> None:
        loaded: object = self._source.load() if self._has_load else True
        if loaded is not None and not loaded:
            raise MPSStateError(f"{self._where}: load() returned {loaded!r}; it must return True")

    def _load(self, struct: Any) -> None:
        self._call_load()
        try:
            set_string(self._where, "label()", self._handle, lib.MPSNN_PROPERTY_LABEL, answer(self._source, "label"))
            _loaded.stack.append(self._fill(struct))
        except BaseException:
            self._unload()
            raise

    def _purge(self) -> None:
        _loaded.stack.pop()
        self._unload()

    def _unload(self) -> None:
        if self._has_load:
            self._source.purge()

    def _result_handle(self, method: str, state: object, class_name: str) -> int:
        """Return the handle of an update's result, and keep the state alive: the C library only borrows it."""
        self.__dict__["_returned"] = state
        if not isinstance(state, classes[class_name]):
            return optional_handle(self._where, f"what {method}() returned", state, class_name)
        self._note_replacement(state, class_name)
        return state._handle

    def _succeeded(self, method: str, returned: object) -> bool:
        """Interpret a CPU update's return value. As with load(), None counts as success."""
        return returned is None or boolean(self._where, f"what {method}() returned", returned)


Bridged = TypeVar("Bridged", bound=SourceBridge)


class AnyLayer(Protocol):
    """For type checkers: one of pympsnn.layers whose exact class is unknown, as in a dict of mixed layers.

    It is accepted in place of any data source, and its class is checked at run time.
    """

    def numpy(self) -> dict[str, Any]: ...
    def __getattr__(self, name: str) -> Any: ...


class SharedSource:
    """A data source whose nodes and kernels all share one set of values. See mpsnn_data_source_share()."""

    _bridge: "weakref.ref[Any] | None" = None  # the bridge keeps this object alive

    def _shared_states(self) -> tuple[int, int] | None:
        """Return the handles for mpsnn_data_source_share(), or None to act as an ordinary data source."""
        return 0, 0

    def _did_share(self, handle: int) -> None:
        """Called with the handle of each new bridge that shares the values."""


def bridge_of(source: object, make: Callable[[], Bridged]) -> Bridged:
    """Return a new bridge. A shared source reuses its bridge, because the C library identifies it by that handle."""
    if not isinstance(source, SharedSource) or source._shared_states() is None:
        return make()
    bridge: Bridged | None = source._bridge() if source._bridge else None
    if bridge is None:
        new = make()
        new._is_shared = True
        check(lib.mpsnn_data_source_share(new._handle, *source._shared_states() or ()))
        source._did_share(new._handle)
        # Another thread may have created a bridge in the meantime.
        bridge = (source._bridge() if source._bridge else None) or new
        source._bridge = weakref.ref(bridge)
    return bridge


route_callback("pympsnn_purge", "a data source", "_purge")
