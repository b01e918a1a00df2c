"""Saving, reading and restoring a checkpoint file."""

import contextlib
import errno
import json
import os
import stat
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from .._core.kernel import MPSKernel
from .._ffi.arguments import Array, boolean, items, wrong_type
from .._ffi.callbacks import with_commits_paused
from .._io import archive as _archive
from .._io import atomic_file as _files
from ..errors import MPSBackendError, MPSError, MPSMemoryError, MPSTypeError, MPSValueError
from ._accessors import Accessor, array_spec
from ._traversal import collect

Path = str | os.PathLike[str]
_CLASS = "checkpoint"
_RELOADS = (
    "reload_from_data_sources",
    "reload_weights_and_biases_from_data_source",
    "reload_gamma_and_beta_from_data_source",
    "reload_mean_and_variance_from_data_source",
)


class Contents(NamedTuple):
    """The contents of a checkpoint: every array by name, and the `values` that were passed to save()."""

    arrays: dict[str, Array]
    values: dict[str, Any]


class _Entry(NamedTuple):
    spec: str
    content: Any


def _checked_path(where: str, path: object) -> str:
    """Accept only a regular file or a new name. Saving would replace a device node, and reading one could hang."""
    if not isinstance(path, (str, bytes, os.PathLike)) or not (name := os.fsdecode(path)) or "\0" in name:
        raise wrong_type(where, "path", path, "the name of a file")
    if name.endswith(os.sep) or os.path.isdir(name):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), name)
    if os.path.exists(name) and not stat.S_ISREG(os.stat(name).st_mode):
        raise MPSValueError(f"{where}: path is {name!r}, a pipe or a device; it must be an ordinary file")
    return name


