"""Wrappers, the Python objects that own a handle of the C library, and access to the native objects' properties."""

import inspect
import reprlib
import weakref
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, NoReturn, TypeVar, overload

from ..errors import MPSTypeError, MPSValueError
from ..structs import MTLOrigin, MTLRegion, MTLSize
from .arguments import converted, fields, instance, integer, integers, wrong_type
from .library import check, exception_of, ffi, lib
from .members import StrictAttributes, TypedProperty, is_library_class
from .operations import FAMILY_AND_KIND
from .repr import DEFAULT_VALUES, short_repr

T = TypeVar("T")
Wrapper = TypeVar("Wrapper", bound="NativeObject")


class _Entry(weakref.ref[Any]):
    __slots__ = ("handle",)
    handle: int


# Each handle has one wrapper, so that `node.result_image is node.result_image`.
# A WeakValueDictionary would double the cost of creating a wrapper.
_wrappers: dict[int, _Entry] = {}
classes: dict[str, type["NativeObject"]] = {}  # by name, so that a module can check for a class that it cannot import

# No Python code may run when a wrapper is collected, because a Ctrl-C raised in a finalizer is lost. So ffi.gc()
# releases the handle, and the dead entry of _wrappers is recorded here for the next new wrapper to remove.
_dead: list[_Entry] = []
_mark_dead = _dead.append
# A training step creates dozens of wrappers, so these cffi types and functions are looked up once.
_HANDLE_OUT, _UINT_OUT, _REAL_OUT, _UINTS = map(ffi.typeof, ["mpsnn_handle *", "uint64_t *", "double *", "uint64_t[]"])
_new, _gc, _release_at = ffi.new, ffi.gc, lib.pympsnn_release_at


def _remove_dead() -> None:
    while _dead:
        try:
            entry = _dead.pop()
        except IndexError:  # another thread took the last entry
            return
        handle = entry.handle
        # The handle may have a new wrapper. The test and the removal make no call, so no other thread runs in between.
        if handle in _wrappers and _wrappers[handle] is entry:
            del _wrappers[handle]


class NativeObject(StrictAttributes):
    """A wrapper: it owns one reference to a handle, and releases the reference when it is collected."""

    _takes_attributes = True
    _handle = 0
    _name = "NativeObject"  # the class name, for error messages
    # From spec/operations.toml. A class that the table lacks, such as an abstract one, has no kind.
    _family: ClassVar[int | None] = None
    _kind: ClassVar[int | None] = None
    _how_to_get: ClassVar[str] = "use one of its subclasses"  # the hint for a class that has no constructor
    _repr_names: ClassVar[tuple[str, ...]] = ()  # the properties that repr() always shows

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls._name = vars(cls).get("_name", cls.__name__)
        classes.setdefault(cls.__name__, cls)
        if is_library_class(cls):
            cls._family, cls._kind = FAMILY_AND_KIND.get(cls.__name__, (None, None))

    def __init__(self, *args: object, **kwargs: object) -> None:
        """This class cannot be instantiated directly. Calling it raises an error that says how to get an instance."""
        raise MPSTypeError(f"{self._name} cannot be made directly; {self._how_to_get}")

    __init__.__signature__ = inspect.signature(lambda self: None)  # type: ignore[attr-defined]

    def _create(self, function: Callable[..., int], *arguments: object) -> None:
        reference = _gc(_new(_HANDLE_OUT), _release_at)  # as new_reference() does, without another call
        if status := function(*arguments, reference):
            raise exception_of(status)
        self._take_reference(reference)

    def _take_reference(self, reference: Any) -> None:
        """Take over a reference. Other threads can find the wrapper only once it is initialized."""
        attributes = self.__dict__  # faster than StrictAttributes.__setattr__
        if "_reference" in attributes:
            raise MPSTypeError(f"{self._name} is initialized already; make a new one")
        attributes["_reference"] = reference
        attributes["_handle"] = handle = reference[0]
        self._attach(handle)
        if _dead:
            _remove_dead()
        entry = _Entry(self, _mark_dead)
        entry.handle = handle
        _wrappers[handle] = entry

    def _attach(self, handle: int) -> None:
        """Set up the Python attributes. Unlike __init__, this also runs for a handle that C returned."""

    def __reduce__(self) -> NoReturn:
        raise MPSTypeError(f"{self._name} refers to native memory, so it cannot be pickled or copied that way")

    def _repr_values(self) -> dict[str, object]:
        """Return what repr() shows. Subclasses add values that are not properties."""
        has = (name for name in DEFAULT_VALUES if isinstance(getattr(type(self), name, None), Property))
        changed = (name for name in has if getattr(self, name) not in DEFAULT_VALUES[name])
        return {name.lstrip("_"): getattr(self, name) for name in (*self._repr_names, *changed)}

    @reprlib.recursive_repr()
    def __repr__(self) -> str:
        if not self._handle:
            return f"<{self._name}, uninitialized>"
        label = get_string(self._handle, lib.MPSNN_PROPERTY_LABEL)
        shown = "".join(f" {name}={short_repr(value)}" for name, value in self._repr_values().items())
        return f"<{self._name}{'' if label is None else f' {short_repr(label)}'}{shown}>"


