"""Batches of images and states, and Apple's functions on them. Any sequence is also accepted as a batch."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from typing import Any, ClassVar, NoReturn, Self, TypeVar, cast, overload

import numpy as np

from .._ffi.arguments import Array, instance, integer, items, wrong_type
from .._ffi.library import POLL_INTERVAL, check, exception_of, ffi, lib, wait
from .._ffi.members import AppleObject
from .._ffi.object import borrow, classes, device_handle, get_tuple, get_uint, handle_of, reference_to
from .._metal.commands import MTLCommandBuffer
from .._metal.device import MTLDevice
from .._metal.resource import as_array
from ..errors import MPSTypeError, MPSValueError
from .arrays import c_array
from .dlpack import DLPackArray, import_batch
from .image import MPSImage, read_images, shape_and_dtype
from .image_descriptor import DTYPES
from .state import MPSState

T = TypeVar("T", covariant=True)
NS_INTEGER_MIN = -(2**63)


def _references_to(handles: Any) -> object:
    # ffi.gc() releases the handles, because a Ctrl-C raised in __del__ would be lost.
    return ffi.gc(ffi.cast("size_t", len(handles)), partial(lib.mpsnn_release_all, handles))


class Batch(Sequence[T], AppleObject):
    """A batch of the C library, or else an array of handles. Elements are made only when they are accessed."""

    _element: ClassVar[str]
    _batch = 0  # the handle of the C library's batch, if there is one
    _reference: object  # to that batch
    _count = 0
    _references: object  # to the elements, if the batch owns them
    _objects: Sequence[T] | None = None  # the wrappers that own the elements, if it does not
    _keep_alive: object = None  # passed on to the wrapper of each element

    def __init__(self, objects: Iterable[T] = ()) -> None:
        self._objects = tuple(items(type(self).__name__, "objects", objects))
        self._handles = handles_of(type(self).__name__, "objects", self._objects, self._element)
        self._count = len(self._objects)

    @classmethod
    def _owning(cls, handles: Any) -> Self:
        """Return a batch that takes over the raw handles."""
        batch = cls.__new__(cls)
        batch._handles, batch._count, batch._references = handles, len(handles), _references_to(handles)
        return batch

    @classmethod
    def _of(cls, reference: Any, count: int) -> Self:
        """Return the wrapper of a batch of the C library."""
        batch = object.__new__(cls)
        batch._reference, batch._batch, batch._count = reference, reference[0], count
        return batch

    @cached_property
    def _handles(self) -> Any:
        handles = ffi.new("mpsnn_handle[]", self._count)
        references = _references_to(handles)
        if self._batch:
            check(lib.mpsnn_get_list(self._batch, lib.MPSNN_PROPERTY_ELEMENTS, handles, len(handles), [0]))
        self._references = references
        return handles

    def __len__(self) -> int:
        return self._count

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> T | Self:
        if isinstance(index, slice):
            return type(self)(self[i] for i in range(len(self))[index])
        index = integer(type(self).__name__, "index", index, NS_INTEGER_MIN)
        if not -len(self) <= index < len(self):
            raise IndexError(f"{type(self).__name__}: index is {index}; the batch has {len(self)}")
        element: Any = self._objects[index] if self._objects else borrow(self._handles[index % len(self)])
        if self._keep_alive is not None:
            element._keep_alive = self._keep_alive
        return cast(T, element)

    def __add__(self, other: Iterable[Any]) -> Self:
        return type(self)((*self, *other))

    def __reduce__(self) -> NoReturn:
        raise MPSTypeError(f"{type(self).__name__} refers to native memory, so it cannot be pickled or copied that way")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self)}{f', the first {self[0]!r}' if self else ''}>"


def handles_of(where: str, name: str, batch: object, class_name: str) -> Any:
    """Return the handles of a batch or another sequence. The caller must keep that sequence alive."""
    kind = classes[class_name]
    if not isinstance(batch, (list, tuple)):  # isinstance() with an abstract class is slow
        if isinstance(batch, Batch) and issubclass(classes[batch._element], kind):
            return batch._handles
        if not isinstance(batch, Sequence) or isinstance(batch, (str, bytes)):
            raise wrong_type(where, name, batch, f"a sequence of {class_name}")
    handles = [each._handle for each in batch if isinstance(each, kind)]
    if len(handles) < len(batch):
        for i, each in enumerate(batch):  # find the bad entry, to name it in the error
            instance(where, f"{name}[{i}]", each, kind)
    return handles


class MPSImageBatch(Batch[MPSImage], DLPackArray):
    """Images that are processed together. Mirrors ``MPSImageBatch``."""

    _element = "MPSImage"
    _dlpack_flags = lib.MPSNN_DLPACK_BATCH
    _form: Any = None  # the shape and the dtype of numpy(), if they are known without asking

    @classmethod
    def from_numpy(cls, device: MTLDevice, values: Array) -> Self:
        """Create images from an NHWC array: (batch, height, width, channels).

        The dtype sets the format: float32, float16, uint8 (UNORM8) or uint16 (UNORM16). For an NCHW array, pass the
        view `x.transpose(0, 2, 3, 1)`, which costs no second copy.
        """
        where = "MPSImageBatch.from_numpy"
        kind, memory, length = c_array(where, "values", values)
        owner, reference = device_handle(where, device), reference_to(0)
        if status := lib.mpsnn_image_batch_create(owner, kind, memory, length, reference):
            raise exception_of(status)
        return cls._of(reference, kind.count)

    @classmethod
    def from_dlpack(cls, device: MTLDevice, tensor: object, *, copy: bool | None = None) -> Self:
        """Like from_numpy(), for any DLPack tensor. It shares the tensor's memory if the layout allows."""
        return import_batch(cls._owning, "MPSImageBatch", "tensor", lib.MPSNN_DLPACK_TO_BATCH, device, tensor, copy)

    def _array_handles(self, member: str) -> Any:
        if not len(self._handles):
            raise MPSValueError(f"MPSImageBatch.{member}: the batch is empty; it needs an image to give the shape")
        return self._handles

    def _native_form(self) -> tuple[tuple[int, ...], np.dtype[Any]]:
        fields: Any = get_tuple(self._batch, lib.MPSNN_PROPERTY_SHAPE, 6)
        count, *shape, format = fields
        return (count, *shape[shape[0] == 1 :]), DTYPES[format]

    @cached_property
    def _shape_and_dtype(self) -> tuple[tuple[int, ...], np.dtype[Any]]:
        if self._batch:
            shape, dtype = self._native_form()
            return shape[1:], dtype
        first, *others = map(shape_and_dtype, self._array_handles("shape"))
        for i, (shape, dtype) in enumerate(others, 1):
            if (shape, dtype) != first:
                raise MPSValueError(
                    f"MPSImageBatch.shape: image {i} is {dtype} of shape {shape}; "
                    f"it must be like the first, {first[1]} of shape {first[0]}"
                )
        return first

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of what numpy() returns."""
        return len(self), *self._shape_and_dtype[0]

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of what numpy() returns."""
        return self._shape_and_dtype[1]

    def numpy(self) -> Array:
        """Return an NHWC copy in the images' own dtype. Waits for the work that writes the images."""
        if not self._batch:
            return read_images(self._array_handles("numpy"))
        values = np.empty(*(self._form or self._native_form()))
        memory = self._batch, ffi.from_buffer(values), values.nbytes
        if status := lib.mpsnn_image_batch_read(*memory, POLL_INTERVAL):
            wait(lib.mpsnn_image_batch_read, *memory) if status == lib.MPSNN_ERROR_TIMEOUT else check(status)
        return values

    __array__ = as_array


