"""Command-line helpers for the examples: error reporting, output paths and optional packages."""

import argparse
import importlib
import importlib.metadata
import io
import json
import os
import shlex
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pympsnn as mps

DEFAULT = "(default: %(default)s)"  # for the end of an option's help


class InputError(Exception):
    """A problem that the user can fix. The message says how."""


def run_command(name: str, run: Callable[[], None]) -> None:
    """Run an example. Bad input ends it with a one-line message and no traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a name or a text may have characters that the terminal lacks
    try:
        try:
            run()
        finally:
            sys.stdout.flush()  # inside the outer try, which catches a closed pipe
    except (InputError, mps.MPSError) as error:
        sys.exit(f"{name}: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit would fail too
        sys.exit(141)


def for_each_file(name: str, paths: Iterable[Path], process: Callable[[Path], None]) -> None:
    """Report a bad file and go on to the next. If any file was bad, exit with status 1 at the end."""
    has_failed = False
    for path in paths:
        try:
            process(path)
        except InputError as error:
            print(f"{name}: {error}", file=sys.stderr)
            has_failed = True
    if has_failed:
        sys.exit(1)


def user_path(text: str) -> Path:
    return Path(os.path.expanduser(text))


def add_training_options(parser: "argparse._ActionsContainer", steps: int, learning_rate: float) -> None:
    add = parser.add_argument
    add("--steps", type=int, default=steps, help=f"how many batches to train on (default: {steps})")
    add(
        "--learning-rate",
        type=float,
        default=learning_rate,
        metavar="RATE",
        help=f"Adam's step size (default: {learning_rate})",
    )
    add("--seed", type=int, default=0, help="the seed of all random choices (default: 0)")
    add("--plot", type=user_path, metavar="FILE.svg", help="plot the loss of each step")


def check_writable(path: Path) -> None:
    """Call this before training, so that a bad output path does not waste the run."""
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"cannot write {path}: it is {'a folder' if path.is_dir() else 'no ordinary file'}")
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def announced_device(suffix: str = "") -> mps.MTLDevice:
    """Return the default device, and print its name."""
    device = mps.MTLCreateSystemDefaultDevice()
    print(f"back end: {mps.backend().name}, on {device.name}{suffix}", flush=True)
    return device


def project_folder() -> Path | None:
    """The checkout that this package runs from, or was installed from, if it is still there."""
    folders = [Path(__file__).resolve().parents[3]]
    for distribution in importlib.metadata.distributions(name="pympsnn"):
        origin = urlsplit(json.loads(distribution.read_text("direct_url.json") or "{}").get("url", ""))
        if origin.scheme == "file":
            folders.append(Path(unquote(origin.path)))
    return next((folder for folder in folders if (folder / "shim/include/mpsnn.h").is_file()), None)


def require(extra: str, *modules: str) -> None:
    """Check that modules of one of pympsnn's extras can be imported, or raise with the command that installs them."""
    missing = []
    for module in modules:
        try:
            importlib.import_module(module)
        except ImportError:
            missing.append("Pillow" if module == "PIL" else module)
    if not missing:
        return
    # pympsnn is not on PyPI, so pip can install an extra only from the checkout's path.
    folder = project_folder()
    command = shlex.join([sys.executable, "-m", "pip", "install", *([f"{folder}[{extra}]"] if folder else missing)])
    raise InputError(f"{' and '.join(missing)} {'are' if missing[1:] else 'is'} missing; run: {command}")