def uint_result(function: Callable[..., int], *arguments: object) -> int:
    """Call a C function whose last parameter receives a uint64_t, such as a size or a raw handle."""
    out = _new(_UINT_OUT)
    check(function(*arguments, out))
    value: int = out[0]
    return value


def wrap_result(function: Callable[..., int], *arguments: object, kind: type[Wrapper] | None = None) -> Wrapper:
    """Call a C function whose last parameter receives a handle, and return the handle's wrapper."""
    wrapper: Wrapper = wrapper_of(new_reference(function, *arguments), kind)
    return wrapper


def new_reference(function: Callable[..., int], *arguments: object) -> Any:
    """Call a C function whose last parameter receives a handle, and return a reference to that handle.

    A reference is a C cell that releases its handle when it is collected. The function writes straight into the cell,
    so no Ctrl-C can leak the handle.
    """
    reference = _gc(_new(_HANDLE_OUT), _release_at)
    if status := function(*arguments, reference):
        raise exception_of(status)
    return reference


def reference_to(handle: int) -> Any:
    """Return a reference that takes over a raw handle from the caller."""
    return _gc(_new(_HANDLE_OUT, handle), _release_at)


def existing_wrapper(handle: int) -> Any:
    """Return the handle's wrapper, or None if it has none."""
    return entry() if (entry := _wrappers.get(handle)) else None


def wrap(handle: int, kind: type[NativeObject] | None = None) -> Any:
    """Return the wrapper of a raw handle, and take the handle over from the caller. The null handle gives None."""
    return wrapper_of(reference_to(handle), kind) if handle else None


def wrapper_of(reference: Any, kind: type[NativeObject] | None = None) -> Any:
    """Return the wrapper of a reference's handle. Passing `kind` saves asking the C library for the class."""
    if not (handle := reference[0]):
        return None
    if (known := existing_wrapper(handle)) is not None:
        return known
    kind = kind or class_of(handle)
    wrapper = kind.__new__(kind)
    wrapper._take_reference(reference)
    return wrapper


def wrap_all(handles: Iterable[int], kind: type[NativeObject] | None = None) -> list[Any]:
    """Wrap several raw handles. If one fails, the remaining handles are released."""
    rest = iter(handles)
    try:
        return [wrap(handle, kind) for handle in rest]
    except BaseException:
        for handle in rest:
            lib.mpsnn_release(handle)
        raise


def class_of(handle: int) -> type[NativeObject]:
    name = get_string(handle, lib.MPSNN_PROPERTY_CLASS_NAME)
    if name not in classes:
        raise MPSTypeError(f"an {name} that was made through the C ABI has no Python class")
    return classes[name]