S = TypeVar("S", bound=MPSState, covariant=True)


class MPSStateBatch(Batch[S]):
    """One state for each image of a batch. Mirrors ``MPSStateBatch``."""

    _element = "MPSState"


def state_batch(states: Sequence[Any]) -> MPSStateBatch[Any]:
    """Put states of one class into that class's batch type, or else into a plain MPSStateBatch."""
    matching = (kind for kind in MPSStateBatch.__subclasses__() if classes.get(kind._element) is type(states[0]))
    return next(matching, MPSStateBatch)(states)


def _add_read_count(where: str, batch: object, amount: int, class_name: str) -> int:
    handles, distinct = handles_of(where, "batch", batch, class_name), ffi.new("size_t *")
    change = integer(where, "amount", amount, NS_INTEGER_MIN, 2**63 - 1)
    check(lib.mpsnn_add_read_count(handles, len(handles), change, distinct))
    return int(distinct[0])


def _synchronize(where: str, batch: object, command_buffer: object, class_name: str) -> None:
    whole = getattr(batch, "_batch", 0) if isinstance(batch, MPSImageBatch) == (class_name == "MPSImage") else 0
    handles = [whole] if whole else handles_of(where, "batch", batch, class_name)
    check(lib.mpsnn_synchronize(handle_of(where, "cmd_buf", command_buffer, "MTLCommandBuffer"), handles, len(handles)))


