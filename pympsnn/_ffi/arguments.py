"""Converts Python arguments for the C library. These functions check types, and the C library checks values.

Each takes `where`, the class or method to name in an error, and `name`, the argument's name.
"""

import enum
import numbers
import operator
import reprlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..errors import MPSMemoryError, MPSTypeError, MPSValueError
from ..structs import MPSImageReadWriteParams, NSRange
from .library import ffi
from .signatures import is_keyword_of_caller

# Any object that supports the buffer protocol. Python 3.11 has no type for that.
Bytes: TypeAlias = Any
Array: TypeAlias = NDArray[Any]
# Marks a result that is None only if the caller set things up that way. Type checkers then demand no None check.
MaybeNone: TypeAlias = Any

FLT_MIN = float(np.finfo(np.float32).tiny)
EXPLICIT_ZERO = -0.0  # MPSNN_ZERO. In some fields of a C struct, a plain 0 selects the default.
_BYTE_FORMATS = ("B", "b", "c")  # of the struct module

T = TypeVar("T")
E = TypeVar("E", bound=enum.Enum)


def safe_repr(value: object) -> str:
    try:
        return reprlib.repr(value)
    except ValueError:  # Python refuses to print an integer of thousands of digits
        return "too long to print"


def wrong_type(where: str, name: str, value: object, wanted: str) -> MPSTypeError:
    given = "None" if value is None else f"{safe_repr(value)} ({type(value).__name__})"
    return MPSTypeError(f"{where}: {name} is {given}; it must be {wanted}")


def integer(where: str, name: str, value: Any, lowest: int = 0, highest: int = 2**64 - 1) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise wrong_type(where, name, value, "an integer") from None
    if not lowest <= number <= highest:
        bound = f"at least {lowest}" if number < lowest else f"at most {highest}"
        raise MPSValueError(f"{where}: {name} is {safe_repr(number)}; it must be {bound}")
    return number


def real(where: str, name: str, value: object) -> float:
    if not isinstance(value, (float, int, numbers.Real)):
        raise wrong_type(where, name, value, "a number")
    try:
        return float(value)
    except OverflowError:
        raise MPSValueError(f"{where}: {name} is {safe_repr(value)}; it must fit in a float") from None


def boolean(where: str, name: str, value: object) -> bool:
    if not isinstance(value, (int, np.bool_, numbers.Integral)):
        raise wrong_type(where, name, value, "True or False")
    return bool(value)


def member(where: str, name: str, value: object, kind: type[E]) -> E:
    """Return the value as a member of the enum. The value may be a member or its number."""
    if not isinstance(value, kind) and isinstance(value, enum.Enum):
        raise wrong_type(where, name, value, f"an {kind.__name__}")
    number = integer(where, name, value)
    try:
        return value if isinstance(value, kind) else kind(number)
    except ValueError:
        choices = ", ".join(kind.__members__)
        raise MPSValueError(f"{where}: {name} is {number}; it must be an {kind.__name__}: {choices}") from None


def instance(where: str, name: str, value: object, kind: type[T]) -> T:
    if not isinstance(value, kind):
        is_node = kind.__name__ == "MPSNNImageNode" and hasattr(type(value), "result_image")
        raise wrong_type(where, name, value, f"an {kind.__name__}{', such as its result_image' if is_node else ''}")
    return value


_SCALARS: dict[type, Callable[[str, str, Any], Any]] = {int: integer, float: real, bool: boolean}


def converted(where: str, name: str, value: object, kind: Any) -> Any:
    """Convert the value to `kind`, which is int, float, bool or an enum. For another class, only check the value."""
    if scalar := _SCALARS.get(kind):
        return scalar(where, name, value)
    return (member if issubclass(kind, enum.Enum) else instance)(where, name, value, kind)


def items(where: str, name: str, value: object, wanted: str = "a sequence") -> Sequence[Any]:
    if isinstance(value, (list, tuple)):  # isinstance() with an abstract class is slow
        return value
    if isinstance(value, (str, bytes)) or not isinstance(value, Iterable) or getattr(value, "ndim", 1) == 0:
        raise wrong_type(where, name, value, wanted)
    return value if isinstance(value, Sequence) else list(value)


def output_list(where: str, name: str, value: object) -> list[Any]:
    """Check an argument that stands for an NSMutableArray: a list to which results are appended."""
    if not isinstance(value, list):
        raise wrong_type(where, name, value, "a list, to be appended to")
    return value


