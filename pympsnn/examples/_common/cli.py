"""What the examples' commands share: how they start and end, and what to say when a package is missing."""

import importlib
import importlib.metadata
import io
import json
import os
import shlex
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pympsnn as mps

PACKAGES = {"PIL": "Pillow", "safetensors": "safetensors", "huggingface_hub": "huggingface_hub"}


class InputError(Exception):
    """Something that the user can put right. The message says how."""


def run_command(name: str, run: Callable[[], None]) -> None:
    """What the user can put right ends in one line, without a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a name or a text may have characters that the terminal lacks
    try:
        try:
            run()
        finally:
            sys.stdout.flush()  # here, where a closed pipe is caught
    except (InputError, mps.MPSError) as error:
        sys.exit(f"{name}: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit would complain
        sys.exit(141)


def user_path(text: str) -> Path:
    return Path(os.path.expanduser(text))


def check_writable(path: Path) -> None:
    """So that a mistake shows before the training, and not after it."""
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"cannot write {path}: it is {'a folder' if path.is_dir() else 'no ordinary file'}")
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def announced_device() -> mps.MTLDevice:
    device = mps.MTLCreateSystemDefaultDevice()
    print(f"back end: {mps.backend().name}, on {device.name}", flush=True)
    return device


def project_folder() -> Path | None:
    """The checkout that this package runs from, or was installed from, if it is still there."""
    folders = [Path(__file__).resolve().parents[3]]
    for distribution in importlib.metadata.distributions(name="pympsnn"):
        origin = urlsplit(json.loads(distribution.read_text("direct_url.json") or "{}").get("url", ""))
        if origin.scheme == "file":
            folders.append(Path(unquote(origin.path)))
    return next((folder for folder in folders if (folder / "shim/include/mpsnn.h").is_file()), None)


def require(*modules: str) -> None:
    """Import each module, or name all the packages that are missing."""
    missing = []
    for module in modules:
        try:
            importlib.import_module(module)
        except ImportError:
            missing.append(PACKAGES[module])
    if not missing:
        return
    # pympsnn is not on PyPI, so its extra can be had only by its path.
    folder = project_folder()
    command = shlex.join([sys.executable, "-m", "pip", "install", *([f"{folder}[resnet]"] if folder else missing)])
    raise InputError(f"{' and '.join(missing)} {'are' if missing[1:] else 'is'} missing; run: {command}")
