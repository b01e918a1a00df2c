"""The exceptions. All derive from MPSError, and from a built-in one where that fits."""


class MPSError(Exception):
    """Any failure of this package."""


class MPSValueError(MPSError, ValueError):
    """An argument is out of range, or does not fit another."""


class MPSTypeError(MPSError, TypeError):
    """An argument has the wrong class or element type."""


class MPSAttributeError(MPSError, AttributeError):
    """A property does not exist, or cannot be set."""


class MPSStateError(MPSError, RuntimeError):
    """The call is right, but not now: a buffer is committed already, or a temporary is used up."""


class MPSMemoryError(MPSError, MemoryError):
    """An allocation failed, or would exceed the device."""


class MPSBackendError(MPSError, RuntimeError):
    """The back end is missing, or failed."""


class MPSUnsupportedError(MPSError):
    """Apple's framework allows this, and pympsnn does not."""


class MPSFallbackWarning(RuntimeWarning):
    """Metal is unusable on this Mac, so the portable engine runs instead."""