def fields(where: str, name: str, value: object, struct: Any) -> Sequence[Any]:
    """Return the fields of one of Apple's structs, which may be given as the named tuple or as a plain tuple."""
    if isinstance(value, tuple) and len(value) == len(struct._fields):
        return value
    if isinstance(value, range) and struct in (NSRange, MPSImageReadWriteParams):  # a start and a length
        if value.step != 1:
            raise MPSValueError(f"{where}: {name} is {safe_repr(value)}; its step must be 1")
        return value.start, max(value.stop - value.start, 0)
    wanted = f"an {struct.__name__} or a tuple ({', '.join(struct._fields)})"
    values = items(where, name, value, wanted)
    if len(values) != len(struct._fields):
        raise wrong_type(where, name, value, wanted)
    return values


def integers(
    where: str, name: str, value: object, struct: Any, lowest: int = 0, highest: int = 2**64 - 1
) -> tuple[int, ...]:
    """Return the fields of a struct of integers, each checked against the bounds."""
    values = zip(struct._fields, fields(where, name, value, struct), strict=True)
    return tuple(integer(where, f"{name}.{field}", number, lowest, highest) for field, number in values)


def sizes(
    where: str, name: str, value: object, axes: Sequence[str] = ("height", "width"), lowest: int = 1
) -> tuple[int, ...]:
    """Return an integer for each axis. A single integer applies to all axes."""
    wanted = f"an integer, or ({', '.join(axes)})"
    is_one = isinstance(value, numbers.Integral)
    values = [value] * len(axes) if is_one else items(where, name, value, wanted)
    if len(values) != len(axes):
        raise wrong_type(where, name, value, wanted)
    return tuple(integer(where, name, each, lowest) for each in values)


