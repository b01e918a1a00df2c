"""The callback through which a loss gets its weight, or a Gram matrix its alpha, at each encode."""

from typing import Any, TypeVar

from .._ffi.arguments import instance, real
from .._ffi.callbacks import Hook, route_callback
from .._ffi.library import check, ffi, lib
from .._ffi.members import TypedProperty
from .._ffi.object import borrow
from .base import MPSNNFilterNode

T = TypeVar("T")


class _ScalarHook(Hook[object]):
    def __init__(self, callback: object, method: str) -> None:
        super().__init__(callback)
        self._method = method

    def _factor(self, source: int, destination: int, value: Any) -> None:
        answer = getattr(self.target, self._method)(borrow(source), borrow(destination))
        value[0] = real(self.where, f"what {self._method}() returned", answer)


route_callback("pympsnn_factor", "a node's callback", "_factor")


class CallbackProperty(TypedProperty[T]):
    """A property that holds None, or an instance of `protocol` whose `method` returns the scalar."""

    def __init__(self, protocol: type, method: str, doc: str) -> None:
        super().__init__(protocol, doc, writable=True)
        self._method = method

    def _read(self, node: MPSNNFilterNode) -> Any:
        return node._callback_hook.target if node._callback_hook else None

    def _write(self, node: MPSNNFilterNode, value: T) -> None:
        hook = None if value is None else _ScalarHook(instance(node._name, self.name, value, self.kind), self._method)
        callback = (lib.pympsnn_factor, hook.context) if hook else (ffi.NULL, ffi.NULL)
        check(lib.mpsnn_node_set_factor_callback(node._handle, *callback))
        node._callback_hook = hook
