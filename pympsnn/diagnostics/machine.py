"""The information about this machine and its back ends that both commands report."""

import os
import platform
import re
import sys
from typing import Any

import cffi
import numpy as np

import pympsnn
from pympsnn import capi

from .subprocesses import Outcome, Variables, run_jobs

METAL: Variables = {"PYMPSNN_BACKEND": "metal"}
PORTABLE: Variables = {"PYMPSNN_BACKEND": "portable"}
STANDIN_NOTICE = "'metal' here is the test suite's stand-in, not Apple's framework"

_OTHER_VARIABLES = ("MTL_DEBUG_LAYER", "METAL_STANDIN", "METAL_STANDIN_DEVICE")


def versions() -> dict[str, str]:
    is_mac = sys.platform == "darwin"
    return {
        "pympsnn": pympsnn.__version__,
        "abi": str(capi.lib.mpsnn_abi_version()),
        "python": f"{platform.python_version()} ({platform.python_implementation()})",
        "numpy": np.__version__,
        "cffi": cffi.__version__,
        "os": f"macOS {platform.mac_ver()[0]}" if is_mac else f"{platform.system()} {platform.release()}",
        "machine": platform.machine(),
    }


def variables() -> dict[str, str]:
    chosen = (name for name in sorted(os.environ) if name.startswith("PYMPSNN_") or name in _OTHER_VARIABLES)
    return {name: os.environ[name] for name in chosen}


def is_cuda(device_name: str) -> bool:
    return "(cuda:" in device_name


def without_home(text: str) -> str:
    home = os.path.expanduser("~").rstrip("/")
    return re.sub(re.escape(home) + r"(?![\w.-])", "~", text) if home else text


def without_folders(text: str) -> str:
    """Cut each absolute path in the text to its last component, since folders name people and their projects."""
    return re.sub(r"(?<![\w.*])~?(?:/[^\s/'\"]+(?: [^\s/'\":]+)?)+/", "", without_home(text))


def open_backend(chosen: Variables, timeout: float) -> dict[str, Any]:
    (outcome,) = run_jobs(["open"], chosen, timeout)
    return judge_backend(chosen, outcome)


def judge_backend(chosen: Variables, outcome: Outcome) -> dict[str, Any]:
    """Summarize the outcome of the job `open`. The status is usable, failed, or absent, which only Metal can be."""
    if outcome.trouble is None:
        is_standin = outcome.value["name"] == "metal" and sys.platform != "darwin"
        return {"status": "usable", **outcome.value, "standin": is_standin}
    if chosen == METAL and outcome.exception == pympsnn.MPSBackendError.__name__:
        # This command set PYMPSNN_BACKEND itself, so the part of the message that blames it is dropped.
        return {"status": "absent", "trouble": outcome.trouble.split("unusable: ", 1)[-1]}
    return {"status": "failed", "trouble": outcome.trouble}