def _resource_size(where: str, batch: object, class_name: str) -> int:
    handles = set(handles_of(where, "batch", batch, class_name))
    return sum(get_uint(handle, lib.MPSNN_PROPERTY_RESOURCE_SIZE) for handle in handles)


def MPSImageBatchIncrementReadCount(batch: Sequence[MPSImage], amount: int) -> int:
    """Add `amount` to the read count of each distinct live temporary image.

    Returns the number of distinct images. Raises if a count would fall below 0.
    """
    return _add_read_count("MPSImageBatchIncrementReadCount", batch, amount, "MPSImage")


def MPSImageBatchSynchronize(batch: Sequence[MPSImage], cmd_buf: MTLCommandBuffer) -> None:
    """Encode a copy of each distinct image back to the CPU."""
    _synchronize("MPSImageBatchSynchronize", batch, cmd_buf, "MPSImage")


def MPSImageBatchResourceSize(batch: Sequence[MPSImage]) -> int:
    """Return the total size of the distinct images in bytes."""
    return _resource_size("MPSImageBatchResourceSize", batch, "MPSImage")


def MPSImageBatchIterate(batch: Sequence[MPSImage], iterator_block: Callable[[MPSImage, int], int | None]) -> int:
    """Call `iterator_block(image, index)` at the first occurrence of each distinct image.

    If the block returns more than NSIntegerMin (-2**63), the loop stops and returns that value. None counts as
    NSIntegerMin.
    """
    where, seen = "MPSImageBatchIterate", set()
    if not callable(iterator_block):
        raise wrong_type(where, "iterator_block", iterator_block, "a function")
    for index, handle in enumerate(handles_of(where, "batch", batch, "MPSImage")):
        if handle not in seen:
            seen.add(handle)
            result = iterator_block(batch[index], index)
            if result is not None and integer(where, "the block's result", result, NS_INTEGER_MIN) > NS_INTEGER_MIN:
                return result
    return NS_INTEGER_MIN


def MPSStateBatchIncrementReadCount(batch: Sequence[MPSState] | None, amount: int) -> int:
    """Add `amount` to each distinct live temporary's read count. Returns the number of distinct states."""
    return _add_read_count("MPSStateBatchIncrementReadCount", () if batch is None else batch, amount, "MPSState")


def MPSStateBatchSynchronize(batch: Sequence[MPSState], cmd_buf: MTLCommandBuffer) -> None:
    """Encode a copy of each distinct state back to the CPU."""
    _synchronize("MPSStateBatchSynchronize", batch, cmd_buf, "MPSState")


def MPSStateBatchResourceSize(batch: Sequence[MPSState] | None = None) -> int:
    """Return the total size of the distinct states in bytes."""
    return _resource_size("MPSStateBatchResourceSize", () if batch is None else batch, "MPSState")
