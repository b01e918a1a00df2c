"""Base classes for the mirror of Apple's API: typed properties, descriptors, and a guard against misspelt names."""

import copy
import difflib
import inspect
import re
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, TypeVar, overload

from ..errors import MPSAttributeError, MPSError
from .arguments import converted
from .repr import short_repr
from .signatures import publish_overloads

T = TypeVar("T")


def is_library_class(kind: type) -> bool:
    """Whether a class is part of pympsnn's API, and not a subclass from a user or an example."""
    module = kind.__module__
    return module.startswith("pympsnn.") and not module.startswith(("pympsnn.examples.", "pympsnn.diagnostics."))


class StrictAttributes:
    """Raises when an unknown attribute is set, so that a ported `node.paddingPolicy = …` is not ignored."""

    def __init_subclass__(cls) -> None:
        if is_library_class(cls):
            for function in filter(inspect.isfunction, vars(cls).values()):
                publish_overloads(function)

    def __setattr__(self, name: str, value: object) -> None:
        kind = type(self)
        if name[0] != "_" and not hasattr(kind, name) and is_library_class(kind):
            snake = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()
            close = difflib.get_close_matches(snake, [known for known in dir(kind) if known[0] != "_"], n=1)
            hint = f"; did you mean {close[0]}?" if close else ""
            raise MPSAttributeError(f"{kind.__name__} has no property {name}{hint}")
        object.__setattr__(self, name, value)


class TypedProperty(property, Generic[T]):
    """A property that takes its name from the class body, and adds Apple's name for it to its docstring."""

    def __init__(self, kind: Any, doc: str, *, writable: bool = False, mirrors: str | None = None) -> None:
        super().__init__(self._read, self._write if writable else None)
        self.kind, self._doc, self._mirrors = kind, doc, mirrors

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name
        apple = self._mirrors or re.sub(r"_(.)", lambda match: match[1].upper(), name)
        self.__doc__ = f"{self._doc} Mirrors ``{apple}``."

    if TYPE_CHECKING:  # at run time, property.__get__ calls _read()

        @overload
        def __get__(self, instance: None, owner: type | None = None) -> Self: ...
        @overload
        def __get__(self, instance: object, owner: type | None = None) -> T: ...
        def __get__(self, instance: object, owner: type | None = None) -> Self | T: ...

    def __set__(self, instance: object, value: T) -> None:
        if self.fset is None:
            raise MPSAttributeError(f"{type(instance).__name__}: {self.name} is read-only")
        self._write(instance, value)

    def _read(self, instance: Any) -> T:
        value: T = instance._values[self.name]
        return value

    def _write(self, instance: Any, value: T) -> None:
        instance._assign(**{self.name: value})


class Field(TypedProperty[T]):
    """A property of a Descriptor. Its value is stored in Python."""

    @overload
    def __init__(self, kind: type[T], doc: str, *, writable: bool = ..., mirrors: str | None = ...) -> None: ...
    @overload
    def __init__(self, kind: Any, doc: str, *, optional: Literal[True]) -> None: ...
    def __init__(
        self, kind: Any, doc: str, *, writable: bool = True, optional: bool = False, mirrors: str | None = None
    ) -> None:
        super().__init__(kind, doc, writable=writable, mirrors=mirrors)
        self._optional = optional

    def convert(self, where: str, value: object) -> Any:
        return None if value is None and self._optional else converted(where, self.name, value, self.kind)


class Descriptor(StrictAttributes):
    """Settings that exist only in Python, until an object is created from them."""

    _values: dict[str, Any] = {}  # noqa: RUF012 (never mutated: _assign() replaces the dict)

    def _assign(self, **values: object) -> None:
        """Set fields. If a value is refused, no field changes."""
        kind, before = type(self), self._values
        where = kind.__name__
        for name, value in values.items():
            values[name] = getattr(kind, name).convert(where, value)
        self._values = before | values
        try:
            self._check()
        except MPSError:
            self._values = before
            raise

    def _check(self) -> None:
        """Raise for settings on which Apple's setters would abort."""

    def copy(self) -> Self:
        """Return an independent copy. Mirrors ``copyWithZone:``."""
        return copy.deepcopy(self)

    def __repr__(self) -> str:
        texts = {
            name: each if isinstance(each, Descriptor) else short_repr(each) for name, each in self._values.items()
        }
        return f"{type(self).__name__}({', '.join(f'{name}={text}' for name, text in texts.items())})"
