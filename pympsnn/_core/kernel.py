"""MPSKernel, the base class of graphs, optimizers, recurrent layers and all other kernels."""

from typing import Any, ClassVar, Self

from .._ffi.arguments import Bytes
from .._ffi.library import lib
from .._ffi.members import is_library_class
from .._ffi.object import NativeObject, Property, classes, device_handle, label_property
from .._io import archive as _archive
from .._metal.device import MTLDevice
from ..enums import MPSKernelOptions
from ..errors import MPSTypeError, MPSValueError


class MPSKernel(NativeObject):
    """An operation that encodes work for one device."""

    # The writable properties that copies and archives keep.
    _copied: ClassVar[tuple[str, ...]] = ("options", "label")

    options = Property(MPSKernelOptions, "Hints for Apple's framework. Arguments are always checked.", writable=True)
    device: Property[MTLDevice] = Property(None, "The device that the kernel runs on.")
    label = label_property()

    def __init__(self, device: MTLDevice) -> None:
        """Mirrors ``initWithDevice:``."""
        self._create_from(device_handle(self._name, device), {})

    def _settings(self) -> dict[str, Any]:
        """Return plain values and arrays from which _create_from() creates an equal kernel."""
        return {}

    def _create_from(self, device: int, settings: dict[str, Any]) -> None:
        self._create(lib.mpsnn_kernel_create, device)

    @classmethod
    def _apple_class(cls) -> type:
        """Return this class or, for a user's subclass, its nearest base class in pympsnn."""
        return next(kind for kind in cls.__mro__ if is_library_class(kind))

    def _serialize(self) -> dict[str, Any]:
        properties = {name: getattr(self, name) for name in self._copied}
        return {"class": self._apple_class().__name__, "settings": self._settings(), "properties": properties}

    @classmethod
    def _deserialize(cls, device: int, description: dict[str, Any]) -> Self:
        kernel = cls.__new__(cls)
        kernel._create_from(device, description["settings"])
        for name in cls._copied:
            setattr(kernel, name, description["properties"][name])
        return kernel

    def copy(self, device: MTLDevice | None = None) -> Self:
        """Return an independent kernel in the same state, by default on the same device.

        Mirrors ``copyWithZone:device:``.
        """
        handle = device_handle(f"{self._name}.copy", self.device if device is None else device)
        return self._deserialize(handle, self._serialize())

    def __copy__(self) -> Self:
        return self.copy()

    def archive(self) -> bytes:
        """Serialize the kernel. The bytes contain no code, and load on any back end. Mirrors ``encodeWithCoder:``."""
        return _archive.write(self._serialize(), f"{self._name}.archive")

    @classmethod
    def unarchive(cls, data: Bytes, device: MTLDevice) -> Self:
        """Load a kernel of this class from the bytes that archive() returned. Mirrors ``initWithCoder:device:``."""
        where = f"{cls.__name__}.unarchive"
        handle, description = device_handle(where, device), _archive.read(where, data)
        saved: Any = classes.get(str(description.get("class")))
        if saved is cls._apple_class():
            saved = cls
        elif saved is None or not issubclass(saved, cls):
            wanted = cls._apple_class().__name__
            raise MPSTypeError(f"{where}: data holds an {description.get('class')}; it must hold an {wanted}")
        try:
            kernel: Self = saved._deserialize(handle, description)
        except MPSValueError:
            raise
        except (LookupError, TypeError, ValueError, OverflowError, AttributeError) as error:
            raise MPSValueError(
                f"{where}: data has the bad entry {error}; it must be the result of archive()"
            ) from None
        return kernel
