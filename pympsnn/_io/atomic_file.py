"""Replaces a file atomically, so that a crash at any moment leaves either the old file or the new one."""

import contextlib
import errno
import fcntl
import os
import stat
from collections.abc import Callable, Iterable, Iterator

_UNSUPPORTED = (errno.ENOTSUP, errno.EOPNOTSUPP, errno.EINVAL, errno.ENOLCK, errno.ENOSYS, errno.ENOTTY)


def _unless_unsupported(function: Callable[..., object], *arguments: int) -> bool:
    """Call the function, or return False: some network file systems cannot lock, or flush a folder."""
    try:
        function(*arguments)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
        return False
    return True


def _flush(file: int) -> None:
    full = getattr(fcntl, "F_FULLFSYNC", None)  # on macOS, fsync() leaves the data in the drive's cache
    if full is None or not _unless_unsupported(fcntl.fcntl, file, full):
        _unless_unsupported(os.fsync, file)


def _is_same_file(path: bytes, file: int) -> bool:
    try:
        return os.path.samestat(os.lstat(path), os.fstat(file))
    except FileNotFoundError:
        return False


@contextlib.contextmanager
def _locked_empty_file(path: bytes) -> Iterator[int]:
    """Open the file, lock it and empty it. Remove it afterwards, unless it has been renamed."""
    while True:
        file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, 0o666)
        try:
            _unless_unsupported(fcntl.flock, file, fcntl.LOCK_EX)
            if not _is_same_file(path, file):  # the previous holder of the lock has renamed the file
                continue
            try:
                os.ftruncate(file, 0)
                yield file
                return
            finally:
                if _is_same_file(path, file):
                    os.unlink(path)
                _unless_unsupported(fcntl.flock, file, fcntl.LOCK_UN)  # a forked child may have the file open too
        finally:
            os.close(file)


def replace(path: str, parts: Iterable[bytes | memoryview]) -> None:
    """Write a temporary file and rename it. Its name is fixed, so a later write cleans up after a killed one."""
    target = os.fsencode(os.path.realpath(path))
    folder, name = os.path.split(target)
    partial = os.path.join(folder, b"." + name.decode(errors="ignore")[:60].encode() + b".partial")
    with _locked_empty_file(partial) as file:
        with contextlib.suppress(FileNotFoundError, PermissionError):
            os.fchmod(file, stat.S_IMODE(os.stat(target).st_mode) | stat.S_IWUSR)
        for part in parts:
            rest = memoryview(part)
            while rest:
                rest = rest[os.write(file, rest[: 1 << 24]) :]
        _flush(file)
        os.replace(partial, target)
    with contextlib.suppress(PermissionError):  # a folder may be writable and not readable
        entries = os.open(folder, os.O_RDONLY)
        try:
            _flush(entries)
        finally:
            os.close(entries)