def _json_value(where: str, name: str, value: object) -> object:
    """Convert to JSON's types. Keys that are not strings are refused, because JSON would silently change them."""
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: _json_value(where, f"{name}[{key!r}]", each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return [_json_value(where, f"{name}[{i}]", each) for i, each in enumerate(value)]
    value = value.item() if isinstance(value, np.generic) else value
    if not isinstance(value, (int, float, str, type(None))):
        wanted = "a number, a string, None, or a list or string-keyed dict of those; arrays go among the objects"
        raise wrong_type(where, name, value, wanted)
    return value


def _to_json(where: str, values: object) -> str:
    if not isinstance(values, Mapping):
        raise wrong_type(where, "values", values, "a dict, or None")
    try:
        return json.dumps(_json_value(where, "values", values))
    except (RecursionError, ValueError):
        raise MPSValueError(f"{where}: values is too deep, or has a vast integer; it must fit in JSON") from None


def _read_entry(where: str, name: str, accessor: Accessor) -> Any:
    try:
        return accessor.read()
    except MPSError as error:
        raise type(error)(f"{where}: {name}: {error}") from None


def save(path: Path, objects: object, values: Mapping[str, Any] | None = None) -> None:
    """Save the state of `objects` as of the last committed step, with small `values` such as the epoch.

    `objects` is a dict of layers, graphs, optimizers and the like by name, or any object with checkpoint_parts(). An
    existing file is replaced only once the new file is complete and on the disk. File system failures raise OSError.
    """
    where = "checkpoint.save"
    file, text = _checked_path(where, path), _to_json(where, {} if values is None else values)
    accessors, _ = collect(where, objects, is_written=False)
    contents = with_commits_paused(lambda: {name: _read_entry(where, name, each) for name, each in accessors.items()})
    entries = [
        [name, accessors[name].spec, _archive.Named(name, each) if isinstance(each, np.ndarray) else each]
        for name, each in contents.items()
    ]
    parts = _archive.parts({"class": _CLASS, "entries": entries, "values": text}, where)
    try:
        _files.replace(file, parts)
    except OSError as error:
        raise OSError(error.errno, error.strerror, file) from error


def _open(where: str, path: object) -> tuple[str, dict[str, _Entry], dict[str, Any]]:
    file = _checked_path(where, path)
    with open(file, "rb") as stream:
        _archive.require_size(where, file, os.fstat(stream.fileno()).st_size)
        structure = _archive.read(where, stream.read(), file, "checkpoint.save()")
    if (kind := structure.get("class")) != _CLASS:
        raise MPSTypeError(f"{where}: {file} is the archive of an {kind}; open it with that class's unarchive()")
    try:
        entries = {
            str(name): _Entry(array_spec(each.dtype, each.shape) if isinstance(each, np.ndarray) else str(spec), each)
            for name, spec, each in structure["entries"]
        }
        return file, entries, dict(json.loads(structure["values"]))
    except (LookupError, TypeError, ValueError, RecursionError):
        raise MPSValueError(f"{where}: {file} is damaged; it must be the result of checkpoint.save()") from None


def read(path: Path) -> Contents:
    """Validate a checkpoint and return its contents, without restoring them into anything."""
    _, entries, values = _open("checkpoint.read", path)
    return Contents({name: each.copy() for name, (_, each) in entries.items() if isinstance(each, np.ndarray)}, values)


def _first_names(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if names[3:] else "")


def _require_match(
    where: str, file: str, entries: dict[str, _Entry], accessors: dict[str, Accessor], *, strict: bool
) -> None:
    missing = [name for name in accessors if name not in entries]
    extra = [name for name in entries if name not in accessors]
    if missing:
        instead = f", but has {_first_names(extra)}" if extra else ""
        raise MPSValueError(
            f"{where}: {file} lacks {_first_names(missing)}{instead}; give the objects that it was saved from"
        )
    for name, accessor in accessors.items():
        if (spec := entries[name].spec) != accessor.spec:
            raise MPSValueError(f"{where}: {file} has {name} as {spec}; to be restored here it must be {accessor.spec}")
    if extra and strict:
        raise MPSValueError(
            f"{where}: {file} also has {_first_names(extra)}; give objects for them, or allow_extra=True"
        )


def _reload_methods(where: str, kernels: object) -> list[Callable[[], None]]:
    calls: list[Callable[[], None]] = []
    for kernel in [kernels] if isinstance(kernels, MPSKernel) else items(where, "reload", kernels):
        if not (methods := [getattr(kernel, name) for name in _RELOADS if hasattr(kernel, name)]):
            raise wrong_type(where, "an entry of reload", kernel, "a graph, or a kernel that reloads a data source")
        calls += methods
    return calls


def _write_entry(where: str, file: str, name: str, accessor: Accessor, content: object) -> None:
    try:
        accessor.write(content)
    except (LookupError, TypeError, ValueError, OverflowError, AttributeError) as error:
        raise MPSValueError(
            f"{where}: {file} has a bad {name} ({error}); it must come from checkpoint.save()"
        ) from None


def restore(
    path: Path, objects: object, *, reload: MPSKernel | Iterable[MPSKernel] = (), allow_extra: bool = False
) -> dict[str, Any]:
    """Load a checkpoint into objects like those that it was saved from, and return the saved `values`.

    The graphs among `objects`, and the graphs and kernels in `reload`, then reload their data sources. Only your own
    data sources need that reload. If anything fails, every object keeps its old state. With `allow_extra` the file may
    hold more than the objects need, as when frozen layers load trained weights.
    """
    where = "checkpoint.restore"
    accessors, graphs = collect(where, objects, is_written=True)
    reloads = list(dict.fromkeys([*_reload_methods(where, reload), *_reload_methods(where, graphs)]))
    file, entries, values = _open(where, path)
    _require_match(where, file, entries, accessors, strict=not boolean(where, "allow_extra", allow_extra))
    before, written = {}, []

    def write() -> None:
        for name, accessor in accessors.items():
            with contextlib.suppress(MPSBackendError, MPSMemoryError):  # a failed step leaves no value to roll back to
                before[name] = _read_entry(where, name, accessor)
        # Arrays are written last. Their spec has been checked, so only the other entries can still be refused.
        for name in sorted(accessors, key=lambda name: isinstance(entries[name].content, np.ndarray)):
            written.append(name)
            _write_entry(where, file, name, accessors[name], entries[name].content)

    def undo() -> None:
        for name in reversed(written):
            if name in before:
                accessors[name].write(before[name])

    try:
        with_commits_paused(write)
        for call in reloads:
            call()
    except BaseException:
        with_commits_paused(undo)
        for call in reloads if any(isinstance(before.get(name), np.ndarray) for name in written) else ():
            with contextlib.suppress(Exception):  # the reload that raised may raise again
                call()
        raise
    return values