def borrow(handle: int, kind: type[NativeObject] | None = None) -> Any:
    """Return the wrapper of a handle that the caller still owns. The wrapper gets a reference of its own."""
    if (known := existing_wrapper(handle)) is not None:
        return known
    return wrapper_of(new_reference(lib.pympsnn_retain_into, handle), kind)


def lent(handle: int, kind: type[NativeObject]) -> Any:
    """Return a cheap wrapper of a new handle that a callback receives. It owns no reference until keep() is called."""
    wrapper = object.__new__(kind)
    wrapper.__dict__["_handle"] = handle
    return wrapper


def keep(wrapper: NativeObject) -> None:
    """Let a lent wrapper outlive its callback."""
    wrapper._take_reference(new_reference(lib.pympsnn_retain_into, wrapper._handle))


def handle_of(where: str, name: str, value: object, class_name: str) -> int:
    kind = classes[class_name]
    return (value if isinstance(value, kind) else instance(where, name, value, kind))._handle


def optional_handle(where: str, name: str, value: object, class_name: str) -> int:
    return 0 if value is None else handle_of(where, name, value, class_name)


def commands_handle(where: str, command_buffer: object) -> int:
    if isinstance(command_buffer, classes["MTLCommandBuffer"]):  # saves a call in every encode
        return command_buffer._handle
    return handle_of(where, "command_buffer", command_buffer, "MTLCommandBuffer")


def device_handle(where: str, device: object) -> int:
    if isinstance(device, classes["MTLDevice"]):
        return device._handle
    return handle_of(where, "device", device, "MTLDevice")


def list_handles(function: Callable[..., int], *arguments: object) -> list[int]:
    """Call a C function whose last parameters are an array, its capacity and a count. Returns raw handles.

    The caller owns the handles.
    """
    count = ffi.new("size_t *", 4)
    while True:
        handles = ffi.new("mpsnn_handle[]", count[0])
        check(function(*arguments, handles, len(handles), count))
        if count[0] <= len(handles):
            return list(handles[0 : count[0]])


def get_list(handle: int, property_id: int) -> list[Any]:
    return wrap_all(list_handles(lib.mpsnn_get_list, handle, property_id))


def get_object(handle: int, property_id: int, kind: type[NativeObject] | None = None) -> Any:
    return wrapper_of(new_reference(lib.mpsnn_get_object, handle, property_id), kind)


def get_uint(handle: int, property_id: int) -> int:
    out = _new(_UINT_OUT)  # as uint_result() does, but without an extra call on this hot path
    check(lib.mpsnn_get_uint(handle, property_id, out))
    value: int = out[0]
    return value


def get_uints(handle: int, property_ids: Iterable[int]) -> list[Any]:
    out, values = _new(_UINT_OUT), []
    for property_id in property_ids:
        check(lib.mpsnn_get_uint(handle, property_id, out))
        values.append(out[0])
    return values


def get_real(handle: int, property_id: int) -> float:
    out = _new(_REAL_OUT)
    check(lib.mpsnn_get_real(handle, property_id, out))
    return float(out[0])


def get_tuple(handle: int, property_id: int, count: int) -> list[int]:
    values = _new(_UINTS, count)
    check(lib.mpsnn_get_tuple(handle, property_id, values, count))
    return list(values)


def get_string(handle: int, property_id: int) -> str | None:
    needed, capacity = ffi.new("size_t *"), 64
    while True:
        text = ffi.new("char[]", capacity)
        check(lib.mpsnn_get_string(handle, property_id, text, capacity, needed))
        if (length := needed[0]) <= capacity:
            return ffi.unpack(text, length - 1).decode("utf-8", "replace") if length else None
        capacity = length


def set_string(where: str, name: str, handle: int, property_id: int, value: object) -> None:
    if value is not None and not isinstance(value, str):
        raise wrong_type(where, name, value, "a string or None")
    try:
        text = b"" if value is None else value.encode()
    except UnicodeEncodeError:
        raise MPSValueError(f"{where}: {name} is {value!r}; it must be valid Unicode") from None
    check(lib.mpsnn_set_string(handle, property_id, ffi.NULL if value is None else text, len(text)))