def bind(where: str, args: Sequence[object], order: Sequence[str], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Match a call's arguments to the parameters of one overload, whose names are `order`.

    Returns a dict of all those parameters, with None for the omitted ones. A keyword of another overload raises, unless
    its value is None. A keyword that no overload has always raises.
    """
    count = len(args)
    if count > len(order):
        raise _wrong_overload(where, f"{count} positional arguments are given", order)
    merged: dict[str, Any] = dict.fromkeys(order)
    merged.update(zip(order, args))  # noqa: B905 (passing strict= makes zip slower)
    if kwargs:
        unfilled = order[count:]
        for name, value in kwargs.items():
            if name in unfilled:
                merged[name] = value
            elif value is not None or not (name in order or is_keyword_of_caller(name)):
                # An unknown keyword comes first, since it may have led to the wrong overload.
                wrong = next((each for each in kwargs if each not in order and not is_keyword_of_caller(each)), name)
                if wrong not in order:
                    raise _wrong_overload(where, f"{wrong} is unexpected", order)
                index = order.index(wrong)
                taken = f"positional argument {index + 1} ({type(args[index]).__name__}) already stands for it"
                raise _wrong_overload(where, f"{wrong} is given by keyword, but {taken}", order)
    return merged


def without_nones(kwargs: dict[str, Any]) -> dict[str, Any]:
    """Drop the keywords that are None, before they choose an overload. Unknown ones stay, for bind() to refuse."""
    return {name: value for name, value in kwargs.items() if value is not None or not is_keyword_of_caller(name)}


def _wrong_overload(where: str, fault: str, order: Sequence[str]) -> MPSTypeError:
    return MPSTypeError(f"{where}: {fault}; this overload takes ({', '.join(order)})")


def with_explicit_zeros(settings: dict[str, Any], *names: str) -> dict[str, Any]:
    """Replace 0 by EXPLICIT_ZERO in the named fields, so that the C library does not apply a default."""
    return settings | {name: EXPLICIT_ZERO for name in names if settings.get(name) == 0}


def _contiguous(where: str, name: str, values: Array, dtype: DTypeLike | None = None) -> Array:
    flags = values.flags
    if flags.c_contiguous and flags.aligned and (dtype is None or dtype is values.dtype):
        return values
    try:
        return np.require(values, dtype, ["C", "A"])
    except MemoryError:
        raise MPSMemoryError(f"{where}: {name} has shape {values.shape}; a dense copy must fit in memory") from None


def is_untyped(value: Bytes) -> bool:
    """Whether a value is a buffer of plain bytes, which stands for a raw pointer. NumPy arrays have a type."""
    try:
        return not isinstance(value, np.ndarray) and memoryview(value).format.lstrip("@=<") in _BYTE_FORMATS
    except (TypeError, ValueError, BufferError):
        return False


def leading(value: Bytes, length: int) -> Bytes:
    """Cut an untyped buffer to `length` bytes, since a pointer may lead into a longer file. Other values pass."""
    if is_untyped(value) and (view := memoryview(value)).nbytes > length:
        return view.cast("B")[:length] if view.c_contiguous else view.tobytes()[:length]
    return value


def memory(where: str, name: str, value: Bytes, dtype: DTypeLike | None = None, *, writable: bool = False) -> Any:
    """Return a C view of a buffer. Its len() is in bytes. The elements must be `dtype`, or else plain bytes.

    uint16 serves for float16, which C and older Swift lack.
    """
    if not isinstance(value, np.ndarray):
        try:
            view = memoryview(value)
            value = np.asarray(view)
        except (TypeError, ValueError, BufferError):
            raise wrong_type(where, name, value, "a NumPy array, bytes, or another buffer") from None
        dtype = None if is_untyped(view) else dtype
    if dtype is not None and value.dtype != dtype and not (value.dtype == np.uint16 and np.dtype(dtype) == np.float16):
        wanted = np.dtype(dtype).name
        raise MPSTypeError(f"{where}: {name} holds {value.dtype}; it must hold {wanted}, as from .astype('{wanted}')")
    if value.dtype.hasobject:
        raise MPSTypeError(f"{where}: {name} holds Python objects; it must hold numbers")
    if writable and not (value.flags.c_contiguous and value.flags.writeable):
        raise MPSValueError(f"{where}: {name} is read-only or has gaps; it must be writable and C-contiguous")
    try:
        return ffi.from_buffer(value if writable else _contiguous(where, name, value))
    except ValueError:
        raise MPSTypeError(f"{where}: {name} holds {value.dtype}; it must hold numbers") from None


def _is_unsupported(dtype: np.dtype[Any]) -> bool:
    if dtype.fields:
        return any(_is_unsupported(field[0].base) for field in dtype.fields.values())
    return dtype.kind in "iufc" and (dtype.itemsize > 4 or not dtype.isnative)


def unsupported_dtype(value: Bytes) -> np.dtype[Any] | None:
    """Return a buffer's dtype if kernels cannot compute with it, as with float64 or big-endian values."""
    dtype: np.dtype[Any] = (value if isinstance(value, np.ndarray) else np.asarray(memoryview(value))).dtype
    return dtype if _is_unsupported(dtype) else None


def require_readable_as(where: str, name: str, buffer: object, wanted: DTypeLike) -> None:
    """Raise if an MTLBuffer was filled from an unsupported dtype and would be read as another dtype.

    Such a read would give garbage. Signed and unsigned integers of the same size count as the same dtype.
    """
    given = getattr(buffer, "_unsupported_dtype", None)
    if given is None or given.str.replace("u", "i") == (element := np.dtype(wanted)).str.replace("u", "i"):
        return
    raise MPSTypeError(
        f"{where}: {name} was made from {given}, and would be read as {element}; "
        f"give new_buffer() the values as .astype('{element}'), or as .tobytes() if their bits are meant"
    )


def floats(where: str, name: str, value: Bytes) -> tuple[Any, int]:
    """Return a C array of float32, which keeps its memory alive, and the number of elements.

    Bytes after the last whole element are ignored, as they are in an NSData.
    """
    raw = memory(where, name, value, np.float32)
    values = np.frombuffer(ffi.buffer(raw), np.float32, len(raw) // 4)
    return ffi.from_buffer("float[]", values if values.flags.aligned else values.copy()), len(values)


def float_bytes(where: str, name: str, value: Bytes) -> bytes:
    """Return a copy of a float32 buffer, as bytes."""
    return bytes(ffi.buffer(floats(where, name, value)[0]))


def fill_floats(where: str, name: str, value: Bytes | None, struct: Any) -> Any:
    """Fill an mpsnn_floats, unless the value is None. The caller must keep the result alive."""
    if value is None:
        return None
    values, struct.count = floats(where, name, value)
    struct.values = values
    return values


def copy_to_numpy(pointer: Any, count: int, dtype: DTypeLike) -> Array:
    """Copy `count` elements of a C array into a new NumPy array."""
    return np.frombuffer(ffi.buffer(pointer, count * np.dtype(dtype).itemsize), dtype).copy()


def array(where: str, name: str, value: object, shapes: dict[int, str], dtypes: Iterable[np.dtype[Any]]) -> Array:
    """Return a contiguous, non-empty array with one of `dtypes`. `shapes` describes each allowed number of axes."""
    try:
        values = np.asarray(value)
    except ValueError:
        raise wrong_type(where, name, value, "an array") from None
    native = values.dtype if values.dtype.isnative else values.dtype.newbyteorder("=")
    if native not in dtypes:
        names = ", ".join(map(str, dtypes))
        raise MPSTypeError(f"{where}: {name} holds {values.dtype}; it must hold one of {names}: use .astype()")
    if values.ndim not in shapes or values.size == 0:
        wanted = " or ".join(shapes.values())
        raise MPSValueError(f"{where}: {name} has shape {values.shape}; it must be {wanted}, and not empty")
    return _contiguous(where, name, values, native)
