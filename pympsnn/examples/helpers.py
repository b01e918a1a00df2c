"""The packages that only the ResNet example needs, and what to say when one is missing."""

import importlib
import importlib.metadata
import json
import shlex
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

PACKAGES = {"PIL": "Pillow", "safetensors": "safetensors", "huggingface_hub": "huggingface_hub"}


class InputError(Exception):
    """Something that the user can put right. The message says how."""


def project_folder() -> Path | None:
    """The checkout that this package runs from, or was installed from, if it is still there."""
    folders = [Path(__file__).resolve().parents[2]]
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
