"""Devices, and the back end that they belong to."""

import functools
import numbers
import warnings
from typing import TYPE_CHECKING, NamedTuple, overload

from .._ffi.arguments import Bytes, bind, integer, member, memory, unsupported_dtype
from .._ffi.library import check, ffi, lib
from .._ffi.object import (
    NativeObject,
    Property,
    classes,
    device_handle,
    get_uint,
    list_handles,
    wrap_all,
    wrap_result,
)
from ..enums import MPSDeviceOptions, MTLResourceOptions
from ..errors import MPSFallbackWarning, MPSValueError

if TYPE_CHECKING:
    from .buffer import MTLBuffer
    from .commands import MTLCommandQueue


class Backend(NamedTuple):
    """The process's back end: "metal" or "portable", and why that one."""

    name: str
    reason: str


@functools.cache
def backend() -> Backend:
    """The back end of this process, which is chosen on first use. PYMPSNN_BACKEND names one."""
    info = ffi.new("mpsnn_backend_info *")
    check(lib.mpsnn_backend(info))
    chosen = Backend(ffi.string(info.name).decode(), ffi.string(info.reason).decode(errors="replace"))
    if info.is_fallback:
        message = f"pympsnn is using its portable engine. {chosen.reason}. PYMPSNN_BACKEND=portable silences this."
        warnings.warn(message, MPSFallbackWarning, stacklevel=4)
    return chosen


# Devices last as long as the process, and so do their wrappers, so that the handle of `kernel.device` stays good.
_devices: list["MTLDevice"] = []


class MTLDevice(NativeObject):
    """One of Metal's GPUs, or on the portable engine an NVIDIA GPU or the CPU."""

    _how_to_get = "call MTLCreateSystemDefaultDevice()"
    _repr_names = ("name",)

    name = Property(str, "What the device calls itself.")
    has_unified_memory = Property(bool, "Whether it shares its memory with the CPU.")
    recommended_max_working_set_size = Property(int, "How many bytes it can use without slowing down.")
    current_allocated_size = Property(int, "How many bytes its resources take now.")
    max_buffer_length = Property(int, "The length of the longest buffer that it can make.")

    def _attach(self, handle: int) -> None:
        super()._attach(handle)
        _devices.append(self)

    def new_command_queue(self) -> "MTLCommandQueue":
        """Make a queue. Mirrors ``newCommandQueue``."""
        queue: MTLCommandQueue = wrap_result(lib.mpsnn_queue_create, self._handle)
        return queue

    @overload
    def new_buffer(self, length: int, options: MTLResourceOptions | int = ...) -> "MTLBuffer": ...
    @overload
    def new_buffer(self, bytes: Bytes, length: int = ..., options: MTLResourceOptions | int = ...) -> "MTLBuffer": ...
    def new_buffer(
        self, *args: object, bytes: Bytes = None, length: int | None = None, options: int | None = None
    ) -> "MTLBuffer":
        """Make a buffer of zeros, or one with a copy of the first `length` bytes given, by default all.

        One that is made from float64, or from another type that kernels do not compute with, is read only as that.
        Mirrors ``newBufferWithLength:options:`` and ``newBufferWithBytes:length:options:``.
        """
        where = "MTLDevice.new_buffer"
        has_bytes = bytes is not None or (args and not isinstance(args[0], numbers.Real))
        order = ("bytes", "length", "options") if has_bytes else ("length", "options")
        given = bind(where, args, order, {"bytes": bytes, "length": length, "options": options})
        data = memory(where, "bytes", given["bytes"]) if has_bytes else ffi.NULL
        if isinstance(given["length"], MTLResourceOptions) and given["options"] is None:
            given["length"], given["options"] = None, given["length"]
        size = len(data) if has_bytes and given["length"] is None else integer(where, "length", given["length"])
        if has_bytes and size > len(data):
            raise MPSValueError(f"{where}: length is {size}; it must be at most the {len(data)} bytes given")
        bits = member(where, "options", 0 if given["options"] is None else given["options"], MTLResourceOptions)
        buffer: MTLBuffer = wrap_result(
            lib.mpsnn_buffer_create, self._handle, data, size, bits, kind=classes["MTLBuffer"]
        )
        if has_bytes:
            buffer._unsupported_dtype = unsupported_dtype(given["bytes"])
        return buffer


def _preferred(options: int) -> MTLDevice:
    backend()
    device: MTLDevice = wrap_result(lib.mpsnn_device_preferred, options)
    return device


def MTLCreateSystemDefaultDevice() -> MTLDevice:
    """The device to use. It is never None: without a usable GPU it is the CPU. PYMPSNN_DEVICE names one."""
    return _preferred(0)


def MPSGetPreferredDevice(options: MPSDeviceOptions | int = MPSDeviceOptions.DEFAULT) -> MTLDevice:
    """The usable device that best meets the options."""
    return _preferred(member("MPSGetPreferredDevice", "options", options, MPSDeviceOptions))


def MTLCopyAllDevices() -> list[MTLDevice]:
    """Every device of this process's back end, the system's default first."""
    _preferred(0)
    return wrap_all(list_handles(lib.mpsnn_device_list))


def MPSSupportsMTLDevice(device: MTLDevice | None = None) -> bool:
    """Whether images, kernels and graphs can be made on the device."""
    if device is None:
        return False
    return bool(get_uint(device_handle("MPSSupportsMTLDevice", device), lib.MPSNN_PROPERTY_IS_SUPPORTED))