class Property(TypedProperty[T]):
    """A property that the C library stores. Its id is MPSNN_PROPERTY_ plus its name, unless `id` is given.

    `kind` is int, float, bool, str, an enum, a struct of integers, or None for a native object.
    """

    @overload
    def __init__(
        self, kind: type[T], doc: str, *, writable: bool = ..., mirrors: str | None = ..., id: int = ...
    ) -> None: ...
    @overload
    def __init__(self, kind: None, doc: str, *, id: int = ...) -> None: ...
    def __init__(self, kind: Any, doc: str, *, writable: bool = False, mirrors: str | None = None, id: int = 0) -> None:
        super().__init__(kind, doc, writable=writable, mirrors=mirrors)
        self._id = id

    def __set_name__(self, owner: type, name: str) -> None:
        super().__set_name__(owner, name)
        self._id = self._id or getattr(lib, "MPSNN_PROPERTY_" + name.lstrip("_").upper())

    def _read(self, instance: Any) -> Any:
        if self.kind is int:
            return get_uint(instance._handle, self._id)
        if self.kind is float:
            return get_real(instance._handle, self._id)
        if self.kind is None:
            return get_object(instance._handle, self._id)
        if self.kind is str:
            return get_string(instance._handle, self._id)
        if issubclass(self.kind, tuple):
            return self.kind(*get_tuple(instance._handle, self._id, len(self.kind._fields)))
        return self.kind(get_uint(instance._handle, self._id))

    def _write(self, instance: Any, value: T) -> None:
        if self.kind is str:
            set_string(instance._name, self.name, instance._handle, self._id, value)
        elif issubclass(self.kind, tuple):
            values = integers(instance._name, self.name, value, self.kind)
            check(lib.mpsnn_set_tuple(instance._handle, self._id, values, len(values)))
        else:
            setter = lib.mpsnn_set_real if self.kind is float else lib.mpsnn_set_uint
            check(setter(instance._handle, self._id, converted(instance._name, self.name, value, self.kind)))


class SignedProperty(Property[T]):
    """A writable signed integer, or a struct of them. The C library stores them in two's complement."""

    def __init__(self, kind: type[T], doc: str, *, id: int = 0) -> None:
        super().__init__(kind, doc, writable=True, id=id)

    def _read(self, instance: Any) -> Any:
        value = super()._read(instance)
        return self.kind(*((number + 2**63) % 2**64 - 2**63 for number in ([value] if self.kind is int else value)))

    def _write(self, instance: Any, value: T) -> None:
        where, bounds = instance._name, (-(2**63), 2**63 - 1)
        unsigned: Any
        if self.kind is int:
            unsigned = integer(where, self.name, value, *bounds) % 2**64
        else:
            unsigned = [number % 2**64 for number in integers(where, self.name, value, self.kind, *bounds)]
        super()._write(instance, unsigned)


class RegionProperty(Property[Any]):
    """A writable MTLRegion."""

    def __init__(self, doc: str, *, id: int = 0) -> None:
        super().__init__(MTLRegion, doc, writable=True, id=id)

    def _read(self, instance: Any) -> MTLRegion:
        values = get_tuple(instance._handle, self._id, 6)
        return MTLRegion(MTLOrigin(*values[:3]), MTLSize(*values[3:]))

    def _write(self, instance: Any, value: object) -> None:
        where, name = instance._name, self.name
        origin, size = fields(where, name, value, MTLRegion)
        values = (
            *integers(where, f"{name}.origin", origin, MTLOrigin),
            *integers(where, f"{name}.size", size, MTLSize),
        )
        check(lib.mpsnn_set_tuple(instance._handle, self._id, values, len(values)))


def label_property() -> "Property[str | None]":
    kind: Any = str
    return Property(kind, "A name for error messages and Xcode's GPU captures, or None.", writable=True)
