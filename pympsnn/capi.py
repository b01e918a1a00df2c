"""Access to the C ABI, for calling it directly or building against it. See docs/c-abi.md.

`ffi` and `lib` are cffi's binding of mpsnn.h. They use the same library as the Python classes, so handles can be passed
in both directions.
"""

import sys
from pathlib import Path
from typing import Any

from . import _mpsnn
from ._ffi.arguments import integer, wrong_type
from ._ffi.library import check, ffi, lib
from ._ffi.object import NativeObject, borrow, uint_result
from ._nn.data_source import update_callback

__all__ = [
    "check",
    "ffi",
    "from_handle",
    "handle_of",
    "include_dir",
    "lib",
    "library_path",
    "live_objects",
    "update_callback",
]

_FOLDER = Path(_mpsnn.__file__).resolve().parent

library_path: Path = _FOLDER / "lib" / f"libmpsnn.{'dylib' if sys.platform == 'darwin' else 'so'}"
"""The path of libmpsnn, for ctypes or a linker."""

include_dir: Path = _FOLDER / "include"
"""The folder that holds mpsnn.h."""


def handle_of(wrapper: object) -> int:
    """Return a wrapper's raw handle. It is valid while the wrapper lives, unless you call mpsnn_retain()."""
    if not isinstance(wrapper, NativeObject):
        raise wrong_type("capi.handle_of", "wrapper", wrapper, "a device, buffer, image, kernel, node or the like")
    return wrapper._handle


def from_handle(handle: int) -> Any:
    """Return the wrapper of a raw handle. The wrapper takes its own reference, so you must still release yours."""
    return borrow(integer("capi.from_handle", "handle", handle))


def live_objects(kind: int = lib.MPSNN_KIND_ANY) -> int:
    """Count the native objects of one MPSNN_KIND_, or of all kinds. Use it to find leaks."""
    return uint_result(lib.mpsnn_live_objects, integer("capi.live_objects", "kind", kind, highest=2**32 - 1))
